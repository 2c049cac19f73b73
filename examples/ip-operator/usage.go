package main

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"github.com/keelson/keelson/examples/internal/operator"
)

var poolResource = resource{Group: "metallb.io", Version: "v1beta1", Resource: "ipaddresspools"}

// counts is the reply to /usage.
type counts struct {
	Available uint64 // the pool's size: the provider subtracts InUse itself
	InUse     uint64

	mixed bool // the pool has IPv6 addresses that cannot be told apart, so none is reported free
}

// A reading is what was last learnt about the pool.
type reading struct {
	at     time.Time
	source string
	counts counts
	pool   *pool // if set, the addresses in use are counted from the Services
}

// usage never has more in use than available, which would wrap around in an older provider.
func (r *reading) usage(v view) counts {
	c := r.counts
	if r.pool != nil {
		c = counts{Available: r.pool.size(), InUse: r.pool.count(v.services.ListIndexFuncValues(byAddress))}
	}
	return counts{Available: c.Available, InUse: min(c.InUse, c.Available)}
}

// A usageReader reads the pool, or MetalLB's metrics where it cannot.
type usageReader struct {
	name    string
	pools   dynamic.ResourceInterface
	scraper *scraper
	op      *operator.Operator
	log     *slog.Logger
	last    atomic.Pointer[reading] // set before the barrier first opens
}

func newUsageReader(o *options, client dynamic.Interface, op *operator.Operator, log *slog.Logger) *usageReader {
	return &usageReader{name: o.pool, pools: client.Resource(poolResource).Namespace(o.metalLBNamespace), scraper: newScraper(o), op: op, log: log}
}

// measure is a barrier's check. It carries nothing over from earlier attempts.
func (u *usageReader) measure(ctx context.Context) error {
	r, err := u.read(ctx)
	if err != nil {
		return err
	}
	before := u.last.Swap(r)
	if before == nil || before.source != r.source {
		u.log.InfoContext(ctx, "counting addresses", "pool", u.name, "source", r.source)
	}
	if r.counts.mixed && (before == nil || !before.counts.mixed) {
		u.log.WarnContext(ctx, "the pool has IPv6 addresses, and MetalLB before 0.14 does not count IPv4 apart, so none is reported free; grant get on IPAddressPools", "pool", u.name)
	}
	return nil
}

func (u *usageReader) read(ctx context.Context) (*reading, error) {
	object, poolErr := u.pools.Get(ctx, u.name, metav1.GetOptions{})
	if poolErr == nil {
		p, err := poolFromSpec(object)
		if err != nil {
			return nil, fmt.Errorf("IPAddressPool %s: %w", u.name, err)
		}
		return &reading{at: time.Now(), source: "pool", pool: p}, nil
	}
	rule := operator.Rule{Group: poolResource.Group, Resource: poolResource.Resource, Verbs: "get"}
	if !apierrors.IsNotFound(poolErr) && !u.op.Denied(poolErr, rule, "addresses are counted from MetalLB's metrics, which needs MetalLB before 0.16") {
		return nil, fmt.Errorf("read IPAddressPool %s: %w", u.name, poolErr)
	}
	c, err := u.scraper.scrape(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w (and IPAddressPool %s cannot be read: %w)", err, u.name, poolErr)
	}
	return &reading{at: time.Now(), source: "metrics", counts: c}, nil
}
