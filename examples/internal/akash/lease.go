// Package akash holds the identifiers of an Akash provider's cluster: leases,
// their namespaces and labels, and the provider's custom resources.
package akash

import (
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"strconv"
	"strings"
)

// The labels that a provider puts on what it creates.
const (
	// LabelManaged is "true". The manifest namespace may have it too, so it
	// does not prove that an object belongs to a lease.
	LabelManaged = "akash.network"
	// LabelNamespace is on a lease's namespace, and repeats its name.
	LabelNamespace = "akash.network/namespace"

	LabelOwner    = "akash.network/lease.id.owner"
	LabelDSeq     = "akash.network/lease.id.dseq"
	LabelGSeq     = "akash.network/lease.id.gseq"
	LabelOSeq     = "akash.network/lease.id.oseq"
	LabelProvider = "akash.network/lease.id.provider"
)

// A LeaseID names one lease. It is comparable.
type LeaseID struct {
	Owner    string `json:"owner"`
	DSeq     uint64 `json:"dseq"`
	GSeq     uint32 `json:"gseq"`
	OSeq     uint32 `json:"oseq"`
	Provider string `json:"provider"`
}

// ParseLeaseID checks the five parts of an ID, such as the segments of a path.
// It keeps the addresses as they are written, because a provider hashes them so.
func ParseLeaseID(owner, dseq, gseq, oseq, provider string) (LeaseID, error) {
	id := LeaseID{Owner: owner, Provider: provider}
	err := CheckAddress(owner)
	if err != nil {
		return LeaseID{}, fmt.Errorf("owner: %w", err)
	}
	if id.DSeq, err = sequence[uint64]("dseq", dseq); err != nil {
		return LeaseID{}, err
	}
	if id.GSeq, err = sequence[uint32]("gseq", gseq); err != nil {
		return LeaseID{}, err
	}
	if id.OSeq, err = sequence[uint32]("oseq", oseq); err != nil {
		return LeaseID{}, err
	}
	if err := CheckAddress(provider); err != nil {
		return LeaseID{}, fmt.Errorf("provider: %w", err)
	}
	return id, nil
}

func sequence[N uint32 | uint64](name, text string) (N, error) {
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil || n > uint64(^N(0)) {
		return 0, fmt.Errorf("%s: %.32q is not a whole number from 0 to %d", name, text, ^N(0))
	}
	return N(n), nil
}

// LeaseFromLabels reads the five lease labels.
func LeaseFromLabels(labels map[string]string) (LeaseID, error) {
	for _, key := range []string{LabelOwner, LabelDSeq, LabelGSeq, LabelOSeq, LabelProvider} {
		if _, ok := labels[key]; !ok {
			return LeaseID{}, fmt.Errorf("the label %s is missing", key)
		}
	}
	id, err := ParseLeaseID(labels[LabelOwner], labels[LabelDSeq], labels[LabelGSeq], labels[LabelOSeq], labels[LabelProvider])
	if err != nil {
		return LeaseID{}, fmt.Errorf("lease labels: %w", err)
	}
	return id, nil
}

// String returns owner/dseq/gseq/oseq/provider.
func (id LeaseID) String() string {
	return fmt.Sprintf("%s/%d/%d/%d/%s", id.Owner, id.DSeq, id.GSeq, id.OSeq, id.Provider)
}

var namespaceEncoding = base32.HexEncoding.WithPadding(base32.NoPadding)

// Namespace returns the name of the lease's namespace, and of its Manifest.
func (id LeaseID) Namespace() string {
	sum := sha256.Sum224([]byte(id.String()))
	return strings.ToLower(namespaceEncoding.EncodeToString(sum[:]))
}

// Labels returns a new map of LabelManaged and the five lease labels.
func (id LeaseID) Labels() map[string]string {
	return map[string]string{
		LabelManaged:  "true",
		LabelOwner:    id.Owner,
		LabelDSeq:     strconv.FormatUint(id.DSeq, 10),
		LabelGSeq:     strconv.FormatUint(uint64(id.GSeq), 10),
		LabelOSeq:     strconv.FormatUint(uint64(id.OSeq), 10),
		LabelProvider: id.Provider,
	}
}
