package informer_test

import (
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/leader/leadertest"
	"github.com/keelson/keelson/requeue/informer"
)

func TestAnInformerStopsAtOnceInALongOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		attempts, api := 0, leadertest.NewServer().Client()
		api.Fail(syscall.ECONNREFUSED)
		i, _ := informer.New(&coordinationv1.Lease{}, api.Leases("ns"), informer.Self)
		if err := i.SetWatchErrorHandler(func(*cache.Reflector, error) { attempts++ }); err != nil {
			t.Fatal(err)
		}
		stop := informer.Start(t.Context(), i)
		time.Sleep(5 * time.Minute)
		began := time.Now()
		if stop(); time.Since(began) != 0 || attempts < 5 {
			t.Errorf("it took %v to stop, after %d attempts", time.Since(began), attempts)
		}
	})
}
