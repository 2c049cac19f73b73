package controlplane

import (
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/internal/testing/testenv"
)

// An Account is a service account, which starts with no permissions.
type Account struct {
	// Config authenticates as the account.
	Config *rest.Config

	plane           *Plane
	namespace, name string
}

// Account creates a service account in a namespace.
func (p *Plane) Account(tb testing.TB, namespace string) *Account {
	tb.Helper()
	accounts := p.Client.CoreV1().ServiceAccounts(namespace)
	created, err := accounts.Create(tb.Context(), &corev1.ServiceAccount{ObjectMeta: generated()}, metav1.CreateOptions{})
	if err != nil {
		tb.Fatal(err)
	}
	token, err := accounts.CreateToken(tb.Context(), created.Name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	if err != nil {
		tb.Fatal(err)
	}
	cfg := rest.CopyConfig(p.Admin)
	cfg.BearerToken = token.Status.Token
	return &Account{Config: cfg, plane: p, namespace: namespace, name: created.Name}
}

// Grant allows the rules in a namespace, or everywhere if that is empty, and
// waits until the server's authorizer knows.
func (a *Account) Grant(tb testing.TB, namespace string, rules ...rbacv1.PolicyRule) {
	tb.Helper()
	ctx, rbac := tb.Context(), a.plane.Client.RbacV1()
	role, err := rbac.ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: generated(), Rules: rules}, metav1.CreateOptions{})
	if err != nil {
		tb.Fatal(err)
	}
	ref := rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role.Name}
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: a.namespace, Name: a.name}}
	if namespace == "" {
		_, err = rbac.ClusterRoleBindings().Create(ctx,
			&rbacv1.ClusterRoleBinding{ObjectMeta: generated(), RoleRef: ref, Subjects: subjects}, metav1.CreateOptions{})
	} else {
		_, err = rbac.RoleBindings(namespace).Create(ctx,
			&rbacv1.RoleBinding{ObjectMeta: generated(), RoleRef: ref, Subjects: subjects}, metav1.CreateOptions{})
	}
	if err != nil {
		tb.Fatal(err)
	}
	for _, rule := range rules {
		testenv.Eventually(tb, "a new rule takes effect", func() bool { return a.allowed(tb, namespace, rule) })
	}
}

func (a *Account) allowed(tb testing.TB, namespace string, rule rbacv1.PolicyRule) bool {
	tb.Helper()
	request := authorizationv1.ResourceAttributes{
		Namespace: namespace, Group: rule.APIGroups[0], Resource: rule.Resources[0], Verb: rule.Verbs[0],
	}
	if len(rule.ResourceNames) > 0 {
		request.Name = rule.ResourceNames[0]
	}
	review, err := a.plane.Client.AuthorizationV1().SubjectAccessReviews().Create(tb.Context(), &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{
			User: "system:serviceaccount:" + a.namespace + ":" + a.name, ResourceAttributes: &request,
		},
	}, metav1.CreateOptions{})
	if err != nil {
		tb.Fatal(err)
	}
	return review.Status.Allowed
}

func generated() metav1.ObjectMeta { return metav1.ObjectMeta{GenerateName: "test-"} }
