package lbwait_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/keelson/keelson/lbwait"
	"github.com/keelson/keelson/lbwait/lbwaittest"
)

func Example() {
	cloud := &lbwaittest.Provider{} // For OpenStack, see package octavia.
	waiter, err := lbwait.New(cloud, lbwait.Config{MinInterval: 10 * time.Millisecond})
	if err != nil {
		log.Fatal(err)
	}

	id := cloud.Create(30 * time.Millisecond)
	for _, port := range []int{80, 443} {
		err := waiter.Mutate(context.Background(), id, func(ctx context.Context) error {
			fmt.Println("adding a listener on port", port)
			return cloud.Change(ctx, id, 30*time.Millisecond)
		})
		if err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// adding a listener on port 80
	// adding a listener on port 443
}
