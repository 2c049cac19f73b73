package leadertest

import (
	"context"
	"io/fs"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/crash"
)

// reportDelay is about how long a real kubelet takes to report an exit.
const reportDelay = 500 * time.Millisecond

var podResource = corev1.Resource("pods")

// A Container is one start of the only container in a Pod, for tests of crash takeover.
// Pass its Client as leader.Config.Client, and the Pod's name as Config.Pod. It is safe for
// concurrent use.
type Container struct {
	// Client is the connection of the process in it.
	Client *Client

	pod types.NamespacedName
	uid types.UID
	log string // guarded by the server's lock
}

// Container starts a container in the named Pod, which must be in the Lease's namespace.
// It creates the Pod, or else restarts its container. As on a real node, the last exit
// then moves to the status's lastState.
func (s *Server) Container(namespace, pod string) *Container {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := &Container{Client: s.Client(), pod: types.NamespacedName{Namespace: namespace, Name: pod}}
	c.Client.container = c

	next, status := s.pods[c.pod].DeepCopy(), corev1.ContainerStatus{Name: "main"}
	if next == nil {
		next = &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: pod, UID: s.newUID()},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: status.Name, TerminationMessagePath: corev1.TerminationMessagePathDefault}}},
		}
	}
	for _, last := range next.Status.ContainerStatuses {
		status.RestartCount, status.LastTerminationState.Terminated = last.RestartCount+1, last.State.Terminated
	}
	status.State.Running = &corev1.ContainerStateRunning{}
	next.Status.ContainerStatuses = []corev1.ContainerStatus{status}
	c.uid = next.UID
	s.commitPod(c.pod, next)
	return c
}

// Crash plays a panic. It cuts the Client off for good, and half a second later the Pod
// reports the exit. Cancel the elector's Run in between, which stands for the end of its
// goroutines: its release never arrives.
func (c *Container) Crash() {
	c.Client.set(func(f *faults) { f.crashed = true })
	c.Client.BlackHole()
	c.Client.server.mu.Lock()
	restarts := c.status(c.Client.server.pods[c.pod]).RestartCount
	c.Client.server.mu.Unlock()
	finished := metav1.Now().Rfc3339Copy()
	alarm.After(reportDelay, func() {
		c.EditPod(func(pod *corev1.Pod, terminationLog string) {
			exit := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
				ExitCode: 2, Reason: "Error", Message: terminationLog, FinishedAt: finished,
			}}
			switch status := c.status(pod); status.RestartCount - restarts {
			case 0:
				status.State = exit
			case 1:
				status.LastTerminationState = exit
			}
		})
	})
}

// status returns the container's status in pod, or a spare one if a test has removed it.
func (*Container) status(pod *corev1.Pod) *corev1.ContainerStatus {
	if pod == nil || len(pod.Status.ContainerStatuses) == 0 {
		return &corev1.ContainerStatus{}
	}
	return &pod.Status.ContainerStatuses[0]
}

// EditPod changes the Pod at once, unless it has been deleted, and leaves the process alone.
// Use it for what a node may report falsely. The function gets the container's termination
// log, and must not call the server.
func (c *Container) EditPod(change func(pod *corev1.Pod, terminationLog string)) {
	s := c.Client.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if pod := s.pods[c.pod].DeepCopy(); pod != nil && pod.UID == c.uid {
		change(pod, c.log)
		s.commitPod(c.pod, pod)
	}
}

// DeletePod removes the Pod at once and leaves the process alone, as a forced deletion does.
func (c *Container) DeletePod() {
	s := c.Client.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if pod := s.pods[c.pod]; pod != nil && pod.UID == c.uid {
		s.commitPod(c.pod, nil)
	}
}

// commitPod stores a Pod, or deletes it if that is nil. It is called with the lock held.
func (s *Server) commitPod(key types.NamespacedName, pod *corev1.Pod) {
	old, change := s.pods[key], watch.Modified
	switch s.pods[key] = pod; {
	case old == nil:
		change = watch.Added
	case pod == nil:
		delete(s.pods, key)
		pod, change = old, watch.Deleted
	}
	for w := range s.watchers {
		if w.sel.pods && w.sel.selects(&pod.ObjectMeta) {
			w.queue(watch.Event{Type: change, Object: pod.DeepCopy()})
		}
	}
}

// The elector finds these methods on what Client.Leases returns, which keeps them out of
// this package's API.
var _ crash.API = leases{}

func (l leases) GetPod(ctx context.Context, namespace, name string) (*corev1.Pod, error) {
	return send(ctx, l.client, "get pods", name, func() (*corev1.Pod, error) {
		if pod, ok := l.client.server.pods[types.NamespacedName{Namespace: namespace, Name: name}]; ok {
			return pod.DeepCopy(), nil
		}
		return nil, apierrors.NewNotFound(podResource, name)
	})
}

// WatchPods always starts from the present.
func (l leases) WatchPods(ctx context.Context, namespace string, opts metav1.ListOptions) (watch.Interface, error) {
	sel, err := newSelector(namespace, opts)
	if err != nil {
		return nil, err
	}
	sel.pods = true
	return send(ctx, l.client, "watch pods", "", func() (watch.Interface, error) {
		w := l.client.newWatcher(sel)
		for _, pod := range l.client.server.pods {
			if sel.selects(&pod.ObjectMeta) {
				w.queue(watch.Event{Type: watch.Added, Object: pod.DeepCopy()})
			}
		}
		w.start(ctx, opts)
		return w, nil
	})
}

func (l leases) AppendLine(path, line string) error {
	c := l.client.container
	if c == nil || path != corev1.TerminationMessagePathDefault {
		return &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
	}
	l.client.server.mu.Lock()
	defer l.client.server.mu.Unlock()
	c.log += line + "\n"
	return nil
}
