package main

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/examples/internal/operator"
	"github.com/keelson/keelson/examples/internal/reaper"
	"github.com/keelson/keelson/internal/testing/fakechain"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/requeue/requeuetest"
)

func TestItConvergesWhereverItIsInterrupted(t *testing.T) {
	r := newRig(t, "node", "v1beta5")
	live, dseq := r.lease(1, active), 1
	maxBlockAge, timeout := time.Minute, time.Minute
	node, err := (&options{chainID: fakechain.ChainID, maxBlockAge: &maxBlockAge, timeout: &timeout}).client("--", r.nodeURL, "")
	r.must(err)

	requeuetest.Sweep(t, requeuetest.Config{Timeout: testenv.Timeout, Setup: func(t testing.TB, wrap requeuetest.Wrapper) requeuetest.World {
		dseq++
		ended, config := r.lease(dseq, closed), rest.CopyConfig(r.account)
		t.Cleanup(func() { r.finalize(ended) })
		config.QPS = -1
		config.Wrap(wrap)
		var c *controller
		return requeuetest.World{
			StartTerm: func(context.Context) error {
				cluster, err := newCluster(&operator.Operator{Config: config}, r.namespace)
				c = newController(&reaper.Reaper{
					Provider: r.provider, Node: node, Cluster: cluster, Apply: true, MaxDeletions: 1, Log: testenv.Quiet,
				}, time.Nanosecond, prometheus.NewRegistry())
				return err
			},
			Reconcile: func(ctx context.Context) error { return requeuetest.ForKeys(c.reconcile, "pass")(ctx) },
			Check: func(context.Context) error {
				if left, kept := r.held(ended), r.held(live); len(left) > 0 || len(kept) != len(reaper.Kinds) {
					return fmt.Errorf("the closed lease holds %v, and the live one %v", left, kept)
				}
				return nil
			},
		}
	}})
}
