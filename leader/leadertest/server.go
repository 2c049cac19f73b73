// Package leadertest is an in-memory Lease API for testing code that runs under
// an elector, or under a group of package shard. It uses no sockets, so it works inside [testing/synctest], where
// an hour's partition takes a millisecond.
//
// Unlike client-go's fake clientset, it enforces the rules that mutual exclusion
// depends on: resourceVersions, UIDs, preconditions and ordered watches. One
// contract suite passes on both it and a real kube-apiserver. Each [Client] has
// faults of its own, so a test can cut one replica off while the others carry on.
//
// For crash takeover, [Server.Container] plays a Pod and its kubelet.
//
// Every namespace exists. Patches other than JSON patches, dry runs, finalizers and
// generateName are refused, and lists come in one page.
package leadertest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

var (
	resource = coordinationv1.Resource("leases")
	kind     = coordinationv1.SchemeGroupVersion.WithKind("Lease").GroupKind()
)

// A Server stores Leases. It is safe for concurrent use, and has nothing to close.
type Server struct {
	mu        sync.Mutex
	version   uint64
	created   uint64                                         // counts UIDs, which no restore repeats
	leases    map[types.NamespacedName]*coordinationv1.Lease // never modified in place
	history   []change
	compacted uint64 // the version of the last change dropped from history
	watchers  map[*watcher]struct{}
	pods      map[types.NamespacedName]*corev1.Pod // never modified in place
}

// NewServer returns a server with no Leases.
func NewServer() *Server {
	return &Server{
		version:  1,
		leases:   map[types.NamespacedName]*coordinationv1.Lease{},
		watchers: map[*watcher]struct{}{},
		pods:     map[types.NamespacedName]*corev1.Pod{},
	}
}

// Backup returns a function that puts the Leases back to their present state, as a
// restore of etcd does: resourceVersions fall, and every watch is closed.
func (s *Server) Backup() (restore func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	version, leases := s.version, maps.Clone(s.leases)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.version, s.leases, s.history, s.compacted = version, maps.Clone(leases), nil, version
		for w := range s.watchers {
			w.stop()
			delete(s.watchers, w)
		}
	}
}

// The methods below are called with the lock held. They own the Leases passed
// to them, and return copies.

func (s *Server) get(key types.NamespacedName) (*coordinationv1.Lease, error) {
	lease, ok := s.leases[key]
	if !ok {
		return nil, apierrors.NewNotFound(resource, key.Name)
	}
	return lease.DeepCopy(), nil
}

func (s *Server) list(sel selector) *coordinationv1.LeaseList {
	list := &coordinationv1.LeaseList{ListMeta: metav1.ListMeta{ResourceVersion: strconv.FormatUint(s.version, 10)}}
	for _, key := range slices.SortedFunc(maps.Keys(s.leases), func(a, b types.NamespacedName) int {
		return cmp.Compare(a.String(), b.String())
	}) {
		if sel.matches(s.leases[key]) {
			list.Items = append(list.Items, *s.leases[key].DeepCopy())
		}
	}
	return list
}

func (s *Server) create(lease *coordinationv1.Lease) (*coordinationv1.Lease, error) {
	if err := validate(lease); err != nil {
		return nil, err
	}
	if lease.ResourceVersion != "" {
		return nil, apierrors.NewInternalError(errors.New("a new Lease must have no resourceVersion"))
	}
	if _, ok := s.leases[keyOf(lease)]; ok {
		return nil, apierrors.NewAlreadyExists(resource, lease.Name)
	}
	lease.UID = s.newUID()
	lease.CreationTimestamp = metav1.Now().Rfc3339Copy()
	s.commit(nil, lease)
	return lease.DeepCopy(), nil
}

func (s *Server) newUID() types.UID {
	s.created++
	return types.UID(fmt.Sprintf("00000000-0000-4000-8000-%012x", s.created))
}

func (s *Server) update(lease *coordinationv1.Lease) (*coordinationv1.Lease, error) {
	old, exists := s.leases[keyOf(lease)]
	switch {
	case lease.UID != "" && (!exists || lease.UID != old.UID):
		return nil, conflict(lease.Name, "UID", string(lease.UID))
	case !exists: // Leases are among the few kinds that a PUT can create.
		lease.ResourceVersion = ""
		return s.create(lease)
	case lease.ResourceVersion == "":
		return nil, apierrors.NewInvalid(kind, lease.Name, field.ErrorList{
			field.Invalid(field.NewPath("metadata", "resourceVersion"), 0, "an update needs one"),
		})
	case lease.ResourceVersion != old.ResourceVersion:
		return nil, conflict(lease.Name, "resourceVersion", lease.ResourceVersion)
	}
	if err := validate(lease); err != nil {
		return nil, err
	}
	lease.UID, lease.CreationTimestamp = old.UID, old.CreationTimestamp
	if !lease.Spec.RenewTime.Equal(old.Spec.RenewTime) || !equality.Semantic.DeepEqual(lease, old) { // The first is far quicker.
		s.commit(old, lease)
	}
	return lease.DeepCopy(), nil
}

// patched returns what a patch would make of a Lease.
func (s *Server) patched(key types.NamespacedName, patch jsonpatch.Patch) (*coordinationv1.Lease, error) {
	old, exists := s.leases[key]
	if !exists {
		return nil, apierrors.NewNotFound(resource, key.Name)
	}
	text, err := json.Marshal(old)
	if err == nil {
		text, err = patch.Apply(text)
	}
	lease := &coordinationv1.Lease{}
	if err == nil {
		err = json.Unmarshal(text, lease)
	}
	if err != nil { // The real server does not say why either.
		return nil, apierrors.NewGenericServerResponse(http.StatusUnprocessableEntity, "", schema.GroupResource{}, "", err.Error(), 0, false)
	}
	if lease.Name != key.Name {
		return nil, apierrors.NewBadRequest("a patch cannot rename a Lease")
	}
	return lease, nil
}

func (s *Server) delete(key types.NamespacedName, pre *metav1.Preconditions) error {
	old, exists := s.leases[key]
	switch {
	case !exists:
		return apierrors.NewNotFound(resource, key.Name)
	case pre != nil && pre.UID != nil && *pre.UID != old.UID:
		return conflict(key.Name, "UID", string(*pre.UID))
	case pre != nil && pre.ResourceVersion != nil && *pre.ResourceVersion != old.ResourceVersion:
		return conflict(key.Name, "resourceVersion", *pre.ResourceVersion)
	}
	s.commit(old, nil)
	return nil
}

// commit replaces before with after, either of which may be nil.
func (s *Server) commit(before, after *coordinationv1.Lease) {
	s.version++
	if after == nil {
		delete(s.leases, keyOf(before))
	} else {
		after.ResourceVersion = strconv.FormatUint(s.version, 10)
		s.leases[keyOf(after)] = after
	}
	s.broadcast(change{version: s.version, before: before, after: after})
}

func keyOf(lease *coordinationv1.Lease) types.NamespacedName {
	return types.NamespacedName{Namespace: lease.Namespace, Name: lease.Name}
}

func conflict(name, what, value string) error {
	return apierrors.NewConflict(resource, name, fmt.Errorf("%s %q is not the stored one", what, value))
}

func unsupported(what string) error {
	return apierrors.NewBadRequest("leadertest does not support " + what)
}

// received returns the Lease as a server would decode it from a request.
func received(namespace string, sent *coordinationv1.Lease, dryRun []string) (*coordinationv1.Lease, error) {
	switch {
	case len(dryRun) > 0:
		return nil, unsupported("dry runs")
	case len(sent.Finalizers) > 0:
		return nil, unsupported("finalizers")
	case sent.Name == "" && sent.GenerateName != "":
		return nil, unsupported("generateName")
	case sent.Namespace != "" && sent.Namespace != namespace:
		return nil, apierrors.NewBadRequest(fmt.Sprintf("a Lease of namespace %q was sent to %q", sent.Namespace, namespace))
	}
	lease := sent.DeepCopy()
	lease.TypeMeta, lease.Namespace = metav1.TypeMeta{}, namespace
	for _, t := range []*metav1.MicroTime{lease.Spec.AcquireTime, lease.Spec.RenewTime} {
		if t != nil {
			t.Time = t.Truncate(time.Microsecond).Local()
		}
	}
	return lease, nil
}

func validate(lease *coordinationv1.Lease) error {
	problems := validation.ValidateObjectMeta(&lease.ObjectMeta, true, validation.NameIsDNSSubdomain, field.NewPath("metadata"))
	if n := lease.Spec.LeaseDurationSeconds; n != nil && *n <= 0 {
		problems = append(problems, field.Invalid(field.NewPath("spec", "leaseDurationSeconds"), *n, "must be positive"))
	}
	if n := lease.Spec.LeaseTransitions; n != nil && *n < 0 {
		problems = append(problems, field.Invalid(field.NewPath("spec", "leaseTransitions"), *n, "must not be negative"))
	}
	if len(problems) > 0 {
		return apierrors.NewInvalid(kind, lease.Name, problems)
	}
	return nil
}
