package leader

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/keelson/keelson/internal/task"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader/leadertest"
)

func newElector(t *testing.T, cfg Config) *Elector {
	t.Helper()
	cfg.Namespace, cfg.Name, cfg.SkipCreateHold, cfg.Logger = "ns", "lease", true, testenv.Quiet
	e, err := New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return e
}

// A read that finds no Lease has no version to put events in order by.
func TestOldEventDoesNotBringBackADeletedLease(t *testing.T) {
	e := newElector(t, Config{Client: leadertest.NewServer().Client()})
	c := newCampaign(e)
	old, err := e.client.create(t.Context(), created("ns", "lease", "other", 15, time.Now()))
	if err != nil {
		t.Fatal(err)
	}
	c.read(t.Context())
	if err := e.client.current.Load().leases.Delete(t.Context(), "lease", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	c.read(t.Context())
	if c.observeEvent(old) || e.Status().Holder != "" {
		t.Errorf("status %+v", e.Status())
	}
}

func TestPauseDoesNotCountTowardsStopTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := leadertest.NewServer().Client()
		e := newElector(t, Config{Client: api})
		run := testenv.Go(t, e.Guard(func(ctx context.Context) error {
			<-ctx.Done()
			time.Sleep(task.DefaultStopTimeout - 1)
			return nil
		}))
		synctest.Wait()
		paused := e.term.Load()
		paused.timer.Stop()
		api.BlackHole()
		time.Sleep(time.Hour)
		if paused.ctx.Err() != nil || !errors.Is(paused.Check(), ErrExpired) {
			t.Error("the term did not end at the check")
		}
		if err := run.Stop(); err != nil {
			t.Errorf("Run returned %v", err)
		}
		time.Sleep(task.DefaultStopTimeout) // Work that was given up on must not outlast the bubble.
	})
}

func TestHookRunsOutsideTheLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var e *Elector
		free := false
		e = newElector(t, Config{Client: leadertest.NewServer().Client(), Hooks: Hooks{HolderChanged: func(HolderChange) {
			if free = e.mu.TryLock(); free {
				e.mu.Unlock()
			}
		}}})
		newCampaign(e).observe(recordOf(created("ns", "lease", "other", 15, time.Now())))
		if !free {
			t.Error("the hook was not called, or the lock was held")
		}
	})
}

func TestEventFromBeforeATermDoesNotEndIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newElector(t, Config{Client: leadertest.NewServer().Client()})
		c := newCampaign(e)
		old, err := e.client.create(t.Context(), created("ns", "lease", "other", 15, time.Now()))
		if err == nil {
			err = c.write(t.Context(), e.client.update, old.acquired(e.identity, 15, time.Now()))
		}
		if err != nil {
			t.Fatal(err)
		}
		late := watch.Event{Type: watch.Added, Object: old.lease}
		c.watcher.deliver(late)
		begun := c.begin(t.Context())
		if begun == nil {
			t.Fatal("the event kept the term from beginning")
		}
		if c.watcher.deliver(late); begun.Check() != nil {
			t.Error(begun.Check())
		}
	})
}
