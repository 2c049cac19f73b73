package main

import (
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/examples/internal/cli"
	"github.com/keelson/keelson/internal/testing/apptest"
	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// stockAccount has the permissions that Akash's chart grants.
func stockAccount(w *world) *rest.Config {
	rule := func(group, resource string, verbs ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
	}
	account := w.Account(w, "akash-services")
	account.Grant(w, "",
		rule("", "services", "get", "list", "watch", "create", "update", "delete", "deletecollection"),
		rule("", "services/proxy", "get"),
		rule("", "configmaps", "get", "list", "watch"),
		rule("akash.network", "providerleasedips", "get", "list", "watch"),
		rule("", "namespaces", "get"),
		rule("", "pods", "get"),
	)
	return account.Config
}

// manifestAccount applies deploy/rbac.yaml as it is, and returns its account.
func manifestAccount(w *world) *rest.Config {
	for _, object := range controlplane.Manifests(w, "deploy/rbac.yaml") {
		if err := w.apply(object); !apierrors.IsAlreadyExists(err) {
			must(w, err)
		}
	}
	token, err := w.Client.CoreV1().ServiceAccounts("akash-services").CreateToken(w.Context(), "operator-ip", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	must(w, err)
	config := rest.CopyConfig(w.Admin)
	config.BearerToken = token.Status.Token
	reviews := kubernetes.NewForConfigOrDie(config).AuthorizationV1().SelfSubjectAccessReviews()
	for _, need := range []authorizationv1.ResourceAttributes{
		{Verb: "list", Resource: "services"},
		{Verb: "create", Group: "coordination.k8s.io", Resource: "leases", Namespace: "akash-services", Name: "ip-operator"}, // the last binding
	} {
		testenv.Eventually(w, "the roles take effect", func() bool {
			review, err := reviews.Create(w.Context(), &authorizationv1.SelfSubjectAccessReview{
				Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &need},
			}, metav1.CreateOptions{})
			return err == nil && review.Status.Allowed
		})
	}
	return config
}

func (w *world) apply(object *unstructured.Unstructured) error {
	resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	opts := metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict}
	_, err := dynamic.NewForConfigOrDie(w.Admin).Resource(resource).Namespace(object.GetNamespace()).Create(w.Context(), object, opts)
	return err
}

func TestManifestsPassADryRunAndFitTheFlags(t *testing.T) {
	w := newIdleWorld(t, stockAccount)
	objects := controlplane.Manifests(t, "deploy")
	w.DryRun(t, objects)
	for _, object := range objects {
		if text, _ := object.MarshalJSON(); strings.Contains(string(text), `"*"`) {
			t.Errorf("%s has a wildcard", object.GetName())
		}
	}

	container := apptest.Container(t, objects)
	cmd := cli.New("ip-operator", "AP", usage, slog.LevelInfo)
	o := defineFlags(cmd)
	must(t, cmd.Flags.Parse(container.Args))
	if *o.maxClosed != 10*time.Minute || !slices.Contains(container.Args, "--leader-elect") {
		t.Errorf("the arguments are %q", container.Args)
	}
	if live, ready := container.LivenessProbe.HTTPGet.Path, container.ReadinessProbe.HTTPGet.Path; live != "/healthz" || ready != "/readyz" {
		t.Errorf("the probes are %s and %s", live, ready)
	}
}
