package leader_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"time"

	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/leadertest"
)

func Example() {
	elector, err := leader.New(leader.Config{
		Client:         leadertest.NewServer().Client(), // In a cluster, set RESTConfig instead.
		Namespace:      "default",
		Name:           "my-operator",
		SkipCreateHold: true, // So that the example need not wait.
		Logger:         slog.New(slog.DiscardHandler),
	})
	if err != nil {
		log.Fatal(err)
	}

	ctx, shutDown := context.WithCancel(context.Background())
	err = elector.Run(ctx, func(term context.Context) error {
		fmt.Println("leading:", leader.Check(term) == nil)
		shutDown()
		<-term.Done()
		fmt.Println("leading:", leader.Check(term) == nil)
		return nil
	})
	fmt.Println("Run returned", err)
	// Output:
	// leading: true
	// leading: false
	// Run returned <nil>
}

func ExampleStepDown() {
	elector, err := leader.New(leader.Config{
		Client:         leadertest.NewServer().Client(),
		Namespace:      "default",
		Name:           "my-operator",
		SkipCreateHold: true,
		RetryPeriod:    10 * time.Millisecond, // So that the example sits out only briefly.
		Logger:         slog.New(slog.DiscardHandler),
	})
	if err != nil {
		log.Fatal(err)
	}

	terms := 0
	err = elector.Run(context.Background(), func(term context.Context) error {
		if terms++; terms == 1 {
			leader.StepDown(term, errors.New("the cloud is unreachable from this node"))
			fmt.Println(context.Cause(term))
			return nil // Run goes on, because the term ended first.
		}
		fmt.Println("no standby took over, so this replica leads again")
		return nil
	})
	fmt.Println("Run returned", err)
	// Output:
	// not the leader: it stepped down: the cloud is unreachable from this node
	// no standby took over, so this replica leads again
	// Run returned <nil>
}

func ExampleElector_Fence() {
	standby, err := leader.New(leader.Config{Client: leadertest.NewServer().Client(), Namespace: "default", Name: "my-operator"})
	if err != nil {
		log.Fatal(err)
	}
	cloud := &http.Client{Transport: standby.Fence(http.DefaultTransport)}

	req, err := http.NewRequestWithContext(context.Background(), http.MethodDelete, "http://127.0.0.1/servers/1", nil)
	if err != nil {
		log.Fatal(err)
	}
	resp, err := cloud.Do(req)
	if err == nil {
		defer resp.Body.Close()
	}
	fmt.Println(errors.Is(err, leader.ErrNotLeader))
	// Output: true
}
