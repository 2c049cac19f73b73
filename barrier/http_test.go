package barrier_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"reflect"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/internal/testing/testenv"
)

var answer = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })

func serve(h http.Handler) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequestWithContext(context.Background(), http.MethodGet, "/", nil))
	return w
}

func TestMiddlewareRefusesAtOnceAndNamesTheCheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dns := &dependency{behaviour: fail}
		b := build(t, barrier.Config{Checks: checks{"dns": dns.check}, Interval: 1500 * time.Millisecond}).start()
		want := http.Header{"Keelson-Check": {"dns"}, "Retry-After": {"2"}, "Content-Length": {"0"}}
		start := time.Now()
		if w := serve(b.Middleware(answer)); w.Code != http.StatusServiceUnavailable || w.Body.Len() > 0 || !reflect.DeepEqual(w.Header(), want) {
			t.Errorf("got %d %v %q", w.Code, w.Header(), w.Body)
		}
		if took := time.Since(start); took != 0 {
			t.Errorf("the refusal took %v", took)
		}
		dns.set(pass)
		advance(2 * time.Second)
		if w := serve(b.Middleware(answer)); w.Code != http.StatusNoContent {
			t.Errorf("got %d", w.Code)
		}
	})
}

func TestDrainWaitsForRequestsFromBeforeAResetOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, start := opened(t), time.Now()
		request := func(d time.Duration) {
			testenv.Go(t, func(context.Context) error {
				defer func() { _ = recover() }()
				serve(b.Middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
					if time.Sleep(d); r.Context().Err() != nil {
						t.Error("a reset cancelled a request")
					}
					panic(http.ErrAbortHandler)
				})))
				return nil
			})
			synctest.Wait()
		}
		for _, d := range []time.Duration{time.Minute, time.Second} {
			request(d)
			b.Reset(nil)
			b.Open()
		}
		request(time.Hour)

		impatient, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		if err := b.Drain(impatient); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		if err := b.Drain(t.Context()); err != nil || time.Since(start) != time.Minute {
			t.Errorf("after %v: %v", time.Since(start), err)
		}
	})
}

func TestNoRequestIsInsideAfterResetAndDrain(t *testing.T) {
	b := opened(t)
	var inside atomic.Int64
	h := b.Middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		inside.Add(1)
		defer inside.Add(-1)
	}))
	var clients sync.WaitGroup
	var finished atomic.Int32
	for range 4 {
		clients.Go(func() {
			defer finished.Add(1)
			for range 5000 {
				h.ServeHTTP(httptest.NewRecorder(), nil)
			}
		})
	}
	defer clients.Wait()
	for finished.Load() < 4 {
		b.Reset(nil)
		if err := b.Drain(t.Context()); err != nil || inside.Load() != 0 {
			t.Fatalf("%d inside: %v", inside.Load(), err)
		}
		b.Open()
	}
}

func TestProbes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limited, unlimited := build(t, barrier.Config{MaxClosed: time.Minute}), build(t, barrier.Config{})
		advance(time.Minute)
		limited.Reset(errDown) // It is still the same closed period.
		if !errors.Is(limited.Ready(nil), errDown) || limited.Live(nil) != nil {
			t.Errorf("at the limit: %v, %v", limited.Ready(nil), limited.Live(nil))
		}
		advance(1)
		if !errors.Is(limited.Live(nil), errDown) || unlimited.Live(nil) != nil {
			t.Errorf("past the limit: %v, %v", limited.Live(nil), unlimited.Live(nil))
		}
		limited.Open()
		advance(time.Hour)
		if err := errors.Join(limited.Ready(nil), limited.Live(nil)); err != nil {
			t.Error(err)
		}
	})
}
