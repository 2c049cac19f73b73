package fakechain

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
)

// An object is a JSON object.
type object = map[string]any

func reply(status int, body object) (int, []byte) {
	text, err := json.Marshal(body)
	if err != nil {
		panic(err)
	}
	return status, text
}

func refuse(status, code int, message string) (int, []byte) {
	return reply(status, object{"code": code, "message": message, "details": []object{}})
}

func (x *exchange) rest() (int, []byte) {
	if x.r.Header.Get("X-Cosmos-Block-Height") != "" {
		return refuse(http.StatusBadRequest, 3, "failed to load state at height") // Every node here is pruned.
	}
	query := x.r.URL.Query()
	number := func(name string) uint64 {
		n, _ := strconv.ParseUint(query.Get(name), 10, 64) // A missing field is zero.
		return n
	}
	switch x.r.URL.Path {
	case "/cosmos/base/tendermint/v1beta1/syncing":
		return reply(http.StatusOK, object{"syncing": x.Syncing})
	case "/cosmos/base/tendermint/v1beta1/blocks/latest":
		return reply(http.StatusOK, object{"block": object{"header": object{
			"chain_id": x.ChainID, "height": fmt.Sprint(x.Height), "time": x.blockTime(),
		}}})

	case "/akash/market/" + x.Version + "/leases/info":
		rec, failure := x.find(ID{
			query.Get("id.owner"), number("id.dseq"), uint32(number("id.gseq")), uint32(number("id.oseq")), query.Get("id.provider"),
		})
		switch {
		case strings.HasSuffix(failure, "invalid request"):
			return refuse(http.StatusBadRequest, 3, failure)
		case strings.HasSuffix(failure, "lease not found") && !x.NoReclaiming:
			return refuse(http.StatusNotFound, 5, failure)
		case failure != "":
			return refuse(http.StatusInternalServerError, 2, failure)
		case x.fault == Empty:
			return reply(http.StatusOK, object{})
		}
		x.stamp()
		return reply(http.StatusOK, x.leaseJSON(rec))

	case "/akash/market/" + x.Version + "/leases/list":
		key, err := base64.StdEncoding.DecodeString(query.Get("pagination.key"))
		if err != nil {
			return refuse(http.StatusBadRequest, 3, err.Error())
		}
		page, next, failure := x.list(query.Get("filters.provider"), query.Get("filters.state"), key)
		if failure != "" {
			return refuse(http.StatusBadRequest, 3, failure)
		}
		leases := []object{}
		for _, rec := range page {
			leases = append(leases, x.leaseJSON(rec))
		}
		x.stamp()
		return reply(http.StatusOK, object{"leases": leases, "pagination": object{"next_key": next, "total": fmt.Sprint(len(page))}})
	}
	return refuse(http.StatusNotImplemented, 12, "Not Implemented")
}

func (x *exchange) stamp() {
	if !x.NoHeight {
		x.w.Header().Set("Grpc-Metadata-X-Cosmos-Block-Height", fmt.Sprint(x.Height))
	}
}

// leaseJSON gives every lease an empty escrow, which says nothing of its state.
func (x *exchange) leaseJSON(rec record) object {
	id := object{"owner": rec.Owner, "dseq": fmt.Sprint(rec.DSeq), "gseq": rec.GSeq, "oseq": rec.OSeq, "provider": rec.Provider}
	lease := object{
		"state": rec.State, "price": object{"denom": "uakt", "amount": "1.500000000000000000"},
		"created_at": fmt.Sprint(rec.CreatedAt), "closed_on": fmt.Sprint(rec.ClosedOn),
	}
	key, payment := "lease_id", object{"state": "overdrawn", "balance": object{"denom": "uakt", "amount": "0"}}
	if x.Version == "v1beta5" {
		key, payment, lease["reason"] = "id", object{"state": payment}, "lease_closed_owner"
	}
	if x.Version == "v1beta5" || rec.bseq != 0 {
		id["bseq"] = rec.bseq
	}
	if x.fault == NoID {
		key = "identifier"
	}
	lease[key] = id
	return object{"lease": lease, "escrow_payment": payment}
}
