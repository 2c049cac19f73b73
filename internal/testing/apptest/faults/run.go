// Package faults puts two replicas of an application through a seeded schedule of
// kills and outages, on the real API server.
//
// KEELSON_APP_FAULTS sets how many faults there are. The default is each brief one
// once; beyond those come outages that outlast the Lease. KEELSON_APP_SEED picks
// another schedule. A seed repeats the faults and the changes, not their timing.
package faults

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/process"
	"github.com/keelson/keelson/internal/testing/relay"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
)

// An Application is what a schedule needs to know of one. Its functions are called
// on the test's goroutine, and check its safety rule themselves.
type Application struct {
	// Account is the identity that it runs as.
	Account *rest.Config
	// Namespace and Lease name its Lease.
	Namespace, Lease string
	// Start starts a replica that logs from level Info up, with these additions.
	Start func(env []string, args ...string) *process.TestProcess
	// Outage, if set, makes its other dependency unavailable.
	Outage func(*rand.Rand) (end func())
	// Change changes the wanted state.
	Change func(*rand.Rand)
	// Pending names something that is not yet as wanted, or returns "".
	Pending func() string
}

// A replica runs one process after another, and reaches the API server through its own relay.
type replica struct {
	*process.TestProcess
	relay      *relay.Relay
	kubeconfig string
}

type run struct {
	Application
	t        *testing.T
	plane    *controlplane.Plane
	random   *rand.Rand
	env      []string
	replicas []*replica
}

// Run fails the test unless the application converges after each fault, and no
// replica exits unless it is told to. In the end, each must be able to lead.
func Run(t *testing.T, app Application) {
	t.Helper()
	seed, count := testenv.Setting(t, "KEELSON_APP_SEED", 1), testenv.Setting(t, "KEELSON_APP_FAULTS", len(brief))
	t.Logf("KEELSON_APP_SEED=%d KEELSON_APP_FAULTS=%d", seed, count)
	r := &run{Application: app, t: t, plane: controlplane.Shared(t), random: rand.New(rand.NewPCG(uint64(seed), 0))}
	if count <= len(brief) {
		// client-go takes 45s to give up a dead connection. Only a long run waits for that.
		r.env = []string{"HTTP2_READ_IDLE_TIMEOUT_SECONDS=2", "HTTP2_PING_TIMEOUT_SECONDS=3"}
	}
	r.releaseLease()
	for range 2 {
		config, apiRelay := controlplane.Relay(t, app.Account)
		r.replicas = append(r.replicas, &replica{relay: apiRelay, kubeconfig: controlplane.Kubeconfig(t, config)})
		r.start(r.replicas[len(r.replicas)-1])
	}
	r.converge()

	for i, f := range r.schedule(count) {
		leading, began := r.leader(), time.Now()
		t.Logf("fault %d: %s", i+1, f.name)
		r.Change(r.random) // So that the fault finds the leader at work.
		r.Change(r.random)
		time.Sleep(r.upTo(20 * time.Millisecond))
		f.inject(r, leading)
		r.converge()
		t.Logf("converged %v after it began", time.Since(began).Round(100*time.Millisecond))
	}

	first := r.leader()
	first.Stop()
	r.replicas = []*replica{r.other(first)}
	r.converge()
	r.leader().Stop()
}

// releaseLease creates and releases the Lease, so that the replicas need not wait as
// they would after creating it.
func (r *run) releaseLease() {
	elector, err := leader.New(leader.Config{RESTConfig: r.plane.Admin, Namespace: r.Namespace, Name: r.Lease, SkipCreateHold: true, Logger: testenv.Quiet})
	if err == nil {
		err = elector.Run(r.t.Context(), func(context.Context) error { return nil })
	}
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *run) start(p *replica) {
	p.TestProcess = r.Start(r.env, "--kubeconfig="+p.kubeconfig, "--leader-elect", "--leader-elect-namespace="+r.Namespace, "--leader-elect-name="+r.Lease)
}

func (r *run) other(p *replica) *replica {
	if p == r.replicas[0] {
		return r.replicas[1]
	}
	return r.replicas[0]
}

// holder returns the replica that the Lease names, or nil.
func (r *run) holder() *replica {
	lease, err := r.plane.Client.CoordinationV1().Leases(r.Namespace).Get(r.t.Context(), r.Lease, metav1.GetOptions{})
	if err != nil {
		r.t.Fatal(err)
	}
	for _, p := range r.replicas {
		if id := lease.Spec.HolderIdentity; id != nil && *id != "" && p.Count("identity="+*id) > 0 {
			return p
		}
	}
	return nil
}

func (r *run) leader() (p *replica) {
	r.await(func() string {
		if p = r.holder(); p == nil {
			return "no replica leads"
		}
		return ""
	})
	return p
}

// converge makes a change first, so that it cannot pass with no replica at work.
func (r *run) converge() {
	r.Change(r.random)
	r.await(r.Pending)
}

// recoveryTimeout is long enough for three waits in a row: for a dead connection to
// be noticed, for the Lease to expire, and for an informer's backoff.
const recoveryTimeout = 2 * testenv.Timeout

// await waits until pending returns "". It fails as soon as a replica exits.
func (r *run) await(pending func() string) {
	var what string
	err := testenv.Poll(r.t.Context(), 50*time.Millisecond, recoveryTimeout, func() bool {
		for _, p := range r.replicas {
			if err := p.CheckRunning(); err != nil {
				r.t.Fatalf("a replica exited by itself: %v", err)
			}
		}
		what = pending()
		if r.t.Failed() {
			r.t.FailNow()
		}
		return what == ""
	})
	if err != nil {
		r.t.Fatalf("%v: %s", err, what)
	}
}
