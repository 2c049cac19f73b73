package chain

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/keelson/keelson/examples/internal/akash"
)

// restAPI speaks to the gRPC gateway, usually on port 1317.
type restAPI struct{ link }

// get returns the reply's height, or zero.
func (a restAPI) get(ctx context.Context, path string, query url.Values, limit int, into any) (int64, error) {
	target := a.base.JoinPath(path)
	if target.RawQuery != "" && len(query) > 0 {
		target.RawQuery += "&"
	}
	target.RawQuery += query.Encode()
	r, err := a.exchange(ctx, target, nil, limit)
	if err != nil {
		return 0, err
	}
	if r.status == http.StatusNotImplemented {
		return 0, errUnserved
	}
	if r.status != http.StatusOK {
		var failure struct {
			Code    int    `json:"code"`
			Message string `json:"message"`
		}
		if r.decode(&failure) != nil || failure.Code == 0 {
			return 0, outageError{fmt.Errorf("HTTP %d, and not from a node's REST API", r.status)}
		}
		return 0, a.refusal(failure.Message)
	}
	text := cmp.Or(r.header.Get("Grpc-Metadata-X-Cosmos-Block-Height"), r.header.Get("X-Cosmos-Block-Height"), "0")
	height, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("the reply's height is %.32q", text)
	}
	return height, r.decode(into)
}

func (a restAPI) status(ctx context.Context) (Head, bool, error) {
	const prefix = "cosmos/base/tendermint/v1beta1/"
	var state struct {
		Syncing *bool `json:"syncing"`
	}
	var latest struct {
		Block struct {
			Header struct {
				ChainID string    `json:"chain_id"`
				Height  int64     `json:"height,string"`
				Time    time.Time `json:"time"`
			} `json:"header"`
		} `json:"block"`
	}
	_, err := a.get(ctx, prefix+"syncing", nil, maxReply, &state)
	if errors.Is(err, errUnserved) || err == nil && state.Syncing == nil {
		err = errors.New("it does not say whether it is syncing: is this its REST address?")
	}
	if err == nil {
		_, err = a.get(ctx, prefix+"blocks/latest", nil, maxBlock, &latest)
	}
	if err != nil {
		return Head{}, false, err
	}
	h := latest.Block.Header
	return Head{ChainID: h.ChainID, Height: h.Height, Time: h.Time}, *state.Syncing, nil
}

type restID struct {
	Owner    string `json:"owner"`
	DSeq     uint64 `json:"dseq,string"`
	GSeq     uint32 `json:"gseq"`
	OSeq     uint32 `json:"oseq"`
	Provider string `json:"provider"`
	BSeq     uint64 `json:"bseq"`
}

type restEntry struct {
	Lease struct {
		ID        restID `json:"id"`
		LeaseID   restID `json:"lease_id"` // its name before v1beta5
		State     State  `json:"state"`
		CreatedAt int64  `json:"created_at,string"`
		ClosedOn  int64  `json:"closed_on,string"`
	} `json:"lease"`
}

func (e restEntry) at(height int64) Lease {
	l, id := e.Lease, cmp.Or(e.Lease.ID, e.Lease.LeaseID)
	return Lease{
		ID:    akash.LeaseID{Owner: id.Owner, DSeq: id.DSeq, GSeq: id.GSeq, OSeq: id.OSeq, Provider: id.Provider},
		State: State(fmt.Sprintf("%.40s", l.State)), CreatedAt: l.CreatedAt, ClosedOn: l.ClosedOn, Height: height, bseq: id.BSeq,
	}
}

func (a restAPI) lease(ctx context.Context, version string, id akash.LeaseID) (Lease, error) {
	var entry restEntry
	height, err := a.get(ctx, "akash/market/"+version+"/leases/info", url.Values{
		"id.owner": {id.Owner}, "id.provider": {id.Provider},
		"id.dseq": {fmt.Sprint(id.DSeq)}, "id.gseq": {fmt.Sprint(id.GSeq)}, "id.oseq": {fmt.Sprint(id.OSeq)},
	}, maxReply, &entry)
	return entry.at(height), err
}

func (a restAPI) leases(ctx context.Context, version, provider string, state State, key []byte) (page []Lease, next []byte, err error) {
	query := url.Values{"filters.provider": {provider}, "filters.state": {string(state)}, "pagination.limit": {strconv.Itoa(pageSize)}}
	if len(key) > 0 {
		query.Set("pagination.key", base64.StdEncoding.EncodeToString(key))
	}
	var list struct {
		Leases     []restEntry `json:"leases"`
		Pagination struct {
			NextKey []byte `json:"next_key"`
		} `json:"pagination"`
	}
	height, err := a.get(ctx, "akash/market/"+version+"/leases/list", query, maxReply, &list)
	for _, entry := range list.Leases {
		page = append(page, entry.at(height))
	}
	return page, list.Pagination.NextKey, err
}
