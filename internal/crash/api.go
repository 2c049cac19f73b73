package crash

import (
	"context"
	"errors"
	"io"
	"os"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

// API is what a process uses of its cluster and its container. Package leadertest has
// one in memory.
type API interface {
	GetPod(ctx context.Context, namespace, name string) (*corev1.Pod, error)
	WatchPods(ctx context.Context, namespace string, opts metav1.ListOptions) (watch.Interface, error)
	// AppendLine adds a line to a file of this container. It creates none.
	AppendLine(path, line string) error
}

// NewAPI returns the API of a real cluster and container.
func NewAPI(pods typedv1.PodsGetter) API { return cluster{pods} }

type cluster struct{ pods typedv1.PodsGetter }

func (c cluster) GetPod(ctx context.Context, namespace, name string) (*corev1.Pod, error) {
	return c.pods.Pods(namespace).Get(ctx, name, metav1.GetOptions{})
}

func (c cluster) WatchPods(ctx context.Context, namespace string, opts metav1.ListOptions) (watch.Interface, error) {
	return c.pods.Pods(namespace).Watch(ctx, opts)
}

func (cluster) AppendLine(path, line string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	if size, _ := file.Seek(0, io.SeekEnd); size > 0 {
		line = "\n" + line // What is there may end in mid-line.
	}
	_, err = file.WriteString(line + "\n")
	return errors.Join(err, file.Close())
}
