package e2e

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/shard"
	"github.com/keelson/keelson/requeue"
	"github.com/keelson/keelson/requeue/informer"
)

// A fleet is members in this process, each with its own connections and its own cache of 1,000
// ConfigMaps of 1 kB. Each reconcile waits 10 ms, on one of four workers, and is due again at once.
type fleet struct {
	*election
	members    []*fleetMember
	reconciles atomic.Int64
	working    sync.Map // by key

	mu        sync.Mutex
	cancelled []int // the slots of reconciles that were
}

type fleetMember struct {
	*shard.Group
	run      *testenv.Call
	requests atomic.Int64 // for the Lease
	queue    *requeue.Queue[cache.ObjectName]
}

const fleetObjects = 1000

func newFleet(b *testing.B) *fleet {
	b.Helper()
	f := &fleet{election: standardElection(b)}
	testenv.InParallel(fleetObjects, func(i int) {
		if _, err := f.plane.Client.CoreV1().ConfigMaps(f.namespace).Create(b.Context(), &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("object-", i)}, Data: map[string]string{"text": strings.Repeat("x", 1000)},
		}, metav1.CreateOptions{}); err != nil {
			b.Error(err)
		}
	})
	return f
}

// prepare warms a new member's cache, and returns the function that starts it.
func (f *fleet) prepare() (start func()) {
	f.tb.Helper()
	m, api := &fleetMember{}, rest.CopyConfig(f.api)
	api.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			m.requests.Add(1)
			return next.RoundTrip(req)
		})
	})
	m.Group = f.group(api, &testenv.Log{})
	own := rest.CopyConfig(f.api)
	own.Dial = new(net.Dialer).DialContext // Otherwise client-go would share one connection.
	objects, source := informer.New(&corev1.ConfigMap{}, kubernetes.NewForConfigOrDie(own).CoreV1().ConfigMaps(f.namespace), informer.Self)
	queue, err := informer.NewQueue(requeue.Config[cache.ObjectName]{
		ShardKey: cache.ObjectName.String, Logger: testenv.Quiet,
		Reconcile: func(ctx context.Context, name cache.ObjectName) (requeue.Result, error) {
			return requeue.Result{After: 1}, f.reconcile(ctx, name.String())
		},
	}, source)
	if err != nil {
		f.tb.Fatal(err)
	}
	stopInformer := informer.Start(f.tb.Context(), objects)
	testenv.Eventually(f.tb, "the cache is warm", objects.HasSynced)
	m.queue = queue
	return func() {
		m.run = testenv.Go(f.tb, func(ctx context.Context) error {
			defer stopInformer()
			return m.Run(ctx, queue.Run)
		})
		f.members = append(f.members, m)
	}
}

func (f *fleet) reconcile(ctx context.Context, key string) error {
	if _, twice := f.working.LoadOrStore(key, true); twice {
		f.tb.Errorf("%s is at work twice", key)
	}
	defer f.working.Delete(key)
	if time.Sleep(10 * time.Millisecond); leader.Check(ctx) != nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.cancelled = append(f.cancelled, shard.Slot(key))
	}
	f.reconciles.Add(1)
	return nil
}

// awaitSettled returns when the shares are even, and every key is in its member's queue.
func (f *fleet) awaitSettled() {
	f.tb.Helper()
	var groups []*shard.Group
	for _, m := range f.members {
		groups = append(groups, m.Group)
	}
	testenv.Eventually(f.tb, "the group has settled", func() bool {
		queued := 0
		for _, m := range f.members {
			s := m.queue.Status()
			queued += s.Ready + s.Delayed + s.Active
		}
		return queued == fleetObjects && even(groups...)
	})
}

// timeChange times a join or a leave, and checks that it cancelled no work in a slot that stayed.
func (f *fleet) timeChange(change func()) time.Duration {
	owners := func() map[int]*fleetMember {
		bySlot := map[int]*fleetMember{}
		for _, m := range f.members {
			for _, slot := range m.Status().Slots {
				bySlot[slot] = m
			}
		}
		return bySlot
	}
	before, started := owners(), time.Now()
	change()
	f.awaitSettled()
	took, after := time.Since(started), owners()
	time.Sleep(300 * time.Millisecond)
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, slot := range f.cancelled {
		if before[slot] == after[slot] {
			f.tb.Errorf("a reconcile in slot %d was cancelled, and the slot stayed", slot)
		}
	}
	f.cancelled = nil
	return took
}

// BenchmarkShards grows a group to 16 members, and shrinks it again.
func BenchmarkShards(b *testing.B) {
	for b.Loop() {
		f := newFleet(b)
		var joins, leaves []time.Duration
		var single float64
		for n := 1; n <= 16; n++ {
			joins = append(joins, f.timeChange(f.prepare()))
			if least, measured := map[int]float64{1: 1, 8: 7, 16: 13}[n]; measured {
				rate, requests := f.measure()
				single = cmp.Or(single, rate)
				b.ReportMetric(rate, fmt.Sprint("reconciles/s@", n))
				b.ReportMetric(requests, fmt.Sprint("requests/min@", n))
				if rate < least*single || requests > 45 {
					b.Errorf("%d members do %.1f times the work of one, and one sends %.0f requests a minute", n, rate/single, requests)
				}
			}
		}
		for len(f.members) > 1 {
			leaves = append(leaves, f.timeChange(func() {
				f.members[0].run.Cancel()
				f.members = f.members[1:]
			}))
		}
		for name, samples := range map[string][]time.Duration{"join": joins[1:], "leave": leaves} {
			b.ReportMetric(median(samples), name+"-median-ms")
			if b.ReportMetric(milliseconds(slices.Max(samples)), name+"-max-ms"); slices.Max(samples) > time.Second {
				b.Errorf("each %s took %v", name, samples)
			}
		}
	}
	b.ReportMetric(0, "ns/op")
}

// measure returns the reconciles a second, and the most requests a minute of any member.
func (f *fleet) measure() (rate, requests float64) {
	const window = 20 * time.Second
	for _, m := range f.members {
		m.requests.Store(0)
	}
	f.reconciles.Store(0)
	time.Sleep(window)
	for _, m := range f.members {
		requests = max(requests, float64(m.requests.Load())/window.Minutes())
	}
	return float64(f.reconciles.Load()) / window.Seconds(), requests
}
