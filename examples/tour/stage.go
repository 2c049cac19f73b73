package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"
)

// A stage is where one scene plays.
type stage struct {
	cluster *cluster
	start   time.Time

	mu  sync.Mutex
	out io.Writer
}

func (s *stage) now() time.Duration { return time.Since(s.start) }

// say adds a line to the timeline.
func (s *stage) say(who, format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fmt.Fprintf(s.out, "  %6.3fs  %-10s %s\n", s.now().Seconds(), who, fmt.Sprintf(format, args...))
}

// tourActor is who the timeline names for what the tour does to the operator.
const tourActor = ">>>"

// A step is something to do, and then something to wait for.
type step struct {
	do    func()
	until string
	holds func() bool
}

func perform(ctx context.Context, steps ...step) error {
	poll := time.NewTicker(5 * time.Millisecond)
	defer poll.Stop()
	for _, s := range steps {
		s.do()
		for !s.holds() {
			select {
			case <-ctx.Done():
				return fmt.Errorf("waiting until %s: %w", s.until, context.Cause(ctx))
			case <-poll.C:
			}
		}
	}
	return nil
}

// background runs f until the returned function is called, which waits for its
// result. If f fails by itself, abort is told.
func background(ctx context.Context, abort context.CancelCauseFunc, f func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := f(ctx); err != nil {
			abort(err)
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

// A finding is one line of the verdict.
type finding struct {
	ok              bool
	claim, evidence string
}

func printVerdict(out io.Writer, findings []finding) (err error) {
	fmt.Fprint(out, "\nVerdict\n\n")
	for _, f := range findings {
		mark := "ok"
		if !f.ok {
			mark, err = "FAIL", errors.New("the verdict failed")
		}
		fmt.Fprintf(out, "  %-4s  %s: %s\n", mark, f.claim, f.evidence)
	}
	return err
}
