// Package informer feeds a [requeue.Queue] from client-go's shared informers.
//
// Informers run on every replica, so that a standby is warm. But a warm cache can
// be behind: HasSynced stays true through a partition, and the old leader's last
// writes may not have arrived. A queue made here therefore starts each Run by
// waiting until every cache has caught up with the API server. It then looks out
// for a watch that has gone silent.
package informer

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/keelson/keelson/internal/cachesync"
	"github.com/keelson/keelson/internal/task"
	"github.com/keelson/keelson/requeue"
)

// NewQueue is [requeue.New] with the sources attached. The caller runs the
// informers, on every replica.
//
// The queue's Resync lists the keys of all cached objects. The first in each Run
// waits for every cache to catch up with the server, deletions included. So does
// the first after each gain of slots, under a group of package shard. If
// cfg.Resync is set it is called next, and its keys are added. For what exists
// outside Kubernetes, and need not hold up other keys, use cfg.ExtraResync.
//
// If a cache is not current after cfg.StartTimeout, or its watch goes silent, the
// leader steps down. Where that cannot cure it, Run returns a terminal error, and the
// program should exit: if there is no elector, or the source is from [Watch] and the
// server is not at fault.
func NewQueue[K comparable](cfg requeue.Config[K], sources ...Source[K]) (*requeue.Queue[K], error) {
	if len(sources) == 0 {
		return nil, errors.New("informer: NewQueue needs a source")
	}
	for i, s := range sources {
		if s.informer == nil {
			return nil, fmt.Errorf("informer: source %d needs an informer, a client and a function for its keys", i)
		}
		if s.err != nil {
			return nil, fmt.Errorf("informer: source of %s: %w", s.name, s.err)
		}
	}
	f := &feed[K]{
		more: cfg.Resync, stopTimeout: cmp.Or(cfg.StopTimeout, task.DefaultStopTimeout),
		follow: cachesync.Config{Limit: cmp.Or(cfg.StartTimeout, task.DefaultStartTimeout), Log: cmp.Or(cfg.Logger, slog.Default())},
	}
	cfg.Resync = f.resync
	var err error
	if f.queue, err = requeue.New(cfg); err != nil {
		return nil, err
	}
	for _, s := range sources {
		h, err := s.newHandler(f)
		if err != nil {
			for _, added := range f.sources {
				err = errors.Join(err, added.close())
			}
			return nil, fmt.Errorf("informer: source of %s: %w", s.name, err)
		}
		f.sources = append(f.sources, h)
	}
	for _, h := range f.sources {
		h.handlers.mu.Lock()
		h.handlers.all = append(slices.Clip(h.handlers.all), h)
		h.handlers.mu.Unlock()
	}
	return f.queue, nil
}
