package shard_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"

	"github.com/keelson/keelson/leader/leadertest"
	"github.com/keelson/keelson/leader/shard"
	"github.com/keelson/keelson/requeue"
)

func Example() {
	group, err := shard.New(shard.Config{
		Client:    leadertest.NewServer().Client(), // In a cluster, set RESTConfig instead.
		Namespace: "default", Name: "my-operator", SkipCreateHold: true, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		log.Fatal(err)
	}
	ctx, shutDown := context.WithCancel(context.Background())
	queue, err := requeue.New(requeue.Config[string]{
		ShardKey: func(key string) string { return key },
		Resync:   func(context.Context) ([]string, error) { return []string{"default/web"}, nil },
		Reconcile: func(_ context.Context, key string) (requeue.Result, error) {
			fmt.Println(key, "is in slot", shard.Slot(key), "of the", len(group.Status().Slots), "that a sole member has")
			shutDown()
			return requeue.Result{}, nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := group.Guard(queue.Run)(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: default/web is in slot 130 of the 256 that a sole member has
}
