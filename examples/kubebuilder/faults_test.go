package main

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson/keelson/internal/testing/apptest"
	"github.com/keelson/keelson/internal/testing/apptest/faults"
	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/process"
)

// Each checksum that is written must be that of the data beside it, and no write may
// undo a change. Not parallel: the binary watches every namespace.
func TestKillsAndOutagesLoseNoChange(t *testing.T) {
	c := newCluster(t)
	account := c.plane.Account(t, c.namespace)
	account.GrantBound(t, controlplane.Manifests(t, "deploy"), c.namespace)
	configMaps := c.plane.Client.CoreV1().ConfigMaps(c.namespace)
	checksum := func(n int) string {
		return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, `{"metadata":{},"data":{"n":"%d"}}`+"\n", n)))
	}

	type state struct {
		n        int
		checksum string
	}
	var mu sync.Mutex
	wanted, seen := map[string]int{}, map[string]state{}
	faults.Observe(t, configMaps.Watch, func(cm *corev1.ConfigMap, _ bool) {
		mu.Lock()
		defer mu.Unlock()
		n, _ := strconv.Atoi(cm.Data["n"]) // Data that is lost counts as 0.
		before, now := seen[cm.Name], state{n, cm.Annotations[checksumAnnotation]}
		if now.n < before.n || now.checksum != before.checksum && now.checksum != checksum(n) {
			t.Errorf("%s went from %v to %v", cm.Name, before, now)
		}
		seen[cm.Name] = now
	})

	faults.Run(t, faults.Application{
		Account: account.Config, Namespace: c.namespace, Lease: "kubebuilder",
		Start: func(env []string, args ...string) *process.TestProcess {
			cmd := apptest.Command(t, "kubebuilder", args...)
			cmd.Env = append(cmd.Env, env...)
			return process.StartForTest(t, cmd)
		},
		Change: func(random *rand.Rand) {
			name := fmt.Sprint("object-", random.IntN(6))
			wanted[name]++
			_, err := configMaps.Patch(t.Context(), name, types.ApplyPatchType, fmt.Appendf(nil,
				`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": %q, "labels": {%q: "true"}}, "data": {"n": "%d"}}`, name, optInLabel, wanted[name],
			), metav1.PatchOptions{FieldManager: "test"})
			c.must(err)
		},
		Pending: func() string {
			mu.Lock()
			defer mu.Unlock()
			for name, n := range wanted {
				if seen[name] != (state{n, checksum(n)}) {
					return fmt.Sprintf("%s is %v after change %d", name, seen[name], n)
				}
			}
			return ""
		},
	})
}
