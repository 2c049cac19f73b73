package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/keelson/keelson/internal/crash"
	"github.com/keelson/keelson/internal/testing/podreport"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/leadertest"
)

// These tests play the kubelet. internal/suite/pods has a real one.

const holderPod = "keelson/holder-pod"

// A pod is one on the real server, with a temporary file as its termination log.
type pod struct {
	e         *election
	name, log string
}

func (e *election) pod(name string) pod {
	e.tb.Helper()
	p := pod{e, name, filepath.Join(e.tb.TempDir(), "termination-log")}
	p.must(os.WriteFile(p.log, nil, 0o600))
	_, err := e.plane.Client.CoreV1().Pods(e.namespace).Create(e.tb.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "none", TerminationMessagePath: p.log}}},
	}, metav1.CreateOptions{})
	p.must(err)
	return p
}

func (p pod) must(err error) {
	p.e.tb.Helper()
	if err != nil {
		p.e.tb.Fatal(err)
	}
}

func (p pod) option(cfg *leader.Config) { cfg.Pod = p.name }

func (p pod) report(change func(*corev1.Pod, string)) {
	p.e.tb.Helper()
	pods := p.e.plane.Client.CoreV1().Pods(p.e.namespace)
	stored, err := pods.Get(p.e.tb.Context(), p.name, metav1.GetOptions{})
	p.must(err)
	log, err := os.ReadFile(p.log)
	p.must(err)
	change(stored, string(log))
	_, err = pods.UpdateStatus(p.e.tb.Context(), stored, metav1.UpdateOptions{})
	p.must(err)
}

func (p pod) remove() {
	p.must(p.e.plane.Client.CoreV1().Pods(p.e.namespace).Delete(p.e.tb.Context(), p.name, metav1.DeleteOptions{}))
}

func (e *election) annotation() string {
	e.tb.Helper()
	lease, err := e.leases().Get(e.tb.Context(), leaseName, metav1.GetOptions{})
	if err != nil {
		e.tb.Fatal(err)
	}
	return lease.Annotations[holderPod]
}

// A watch keeps its order, so the standby has seen every false report by the time that it
// logs the true one.
func TestOnlyATrueReportFreesTheLease(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	e.timings, e.drain = standard, 0
	home := e.pod("a")
	a := e.keelson(skipHold, home.option).start()
	term := a.leads()
	b := e.keelson(e.pod("b").option).start().follows(a.Status().Identity)
	home.report(podreport.Exit(255, "Error"))
	testenv.Eventually(t, "the standby watches the Pod", func() bool { return b.log.Count("exit_code=255") == 1 })

	for _, report := range podreport.FalseStatuses {
		home.report(report.Apply)
	}
	if err := leader.Check(term); err != nil {
		t.Fatal(err)
	}
	a.relay.Refuse()
	a.stop()
	home.report(podreport.Exit(42, "Error"))
	if b.leads(); b.log.Count("has exited") != 1 || b.log.Count("exit_code=42") != 1 {
		t.Error("the standby did not lead on the true report")
	}
}

func TestClientGoCarriesAnAnnotationThatProvesNothing(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	home := e.pod("a")
	a := e.keelson(skipHold, home.option).start()
	a.leads()
	a.relay.Refuse()
	a.stop()
	home.report(podreport.Exit(2, "Error"))
	stock := e.clientGo("client-go")
	if stock.leads(); !strings.Contains(e.annotation(), a.Status().Identity) {
		t.Fatalf("the annotation is %q", e.annotation())
	}

	b := e.keelson(e.pod("b").option).start().follows("client-go")
	stock.stop()
	if b.leads(); b.log.Count("has exited") != 0 || !strings.Contains(e.annotation(), b.Status().Identity) {
		t.Errorf("it took the annotation as proof, or left it as %q", e.annotation())
	}
}

func TestElectionWorksWithoutPermissionOnPods(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	a := e.keelson(skipHold, e.pod("a").option).start()
	a.leads()
	account := e.plane.Account(t, e.namespace)
	account.Grant(t, e.namespace, rbacv1.PolicyRule{
		APIGroups: []string{"coordination.k8s.io"}, Resources: []string{"leases"}, Verbs: []string{"get", "update", "watch"},
	})
	e.api = account.Config
	b := e.keelson(e.pod("b").option).start().follows(a.Status().Identity)
	a.stop()
	if b.leads(); b.log.Count("resources: [pods], verbs: [get, watch]") != 1 || e.annotation() != "" {
		t.Errorf("it did not say so once, or the annotation is %q", e.annotation())
	}
}

// TestPodContract holds leadertest's Pods to what the real server does.
func TestPodContract(t *testing.T) {
	t.Parallel()
	t.Run("leadertest", func(t *testing.T) {
		server := leadertest.NewServer()
		a, other := server.Container("ns", "a"), server.Container("ns", "other")
		api, _ := a.Client.Leases("ns").(crash.API)
		testPodContract(t, api, "ns", a.EditPod, other.EditPod, a.DeletePod)
	})
	t.Run("kube-apiserver", func(t *testing.T) {
		e := newElection(t)
		a, other := e.pod("a"), e.pod("other")
		testPodContract(t, crash.NewAPI(e.plane.Client.CoreV1()), e.namespace, a.report, other.report, a.remove)
	})
}

func testPodContract(t *testing.T, api crash.API, namespace string, report, reportOther func(func(*corev1.Pod, string)), remove func()) {
	t.Helper()
	stored, err := api.GetPod(t.Context(), namespace, "a")
	if err != nil || stored.UID == "" {
		t.Fatal(stored, err)
	}
	events, err := api.WatchPods(t.Context(), namespace, metav1.ListOptions{FieldSelector: "metadata.name=a"})
	if err != nil {
		t.Fatal(err)
	}
	defer events.Stop()
	next := func() (watch.EventType, *corev1.Pod) {
		event := testenv.Receive(t, "an event", events.ResultChan())
		pod, ok := event.Object.(*corev1.Pod)
		if !ok || pod.UID != stored.UID {
			t.Fatalf("the event is %v", event)
		}
		return event.Type, pod
	}
	if kind, _ := next(); kind != watch.Added {
		t.Errorf("the watch begins with %s", kind)
	}
	reportOther(podreport.Exit(1, "Error"))
	report(podreport.Exit(2, "Error"))
	if kind, pod := next(); kind != watch.Modified || pod.Status.ContainerStatuses[0].State.Terminated.ExitCode != 2 {
		t.Errorf("a report gives %s, %v", kind, pod)
	}
	remove()
	for kind := watch.Modified; kind != watch.Deleted; { // The server marks it first.
		kind, _ = next()
	}
	if _, err := api.GetPod(t.Context(), namespace, "a"); !apierrors.IsNotFound(err) {
		t.Errorf("after its deletion: %v", err)
	}
}
