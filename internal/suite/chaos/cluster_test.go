//go:build unix

package chaos

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/testenv"
)

func TestMain(m *testing.M) {
	RunIfChild()
	m.Run()
}

func runOnRealProcesses(t *testing.T, plan Plan) (reports []*Report) {
	t.Helper()
	dir := t.TempDir()
	t.Cleanup(func() {
		logs, _ := filepath.Glob(filepath.Join(dir, "*.log"))
		for _, path := range logs {
			if text, err := os.ReadFile(path); err == nil && t.Failed() {
				t.Logf("%s:\n%s", filepath.Base(path), text)
			}
		}
	})
	histories, err := Run(t.Context(), controlplane.Binaries(t), dir, plan)
	if err != nil {
		t.Fatal(err)
	}
	for _, h := range histories {
		reports = append(reports, Check(h))
	}
	var table strings.Builder
	if err := WriteTable(&table, reports); err != nil {
		t.Fatal(err)
	}
	t.Log("\n", &table)
	return reports
}

func TestKeelsonKeepsItsPromisesOnRealProcesses(t *testing.T) {
	t.Parallel()
	seed, schedule := scheduleOfEveryKind(18)
	t.Log("seed", seed)
	for _, r := range runOnRealProcesses(t, Plan{Operators: []Operator{Keelson, KeelsonShards}, Schedule: schedule, FinalRotation: true}) {
		for _, v := range r.Violations {
			t.Error(r.Describe(v))
		}
		if want := 1 + len(schedule) + replicas; len(r.Recoveries) != want || len(r.Terms) < replicas {
			t.Errorf("%s: %d recoveries, want %d; %d terms", r.Operator, len(r.Recoveries), want, len(r.Terms))
		}
	}
}

// scheduleOfEveryKind returns the first schedule of n faults that has every kind, and no
// outlasting fault.
func scheduleOfEveryKind(n int) (seed uint64, schedule []Burst) {
	outlasts := func(b Burst) bool { return slices.Contains(outlasting, b[0]) }
	for seed = 1; ; seed++ {
		if schedule = NewSchedule(seed, n); len(kindsIn(schedule)) == len(weights) && !slices.ContainsFunc(schedule, outlasts) {
			return seed, schedule
		}
	}
}

func TestALeaderGivesWayOnRealProcesses(t *testing.T) {
	t.Parallel()
	for _, fault := range outlasting {
		t.Run(string(fault.Kind), func(t *testing.T) {
			t.Parallel()
			mustGiveWay(t, runOnRealProcesses(t, Plan{Operators: []Operator{Keelson}, Schedule: []Burst{{fault}}})[0])
		})
	}
}

func TestCheckerFailsOnARealOverlap(t *testing.T) {
	t.Parallel()
	// A busy host can delay the standby until the old leader has given up.
	for deadline := time.Now().Add(2 * testenv.Timeout); time.Now().Before(deadline); {
		r := runOnRealProcesses(t, Plan{Operators: []Operator{ClientGoRelease}, Schedule: []Burst{deletedUnderALeaderCutOff}})[0]
		if r.Count(OneTerm) > 0 && r.Count(NoStale) > 0 && r.Count(NoRestart) > 0 {
			return
		}
	}
	t.Error("client-go was never seen to overlap")
}
