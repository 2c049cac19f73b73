package main

import (
	"context"
	"time"

	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/requeue"
)

// This file is the whole operator. To start one of your own, copy it and call
// runOperator with a context that SIGTERM ends, and a leader.Config that has
// your RESTConfig and a Name.

// widgets is what the operator manages.
type widgets interface {
	// Names lists the widgets that should exist, and those that do.
	Names(ctx context.Context) ([]string, error)
	// Sync brings one widget to its wanted state.
	Sync(ctx context.Context, name string) error
}

// runOperator keeps the widgets in sync whenever this replica leads. It returns
// nil after ctx ends, once it has finished its work and handed over.
func runOperator(ctx context.Context, election leader.Config, w widgets) error {
	elector, err := leader.New(election)
	if err != nil {
		return err
	}
	queue, err := requeue.New(requeue.Config[string]{
		Resync: w.Names,
		Reconcile: func(ctx context.Context, name string) (requeue.Result, error) {
			return requeue.Result{After: 500 * time.Millisecond}, w.Sync(ctx, name)
		},
		Workers: 2,
		Logger:  election.Logger,
	})
	if err != nil {
		return err
	}
	return elector.Run(ctx, queue.Run)
}
