package e2e

import (
	"strconv"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	typedv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/utils/ptr"

	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader/leadertest"
)

// TestLeaseContract holds leadertest to what the real server does.
func TestLeaseContract(t *testing.T) {
	t.Parallel()
	for name, test := range leaseContract {
		t.Run("leadertest/"+name, func(t *testing.T) {
			test(leaseAPI{t, leadertest.NewServer().Client().Leases("default")})
		})
		t.Run("kube-apiserver/"+name, func(t *testing.T) {
			plane := controlplane.Shared(t)
			test(leaseAPI{t, plane.Client.CoordinationV1().Leases(plane.Namespace(t))})
		})
	}
}

var leaseContract = map[string]func(leaseAPI){
	"a create assigns identity, and happens once": func(a leaseAPI) {
		_, err := a.Get(a.t.Context(), "a", metav1.GetOptions{})
		a.refused(err, metav1.StatusReasonNotFound)
		lease := a.create("a")
		a.assert(lease.UID != "" && version(a.t, lease) > 0 && !lease.CreationTimestamp.IsZero(), "created %v", lease)
		_, err = a.Create(a.t.Context(), newLease("a"), metav1.CreateOptions{})
		a.refused(err, metav1.StatusReasonAlreadyExists)
	},
	"a create with a version is refused": func(a leaseAPI) {
		lease := newLease("a")
		lease.ResourceVersion = "7"
		_, err := a.Create(a.t.Context(), lease, metav1.CreateOptions{})
		a.assert(apierrors.IsInternalError(err), "got %v", err)
	},
	"of two updates from one read, the second conflicts": func(a leaseAPI) {
		read := a.create("a")
		first := a.hold(read, "first")
		a.assert(version(a.t, first) > version(a.t, read) && first.UID == read.UID, "updated %v to %v", read, first)
		a.refused(a.put(read), metav1.StatusReasonConflict)
	},
	"a JSON patch applies whole if its tests pass, and needs no version": func(a leaseAPI) {
		patch := func(name, test string) (*coordinationv1.Lease, error) {
			return a.Patch(a.t.Context(), name, types.JSONPatchType,
				[]byte(`[{"op":"add","path":"/spec/holderIdentity","value":"second"},`+test+`]`), metav1.PatchOptions{})
		}
		read := a.hold(a.create("a"), "first")
		for _, test := range []string{
			`{"op":"test","path":"/metadata/uid","value":"other"}`,
			`{"op":"test","path":"/metadata/annotations/absent","value":"x"}`,
			`{"op":"remove","path":"/spec/renewTime"}`,
		} {
			_, err := patch("a", test)
			a.refused(err, metav1.StatusReasonInvalid)
			a.assert(strings.HasPrefix(err.Error(), "the server rejected our request"), "%s gives %v", test, err)
		}
		passes := `{"op":"test","path":"/metadata/uid","value":"` + string(read.UID) + `"}`
		a.hold(read, "between")
		lease, err := patch("a", passes)
		a.assert(err == nil && *lease.Spec.HolderIdentity == "second" && version(a.t, lease) > version(a.t, read), "got %v, %v", lease, err)
		_, err = patch("absent", passes)
		a.refused(err, metav1.StatusReasonNotFound)
		_, err = patch("a", `{"op":"add","path":"/spec/leaseDurationSeconds","value":0}`)
		a.assert(apierrors.IsInvalid(err) && strings.Contains(err.Error(), "leaseDurationSeconds"), "an invalid result gives %v", err)
	},
	"an update that changes nothing keeps the version": func(a leaseAPI) {
		read := a.hold(a.create("a"), "same")
		a.assert(a.hold(read, "same").ResourceVersion == read.ResourceVersion, "the version moved")
	},
	"an update without a version cannot overwrite": func(a leaseAPI) {
		a.create("a")
		err := a.put(newLease("a"))
		a.refused(err, metav1.StatusReasonInvalid)
		cause, _ := apierrors.StatusCause(err, metav1.CauseTypeFieldValueInvalid)
		a.assert(cause.Field == "metadata.resourceVersion", "the cause is %v", cause)
	},
	"an update without a UID creates, whatever its version": func(a leaseAPI) {
		lease := newLease("a")
		lease.ResourceVersion = "3"
		a.assert(a.hold(lease, "x").UID != "", "no UID")
	},
	"an update of a deleted Lease conflicts, also once it is recreated": func(a leaseAPI) {
		old := a.create("a")
		a.must(a.Delete(a.t.Context(), "a", metav1.DeleteOptions{}))
		a.refused(a.put(old), metav1.StatusReasonConflict)
		recreated := a.create("a")
		a.assert(recreated.UID != old.UID && version(a.t, recreated) > version(a.t, old), "recreated %v as %v", old, recreated)
		old.ResourceVersion = recreated.ResourceVersion
		a.refused(a.put(old), metav1.StatusReasonConflict)
	},
	"a delete honours its preconditions": func(a leaseAPI) {
		old := a.create("a")
		current := a.hold(old, "x")
		a.refused(a.Delete(a.t.Context(), "a", *metav1.NewRVDeletionPrecondition(old.ResourceVersion)), metav1.StatusReasonConflict)
		a.refused(a.Delete(a.t.Context(), "a", *metav1.NewPreconditionDeleteOptions("other")), metav1.StatusReasonConflict)
		a.must(a.Delete(a.t.Context(), "a", *metav1.NewPreconditionDeleteOptions(string(current.UID))))
		a.refused(a.Delete(a.t.Context(), "a", metav1.DeleteOptions{}), metav1.StatusReasonNotFound)
	},
	"invalid Leases are refused": func(a leaseAPI) {
		for _, spoil := range []func(*coordinationv1.Lease){
			func(l *coordinationv1.Lease) { l.Name = "Not_a_name" },
			func(l *coordinationv1.Lease) { l.Spec.LeaseDurationSeconds = ptr.To(int32(0)) },
			func(l *coordinationv1.Lease) { l.Spec.LeaseTransitions = ptr.To(int32(-1)) },
		} {
			lease := newLease("a")
			spoil(lease)
			_, err := a.Create(a.t.Context(), lease, metav1.CreateOptions{})
			a.refused(err, metav1.StatusReasonInvalid)
		}
	},
	"times keep microseconds": func(a leaseAPI) {
		lease := newLease("a")
		lease.Spec.RenewTime = ptr.To(metav1.NewMicroTime(time.Unix(1e9, 123456789)))
		got := a.hold(lease, "x").Spec.RenewTime
		a.assert(got.Time.Equal(time.Unix(1e9, 123456000)), "stored %v", got)
	},
	"lists and collection deletes select": func(a leaseAPI) {
		a.create("c")
		a.label(a.create("b"), "yes")
		a.create("a")
		a.must(a.DeleteCollection(a.t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "pick=yes"}))
		list, err := a.List(a.t.Context(), metav1.ListOptions{})
		a.must(err)
		a.assert(len(list.Items) == 2 && list.Items[0].Name == "a" && list.Items[1].Name == "c", "listed %v", list.Items)
		_, err = a.List(a.t.Context(), metav1.ListOptions{FieldSelector: "spec.holderIdentity=x"})
		a.refused(err, metav1.StatusReasonBadRequest)
	},
	"a watch from a version replays what followed, in order, for one name": func(a leaseAPI) {
		first := a.create("a")
		a.create("other")
		second := a.hold(first, "x")
		w := a.watch(metav1.ListOptions{ResourceVersion: first.ResourceVersion, FieldSelector: "metadata.name=a"})
		a.assert(a.expect(w, watch.Modified).ResourceVersion == second.ResourceVersion, "wrong event")
		a.must(a.Delete(a.t.Context(), "a", metav1.DeleteOptions{}))
		last := a.expect(w, watch.Deleted)
		a.assert(version(a.t, last) > version(a.t, second) && *last.Spec.HolderIdentity == "x", "deleted %v", last)
		a.assert(a.create("a").UID == a.expect(w, watch.Added).UID, "wrong event")
	},
	"a watch from version 0 starts with what exists": func(a leaseAPI) {
		lease := a.create("a")
		a.assert(a.expect(a.watch(metav1.ListOptions{ResourceVersion: "0"}), watch.Added).UID == lease.UID, "wrong event")
	},
	"a watch by label sees Leases come and go": func(a leaseAPI) {
		lease := a.create("a")
		w := a.watch(metav1.ListOptions{ResourceVersion: lease.ResourceVersion, LabelSelector: "pick=yes"})
		a.label(a.label(lease, "yes"), "no")
		a.expect(w, watch.Added)
		a.expect(w, watch.Deleted)
	},
	"a watch ends at its timeout": func(a leaseAPI) {
		w := a.watch(metav1.ListOptions{ResourceVersion: "0", TimeoutSeconds: ptr.To(int64(1))})
		event := testenv.Receive(a.t, "the end", w.ResultChan())
		a.assert(event == watch.Event{}, "got %v", event)
	},
}

type leaseAPI struct {
	t *testing.T
	typedv1.LeaseInterface
}

func newLease(name string) *coordinationv1.Lease {
	return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

func version(t *testing.T, lease *coordinationv1.Lease) uint64 {
	t.Helper()
	v, err := strconv.ParseUint(lease.ResourceVersion, 10, 64)
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func (a leaseAPI) assert(ok bool, format string, args ...any) {
	a.t.Helper()
	if !ok {
		a.t.Fatalf(format, args...)
	}
}

func (a leaseAPI) must(err error) {
	a.t.Helper()
	a.assert(err == nil, "%v", err)
}

func (a leaseAPI) refused(err error, want metav1.StatusReason) {
	a.t.Helper()
	a.assert(apierrors.ReasonForError(err) == want, "got %v, want %s", err, want)
}

func (a leaseAPI) create(name string) *coordinationv1.Lease {
	a.t.Helper()
	lease, err := a.Create(a.t.Context(), newLease(name), metav1.CreateOptions{})
	a.must(err)
	return lease
}

func (a leaseAPI) put(lease *coordinationv1.Lease) error {
	_, err := a.Update(a.t.Context(), lease, metav1.UpdateOptions{})
	return err
}

func (a leaseAPI) edit(lease *coordinationv1.Lease, change func(*coordinationv1.Lease)) *coordinationv1.Lease {
	a.t.Helper()
	lease = lease.DeepCopy()
	change(lease)
	lease, err := a.Update(a.t.Context(), lease, metav1.UpdateOptions{})
	a.must(err)
	return lease
}

func (a leaseAPI) hold(lease *coordinationv1.Lease, holder string) *coordinationv1.Lease {
	a.t.Helper()
	return a.edit(lease, func(l *coordinationv1.Lease) { l.Spec.HolderIdentity = &holder })
}

func (a leaseAPI) label(lease *coordinationv1.Lease, value string) *coordinationv1.Lease {
	a.t.Helper()
	return a.edit(lease, func(l *coordinationv1.Lease) { l.Labels = map[string]string{"pick": value} })
}

func (a leaseAPI) watch(opts metav1.ListOptions) watch.Interface {
	a.t.Helper()
	w, err := a.Watch(a.t.Context(), opts)
	a.must(err)
	a.t.Cleanup(w.Stop)
	return w
}

func (a leaseAPI) expect(w watch.Interface, want watch.EventType) *coordinationv1.Lease {
	a.t.Helper()
	event := testenv.Receive(a.t, "an event", w.ResultChan())
	lease, ok := event.Object.(*coordinationv1.Lease)
	a.assert(ok && event.Type == want, "got %v, want %s", event, want)
	return lease
}
