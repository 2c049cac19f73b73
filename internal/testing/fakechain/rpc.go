package fakechain

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

func (x *exchange) rpc() (int, []byte) {
	var call struct {
		ID     json.RawMessage
		Method string
		Params struct{ Path, Data, Height string }
	}
	body, _ := io.ReadAll(x.r.Body) // To its end, or the server would not notice a client leaving.
	err := json.Unmarshal(body, &call)
	answer := func(key string, value object) (int, []byte) {
		return reply(http.StatusOK, object{"jsonrpc": "2.0", "id": call.ID, key: value})
	}
	data, badHex := hex.DecodeString(call.Params.Data)
	switch {
	case err != nil || badHex != nil:
		return answer("error", object{"code": -32602, "message": "Invalid params"})
	case call.Method == "status":
		return answer("result", object{
			"node_info": object{"network": x.ChainID},
			"sync_info": object{"latest_block_height": fmt.Sprint(x.Height), "latest_block_time": x.blockTime(), "catching_up": x.Syncing},
		})
	case call.Method != "abci_query":
		return answer("error", object{"code": -32601, "message": "Method not found"})
	}

	value, failure := x.query(call.Params.Path, data)
	if call.Params.Height != "" && call.Params.Height != "0" {
		value, failure = nil, "failed to load state at height"
	}
	response := object{"code": 0, "log": failure, "value": value, "height": fmt.Sprint(x.Height), "codespace": ""}
	if failure != "" {
		response["code"], response["codespace"] = 6, "sdk"
	}
	if x.NoHeight {
		response["height"] = "0"
	}
	return answer("result", object{"response": response})
}

func (x *exchange) query(path string, request []byte) (value []byte, failure string) {
	first := field(request, 1)
	switch path {
	case "/akash.market." + x.Version + ".Query/Lease":
		number := func(n protowire.Number) uint64 {
			v, _ := protowire.ConsumeVarint(field(first, n))
			return v
		}
		rec, failure := x.find(ID{string(field(first, 1)), number(2), uint32(number(3)), uint32(number(4)), string(field(first, 5))})
		if failure != "" || x.fault == Empty {
			return nil, failure
		}
		return x.leaseProto(rec), ""

	case "/akash.market." + x.Version + ".Query/Leases":
		page, next, failure := x.list(string(field(first, 5)), string(field(first, 6)), field(field(request, 2), 1))
		for _, rec := range page {
			value = append(value, nested(1, x.leaseProto(rec))...)
		}
		return append(value, nested(2, nested(1, next), varint(2, uint64(len(page))))...), failure
	}
	return nil, "unknown query path: unknown request"
}

func (x *exchange) leaseProto(rec record) []byte {
	state := slices.Index([]string{"invalid", "active", "insufficient_funds", "closed", "reclaiming"}, rec.State)
	if state < 0 {
		state = 9
	}
	idField := protowire.Number(1)
	if x.fault == NoID {
		idField = 15
	}
	id := nested(idField, nested(1, []byte(rec.Owner)), varint(2, rec.DSeq), varint(3, uint64(rec.GSeq)),
		varint(4, uint64(rec.OSeq)), nested(5, []byte(rec.Provider)), varint(6, uint64(rec.bseq)))
	price := nested(3, nested(1, []byte("uakt")), nested(2, []byte("1500000000000000000")))
	return slices.Concat(
		nested(1, id, varint(2, uint64(state)), price, varint(4, uint64(rec.CreatedAt)), varint(5, uint64(rec.ClosedOn))),
		nested(2, nested(3, []byte(rec.Provider)), varint(4, 3)), // the escrow payment
	)
}

func nested(n protowire.Number, parts ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, n, protowire.BytesType), slices.Concat(parts...))
}

// varint leaves a zero out, as proto3 does.
func varint(n protowire.Number, v uint64) []byte {
	if v == 0 {
		return nil
	}
	return protowire.AppendVarint(protowire.AppendTag(nil, n, protowire.VarintType), v)
}

// field returns a field's bytes, without their tag and length.
func field(message []byte, want protowire.Number) []byte {
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			break
		}
		if value := message[protowire.SizeTag(number):size]; number == want {
			if kind == protowire.BytesType {
				value, _ = protowire.ConsumeBytes(value)
			}
			return value
		}
		message = message[size:]
	}
	return nil
}
