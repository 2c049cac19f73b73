package main

import (
	"os"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/process"
)

func TestTheServerAcceptsTheManifests(t *testing.T) {
	t.Parallel()
	for dir, workload := range map[string]string{"deploy/deployment": "Deployment", "deploy/cronjob": "CronJob"} {
		objects := controlplane.Manifests(t, dir)
		if !slices.ContainsFunc(objects, func(o *unstructured.Unstructured) bool { return o.GetKind() == workload }) {
			t.Errorf("%s has no %s", dir, workload)
		}
		controlplane.Shared(t).DryRun(t, objects)
	}
}

func TestTheShippedSettingsAreADryRun(t *testing.T) {
	t.Parallel()
	r := newRig(t, "node", "v1beta5")
	id := r.lease(1, closed)
	settings, err := os.ReadFile("deploy/base/settings.env")
	r.must(err)
	cmd := r.command("--once")
	for line := range strings.Lines(string(settings)) {
		if !strings.HasPrefix(line, "#") {
			cmd.Env = append(cmd.Env, strings.TrimSpace(line))
		}
	}
	process.Run(t, cmd, 0).Says("Dry run: nothing was deleted. Add --apply to remove 1 lease.")
	r.intact(id)
}
