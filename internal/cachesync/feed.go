package cachesync

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/backoff"
)

// listTimeout limits one request of an informer's list. The server's own limit is 1m.
const listTimeout = 2 * time.Minute

var (
	// errRelist is the answer after which a reflector lists again.
	errRelist = apierrors.NewResourceExpired("Keelson asked the informer to list again")
	// errNoStreaming is the answer after which it gets that list without a watch.
	errNoStreaming = apierrors.NewBadRequest("Keelson asked the informer for a plain list")

	errNoAnswer = errors.New("the server has not answered, or keeps asking to try again later")
)

// A feed stands between an informer that is ours and the server. It makes every list a
// current one, and can end a watch in the two ways that a reflector recovers from.
type feed struct {
	cache.ListWatch
	client    cache.ListerWatcherWithContext
	streaming bool
	onListed  func(began time.Time, v version)
	watches   atomic.Int32 // open, or being opened; none means that the informer is listing or backing off

	mu sync.Mutex
	feedStatus
	listBegan time.Time
	listAfter time.Time               // no watch may go on until a list has begun after this
	noStream  bool                    // watches are suspect, so the next list must not be one
	interrupt context.CancelCauseFunc // ends the latest watch
}

type feedStatus struct {
	firstList, lastList time.Time // when these began, once they have succeeded
	active              time.Time // when the server last sent a page or an event
	err                 error     // why the latest list failed
}

func newFeed(client cache.ListerWatcherWithContext, streaming bool, onListed func(time.Time, version)) *feed {
	f := &feed{client: client, streaming: streaming, onListed: onListed, interrupt: func(error) {}}
	f.ListWithContextFunc, f.WatchFuncWithContext = f.list, f.watch
	return f
}

// IsWatchListSemanticsUnSupported is how client-go asks whether to stream lists.
func (f *feed) IsWatchListSemanticsUnSupported() bool { return !f.streaming }

func (f *feed) status() feedStatus {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.feedStatus
}

// restart makes the informer watch again, from the version that it has.
func (f *feed) restart() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.interrupt(nil)
}

// relist makes the informer list again, unless it has begun to since the given time.
func (f *feed) relist(since time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if since.After(f.listAfter) {
		if f.listAfter = since; since.After(f.listBegan) {
			f.noStream = true
			f.interrupt(errRelist)
		}
	}
}

// abandonList is relist, even if a streamed list has begun: that may be what is silent.
func (f *feed) abandonList() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.lastList.Equal(f.listBegan) {
		f.listAfter = time.Now()
	}
	f.noStream = true
	f.interrupt(errRelist)
}

// A request may take this long before it counts as a failure. It still goes on: client-go
// repeats one ten times if the server says when to, which can hide the failure for minutes.
const slowAnswer = 10 * time.Second

// expectAnswer records a failure unless its result is called in time.
func (f *feed) expectAnswer() (answered func()) {
	pending := true
	timer := time.AfterFunc(slowAnswer, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if pending && f.err == nil {
			f.err = errNoAnswer
		}
	})
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		timer.Stop()
		pending = false
	}
}

func (f *feed) list(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
	if opts.Continue == "" {
		// A list at any older version could be stale, and then an informer that starts
		// in a term would not have the last leader's writes.
		opts.ResourceVersion, opts.ResourceVersionMatch = "", ""
		f.beginList()
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	answered := f.expectAnswer()
	page, err := f.client.ListWithContext(ctx, opts)
	answered()
	f.record(err)
	if err != nil {
		return nil, err
	}
	if header, err := meta.ListAccessor(page); err == nil && header.GetContinue() == "" {
		f.endList(version(header.GetResourceVersion()))
	}
	return page, nil
}

func (f *feed) beginList() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.listBegan = time.Now()
}

func (f *feed) record(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err = err; err == nil {
		f.active = time.Now()
	}
}

func (f *feed) endList(v version) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.lastList = f.listBegan; f.firstList.IsZero() {
		f.firstList = f.listBegan
	}
	f.noStream = false
	f.onListed(f.listBegan, v)
	if f.listAfter.After(f.listBegan) { // It was asked for during a streamed list.
		f.interrupt(errRelist)
	}
}

// watch itself repeats a watch whose connection was refused. The reflector would too, but nothing can cut
// its backoff short, and an outage raises that to a minute, which a relist then has to wait for twice.
// A 429 is left to the reflector, since that server wants fewer requests.
func (f *feed) watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	streamsList := opts.SendInitialEvents != nil && *opts.SendInitialEvents
	for failures := 1; ; failures++ {
		w, err := f.openWatch(ctx, opts, streamsList)
		unstoppable := ctx.Done() == nil // A caller's wrapper has dropped the informer's context.
		//mutant:true An outage does not delay the catch-up that follows it.
		if streamsList || unstoppable || !utilnet.IsConnectionRefused(err) {
			return w, err
		}
		klog.FromContext(ctx).V(4).Info("the watch failed, and will be retried", "err", err)
		if f.backOff(ctx, failures); ctx.Err() != nil {
			return nil, err
		}
	}
}

// backOff waits about as long as a reflector does, or until a restart or a relist is asked for.
func (f *feed) backOff(ctx context.Context, failures int) {
	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	f.mu.Lock()
	f.interrupt = interrupt
	outdated := f.listAfter.After(f.listBegan)
	f.mu.Unlock()
	if !outdated {
		alarm.Sleep(ctx, backoff.Delay(failures, time.Second, 50*time.Second))
	}
}

func (f *feed) openWatch(ctx context.Context, opts metav1.ListOptions, streamsList bool) (watch.Interface, error) {
	if streamsList {
		opts.ResourceVersion = ""
		defer f.expectAnswer()()
		f.beginList()
	}
	informerStopped := ctx.Done()
	ctx, interrupt := context.WithCancelCause(ctx)
	f.mu.Lock()
	f.interrupt = interrupt
	outdated, noStream := f.listAfter.After(f.listBegan), f.noStream
	f.mu.Unlock()
	switch {
	case streamsList && noStream:
		interrupt(nil)
		return nil, errNoStreaming
	case outdated:
		interrupt(nil)
		return nil, errRelist
	}

	f.watches.Add(1)
	upstream, err := f.client.WatchWithContext(ctx, opts)
	if err != nil {
		f.watches.Add(-1)
		interrupted := ctx.Err() != nil
		if interrupt(nil); interrupted {
			return nil, errRelist
		}
		// After any other error, the reflector falls back on a plain list.
		if streamsList && (apierrors.IsTooManyRequests(err) || utilnet.IsConnectionRefused(err)) {
			f.record(err)
		}
		return nil, err
	}
	events := make(chan watch.Event)
	proxy := watch.NewProxyWatcher(events)
	go func() {
		defer StopWatch(upstream, informerStopped)
		defer interrupt(nil)
		defer close(events)
		defer f.watches.Add(-1)
		f.forward(ctx, upstream, events, proxy.StopChan())
	}()
	return proxy, nil
}

// forward passes events on until the watch ends, or ctx does.
func (f *feed) forward(ctx context.Context, upstream watch.Interface, events chan<- watch.Event, stopped <-chan struct{}) {
	send := func(e watch.Event) {
		select {
		case events <- e:
		case <-stopped:
		}
	}
	for {
		var e watch.Event
		var open bool
		select {
		case e, open = <-upstream.ResultChan():
		case <-ctx.Done():
		case <-stopped:
			return
		}
		if context.Cause(ctx) == error(errRelist) { //nolint:errorlint // It is never wrapped.
			send(watch.Event{Type: watch.Error, Object: errRelist.ErrStatus.DeepCopy()})
		}
		if !open || ctx.Err() != nil {
			return
		}
		if e.Type != watch.Error {
			f.record(nil)
		}
		if e.Type == watch.Bookmark && endsList(e.Object) {
			f.endList(versionOf(e.Object))
		}
		send(e)
	}
}

func endsList(bookmark runtime.Object) bool {
	accessor, err := meta.Accessor(bookmark)
	return err == nil && accessor.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true"
}
