//go:build pods

package pods

import (
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/internal/testing/crds"
	"github.com/keelson/keelson/internal/testing/fakechain"
	"github.com/keelson/keelson/internal/testing/node"
	"github.com/keelson/keelson/internal/testing/process"
)

const (
	tenant   = "akash1eedv523xngwrx7sy7dznmslp9c75qe928477et"
	provider = "akash143ypn84kuf379tv9wvcxsmamhj83d5pg2rfc8v"
	// Each reaper serves a provider of its own, so that it leaves the other tests' leases alone.
	reapedProvider, scheduledProvider = "akash19yhu3jgw8h0320av98h8n5qczje3pj3u9u2amp", "akash133fr5pdkl9xk8gg79um3zc84eunymluvqsvfz8"
)

// deployLease creates a lease's namespace as a provider does, and returns its name.
func deployLease(s *space, provider string, dseq int) string {
	s.Helper()
	digest := sha256.Sum224(fmt.Appendf(nil, "%s/%d/1/1/%s", tenant, dseq, provider))
	name := strings.ToLower(base32.HexEncoding.WithPadding(base32.NoPadding).EncodeToString(digest[:]))
	_, err := s.Client.CoreV1().Namespaces().Create(s.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
		"akash.network": "true", "akash.network/namespace": name,
		"akash.network/lease.id.owner": tenant, "akash.network/lease.id.provider": provider,
		"akash.network/lease.id.dseq": fmt.Sprint(dseq), "akash.network/lease.id.gseq": "1", "akash.network/lease.id.oseq": "1",
	}}}, metav1.CreateOptions{})
	s.must(err)
	return name
}

// reaperFor returns the values for a provider, and its job: to remove a closed lease and keep a live one.
func reaperFor(s *space, provider string) (values []string, deploy func(round int) (await func())) {
	crds.Install(s, s.Plane, crds.Manifest, crds.ProviderHost, crds.ProviderLeasedIP)
	chain := fakechain.New("v1beta5")
	values = []string{
		"provider=" + provider, "node=" + node.Serve(s, chain), "chainID=" + fakechain.ChainID, "apply=true",
		"manifestNamespace=" + s.namespace, "extraArgs={--interval=1s}",
	}
	lease := func(dseq int, state fakechain.Lease) (gone func() bool) {
		chain.Put(fakechain.ID{Owner: tenant, DSeq: uint64(dseq), GSeq: 1, OSeq: 1, Provider: provider}, state)
		name := deployLease(s, provider, dseq)
		return func() bool {
			found, err := s.Client.CoreV1().Namespaces().Get(s.Context(), name, metav1.GetOptions{})
			return apierrors.IsNotFound(err) || err == nil && found.DeletionTimestamp != nil
		}
	}
	return values, func(round int) func() {
		liveGone := lease(100+round, fakechain.Lease{State: "active", CreatedAt: 100})
		closedGone := lease(200+round, fakechain.Lease{State: "closed", CreatedAt: 100, ClosedOn: 200})
		return func() {
			if s.await("the closed lease is removed", closedGone); liveGone() {
				s.Error("the live lease was removed")
			}
		}
	}
}

func TestLeaseReaperChart(t *testing.T) {
	t.Parallel()
	s := newSpace(t, "")
	values, deploy := reaperFor(s, reapedProvider)
	s.install("lease-reaper", values...).exercise(func(round int) { deploy(round)() })

	values, deploy = reaperFor(s, scheduledProvider)
	r := s.install("lease-reaper", append(values, "schedule=0 0 1 1 *")...)
	removed := deploy(1)
	s.kubectl("create", "job", "now", "--from=cronjob/lease-reaper")
	s.kubectl("wait", "job/now", "--for=condition=Complete", "--timeout=3m")
	removed()
	r.uninstall()
}

// ipProvider prepares a provider's cluster, and returns the operator's job.
func ipProvider(t *testing.T) (s *space, works func(round int)) {
	t.Helper()
	s = newSpace(t, "akash-services")
	crds.Install(t, s.Plane, crds.ProviderLeasedIP, crds.IPAddressPool)
	newSpace(t, "metallb-system").apply(`{apiVersion: metallb.io/v1beta1, kind: IPAddressPool, metadata: {name: public}, spec: {addresses: [192.0.2.0/28]}}`)
	claims := newSpace(t, "lease")
	return s, func(round int) {
		namespace := deployLease(s, provider, round)
		claims.apply(fmt.Sprintf(`{apiVersion: akash.network/v2beta2, kind: ProviderLeasedIP, metadata: {name: %[1]s-ip-%[3]d-tcp-80}, spec: {
			lease_id: {owner: %[1]s, provider: %[2]s, dseq: "%[3]d", gseq: 1, oseq: 1},
			service_name: web, sharing_key: %[1]s-ip-%[3]d, protocol: TCP, external_port: 80, port: 8080}}`, tenant, provider, round))
		s.await("the lease has its Service", func() bool {
			_, err := s.Client.CoreV1().Services(namespace).Get(t.Context(), "web-ip-80-tcp", metav1.GetOptions{})
			return err == nil
		})
	}
}

// The operator's names are fixed, so one release replaces Akash's and is then exercised.
// testdata has a stand-in for Akash's chart, with its names and its selector.
func TestIPOperatorChartReplacesAkashsForGood(t *testing.T) {
	t.Parallel()
	const akashChart = "internal/suite/pods/testdata/akash-ip-operator"
	s, works := ipProvider(t)
	readme, err := os.ReadFile("examples/ip-operator/README.md")
	s.must(err)
	follow := func(heading string) {
		t.Helper()
		_, section, _ := strings.Cut(string(readme), "# "+heading+"\n")
		steps := regexp.MustCompile("(?s)```sh\n(.*?)```").FindStringSubmatch(section)[1]
		cmd := exec.CommandContext(t.Context(), "sh", "-euc", strings.ReplaceAll(steps, "akash/akash-ip-operator", akashChart))
		cmd.Env = append(os.Environ(), "REGISTRY="+strings.TrimSuffix(node.Repository(""), "/"), "TAG="+tag, "PROVIDER="+provider, "POOL=public")
		process.Run(t, cmd, 0)
	}
	serviceUID := func() string { return s.kubectl("get", "service", "operator-ip", "--output=jsonpath={.metadata.uid}") }

	s.helm("install", "akash-ip-operator", akashChart)
	before := serviceUID()
	follow("Swap")
	upgrade := []string{"upgrade", "akash-ip-operator", akashChart}
	process.Run(t, s.command("helm", upgrade...), 1).Says("has no deployed releases")
	process.Run(t, s.command("helm", append(slices.Clone(upgrade), "--install")...), 1).Says("cannot be imported into the current release")
	s.awaitReady(2)
	works(10)

	follow("Roll back")
	if image := s.kubectl("get", "deployment", "operator-ip", "--output=jsonpath={..image}"); image != "node.test/akash:absent" || serviceUID() != before {
		t.Errorf("after the rollback, the images are %s, and the Service is %s instead of %s", image, serviceUID(), before)
	}
	s.helm("uninstall", "akash-ip-operator")
	s.await("the pods are gone", func() bool { return len(s.pods()) == 0 })

	s.install("ip-operator", "provider="+provider, "pool=public").exercise(works)
}
