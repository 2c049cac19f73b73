package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/keelson/keelson/examples/internal/cli"
	"github.com/keelson/keelson/examples/internal/operator"
	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/fipalloc/hetzner"
)

// A cloud is the Hetzner project, and what was last read of it.
type cloud struct {
	provider  *hetzner.Provider
	allocator *fipalloc.Allocator
	log       *slog.Logger
	maxAge    time.Duration
	exit      func(error)

	ips     listing[netip.Prefix, fipalloc.IP]
	servers listing[string, string]     // ids by name
	running listing[string, sets.Empty] // the ids of addresses that have an action running
	busy    atomic.Pointer[busyList]
	gone    sync.Map // the ids of servers that have proved not to exist, which Hetzner does not use again
	access  writeAccess
}

// A busyList has the addresses that had an action running at the latest sync.
type busyList struct {
	ids    sets.Set[string]
	listed time.Time
}

// A rejectedError is a setting that Hetzner will not take. It ends the program,
// since only a restart reads the settings again.
type rejectedError struct{ error }

func newCloud(o *options, op *operator.Operator, log *slog.Logger, exit func(error)) (*cloud, error) {
	return newCloudThrough(o, func(next http.RoundTripper) http.RoundTripper {
		return exceptProbes{fenced: op.Fence(lastCheck{next}), next: next}
	}, op.Metrics.Allocator(name), log, exit)
}

func newCloudThrough(o *options, wrap func(http.RoundTripper) http.RoundTripper, hooks fipalloc.Hooks, log *slog.Logger, exit func(error)) (c *cloud, err error) {
	c = &cloud{log: log, maxAge: 2 * *o.syncInterval, exit: exit}
	if c.provider, err = hetzner.New(hetzner.Config{
		Token: o.token, Endpoint: o.endpoint, LabelSelector: o.floating.text, RequestsPerHour: o.requestsPerHour,
		RequestTimeout: *o.timeout, ActionTimeout: *o.timeout, WrapTransport: wrap,
	}); err != nil {
		flags := strings.NewReplacer("hetzner: ", "", "Config.Token", "the token of --hcloud-token or its file", "Config.Endpoint", "--hcloud-endpoint")
		return nil, cli.Usagef("%s", flags.Replace(err.Error()))
	}
	c.ips.fetch, c.servers.fetch, c.running.fetch = c.listIPs, c.provider.ServerIDs, c.listRunning
	c.ips.limit, c.servers.limit = *o.syncInterval, *o.syncInterval
	c.busy.Store(&busyList{})
	c.allocator, err = fipalloc.New(c.provider, fipalloc.Config{
		CallTimeout: 20*time.Second + 2**o.timeout, Logger: log, Hooks: hooks,
	})
	return c, err
}

func (c *cloud) listIPs(ctx context.Context) (map[netip.Prefix]fipalloc.IP, error) {
	ips, err := c.allocator.List(ctx, fipalloc.Filter{})
	switch {
	case errors.Is(err, fipalloc.ErrForbidden):
		c.exit(&rejectedError{fmt.Errorf("the token was rejected; give one of this project's, with read and write access: %w", err)})
	case hcloud.IsError(err, hcloud.ErrorCodeInvalidInput):
		c.exit(&rejectedError{fmt.Errorf("--floating-label-selector was rejected: %w", err)})
	}
	byPrefix := make(map[netip.Prefix]fipalloc.IP, len(ips))
	for _, ip := range ips {
		byPrefix[keyOf(ip.Prefix.Addr())] = ip
	}
	return byPrefix, err
}

func (c *cloud) listRunning(ctx context.Context) (map[string]sets.Empty, error) {
	if err := c.allocator.Status().Err; err != nil {
		return nil, err
	}
	ids, err := c.provider.BusyIDs(ctx)
	return sets.New(ids...), err
}

// check costs no request while other calls show that Hetzner answers. A leader
// that cannot reach it fails the check, and so hands over to one that may.
func (c *cloud) check(ctx context.Context) error {
	if age, listed := c.ips.age(); listed && age < c.maxAge && c.allocator.Status().Err == nil {
		return nil
	}
	err := c.ips.refresh(ctx)
	// A spent budget is no outage. If it closed the barrier, the moves that it is kept for would stop.
	var later delayer
	if _, listed := c.ips.age(); listed && errors.As(err, &later) && c.allocator.Status().Err == nil {
		return nil
	}
	return err
}

// sync reads everything again. Only the list of addresses is essential.
func (c *cloud) sync(ctx context.Context) error {
	// An action may end between the two lists. Listing actions first means that its
	// result then shows in the addresses; in the other order, both would miss it.
	started := time.Now()
	ids, busyErr := c.provider.BusyIDs(ctx)
	if busyErr == nil {
		c.busy.Store(&busyList{sets.New(ids...), started})
	}
	if err := c.ips.refresh(ctx); err != nil {
		return err
	}
	var serversErr error
	if _, needed := c.servers.age(); needed {
		serversErr = c.servers.refresh(ctx)
	}
	if err := errors.Join(busyErr, serversErr); err != nil {
		c.log.WarnContext(ctx, "carrying on with a part of the sync missing", "err", err)
	}
	return nil
}

// busySince reports whether a sync after t found an action running on an address.
func (c *cloud) busySince(id string, t time.Time) bool {
	busy := c.busy.Load()
	return busy.listed.After(t) && busy.ids.Has(id)
}

var errRunning = errors.New("an earlier action on the address is still running")

// settled returns an error unless an address is known to have no action running.
// It goes by a list that is newer than our last attach, the last sync, and maxAge.
func (c *cloud) settled(ctx context.Context, id string, attached time.Time, maxAge time.Duration) error {
	t := slices.MaxFunc([]time.Time{attached, c.busy.Load().listed, time.Now().Add(-maxAge)}, time.Time.Compare)
	_, running, err := c.running.since(ctx, id, t)
	if running {
		return errRunning
	}
	return err
}
