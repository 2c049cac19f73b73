package e2e

import (
	"fmt"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/internal/testing/testenv"
)

func mentions(err error, text string) bool { return err != nil && strings.Contains(err.Error(), text) }

// reports waits until the candidate's status and log both give the reason.
func (c *candidate) reports(reason string) {
	c.election.tb.Helper()
	logged := strings.ReplaceAll(reason, `"`, `\"`)
	testenv.Eventually(c.election.tb, "the status and the log say "+reason, func() bool {
		return mentions(c.Status().Err, reason) && c.log.Count(logged) > 0
	})
}

// exhaustQuota leaves no room for a Lease until lift is called.
func (e *election) exhaustQuota() (lift func() error) {
	e.tb.Helper()
	ctx, quotas := e.tb.Context(), e.plane.Client.CoreV1().ResourceQuotas(e.namespace)
	none := corev1.ResourceList{"count/leases.coordination.k8s.io": resource.MustParse("0")}
	quota, err := quotas.Create(ctx,
		&corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "leases"}, Spec: corev1.ResourceQuotaSpec{Hard: none}}, metav1.CreateOptions{})
	if err == nil {
		quota.Status = corev1.ResourceQuotaStatus{Hard: none, Used: none} // No controller runs to do this.
		_, err = quotas.UpdateStatus(ctx, quota, metav1.UpdateOptions{})
	}
	if err != nil {
		e.tb.Fatal(err)
	}
	return func() error { return quotas.Delete(ctx, quota.Name, metav1.DeleteOptions{}) }
}

// denyByPolicy refuses every write of a Lease until lift is called.
func (e *election) denyByPolicy(reason metav1.StatusReason) (lift func() error) {
	e.tb.Helper()
	ctx, api, name := e.tb.Context(), e.plane.Client.AdmissionregistrationV1(), metav1.ObjectMeta{Name: e.namespace}
	_, err := api.ValidatingAdmissionPolicies().Create(ctx, &admissionv1.ValidatingAdmissionPolicy{
		ObjectMeta: name,
		Spec: admissionv1.ValidatingAdmissionPolicySpec{
			MatchConstraints: &admissionv1.MatchResources{
				NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: e.namespace}},
				ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: admissionv1.RuleWithOperations{
					Operations: []admissionv1.OperationType{admissionv1.Create, admissionv1.Update},
					Rule:       admissionv1.Rule{APIGroups: []string{"coordination.k8s.io"}, APIVersions: []string{"v1"}, Resources: []string{"leases"}},
				}}},
			},
			Validations: []admissionv1.Validation{{Expression: "false", Message: "Leases are frozen", Reason: &reason}},
		},
	}, metav1.CreateOptions{})
	if err == nil {
		_, err = api.ValidatingAdmissionPolicyBindings().Create(ctx, &admissionv1.ValidatingAdmissionPolicyBinding{
			ObjectMeta: name,
			Spec:       admissionv1.ValidatingAdmissionPolicyBindingSpec{PolicyName: name.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny}},
		}, metav1.CreateOptions{})
	}
	if err != nil {
		e.tb.Fatal(err)
	}
	return func() error {
		return api.ValidatingAdmissionPolicyBindings().Delete(ctx, name.Name, metav1.DeleteOptions{})
	}
}

func TestRefusedCreateKeepsTheServersReason(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		refuse func(*election) (lift func() error)
		reason string
	}{
		"a quota":            {(*election).exhaustQuota, "exceeded quota: leases"},
		"a policy, with 403": {func(e *election) func() error { return e.denyByPolicy(metav1.StatusReasonForbidden) }, "Leases are frozen"},
		"a policy, with 422": {func(e *election) func() error { return e.denyByPolicy(metav1.StatusReasonInvalid) }, "Leases are frozen"},
	} {
		// With resourceNames, RBAC refuses the POST, and only the PUT learns the true reason.
		for _, names := range [][]string{nil, {leaseName}} {
			t.Run(fmt.Sprint(name, ", resourceNames ", names), func(t *testing.T) {
				t.Parallel()
				e := newElection(t)
				account := e.plane.Account(t, e.namespace)
				account.Grant(t, e.namespace, leaseRule(names, "get", "create", "update", "watch"))
				e.api = account.Config
				lift := test.refuse(e)
				testenv.Eventually(t, "the refusal is in force", func() bool {
					_, err := e.leases().Create(t.Context(), newLease(leaseName), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
					return mentions(err, test.reason)
				})
				a := e.keelson(skipHold).start()
				if a.reports(test.reason); a.log.Count("needs the verb") > 0 {
					t.Error("RBAC was blamed")
				}
				if err := lift(); err != nil {
					t.Fatal(err)
				}
				a.leads()
			})
		}
	}
}

func TestRefusedRenewalKeepsTheServersReason(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	e.timings = standard
	a := e.keelson(skipHold).start()
	a.leads()
	e.denyByPolicy(metav1.StatusReasonForbidden)
	if a.reports("Leases are frozen"); a.log.Count("needs the verb") > 0 {
		t.Error("RBAC was blamed")
	}
}

func TestForbiddenNamesEachMissingVerbAndRecovers(t *testing.T) {
	t.Parallel()
	for _, names := range [][]string{nil, {leaseName}} {
		t.Run(fmt.Sprint("resourceNames ", names), func(t *testing.T) {
			t.Parallel()
			e := newElection(t)
			account := e.plane.Account(t, e.namespace)
			e.api = account.Config
			a := e.keelson(skipHold).start()
			for _, verb := range []string{"get", "update", "create"} {
				a.reports(fmt.Sprintf("needs the verb %q", verb))
				account.Grant(t, e.namespace, leaseRule(names, verb))
			}
			a.leads()
		})
	}
}
