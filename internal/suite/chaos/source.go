package chaos

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/requeue/informer"
)

// SourceFaults is what is wrong with a replica's access to the type that holds its keys.
type SourceFaults struct {
	// Silent holds back all that its watches receive, be they open or new.
	Silent bool
	// Lag delays each event.
	Lag time.Duration
	// Unlistable refuses lists and watches, and ends an open watch at its next event.
	Unlistable bool
}

// A source lists and watches the objects whose names are the keys, through the
// replica's faults. They are injected here because a relay cannot tell one type
// from another inside TLS.
type source struct {
	example runtime.Object
	list    func(context.Context, metav1.ListOptions) (runtime.Object, error)
	watch   func(context.Context, metav1.ListOptions) (watch.Interface, error)
	faults  func() SourceFaults
}

func newSource[L runtime.Object](example runtime.Object, client informer.Client[L], w backend) source {
	return source{
		example: example, watch: client.Watch, faults: w.sourceFaults,
		list: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			return client.List(ctx, opts)
		},
	}
}

var errUnlistable = apierrors.NewServiceUnavailable("the type cannot be served")

func (s source) List(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
	if s.faults().Unlistable {
		return nil, errUnlistable
	}
	return s.list(ctx, opts)
}

func (s source) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	if s.faults().Unlistable {
		return nil, errUnlistable
	}
	upstream, err := s.watch(ctx, opts)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(ctx)
	w := &faultyWatch{events: make(chan watch.Event), stop: stop}
	arrivals := make(chan arrival, 256) // Far more than a fault holds back.
	go stampArrivals(ctx, upstream, arrivals)
	go w.deliver(ctx, arrivals, s.faults)
	return w, nil
}

// An arrival is an event of a watch, or its end.
type arrival struct {
	event watch.Event
	open  bool
	at    time.Time
}

// stampArrivals runs ahead of the delivery, so that the lags of events do not add up.
func stampArrivals(ctx context.Context, upstream watch.Interface, arrivals chan<- arrival) {
	defer upstream.Stop()
	for a := (arrival{open: true}); a.open; {
		select {
		case a.event, a.open = <-upstream.ResultChan():
			a.at = time.Now()
		case <-ctx.Done():
			return
		}
		select {
		case arrivals <- a:
		case <-ctx.Done():
			return
		}
	}
}

// A faultyWatch is a watch of a source.
type faultyWatch struct {
	events chan watch.Event
	stop   context.CancelFunc
}

func (w *faultyWatch) ResultChan() <-chan watch.Event { return w.events }
func (w *faultyWatch) Stop()                          { w.stop() }

func (w *faultyWatch) deliver(ctx context.Context, arrivals <-chan arrival, faults func() SourceFaults) {
	defer close(w.events)
	defer w.stop()
	for {
		var a arrival
		select {
		case a = <-arrivals:
		case <-ctx.Done():
			return
		}
		f := faults()
		for ; f.Silent || time.Since(a.at) < f.Lag; f = faults() {
			if !alarm.Sleep(ctx, 100*time.Millisecond) {
				return
			}
		}
		if !a.open || f.Unlistable {
			return
		}
		select {
		case w.events <- a.event:
		case <-ctx.Done():
			return
		}
	}
}
