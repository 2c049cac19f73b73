package informer

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keelson/keelson/internal/cachesync"
	"github.com/keelson/keelson/internal/queuerun"
	"github.com/keelson/keelson/internal/slots"
	"github.com/keelson/keelson/requeue"
)

// A feed connects one queue with its sources.
type feed[K comparable] struct {
	queue       *requeue.Queue[K]
	sources     []*handler[K]
	more        func(context.Context) ([]K, error)
	follow      cachesync.Config
	stopTimeout time.Duration
	events      atomic.Pointer[queuerun.Events[K]] // of the latest Run

	// These belong to resync, which the queue never calls concurrently.
	run       queuerun.Run
	followers []*cachesync.Follower
	gain      uint64 // under a group, the caches are no older than this gain of slots
}

func (f *feed[K]) resync(ctx context.Context) (keys []K, err error) {
	var gain uint64
	if table := slots.From(ctx); table != nil {
		gain = table.Grants().Latest
	}
	if run := queuerun.From(ctx); run != f.run {
		f.attach(run)
		f.gain = gain
	}
	for _, follower := range f.followers {
		if err := follower.Wait(ctx); err != nil {
			return nil, err
		}
	}
	//mutant:false A gained slot starts from a cache that is no older than its gain.
	if gain > f.gain {
		if err := f.catchUp(ctx); err != nil {
			return nil, err
		}
		f.gain = gain
	}
	for _, s := range f.sources {
		select {
		case <-s.closed: // The Run is about to end.
			return nil, s.errClosed()
		default:
		}
		for _, obj := range s.informer.GetStore().List() {
			mapped, err := s.keys(obj)
			if err != nil {
				return nil, fmt.Errorf("source of %s: %w", s.name, err)
			}
			keys = append(keys, mapped...)
		}
	}
	if f.more == nil {
		return keys, nil
	}
	more, err := f.more(ctx)
	return append(keys, more...), err
}

// catchUp waits until every cache has what another member wrote before it gave up its slots.
func (f *feed[K]) catchUp(ctx context.Context) error {
	g, ctx := errgroup.WithContext(ctx)
	for _, s := range f.sources {
		g.Go(func() error { return s.cache.CatchUp(ctx, f.follow) })
	}
	return g.Wait()
}

// attach follows the caches for as long as run lasts.
func (f *feed[K]) attach(run queuerun.Run) {
	var followers []*cachesync.Follower
	for _, s := range f.sources {
		followers = append(followers, s.cache.Follow(f.follow))
	}
	f.run, f.followers = run, followers
	if events, ok := run.(queuerun.Events[K]); ok {
		f.events.Store(&events)
	}
	run.Attach(func(ctx context.Context) error {
		g, ctx := errgroup.WithContext(ctx)
		for i, s := range f.sources {
			g.Go(func() error { return followers[i].Run(ctx) })
			g.Go(func() error { return s.watchForStuck(ctx, f.stopTimeout) })
			g.Go(func() error {
				select {
				case <-s.closed:
					return s.errClosed()
				case <-ctx.Done():
					return nil
				}
			})
		}
		return g.Wait()
	}, func() error {
		var reasons []error
		for _, follower := range followers {
			reasons = append(reasons, follower.Reason())
		}
		return errors.Join(reasons...)
	})
}
