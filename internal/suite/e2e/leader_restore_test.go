package e2e

import (
	"strconv"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
)

// Two elections share the one restore, which is slow.
func TestLeaderAndStandbyNoticeARestoredEtcd(t *testing.T) {
	t.Parallel()
	plane := controlplane.Own(t)
	on := func(timings timings) *election {
		return &election{tb: t, plane: plane, namespace: plane.Namespace(t), api: plane.Admin, timings: timings, drain: 200 * time.Millisecond}
	}

	// This term outlasts the servers' restart, so only the restore can end it.
	lasting := on(timings{11 * time.Minute, 10 * time.Minute, quick.retry})
	a, first, b := lasting.pair()

	// This Lease changes hands after the backup, which therefore names the standby.
	changing := on(quick)
	later, _, earlier := changing.pair()
	later.stop()
	earlier.leads()

	restore, err := plane.Backup()
	if err != nil {
		t.Fatal(err)
	}
	later.start()
	earlier.stop()
	later.leads()
	earlier.start().follows(later.Status().Identity)

	// Versions must rise by more than the restarted server's own writes will raise them.
	for i := range 300 {
		if _, err := lasting.leases().Create(t.Context(), newLease("erased-"+strconv.Itoa(i)), metav1.CreateOptions{}); err != nil {
			t.Fatal(err)
		}
	}
	for _, e := range []*election{lasting, changing} {
		e.awaitRenewals(2)
	}
	all := []*candidate{a, b, earlier, later}
	for _, c := range all {
		if s := c.Status(); !s.Restored.IsZero() {
			t.Fatalf("a restart of etcd was taken for a restore: %+v", s)
		}
	}

	if err := restore(); err != nil {
		t.Fatal(err)
	}
	for _, c := range all {
		testenv.Eventually(t, "each replica notices", func() bool { return !c.Status().Restored.IsZero() })
	}
	wantEnd(t, first, leader.ErrRestored)
	second := a.leads()
	a.stop()
	wantRising(t, second, b.leads())
	testenv.Eventually(t, "the other Lease has a leader again", func() bool { return earlier.Status().Leading || later.Status().Leading })
}

// awaitRenewals waits until the stored Lease has changed n times.
func (e *election) awaitRenewals(n int) {
	e.tb.Helper()
	versions := map[string]bool{}
	testenv.Eventually(e.tb, "the Lease is renewed", func() bool {
		if lease, err := e.leases().Get(e.tb.Context(), leaseName, metav1.GetOptions{}); err == nil {
			versions[lease.ResourceVersion] = true
		}
		return len(versions) > n
	})
}
