package barrier

import (
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/testing/testenv"
)

func TestPassingTakesNoLockAndAllocatesNothing(t *testing.T) {
	b, err := New(Config{MaxClosed: time.Second, Logger: testenv.Quiet})
	if err != nil {
		t.Fatal(err)
	}
	b.Open()
	h := b.Middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	b.mu.Lock()
	defer b.mu.Unlock()
	allocs := make(chan float64)
	go func() {
		allocs <- testing.AllocsPerRun(1000, func() {
			h.ServeHTTP(nil, nil)
			if err := errors.Join(b.Err(), b.Wait(t.Context()), b.Ready(nil), b.Live(nil)); err != nil {
				t.Error(err)
			}
		})
	}()
	if n := testenv.Receive(t, "a pass while the lock is held", allocs); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
