package requeuetest_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/keelson/keelson/requeue"
	"github.com/keelson/keelson/requeue/requeuetest"
)

// This reconciler creates an address, and remembers that it did. The sweep fails it: after a lost
// reply it creates a second one.
func ExampleSweep() {
	_ = func(t *testing.T) { // func TestConverges
		requeuetest.Sweep(t, requeuetest.Config{Setup: func(t testing.TB, wrap requeuetest.Wrapper) requeuetest.World {
			var addresses atomic.Int32
			cloud := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { addresses.Add(1) }))
			t.Cleanup(cloud.Close)
			client, created := &http.Client{Transport: wrap(nil)}, false

			return requeuetest.World{
				Reconcile: func(ctx context.Context) error {
					req, err := http.NewRequestWithContext(ctx, http.MethodPost, cloud.URL+"/addresses", nil)
					if created || err != nil {
						return err
					}
					resp, err := client.Do(req)
					if err != nil {
						return err
					}
					defer resp.Body.Close()
					if created = resp.StatusCode == http.StatusOK; !created {
						return errors.New(resp.Status)
					}
					return nil
				},
				Check: func(context.Context) error {
					if n := addresses.Load(); n != 1 {
						return fmt.Errorf("there are %d addresses", n)
					}
					return nil
				},
			}
		}})
	}
}

func ExampleForKeys() {
	reconcile := func(_ context.Context, key string) (requeue.Result, error) {
		fmt.Println("reconciling", key)
		return requeue.Result{}, nil
	}
	world := requeuetest.World{Reconcile: requeuetest.ForKeys(reconcile, "web", "api")}
	fmt.Println(world.Reconcile(context.Background()))
	// Output:
	// reconciling web
	// reconciling api
	// <nil>
}
