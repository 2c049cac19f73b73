package chain

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/keelson/keelson/examples/internal/akash"
)

// rpcAPI speaks CometBFT's JSON-RPC, usually on port 26657.
type rpcAPI struct{ link }

type rpcRequest struct {
	JSONRPC string `json:"jsonrpc"`
	ID      int    `json:"id"`
	Method  string `json:"method"`
	Params  struct {
		Path string `json:"path,omitempty"`
		Data string `json:"data,omitempty"` // in hex
	} `json:"params"`
}

// rpcResult holds the results of both methods.
type rpcResult struct {
	NodeInfo struct {
		Network string `json:"network"`
	} `json:"node_info"`
	SyncInfo struct {
		Height     int64     `json:"latest_block_height,string"`
		Time       time.Time `json:"latest_block_time"`
		CatchingUp *bool     `json:"catching_up"`
	} `json:"sync_info"`
	Response *struct {
		Code   uint32 `json:"code"`
		Log    string `json:"log"`
		Value  []byte `json:"value"`
		Height int64  `json:"height,string"`
	} `json:"response"`
}

func (a rpcAPI) call(ctx context.Context, method, path string, data []byte) (*rpcResult, error) {
	request := rpcRequest{JSONRPC: "2.0", ID: 1, Method: method}
	request.Params.Path, request.Params.Data = path, hex.EncodeToString(data)
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	r, err := a.exchange(ctx, a.base, body, maxReply)
	if err != nil {
		return nil, err
	}
	var envelope struct {
		Result *rpcResult `json:"result"`
		Error  *struct {
			Message string `json:"message"`
			Data    string `json:"data"`
		} `json:"error"`
	}
	switch err := r.decode(&envelope); {
	case err != nil:
		return nil, err
	case envelope.Error != nil: // From the RPC server, which never reached the chain's state.
		return nil, outageError{fmt.Errorf("it says %.200q", a.secrets.Replace(envelope.Error.Message+": "+envelope.Error.Data))}
	case envelope.Result == nil || r.status != http.StatusOK:
		return nil, outageError{fmt.Errorf("HTTP %d, and no result: is this its RPC address?", r.status)}
	}
	return envelope.Result, nil
}

func (a rpcAPI) status(ctx context.Context) (Head, bool, error) {
	result, err := a.call(ctx, "status", "", nil)
	if err != nil {
		return Head{}, false, err
	}
	info := result.SyncInfo
	if info.CatchingUp == nil {
		return Head{}, false, errors.New("it does not say whether it is syncing")
	}
	return Head{ChainID: result.NodeInfo.Network, Height: info.Height, Time: info.Time}, *info.CatchingUp, nil
}

// query names no height, so it reads the latest, which a pruned node has too.
func (a rpcAPI) query(ctx context.Context, version, method string, request []byte) (value []byte, height int64, err error) {
	result, err := a.call(ctx, "abci_query", "/akash.market."+version+".Query/"+method, request)
	switch {
	case err != nil:
		return nil, 0, err
	case result.Response == nil:
		return nil, 0, errors.New("the reply has no response")
	case result.Response.Code != 0:
		return nil, 0, a.refusal(result.Response.Log)
	}
	return result.Response.Value, result.Response.Height, nil
}

func (a rpcAPI) lease(ctx context.Context, version string, id akash.LeaseID) (Lease, error) {
	value, height, err := a.query(ctx, version, "Lease", encodeLeaseRequest(id))
	if err != nil {
		return Lease{}, err
	}
	return decodeLease(value, height)
}

func (a rpcAPI) leases(ctx context.Context, version, provider string, state State, key []byte) ([]Lease, []byte, error) {
	value, height, err := a.query(ctx, version, "Leases", encodeListRequest(provider, state, key))
	if err != nil {
		return nil, nil, err
	}
	return decodeList(value, height)
}
