package testenv

import (
	"bytes"
	"context"
	"runtime"
)

// A Call is a blocking function running in the background.
type Call struct {
	// Cancel ends the function's context.
	Cancel context.CancelFunc

	done chan struct{}
	err  error
}

// Cleaner is the part of testing.T and rapid.T that [Go] needs.
type Cleaner interface{ Cleanup(func()) }

// Go calls f in the background, and stops it when the test ends.
func Go(t Cleaner, f func(context.Context) error) *Call {
	ctx, cancel := context.WithCancel(context.Background())
	c := &Call{Cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.err = f(ctx)
	}()
	t.Cleanup(func() { _ = c.Stop() })
	return c
}

// Wait returns the function's result.
func (c *Call) Wait() error {
	<-c.done
	return c.err
}

// Stop cancels the function and returns its result.
func (c *Call) Stop() error {
	c.Cancel()
	return c.Wait()
}

// Returned reports whether the function has returned.
func (c *Call) Returned() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// LiveHeap returns the bytes that survive a collection.
func LiveHeap() int64 {
	runtime.GC()
	runtime.GC() // The first only moves pooled objects aside.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// BubbleGoroutines counts those in synctest bubbles. runtime.NumGoroutine would
// also count one that has just exited, which synctest.Wait does not wait for.
func BubbleGoroutines() int {
	dump := make([]byte, 4<<20)
	return bytes.Count(dump[:runtime.Stack(dump, true)], []byte("synctest bubble"))
}
