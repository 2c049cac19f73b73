package cachesync_test

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/cachesync"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/internal/testing/testleader"
	"github.com/keelson/keelson/leader/leadertest"
)

// These tests run in simulated time, on leadertest's Leases with pages and bookmarks added.
// internal/suite/e2e has the same cases on a real server, with both versions of etcd.

const limit = 2 * time.Minute

type tester interface {
	testenv.Cleaner
	Helper()
	Fatalf(string, ...any)
}

// A flavour is one kind of server, or size of type.
type flavour struct {
	name      string
	large     bool
	bookmarks bool
	prefix    string // goes before each version
}

var flavours = []flavour{
	{name: "small", bookmarks: true},
	{name: "small, no bookmarks"},
	{name: "large", large: true, bookmarks: true},
	{name: "large, no bookmarks", large: true},
	{name: "over 64 bits", large: true, bookmarks: true, prefix: "1000000000000000000000000"},
	{name: "not numbers", prefix: "v"},
}

func (f flavour) ordered() bool { return f.prefix != "v" }

// A world is a server, and an informer on the Leases there that are labelled as watched.
type world struct {
	flavour
	t        tester
	server   *leadertest.Server
	client   *leadertest.Client
	informer cache.SharedIndexInformer
	cache    *cachesync.Cache
	log      testenv.Log
	follower *cachesync.Follower // the latest

	mu       sync.Mutex
	pages    map[string]*coordinationv1.LeaseList
	requests []time.Time
	listed   int // objects sent in lists
	listErr  error
	watchErr error                  // for new watches
	hang     bool                   // lists get no answer
	dropping bool                   // watches deliver nothing, but end in good order
	watches  int                    // opened so far
	muted    int                    // watches up to this one deliver nothing more
	lagging  map[bool]time.Duration // by whether a watch is the informer's
}

func newWorld(t tester, f flavour) *world {
	w := &world{flavour: f, t: t, server: leadertest.NewServer(), pages: map[string]*coordinationv1.LeaseList{}, lagging: map[bool]time.Duration{}}
	w.client = w.server.Client()
	for i := range 3 {
		w.put(fmt.Sprint("filler-", i), true)
	}
	return w
}

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatalf("%v\n%s", err, &w.log)
	}
}

func (w *world) change(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// start runs an informer, which is Keelson's own or the caller's.
func (w *world) start(owned bool) *world {
	client := &cache.ListWatch{ListWithContextFunc: w.list, WatchFuncWithContext: w.watch}
	build := func(lw cache.ListerWatcher) cache.SharedIndexInformer {
		return cache.NewSharedIndexInformer(lw, &coordinationv1.Lease{}, time.Minute, cache.Indexers{})
	}
	if owned {
		w.informer, w.cache = cachesync.Own("leases", client, false, build)
	} else {
		var err error
		w.informer = build(client)
		w.cache, err = cachesync.Track("leases", w.informer, client)
		w.check(err)
	}
	if w.large {
		w.cache.SetSmallType(2)
	}
	// The default handler paces itself by the real clock, which is years ahead of a bubble's.
	w.check(w.informer.SetWatchErrorHandler(func(*cache.Reflector, error) {}))
	testenv.Go(w.t, func(ctx context.Context) error { w.informer.RunWithContext(ctx); return nil })
	advance(time.Second)
	return w
}

func (w *world) follow(cfg cachesync.Config) func(context.Context) error {
	cfg.Limit, cfg.Log = limit, w.log.Logger()
	return func(ctx context.Context) error {
		f := w.cache.Follow(cfg)
		w.change(func() { w.follower = f })
		return f.Run(ctx)
	}
}

func (w *world) lead() *testleader.Leader { return testleader.Start(w.t, w.follow(cachesync.Config{})) }

func (w *world) latest() *cachesync.Follower {
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.follower
}

// awaitCurrent returns how long the cache takes to be found current.
func (w *world) awaitCurrent() time.Duration {
	w.t.Helper()
	began := time.Now()
	w.check(w.latest().Wait(context.Background()))
	return time.Since(began)
}

func (w *world) put(name string, watched bool) {
	leases := w.server.Client().Leases("ns")
	lease, err := leases.Get(context.Background(), name, metav1.GetOptions{})
	if err != nil {
		lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}}
	}
	holder := "after " + lease.ResourceVersion
	lease.Labels, lease.Spec.HolderIdentity = map[string]string{"watched": fmt.Sprint(watched)}, &holder
	_, err = leases.Update(context.Background(), lease, metav1.UpdateOptions{})
	w.check(err)
}

func (w *world) delete(name string) {
	_ = w.server.Client().Leases("ns").Delete(context.Background(), name, metav1.DeleteOptions{}) // It may be absent.
}

// mute silences the watches that are open.
func (w *world) mute() { w.change(func() { w.muted = w.watches }) }

func (w *world) stored() *coordinationv1.LeaseList {
	list, err := w.server.Client().Leases("ns").List(context.Background(), metav1.ListOptions{LabelSelector: "watched=true"})
	w.check(err)
	return list
}

// matches reports whether the cache holds just what the server does.
func (w *world) matches() bool {
	want, got := map[string]string{}, map[string]string{}
	for _, lease := range w.stored().Items {
		want[lease.Name] = w.spell(lease.ResourceVersion)
	}
	for _, obj := range w.informer.GetStore().List() {
		if lease, ok := obj.(*coordinationv1.Lease); ok {
			got[lease.Name] = lease.ResourceVersion
		}
	}
	return maps.Equal(got, want)
}

func (w *world) spell(version string) string {
	if w.prefix == "" {
		return version
	}
	return fmt.Sprintf("%s%09s", w.prefix, version)
}

func (w *world) list(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
	var hang bool
	if w.change(func() { hang = w.hang }); hang {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.requests = append(w.requests, time.Now())
	if w.listErr != nil {
		return nil, w.listErr
	}
	list := w.pages[opts.Continue]
	if list == nil {
		list = w.stored()
		list.ResourceVersion = w.spell(list.ResourceVersion)
		for i := range list.Items {
			list.Items[i].ResourceVersion = w.spell(list.Items[i].ResourceVersion)
		}
	}
	if opts.ResourceVersionMatch != "" && len(opts.ResourceVersion) >= len(list.ResourceVersion) && opts.ResourceVersion > list.ResourceVersion {
		return nil, context.DeadlineExceeded // A real server waits for that version.
	}
	if n := int(opts.Limit); n > 0 && n < len(list.Items) {
		rest := list.DeepCopy()
		list.Continue, list.Items, rest.Items = strconv.Itoa(len(w.requests)), list.Items[:n], rest.Items[n:]
		w.pages[list.Continue] = rest
	}
	w.listed += len(list.Items)
	return list, ctx.Err()
}

func (w *world) watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	opts.LabelSelector, opts.ResourceVersion = "watched=true", strings.TrimPrefix(opts.ResourceVersion, w.prefix)
	var err error
	if w.change(func() { err = w.watchErr }); err != nil && opts.SendInitialEvents == nil {
		return nil, err
	}
	upstream, err := w.client.Leases("ns").Watch(ctx, opts)
	if err != nil {
		return nil, err
	}
	var number int
	w.change(func() { w.watches++; number, w.requests = w.watches, append(w.requests, time.Now()) })
	informers := opts.TimeoutSeconds == nil || *opts.TimeoutSeconds > 3
	bookmark := alarm.New(alarm.Never)
	if w.bookmarks && !informers {
		bookmark.Set(time.Second)
	}

	type delivery struct {
		watch.Event
		at time.Time
	}
	queued, events := make(chan delivery, 10_000), make(chan watch.Event)
	proxy := watch.NewProxyWatcher(events)
	go func() {
		defer close(queued)
		defer bookmark.Stop()
		defer upstream.Stop()
		for {
			e, open := watch.Event{Type: watch.Bookmark}, true
			select {
			case e, open = <-upstream.ResultChan():
			case <-bookmark.C:
				e.Object = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{ResourceVersion: w.stored().ResourceVersion}}
			case <-proxy.StopChan():
				return
			}
			if !open {
				return
			}
			if lease, ok := e.Object.(*coordinationv1.Lease); ok {
				lease.ResourceVersion = w.spell(lease.ResourceVersion)
			}
			w.change(func() {
				if number > w.muted && !w.dropping {
					queued <- delivery{e, time.Now().Add(w.lagging[informers])}
				}
			})
		}
	}()
	go func() {
		for d := range queued {
			due := alarm.New(time.Until(d.at))
			select {
			case <-due.C:
			case <-proxy.StopChan():
			}
			due.Stop()
			select {
			case events <- d.Event:
			case <-proxy.StopChan():
			}
		}
		w.change(func() {
			if number > w.muted { // Not even the end of a silent watch arrives.
				close(events)
			}
		})
	}()
	return proxy, nil
}

func advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
