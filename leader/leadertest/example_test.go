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
