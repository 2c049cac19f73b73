package leadertest_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/leadertest"
)

// In a test, wrap this in synctest.Test and keep the production timings.
func Example() {
	api := leadertest.NewServer().Client()
	elector, err := leader.New(leader.Config{
		Client: api, Namespace: "default", Name: "my-operator", SkipCreateHold: true,
		LeaseDuration: 300 * time.Millisecond, RenewDeadline: 200 * time.Millisecond, RetryPeriod: 50 * time.Millisecond,
		Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		log.Fatal(err)
	}

	ctx, shutDown := context.WithCancel(context.Background())
	err = elector.Run(ctx, func(term context.Context) error {
		defer shutDown()
		api.BlackHole()
		<-term.Done()
		fmt.Println("expired:", errors.Is(context.Cause(term), leader.ErrExpired))
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: expired: true
}

func ExampleContainer_Crash() {
	server := leadertest.NewServer()
	leading := make(chan string)
	start := func(pod string) (*leadertest.Container, context.CancelFunc) {
		container := server.Container("default", pod)
		elector, err := leader.New(leader.Config{
			Client: container.Client, Pod: pod, Namespace: "default", Name: "demo",
			LeaseDuration: time.Hour, SkipCreateHold: true, Logger: slog.New(slog.DiscardHandler),
		})
		if err != nil {
			panic(err)
		}
		ctx, cancel := context.WithCancel(context.Background())
		go func() {
			_ = elector.Run(ctx, func(term context.Context) error {
				leading <- pod
				<-term.Done()
				return nil
			})
		}()
		return container, cancel
	}

	a, stopA := start("a")
	fmt.Println(<-leading, "leads")
	_, stopB := start("b")
	defer stopB()

	a.Crash()
	stopA()
	fmt.Println(<-leading, "leads, long before the hour is over")
	// Output:
	// a leads
	// b leads, long before the hour is over
}
