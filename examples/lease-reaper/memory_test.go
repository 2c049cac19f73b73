package main

import (
	"context"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/examples/internal/reaper"
	"github.com/keelson/keelson/internal/testing/fakechain"
	"github.com/keelson/keelson/internal/testing/process"
	"github.com/keelson/keelson/internal/testing/testenv"
)

func TestLargeManifestsFitInMemory(t *testing.T) {
	r := newRig(t, "node", "v1beta5")
	testenv.InParallel(200, func(i int) {
		id := r.id(i + 1)
		r.node.Put(fakechain.ID(id), active)
		r.create(id, reaper.Manifest)
		t.Cleanup(func() { // One request for all could outlast the server's timeout.
			r.must(r.resource(reaper.Manifest).Delete(context.Background(), id.Namespace(), metav1.DeleteOptions{}))
		})
		r.patch(reaper.Manifest, id.Namespace(), fields{"metadata": fields{"annotations": fields{"large": strings.Repeat("x", 200<<10)}}})
	})
	cmd := r.command("--once")
	cmd.Path = process.PlainBinary(t, "examples/lease-reaper")
	peak := process.Run(t, cmd, 0).Says("200 no-workload").Cost.Peak >> 20
	if t.Logf("%d MiB", peak); peak >= 96 {
		t.Error("that is over the limit")
	}
}
