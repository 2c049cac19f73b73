//go:build pods

package pods

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/utils/ptr"

	"github.com/keelson/keelson/internal/testing/node"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// An operator is a Deployment of ./operator.
type operator struct {
	*space
	replicas int
	began    chan string // receives a pod's name at its first reconcile
}

const operatorRBAC = `
{apiVersion: v1, kind: ServiceAccount, metadata: {name: operator}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: operator}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update, watch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: operator}
roleRef: {kind: Role, name: operator}
subjects: [{kind: ServiceAccount, name: operator}]`

const operatorDeployment = `
metadata: {name: operator}
spec:
  replicas: %d
  selector: {matchLabels: {app: operator}}
  template:
    metadata: {labels: {app: operator}}
    spec:
      serviceAccountName: operator
      terminationGracePeriodSeconds: 2
      containers:
        - name: operator
          image: %s
          args: [--namespace=%s, "--report=%s"]
          env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
          readinessProbe: {httpGet: {path: /ready, port: 8080}, periodSeconds: 1}
          securityContext:
            {runAsNonRoot: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}`

func withArgs(args ...string) func(*corev1.PodSpec) {
	return func(spec *corev1.PodSpec) { spec.Containers[0].Args = append(spec.Containers[0].Args, args...) }
}

// startOperator returns once all the replicas are ready. Its leader is in began by then, or soon.
func startOperator(s *space, replicas int, edits ...func(*corev1.PodSpec)) *operator {
	s.Helper()
	o := &operator{space: s, replicas: replicas, began: make(chan string, 100)}
	url := node.Serve(s, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		pod, _ := io.ReadAll(r.Body) // A test fails on a wrong name.
		o.began <- string(pod)
	}))
	s.apply(operatorRBAC)
	var deployment appsv1.Deployment
	s.must(yaml.Unmarshal(fmt.Appendf(nil, operatorDeployment, replicas, node.Repository("operator")+":"+tag, s.namespace, url), &deployment))
	for _, edit := range edits {
		edit(&deployment.Spec.Template.Spec)
	}
	deployments := s.Client.AppsV1().Deployments(s.namespace)
	_, err := deployments.Create(s.Context(), &deployment, metav1.CreateOptions{})
	s.must(err)
	s.Cleanup(func() {
		if !s.Failed() {
			s.must(deployments.Delete(context.Background(), deployment.Name, metav1.DeleteOptions{}))
		}
	})
	s.awaitReady(replicas)
	return o
}

// nextLeader waits for a process's first reconcile.
func (o *operator) nextLeader() *corev1.Pod {
	o.Helper()
	return o.pod(testenv.Receive(o, "a first reconcile", o.began))
}

func containerID(pod *corev1.Pod) string { return pod.Status.ContainerStatuses[0].ContainerID }

// A crash prepares the end of a pod's process, and returns what brings it about.
type crash func(o *operator, pod *corev1.Pod) (now func())

func byPanic(o *operator, pod *corev1.Pod) func() {
	req, err := http.NewRequestWithContext(o.Context(), http.MethodGet, "http://"+pod.Status.PodIP+":8080/panic", nil)
	o.must(err)
	return func() {
		if resp, err := new(http.Transport).RoundTrip(req); err == nil { // The reply may die with the process.
			_ = resp.Body.Close()
		}
	}
}

func byKill(o *operator, pod *corev1.Pod) func() {
	return func() { node.Signal(o, containerID(pod), "KILL") }
}

func byOOMKill(o *operator, pod *corev1.Pod) func() {
	node.ReportOOM(o, containerID(pod))
	return byKill(o, pod)
}

func byForcedDeletion(o *operator, pod *corev1.Pod) func() {
	return func() {
		o.must(o.Client.CoreV1().Pods(o.namespace).Delete(o.Context(), pod.Name, metav1.DeleteOptions{GracePeriodSeconds: ptr.To[int64](0)}))
	}
}

func TestStandbyTakesOverOnTheKubeletsProof(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		crash    crash
		replicas int
		edit     func(*corev1.PodSpec)
		want     string
	}{
		"a panic":     {byPanic, 2, withArgs(), "exit_code=2 reason=Error"},
		"an OOM kill": {byOOMKill, 2, withArgs(), "exit_code=137 reason=OOMKilled"},
		"its own pod, with a log elsewhere": {byPanic, 1, func(spec *corev1.PodSpec) {
			spec.Containers[0].TerminationMessagePath = "/var/log/last-words"
		}, "exit_code=2 reason=Error"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := startOperator(newSpace(t, ""), test.replicas, test.edit)
			test.crash(o, o.nextLeader())()
			next := o.nextLeader()
			o.await("the new leader has logged its proof", func() bool {
				log := o.log(next.Name)
				return strings.Contains(log, proved) && strings.Contains(log, test.want)
			})
		})
	}
}

func TestWithoutProofTheLeaseHasToExpire(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		crash crash
		edit  func(*corev1.PodSpec)
	}{
		"a forced deletion":     {byForcedDeletion, withArgs()},
		"137":                   {byKill, withArgs()},
		"shareProcessNamespace": {byPanic, func(spec *corev1.PodSpec) { spec.ShareProcessNamespace = ptr.To(true) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := startOperator(newSpace(t, ""), 2, test.edit)
			old := o.nextLeader()
			renewed := o.lease().Spec.RenewTime
			test.crash(o, old)()
			next := o.nextLeader()
			if waited := o.lease().Spec.AcquireTime.Sub(renewed.Time); waited < 15*time.Second || strings.Contains(o.log(next.Name), proved) {
				t.Errorf("%s took the Lease %v after a renewal", next.Name, waited)
			}
		})
	}
}

// The other container has the same termination path, and copies its own log into its message.
func TestAnotherContainersExitProvesNothing(t *testing.T) {
	t.Parallel()
	o := startOperator(newSpace(t, ""), 2, func(spec *corev1.PodSpec) {
		sidecar := spec.Containers[0]
		sidecar.Name, sidecar.Args, sidecar.ReadinessProbe = "sidecar", []string{"--no-such-flag"}, nil
		sidecar.TerminationMessagePolicy = corev1.TerminationMessageFallbackToLogsOnError
		spec.Containers = append(spec.Containers, sidecar)
	})
	leader := o.nextLeader()
	identity, _ := o.holder()
	restarts := leader.Status.ContainerStatuses[1].RestartCount
	o.await("the sidecar has failed again", func() bool { return o.pod(leader.Name).Status.ContainerStatuses[1].RestartCount > restarts })
	reported := o.lease().Spec.RenewTime
	o.await("the Lease is written again", func() bool { return reported.Before(o.lease().Spec.RenewTime) })
	if now, _ := o.holder(); now != identity || o.lease().Annotations[holderPod] == "" {
		t.Errorf("%s led, and now the Lease is %v", identity, o.lease())
	}
}
