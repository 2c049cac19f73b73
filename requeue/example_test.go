package requeue_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"

	"github.com/keelson/keelson/requeue"
)

func Example() {
	ctx, shutDown := context.WithCancel(context.Background())
	attempts := 0

	queue, err := requeue.New(requeue.Config[string]{
		Resync: func(context.Context) ([]string, error) { return []string{"invalid", "flaky"}, nil },
		Reconcile: func(_ context.Context, key string) (requeue.Result, error) {
			fmt.Println("reconciling", key)
			if key == "invalid" {
				return requeue.Result{}, requeue.Terminal(errors.New("no retry can fix this"))
			}
			if attempts++; attempts < 3 {
				return requeue.Result{}, errors.New("try again")
			}
			shutDown()
			return requeue.Result{}, nil
		},
		Workers: 1,
		Logger:  slog.New(slog.DiscardHandler),
	})
	if err != nil {
		log.Fatal(err)
	}

	// To work only while leading: elector.Run(ctx, queue.Run).
	fmt.Println("Run returned", queue.Run(ctx))
	// Output:
	// reconciling invalid
	// reconciling flaky
	// reconciling flaky
	// reconciling flaky
	// Run returned <nil>
}
