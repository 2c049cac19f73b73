package cachesync_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"pgregory.net/rapid"

	"github.com/keelson/keelson/internal/cachesync"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader/leadertest"
)

func filtered(c *leadertest.Client) *cache.ListWatch {
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			opts.LabelSelector = "watched=true"
			return c.Leases("ns").List(ctx, opts)
		},
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			opts.LabelSelector = "watched=true"
			return c.Leases("ns").Watch(ctx, opts)
		},
	}
}

func catchUp(t testenv.Cleaner, informer cache.SharedInformer, client *cache.ListWatch) error {
	tracked, err := cachesync.Track("leases", informer, client)
	if err != nil {
		return err
	}
	follower := tracked.Follow(cachesync.Config{Limit: time.Minute, Log: testenv.Quiet})
	testenv.Go(t, follower.Run)
	return follower.Wait(context.Background())
}

// Whatever a lagging cache has missed, Wait returns once it has seen all of that,
// and does not wait for what it has not missed.
func TestWaitReturnsExactlyWhenTheCacheHasCaughtUp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			const lag = 5 * time.Second
			ctx, server := t.Context(), leadertest.NewServer()
			admin, slow := server.Client().Leases("ns"), server.Client()
			watched := map[string]bool{}
			var caughtUp time.Time
			write := func(t *rapid.T) {
				name, label := strconv.Itoa(rapid.IntRange(0, 2).Draw(t, "name")), rapid.Bool().Draw(t, "watched")
				lease, err := admin.Get(ctx, name, metav1.GetOptions{})
				if err == nil && rapid.Bool().Draw(t, "delete") {
					label, err = false, admin.Delete(ctx, name, metav1.DeleteOptions{})
				} else {
					if err != nil {
						lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}}
					}
					lease.Labels, lease.Spec.HolderIdentity = map[string]string{"watched": fmt.Sprint(label)}, new("after "+lease.ResourceVersion)
					_, err = admin.Update(ctx, lease, metav1.UpdateOptions{})
				}
				if err != nil {
					t.Fatal(err)
				}
				if label || watched[name] {
					caughtUp = time.Now().Add(lag)
				}
				watched[name] = label
			}

			for range rapid.IntRange(0, 4).Draw(t, "early writes") {
				write(t)
			}
			informer := cache.NewSharedInformer(filtered(slow), &coordinationv1.Lease{}, 0)
			testenv.Go(t, func(ctx context.Context) error { informer.RunWithContext(ctx); return nil })
			synctest.Wait()
			slow.LagWatches(lag)
			caughtUp = time.Time{}
			for range rapid.IntRange(0, 6).Draw(t, "missed writes") {
				write(t)
				time.Sleep(700 * time.Millisecond)
			}

			if caughtUp.IsZero() {
				caughtUp = time.Now()
			}
			err := catchUp(t, informer, filtered(server.Client()))
			if late := time.Since(caughtUp); err != nil || late < 0 || late > 500*time.Millisecond {
				t.Fatalf("returned %v after the cache caught up: %v", late, err)
			}
		})
	})
}

// The server may refuse the replay, or have compacted its history.
func TestWaitNeedsNoReplayToSeeWhatTheListShows(t *testing.T) {
	for _, missed := range []string{"create", "update", "delete"} {
		synctest.Test(t, func(t *testing.T) {
			const lag = 5 * time.Second
			ctx, server := t.Context(), leadertest.NewServer()
			admin, slow := server.Client().Leases("ns"), server.Client()
			create := func(name string) (*coordinationv1.Lease, error) {
				return admin.Create(ctx, &coordinationv1.Lease{
					ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"watched": "true"}},
				}, metav1.CreateOptions{})
			}
			lease, err := create("old")
			if err != nil {
				t.Fatal(err)
			}
			informer := cache.NewSharedInformer(filtered(slow), &coordinationv1.Lease{}, 0)
			testenv.Go(t, func(ctx context.Context) error { informer.RunWithContext(ctx); return nil })
			synctest.Wait()

			slow.LagWatches(lag)
			switch missed {
			case "create":
				_, err = create("new")
			case "update":
				lease.Spec.HolderIdentity = new("another")
				_, err = admin.Update(ctx, lease, metav1.UpdateOptions{})
			case "delete":
				err = admin.Delete(ctx, "old", metav1.DeleteOptions{})
			}
			if err != nil {
				t.Fatal(err)
			}
			start, client := time.Now(), filtered(server.Client())
			client.WatchFuncWithContext = func(context.Context, metav1.ListOptions) (watch.Interface, error) {
				return nil, errors.New("too old")
			}
			if err := catchUp(t, informer, client); err != nil || time.Since(start) < lag {
				t.Errorf("after a missed %s, it returned in %v: %v", missed, time.Since(start), err)
			}
		})
	}
}
