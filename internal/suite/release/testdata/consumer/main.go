// Command consumer is a user's program that imports the six core packages and no other.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/diffset"
	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/lbwait"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/requeue"
)

type cloud struct{}

func (cloud) State(context.Context, string) (lbwait.State, error) { return lbwait.StateActive, nil }
func (cloud) Busy(error) bool                                     { return false }

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	gate, waiter := must(barrier.New(barrier.Config{})), must(lbwait.New(cloud{}, lbwait.Config{}))
	queue := must(requeue.New(requeue.Config[string]{
		Resync: func(context.Context) ([]string, error) {
			return diffset.Diff([]string{"old"}, []string{"old", "new"}).Add, nil
		},
		Reconcile: func(ctx context.Context, key string) (requeue.Result, error) {
			defer stop()
			_, leading := leader.Token(ctx)
			fmt.Println(must(fipalloc.Mark{Owner: "consumer", Key: key}.Encode()), waiter.Wait(ctx, key), leading)
			return requeue.Result{}, nil
		},
	}))
	gate.Open()
	if err := gate.Guard(queue.Run)(ctx); err != nil {
		log.Fatal(err)
	}
}
