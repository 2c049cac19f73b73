package requeue_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/requeue"
)

// A name is as large as apimachinery's NamespacedName, and refers to nothing.
type name [4]int

func runNames(t *testing.T, reconciled func()) *requeue.Queue[name] {
	t.Helper()
	q, err := requeue.New(requeue.Config[name]{
		Timeout: -1,
		Resync:  func(context.Context) ([]name, error) { return nil, nil },
		Reconcile: func(context.Context, name) (requeue.Result, error) {
			reconciled()
			return requeue.Result{}, nil
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	testenv.Go(t, q.Run)
	return q
}

func TestReconcileWithoutATimeoutAllocatesNothing(t *testing.T) {
	done := make(chan struct{})
	q := runNames(t, func() { done <- struct{}{} })
	testenv.Eventually(t, "the queue runs", func() bool { return q.Status().Running })
	i := 0
	if allocs := testing.AllocsPerRun(1000, func() {
		i++
		q.Add(name{i})
		<-done
	}); allocs != 0 {
		t.Errorf("%v allocations per key", allocs)
	}
}

func TestMemoryIsSmallAndComesBackAfterABurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keys = 140_000 // Just past a doubling of the table.
		q := runNames(t, func() {})
		synctest.Wait()
		before := testenv.LiveHeap()
		for i := range keys {
			q.AddAfter(name{i}, time.Second)
		}
		if perKey := (testenv.LiveHeap() - before) / keys; perKey > 120 {
			t.Errorf("%d bytes a key", perKey)
		}
		advance(30 * time.Second)
		if kept := testenv.LiveHeap() - before; kept > keys || q.Len() != 0 {
			t.Errorf("%d bytes kept for %d keys", kept, q.Len())
		}
	})
}
