// Package testleader runs work under an elector that has no rival, for the tests of
// what happens inside a term. It needs a synctest bubble.
package testleader

import (
	"context"
	"slices"
	"sync"
	"testing/synctest"

	"github.com/keelson/keelson/internal/slots"
	"github.com/keelson/keelson/internal/termcheck"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/leadertest"
)

// A Leader is an elector and its Run.
type Leader struct {
	*leader.Elector
	*testenv.Call
	// API is the elector's client, on a server of its own.
	API *leadertest.Client
	// Server holds the Lease.
	Server *leadertest.Server

	mu     sync.Mutex
	causes []error
}

// Start runs an elector with the default timings until the test ends. Its first term
// has begun when Start returns.
func Start(t testenv.Cleaner, work func(context.Context) error) *Leader {
	l := &Leader{Server: leadertest.NewServer()}
	l.API = l.Server.Client()
	var err error
	l.Elector, err = leader.New(leader.Config{
		Client: l.API, Namespace: "election", Name: "lease", SkipCreateHold: true, Logger: testenv.Quiet,
		Hooks: leader.Hooks{TermEnded: func(end leader.TermEnd) {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.causes = append(l.causes, end.Cause)
		}},
	})
	if err != nil {
		panic(err) // The Config is constant.
	}
	l.Call = testenv.Go(t, l.Guard(work))
	synctest.Wait()
	return l
}

// Causes returns why each term so far has ended.
func (l *Leader) Causes() []error {
	synctest.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.causes)
}

// Ended returns why the first term ended, or nil if it has not.
func (l *Leader) Ended() error {
	if causes := l.Causes(); len(causes) > 0 {
		return causes[0]
	}
	return nil
}

// Member is [Start] for work under a group. The test gives and takes its slots by hand, in the
// table of the first term.
func Member(t testenv.Cleaner, work func(context.Context) error) (*Leader, *slots.Table) {
	tables := make(chan *slots.Table, 1)
	l := Start(t, func(ctx context.Context) error {
		term, _ := termcheck.From(ctx).(termcheck.Leadership)
		table := slots.NewTable(term, slots.Config{Drained: func() {}, StopTimeout: -1})
		select {
		case tables <- table:
		default:
		}
		return work(slots.With(ctx, table))
	})
	return l, <-tables
}
