package main

import (
	"io"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/testenv"
)

func TestMain(m *testing.M) { controlplane.Main(m) }

func mustPass(t *testing.T, args ...string) string {
	t.Helper()
	var out testenv.Log
	if status := run(t.Context(), args, &out, &out); status != 0 || out.Count("  ok  ") < 2*len(scenes) {
		t.Fatalf("exit status %d:\n%s", status, &out)
	}
	return out.String()
}

func TestTourInMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		if out := mustPass(t); strings.Count(out, "replica-a  abandons") != 2 || time.Since(start) > 25*time.Second {
			t.Errorf("in %v of simulated time:\n%s", time.Since(start), out)
		}
	})
}

func TestTheStandbyTakesOverFromALeaderThatStepsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out testenv.Log
		s := &stage{cluster: inMemory(), out: &out, start: time.Now()}
		findings, err := playStepDown(t.Context(), s)
		if err == nil {
			err = printVerdict(&out, findings)
		}
		story := regexp.MustCompile(`(?s)replica-a  leads.*replica-a .*stepped down: its cloud credentials.*replica-b  leads.*replica-b  has reconciled all`)
		// In under a second, the standby cannot have waited for the Lease to expire.
		if err != nil || !story.MatchString(out.String()) || out.Count("leads") != 2 || s.now() > time.Second {
			t.Errorf("%v, after %v:\n%s", err, s.now(), &out)
		}
	})
}

func TestVerdictFailsOnWorkThatNobodyFinished(t *testing.T) {
	first := reconcile{replica: "a", key: "x", start: 1, end: 2, completed: true}
	for name, test := range map[string]struct {
		next reconcile
		want bool
	}{
		"the standby finishes":   {reconcile{replica: "b", key: "y", start: 3, end: 4, completed: true}, true},
		"the standby does not":   {reconcile{replica: "b", key: "y", start: 3, end: 4}, false},
		"the leader does it all": {reconcile{replica: "a", key: "y", start: 3, end: 4, completed: true}, false},
	} {
		h := &history{reconciles: []reconcile{first, test.next}}
		if got := h.standbyFinished("a", "b", []string{"x", "y"}); got.ok != test.want {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestTourOnARealClusterDeletesItsNamespace(t *testing.T) {
	plane := controlplane.Shared(t)
	out := mustPass(t, "--kubeconfig", controlplane.Kubeconfig(t, plane.Admin))
	name := regexp.MustCompile(`keelson-tour-\w+`).FindString(out)
	if ns, err := plane.Client.CoreV1().Namespaces().Get(t.Context(), name, metav1.GetOptions{}); err != nil || ns.DeletionTimestamp == nil {
		t.Errorf("namespace %v: %v", ns, err)
	}
}

func TestVerdictFailsOnABadHistory(t *testing.T) {
	good := reconcile{replica: "a", token: 1, key: "x", start: 1, end: 3, completed: true}
	for name, other := range map[string]reconcile{
		"two replicas":  {replica: "b", token: 1, key: "y", start: 2, end: 4, completed: true},
		"one key twice": {replica: "a", token: 1, key: "x", start: 2, end: 4, completed: true},
		"a lost key":    {replica: "b", token: 2, key: "x", start: 3, end: 4},
	} {
		h := &history{reconciles: []reconcile{good}}
		judge := func() error {
			return printVerdict(io.Discard, []finding{h.neverTwoWorkers(), h.noKeyLost([]string{"x"})})
		}
		if err := judge(); err != nil {
			t.Fatal(err)
		}
		if h.record(other); judge() == nil {
			t.Errorf("%s passed", name)
		}
	}
}

func TestArguments(t *testing.T) {
	for arg, want := range map[string]struct {
		status int
		text   string
	}{
		"--help":               {0, "Examples:"},
		"--nope":               {2, "-nope"},
		"extra":                {2, `"extra"`},
		"--kubeconfig=":        {2, "must name a file"},
		"--kubeconfig=missing": {1, "--kubeconfig: stat missing"},
	} {
		var out testenv.Log
		if status := run(t.Context(), []string{arg}, &out, &out); status != want.status || out.Count(want.text) != 1 {
			t.Errorf("%s: exit status %d:\n%s", arg, status, &out)
		}
	}
}
