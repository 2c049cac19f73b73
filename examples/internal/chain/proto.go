package chain

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/keelson/keelson/examples/internal/akash"
)

// The field numbers here are the same in every supported version of akash.market.

// states are the values of the enum Lease.State.
var states = map[uint64]State{0: "invalid", 1: Active, 2: InsufficientFunds, 3: Closed, 4: Reclaiming}

// A message is encoded protobuf.
type message []byte

func (m message) bytes(n protowire.Number, value []byte) message {
	return protowire.AppendBytes(protowire.AppendTag(m, n, protowire.BytesType), value)
}

func (m message) varint(n protowire.Number, value uint64) message {
	return protowire.AppendVarint(protowire.AppendTag(m, n, protowire.VarintType), value)
}

// encodeLeaseRequest makes a QueryLeaseRequest.
func encodeLeaseRequest(id akash.LeaseID) message {
	return message{}.bytes(1, message{}.
		bytes(1, []byte(id.Owner)).varint(2, id.DSeq).varint(3, uint64(id.GSeq)).varint(4, uint64(id.OSeq)).bytes(5, []byte(id.Provider)))
}

// encodeListRequest makes a QueryLeasesRequest.
func encodeListRequest(provider string, state State, key []byte) message {
	page := message{}
	if len(key) > 0 {
		page = page.bytes(1, key)
	}
	filters := message{}.bytes(5, []byte(provider)).bytes(6, []byte(state))
	return message{}.bytes(1, filters).bytes(2, page.varint(3, pageSize))
}

// A decoder reads fields, and remembers the first thing that was wrong.
type decoder struct{ err error }

func (d *decoder) fail(err error) {
	d.err = cmp.Or(d.err, fmt.Errorf("the reply is malformed: %w", err))
}

// all returns each value of a field, still encoded.
func (d *decoder) all(m message, want protowire.Number, wantType protowire.Type) (values [][]byte) {
	for len(m) > 0 {
		number, wireType, size := protowire.ConsumeField(m)
		if size < 0 {
			d.fail(protowire.ParseError(size))
			return nil
		}
		if number == want {
			if wireType != wantType {
				d.fail(fmt.Errorf("field %d has the wrong type", want))
				return nil
			}
			_, _, tagSize := protowire.ConsumeTag(m)
			values = append(values, m[tagSize:size])
		}
		m = m[size:]
	}
	return values
}

// one refuses a repeated field, which protobuf would merge: no node sends one.
func (d *decoder) one(m message, number protowire.Number, wireType protowire.Type) []byte {
	values := d.all(m, number, wireType)
	if len(values) > 1 {
		d.fail(fmt.Errorf("field %d is repeated", number))
	}
	if len(values) == 0 {
		return nil
	}
	return values[0]
}

func (d *decoder) bytes(m message, number protowire.Number) []byte {
	value, _ := protowire.ConsumeBytes(d.one(m, number, protowire.BytesType)) // It is absent, or was checked.
	return value
}

func (d *decoder) varint(m message, number protowire.Number, most uint64) uint64 {
	value, _ := protowire.ConsumeVarint(d.one(m, number, protowire.VarintType))
	if value > most {
		d.fail(errors.New("a number is out of range"))
	}
	return value
}

// decodeLease reads a QueryLeaseResponse.
func decodeLease(m message, height int64) (Lease, error) {
	var d decoder
	lease := d.bytes(m, 1)
	id, state := d.bytes(lease, 1), d.varint(lease, 2, math.MaxInt32)
	decoded := Lease{
		ID: akash.LeaseID{
			Owner: string(d.bytes(id, 1)), DSeq: d.varint(id, 2, math.MaxUint64), GSeq: uint32(d.varint(id, 3, math.MaxUint32)),
			OSeq: uint32(d.varint(id, 4, math.MaxUint32)), Provider: string(d.bytes(id, 5)),
		},
		bseq:      d.varint(id, 6, math.MaxUint32),
		State:     cmp.Or(states[state], State(fmt.Sprint(state))),
		CreatedAt: int64(d.varint(lease, 4, math.MaxInt64)), ClosedOn: int64(d.varint(lease, 5, math.MaxInt64)), Height: height,
	}
	return decoded, d.err
}

// decodeList reads a QueryLeasesResponse.
func decodeList(m message, height int64) (page []Lease, next []byte, failure error) {
	var d decoder
	for _, value := range d.all(m, 1, protowire.BytesType) {
		entry, _ := protowire.ConsumeBytes(value)
		lease, err := decodeLease(entry, height)
		if failure = cmp.Or(failure, err); err == nil { // The others may still show that a lease lives.
			page = append(page, lease)
		}
	}
	next = d.bytes(d.bytes(m, 2), 1)
	return page, next, cmp.Or(failure, d.err)
}
