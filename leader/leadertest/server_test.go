package leadertest_test

import (
	"testing"
	"testing/synctest"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/keelson/keelson/leader/leadertest"
)

func TestRestorePutsBackLeasesAndVersionsAndClosesWatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := leadertest.NewServer()
		c := server.Client()
		ctx, leases := t.Context(), c.Leases("ns")
		mustCreate(t, c, "kept")
		before, err := leases.List(ctx, metav1.ListOptions{})
		if err != nil {
			t.Fatal(err)
		}
		restore := server.Backup()

		uids := map[string]bool{}
		for range 2 { // One backup can be restored again.
			mustCreate(t, c, "erased")
			erased, err := leases.Get(ctx, "erased", metav1.GetOptions{})
			if err != nil || uids[string(erased.UID)] {
				t.Fatalf("a UID was used again, or %v", err)
			}
			uids[string(erased.UID)] = true
			if err := leases.Delete(ctx, "kept", metav1.DeleteOptions{}); err != nil {
				t.Fatal(err)
			}
			events := mustWatch(t, c, "")
			<-events

			restore()
			if event, open := <-events; open {
				t.Errorf("the watch went on with %v", event)
			}
			if after, err := leases.List(ctx, metav1.ListOptions{}); err != nil || after.String() != before.String() {
				t.Errorf("listed %v, %v; want %v", after, err, before)
			}
			if _, err := leases.Update(ctx, erased, metav1.UpdateOptions{}); !apierrors.IsConflict(err) {
				t.Errorf("an update of an erased Lease: %v", err)
			}
		}

		events := mustWatch(t, c, before.ResourceVersion)
		mustCreate(t, c, "new")
		event := <-events
		if lease, ok := event.Object.(metav1.Object); !ok || event.Type != watch.Added || lease.GetName() != "new" {
			t.Errorf("a watch from the backup's version began with %v", event)
		}
	})
}
