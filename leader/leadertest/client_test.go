package leadertest_test

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/keelson/keelson/leader/leadertest"
)

// The server's rules are tested beside the real server's, in internal/suite/e2e.

func create(c *leadertest.Client, name string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	_, err := c.Leases("ns").Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	return err
}

func mustCreate(t *testing.T, c *leadertest.Client, name string) {
	t.Helper()
	if err := create(c, name); err != nil {
		t.Fatal(err)
	}
}

func mustWatch(t *testing.T, c *leadertest.Client, version string) <-chan watch.Event {
	t.Helper()
	w, err := c.Leases("ns").Watch(t.Context(), metav1.ListOptions{ResourceVersion: version})
	if err != nil {
		t.Fatal(err)
	}
	return w.ResultChan()
}

func TestFaultsOnAWrite(t *testing.T) {
	const never = time.Hour
	for name, test := range map[string]struct {
		fault           func(*leadertest.Client)
		err             error
		returns, commit time.Duration
	}{
		"black hole":  {(*leadertest.Client).BlackHole, context.DeadlineExceeded, 5 * time.Second, never},
		"lost reply":  {(*leadertest.Client).LoseReply, context.DeadlineExceeded, 5 * time.Second, 0},
		"late commit": {func(c *leadertest.Client) { c.CommitLate(time.Minute) }, context.DeadlineExceeded, 5 * time.Second, time.Minute},
		"slow":        {func(c *leadertest.Client) { c.Slow(4 * time.Second) }, nil, 4 * time.Second, 2 * time.Second},
		"fail":        {func(c *leadertest.Client) { c.Fail(syscall.ECONNRESET) }, syscall.ECONNRESET, 0, never},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, start := leadertest.NewServer(), time.Now()
				events, committed := mustWatch(t, server.Client(), ""), make(chan time.Duration, 1)
				go func() {
					select {
					case <-events:
					case <-time.After(never):
					}
					committed <- time.Since(start)
				}()
				c := server.Client()
				test.fault(c)
				if err := create(c, "a"); !errors.Is(err, test.err) || time.Since(start) != test.returns {
					t.Errorf("after %v: %v", time.Since(start), err)
				}
				c.Heal()
				if got := <-committed; got != test.commit {
					t.Errorf("committed after %v", got)
				}
				mustCreate(t, c, "b")
			})
		})
	}
}

func TestLostReplyAffectsOneWriteAndNoRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := leadertest.NewServer().Client()
		c.LoseReply()
		mustWatch(t, c, "")
		if create(c, "a") == nil {
			t.Error("the reply arrived")
		}
		mustCreate(t, c, "b")
	})
}

func TestSilentWatchStaysOpenAndSilentAfterHeal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := leadertest.NewServer().Client()
		silent := mustWatch(t, c, "")
		c.SilenceWatches()
		c.Heal()
		fresh := mustWatch(t, c, "")
		mustCreate(t, c, "a")
		<-fresh
		select {
		case event := <-silent:
			t.Errorf("got %v", event)
		case <-time.After(time.Hour):
		}
	})
}

func TestWatchFromBeyondTheHistoryIsGone(t *testing.T) {
	c := leadertest.NewServer().Client()
	for i := range 300 {
		mustCreate(t, c, fmt.Sprint("lease-", i))
	}
	events := mustWatch(t, c, "2")
	if err := apierrors.FromObject((<-events).Object); !apierrors.IsResourceExpired(err) {
		t.Errorf("got %v", err)
	}
	if _, open := <-events; open {
		t.Error("the watch is still open")
	}
}

func TestForbidAlsoCoversCreationByUpdate(t *testing.T) {
	c := leadertest.NewServer().Client()
	c.Forbid(" Create ")
	_, err := c.Leases("ns").Update(t.Context(), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, metav1.UpdateOptions{})
	if !apierrors.IsForbidden(err) || !apierrors.IsForbidden(create(c, "a")) {
		t.Errorf("got %v", err)
	}
}
