package barrier_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keelson/keelson/barrier"
)

func Example() {
	lookups := 0
	deps, err := barrier.New(barrier.Config{
		Checks: map[string]func(context.Context) error{
			"dns": func(context.Context) error {
				if lookups++; lookups < 3 {
					fmt.Println("no such host")
					return errors.New("no such host")
				}
				return nil
			},
		},
		Interval: 10 * time.Millisecond,
		Logger:   slog.New(slog.DiscardHandler),
	})
	if err != nil {
		log.Fatal(err)
	}

	ctx, shutDown := context.WithCancel(context.Background())
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return deps.Run(ctx) })
	g.Go(func() error {
		return deps.Guard(func(context.Context) error {
			fmt.Println("working")
			shutDown()
			return nil
		})(ctx)
	})
	fmt.Println("finished with", g.Wait())
	// Output:
	// no such host
	// no such host
	// working
	// finished with <nil>
}

func ExampleBarrier_Middleware() {
	gate, err := barrier.New(barrier.Config{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}
	api := gate.Middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	get := func() int {
		w := httptest.NewRecorder()
		api.ServeHTTP(w, httptest.NewRequestWithContext(context.Background(), http.MethodGet, "/", nil))
		return w.Code
	}

	fmt.Println(get())
	gate.Open()
	fmt.Println(get())
	gate.Reset(errors.New("the cache is being rebuilt"))
	fmt.Println(get())
	// Output:
	// 503
	// 200
	// 503
}
