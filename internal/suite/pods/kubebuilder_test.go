//go:build pods

package pods

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/testing/node"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// The chart serves the whole cluster, so one release rolls first and is then exercised.
func TestKubebuilderRollsFromTheReleasedImageAndBack(t *testing.T) {
	t.Parallel()
	s := newSpace(t, "")
	s.helm(slices.Concat([]string{"install", "kubebuilder", chart("kubebuilder"), "--wait"}, set("released"))...)
	r := release{s, "kubebuilder"}
	works := func(name string) {
		t.Helper()
		configMaps := s.Client.CoreV1().ConfigMaps(s.namespace)
		_, err := configMaps.Create(t.Context(), &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"keelson.example/checksum": "true"}},
		}, metav1.CreateOptions{})
		s.must(err)
		s.await(name+" has a checksum", func() bool {
			found, err := configMaps.Get(t.Context(), name, metav1.GetOptions{})
			return err == nil && found.Annotations["keelson.example/sha256"] != ""
		})
	}

	works("busy")
	changing := testenv.Go(t, func(ctx context.Context) error { // so that any replica that works also writes
		for i := 0; alarm.Sleep(ctx, 50*time.Millisecond); i++ {
			if _, err := s.Client.CoreV1().ConfigMaps(s.namespace).Patch(context.WithoutCancel(ctx), "busy", types.MergePatchType,
				fmt.Appendf(nil, `{"data":{"n":"%d"}}`, i), metav1.PatchOptions{}); err != nil {
				return err
			}
		}
		return nil
	})
	for _, layout := range []string{"kubebuilder", "released"} {
		r.upgrade(set(layout)...)
		if works(layout); (s.lease().Annotations[holderPod] != "") != (layout == "kubebuilder") {
			t.Errorf("under %s, the Lease is %v", layout, s.lease())
		}
	}

	r.upgrade(set("kubebuilder", "shards=true")...)
	works("shards")
	r.crashMember()
	works("after-a-crash")
	r.upgrade(set("released", "shards=false")...)
	works("released-again")
	s.must(changing.Stop())
	checkWritersHeldTheLease(s)

	r.upgrade(set("kubebuilder")...)
	r.exercise(func(round int) { works(fmt.Sprint("round-", round)) })
}

// checkWritersHeldTheLease reads the audit log, in which only the last pod to write the Lease may
// write anything else. The members of a group, which patch it, count as one.
func checkWritersHeldTheLease(s *space) {
	s.Helper()
	var holder string
	writers, members := map[string]bool{}, map[string]bool{}
	requests := node.Requests(s, s.namespace)
	for _, request := range requests {
		members[request.Pod] = members[request.Pod] || request.Verb == "patch"
	}
	for _, request := range requests {
		if members[request.Pod] {
			request.Pod = "the group"
		}
		switch {
		case request.Verb != "update" && request.Verb != "patch" || request.Status != http.StatusOK && request.Status != http.StatusConflict:
		case request.Resource == "leases":
			if request.Status == http.StatusOK {
				holder = request.Pod
			}
		case request.Pod != holder:
			s.Errorf("while %s held the Lease: %+v", holder, request)
		default:
			writers[request.Pod] = true
		}
	}
	if len(writers) < 5 || !writers["the group"] {
		s.Errorf("only %v wrote, under five revisions", writers)
	}
}
