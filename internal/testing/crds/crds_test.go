package crds

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/keelson/keelson/internal/testing/controlplane"
)

func TestMain(m *testing.M) { controlplane.Main(m) }

func TestInstallServesEveryResourceAndCanBeRepeated(t *testing.T) {
	plane := controlplane.Shared(t)
	all := []schema.GroupVersionResource{Manifest, ProviderHost, ProviderLeasedIP, IPAddressPool, ServiceL2Status}
	Install(t, plane, all...)
	Install(t, plane, all...)
	for _, resource := range all {
		if _, err := dynamic.NewForConfigOrDie(plane.Admin).Resource(resource).List(t.Context(), metav1.ListOptions{}); err != nil {
			t.Error(err)
		}
	}
}

func TestAnUpstreamDirectoryNeverFallsBack(t *testing.T) {
	t.Setenv(upstreamVariable, t.TempDir())
	if _, err := definition(Manifest); err == nil || !strings.Contains(err.Error(), upstreamVariable) {
		t.Errorf("got %v, want an error that names the variable", err)
	}
}
