package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/examples/internal/operator"
)

// An apiServer is the real cluster. It never patches, which the stock chart does not grant.
type apiServer struct {
	*app
	claims dynamic.NamespaceableResourceInterface
}

func (a *app) newAPIServer() *apiServer {
	return &apiServer{app: a, claims: a.dynamic.Resource(*a.served.Load())}
}

func (a *apiServer) create(ctx context.Context, s *corev1.Service) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	written, err := a.kube.CoreV1().Services(s.Namespace).Create(ctx, s, metav1.CreateOptions{})
	return versionOf(written), a.wrote(ctx, "create", s, err)
}

func (a *apiServer) update(ctx context.Context, s *corev1.Service) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	written, err := a.kube.CoreV1().Services(s.Namespace).Update(ctx, s, metav1.UpdateOptions{})
	return versionOf(written), a.wrote(ctx, "update", s, err)
}

func (a *apiServer) version(ctx context.Context, name cache.ObjectName) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	s, err := a.kube.CoreV1().Services(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		a.op.Denied(err, operator.Rule{Resource: "services", Verbs: "get"}, "Services are not kept up to date")
		return "", fmt.Errorf("get Service %s: %w", name, err)
	}
	return versionOf(s), nil
}

func (a *apiServer) remove(ctx context.Context, s *corev1.Service, cached *claim) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := a.confirm(ctx, claimName(s), cached); err != nil {
		return fmt.Errorf("keeping Service %s/%s: %w", s.Namespace, s.Name, err)
	}
	return a.wrote(ctx, "delete", s, a.kube.CoreV1().Services(s.Namespace).Delete(ctx, s.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &s.UID, ResourceVersion: &s.ResourceVersion},
	}))
}

// confirm asks the server whether the cache is right about a claim. The two
// caches move apart, so another replica's Service can be seen before its claim.
func (a *apiServer) confirm(ctx context.Context, name string, cached *claim) error {
	// Unlike a get, a list tells a missing object from a missing CRD.
	named := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}
	live, err := a.claims.List(ctx, named)
	if apierrors.IsForbidden(err) {
		live, err = a.claims.Namespace(a.manifestNamespace).List(ctx, named)
	}
	if err != nil {
		return err
	}
	here := slices.IndexFunc(live.Items, func(c unstructured.Unstructured) bool { return c.GetNamespace() == a.manifestNamespace })
	switch {
	case here >= 0 && (cached == nil || cached.ResourceVersion != live.Items[here].GetResourceVersion()):
		return errStale
	case here < 0 && len(live.Items) > 0:
		return fmt.Errorf("--k8s-manifest-ns is %s, but ProviderLeasedIP %s is in the namespace %s", a.manifestNamespace, name, live.Items[0].GetNamespace())
	}
	// A misspelt namespace has no claims either.
	namespace, err := a.kube.CoreV1().Namespaces().Get(ctx, a.manifestNamespace, metav1.GetOptions{})
	if err != nil {
		a.op.Denied(err, operator.Rule{Resource: "namespaces", Verbs: "get"}, "no Service is deleted")
		return fmt.Errorf("--k8s-manifest-ns: %w", err)
	}
	if namespace.DeletionTimestamp != nil {
		return fmt.Errorf("--k8s-manifest-ns: the namespace %s is being deleted", namespace.Name)
	}
	return nil
}

func (a *apiServer) ending(ctx context.Context, name string) bool {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	namespace, err := a.kube.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	a.op.Denied(err, operator.Rule{Resource: "namespaces", Verbs: "get"}, "leases that have been torn down count against --max-deletions")
	return err == nil && namespace.DeletionTimestamp != nil
}

// wrote logs a write, or classifies its error.
func (a *apiServer) wrote(ctx context.Context, verb string, s *corev1.Service, err error) error {
	switch {
	case err == nil:
		a.log.InfoContext(ctx, verb+"d a Service", "namespace", s.Namespace, "name", s.Name, "key", sharingKey(s), "joining", s.Annotations[annotationJoining])
		return nil
	case apierrors.IsAlreadyExists(err), apierrors.IsConflict(err), apierrors.IsNotFound(err) && verb != "create":
		return errStale
	case strings.Contains(err.Error(), "cannot "+verb+" resource"): // A quota or a closing namespace gives 403 too.
		a.op.Denied(err, operator.Rule{Resource: "services", Verbs: verb}, "Services are not kept up to date")
	}
	return fmt.Errorf("%s Service %s/%s: %w", verb, s.Namespace, s.Name, err)
}

func (a *apiServer) record(ctx context.Context, c *claim, eventType, reason, message string) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	now := metav1.Now()
	_, err := a.kube.CoreV1().Events(c.Namespace).Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: "ip-operator-"},
		InvolvedObject: corev1.ObjectReference{APIVersion: c.APIVersion, Kind: c.Kind, Namespace: c.Namespace, Name: c.Name, UID: c.UID},
		Source:         corev1.EventSource{Component: "ip-operator"},
		Type:           eventType, Reason: reason, Message: fmt.Sprintf("%.1000s", message),
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}, metav1.CreateOptions{})
	if err != nil && !a.op.Denied(err, operator.Rule{Resource: "events", Verbs: "create"}, "no Events are recorded") {
		a.log.DebugContext(ctx, "an Event was not recorded", "err", err)
	}
}
