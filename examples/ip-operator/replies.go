package main

import (
	"errors"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/examples/internal/cli"
	"github.com/keelson/keelson/requeue"
)

// The JSON keys in this file are those of Akash's operator, /barrier apart.

type portStatus struct {
	Port, ExternalPort int32
	ServiceName, IP    string
	Protocol           corev1.Protocol
}

// status has one item for each port, or none until all have their final address. The
// provider counts the items, so part of them could confirm the lease.
func (v view) status(lease akash.LeaseID) (ports []portStatus) {
	for _, c := range v.claimsBy(byNamespace, lease.Namespace()) {
		if c.err != nil || v.serviceOf(c) == nil {
			return nil
		}
	}
	for _, s := range v.servicesBy(byNamespace, lease.Namespace()) {
		if !settled(s) {
			return nil
		}
		if len(s.Spec.Ports) == 1 {
			port := s.Spec.Ports[0]
			ports = append(ports, portStatus{port.TargetPort.IntVal, port.Port, s.Spec.Selector[labelWorkload], address(s), port.Protocol})
		}
	}
	return ports
}

type stateEntry struct {
	LastEventTime string       `json:"last-event-time"`
	Lease         stateLeaseID `json:"lease-id"`
	Namespace     string       `json:"namespace"`
	Port          int32        `json:"port"`
	ExternalPort  int32        `json:"external-port"`
	ServiceName   string       `json:"service-name"`
	SharingKey    string       `json:"sharing-key"`
}

type stateLeaseID struct {
	akash.LeaseID
	BSeq uint32 `json:"bseq"` // The chain allows only 0.
}

func (v view) state() map[string][]stateEntry {
	state := map[string][]stateEntry{}
	for _, c := range v.allClaims() {
		if id := c.lease.String(); c.err == nil {
			state[id] = append(state[id], stateEntry{
				c.seen.UTC().String(), stateLeaseID{LeaseID: c.lease}, c.service.Namespace, c.port, c.externalPort, c.workload, c.key,
			})
		}
	}
	return state
}

type failingLease struct {
	SharingKeys   []string `json:"hostnames"`
	LastError     string   `json:"last-error"`
	LastErrorType string   `json:"last-error-type"`
	FailedAt      string   `json:"failed-at"`
	FailureCount  int      `json:"failure-count"`
	Namespace     string   `json:"namespace"`
}

// failingLeases lists the malformed claims, which every replica knows, and those
// that the queue keeps failing on. A claim with no readable lease goes by its own name.
func (s *session) failingLeases(failureLimit, entryLimit int) map[string]failingLease {
	leases := map[string]failingLease{}
	add := func(failure *claimError, since time.Time, attempts int) {
		c, id, namespace := failure.claim, failure.claim.Name, ""
		if c.lease != (akash.LeaseID{}) {
			id, namespace = c.lease.String(), c.lease.Namespace()
		}
		entry, listed := leases[id]
		if !listed && len(leases) >= entryLimit {
			return
		}
		if !slices.Contains(entry.SharingKeys, c.key) {
			entry.SharingKeys = append(entry.SharingKeys, c.key)
		}
		leases[id] = failingLease{
			entry.SharingKeys, failure.Error(), fmt.Sprintf("%T", rootCause(failure)), since.UTC().String(), max(entry.FailureCount, attempts), namespace,
		}
	}
	for _, c := range s.allClaims() {
		if c.err != nil {
			add(&claimError{c, c.err}, c.seen, 1)
		}
	}
	failures := s.queue.Failures()
	for _, key := range slices.Sorted(maps.Keys(failures)) {
		if f := failures[key]; f.Terminal || f.Attempts >= failureLimit {
			for _, failure := range claimErrors(f) {
				add(failure, f.Since, f.Attempts)
			}
		}
	}
	return leases
}

// claimErrors takes a reconcile's joined error apart.
func claimErrors(f requeue.Failure) (found []*claimError) {
	var joined interface{ Unwrap() []error }
	if errors.As(f.Err, &joined) {
		for _, err := range joined.Unwrap() {
			var failure *claimError
			if errors.As(err, &failure) {
				found = append(found, failure)
			}
		}
	}
	return found
}

func rootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

type version struct {
	Name             string   `json:"name"`
	ServerName       string   `json:"server_name"`
	Version          string   `json:"version"`
	Commit           string   `json:"commit"`
	BuildTags        string   `json:"build_tags"`
	Go               string   `json:"go"`
	BuildDeps        []string `json:"build_deps"`
	CosmosSDKVersion string   `json:"cosmos_sdk_version"` // None is linked.
}

func buildVersion() version {
	v := version{
		Name: "keelson", ServerName: "ip-operator", Version: cli.Version(), BuildDeps: []string{},
		Go: fmt.Sprintf("go version %s %s/%s", runtime.Version(), runtime.GOOS, runtime.GOARCH),
	}
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return v
	}
	for _, dep := range info.Deps {
		v.BuildDeps = append(v.BuildDeps, dep.Path+"@"+dep.Version)
	}
	for _, setting := range info.Settings {
		switch setting.Key {
		case "vcs.revision":
			v.Commit = setting.Value
		case "-tags":
			v.BuildTags = setting.Value
		}
	}
	return v
}

// A diagnosis is the reply to /barrier.
type diagnosis struct {
	Open        bool              `json:"open"`
	Since       time.Time         `json:"since"`
	Reason      string            `json:"reason,omitempty"`
	Checks      map[string]string `json:"checks"` // "ok", or the latest error
	UsageSource string            `json:"usage-source,omitempty"`
	Working     bool              `json:"working"`        // false on a standby
	Held        []string          `json:"held,omitempty"` // the Services that the brake keeps
}

func (a *app) diagnosis() diagnosis {
	status := a.deps.Status()
	d := diagnosis{Open: status.Open, Since: status.Since.UTC(), Checks: map[string]string{}}
	if status.Err != nil {
		d.Reason = status.Err.Error()
	}
	for _, check := range slices.Concat(status.Checks, a.cluster.Status().Checks) {
		if d.Checks[check.Name] = "ok"; check.Err != nil {
			d.Checks[check.Name] = check.Err.Error()
		}
	}
	if last := a.usageReader.last.Load(); last != nil {
		d.UsageSource = last.source
	}
	if s := a.session.Load(); s != nil {
		d.Working = !s.queue.Status().Synced.IsZero()
		d.Held = a.brake.holding(s.view)
	}
	return d
}
