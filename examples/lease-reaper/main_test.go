package main

import (
	"log/slog"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/keelson/keelson/examples/internal/reaper"
	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/crds"
	"github.com/keelson/keelson/internal/testing/fakechain"
	"github.com/keelson/keelson/internal/testing/process"
	"github.com/keelson/keelson/internal/testing/testenv"
)

func TestBadFlagsAreNamed(t *testing.T) {
	t.Parallel()
	node := fakechain.New("v1beta5")
	address := serve(t, node)
	good := "--provider=" + tenant + " --chain-id=x --node=" + address + " "
	for args, want := range map[string]string{
		"":                                    "--provider is required",
		"--provider=" + tenant:                "--chain-id is required",
		"--chain-id=x --provider=" + tenant:   "one of --node and --rest",
		good + "--provider=" + tenant + "q":   "--provider: ",
		good + "--rest=" + address:            "only one of --node and --rest",
		good + "--node=me:hunter2@127.0.0.1":  "--node: it must be a URL",
		good + "--witness-rest=127.0.0.1":     "--witness-rest: it must be a URL",
		good + "--apply false":                `unexpected argument "false"`,
		good + "--max-deletions=0":            "--max-deletions",
		good + "--grace=-1m":                  "--grace",
		good + "--grace=30":                   "with its unit",
		good + "--interval=5":                 "with its unit",
		good + "--rate=-1":                    "--rate",
		good + "--rate=NaN":                   "--rate",
		good + "--manifest-namespace=":        "--manifest-namespace",
		good + "--once --leader-elect":        "--once goes with neither",
		good + "--output=json":                "--output needs --once",
		good + "--once --kubeconfig=/missing": "--kubeconfig",
	} {
		if res := process.Run(t, program(t, strings.Fields(args)...), 2).Says(want); strings.Contains(res.Stderr, "hunter2") {
			t.Errorf("it repeats a password: %s", res.Stderr)
		}
	}
	process.Run(t, program(t, "--help"), 0).Says("Examples:", "--max-deletions", "LEASE_REAPER_")
	if node.Requests() > 0 {
		t.Error("the node was asked")
	}
}

func TestWaysToNameTheNode(t *testing.T) {
	t.Parallel()
	r := newRig(t, "node", "v1beta5")
	r.lease(1, closed)
	host := strings.TrimPrefix(r.nodeURL, "http://")
	unused := fakechain.New("v1beta5")
	gated := strings.Replace(serve(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		_, password, _ := req.BasicAuth()
		if password != "hunter2" || req.URL.Query().Get("key") != "hunter2" {
			http.Error(w, "no access to "+req.URL.String(), http.StatusUnauthorized)
			return
		}
		http.StripPrefix("/hunter2", r.node).ServeHTTP(w, req)
	})), "//", "//me:hunter2@", 1)

	for variables, status := range map[string]int{
		"AKASH_NODE=tcp://" + host + "/":                                        0,
		"AKASH_NODE=" + r.nodeURL + " LEASE_REAPER_INTERVAL=1m":                 0, // The CronJob shares the Deployment's settings.
		"AKASH_NODE=" + serve(t, unused) + " LEASE_REAPER_REST=" + r.nodeURL:    0,
		"LEASE_REAPER_NODE=" + gated + "/hunter2?key=hunter2":                   0,
		"LEASE_REAPER_REST=" + gated + "/hunter2/?key=hunter2":                  0,
		"LEASE_REAPER_REST=" + gated + "/hunter2?key=hunter2+expired":           1,
		"LEASE_REAPER_NODE=https://me:hunter2@" + host + "/hunter2?key=hunter2": 1,
	} {
		cmd := program(t, "--once", "--provider", " "+strings.ToUpper(r.provider)+"\n", "--chain-id", fakechain.ChainID,
			"--kubeconfig", r.kubeconfig, "--manifest-namespace", r.namespace)
		cmd.Env = append(cmd.Env, strings.Fields(variables)...)
		res := process.Run(t, cmd, status).Says([]string{"would-remove", "node 127.0.0.1:"}[status])
		if strings.Contains(res.Stdout+res.Stderr, "hunter2") {
			t.Errorf("%s: it repeats a secret: %s%s", variables, res.Stdout, res.Stderr)
		}
	}
	if unused.Requests() > 0 {
		t.Error("AKASH_NODE won over --rest")
	}
}

// It is not parallel, because it changes the definitions that the other tests use.
func TestOlderAndMissingDefinitions(t *testing.T) {
	r := newRig(t, "node", "v1beta2")
	id, old := r.id(1), crds.Manifest
	old.Version = "v2beta1"
	r.node.Put(fakechain.ID(id), closed)
	r.create(id, reaper.Namespace)
	crds.Remove(t, r.plane, crds.Manifest, crds.ProviderLeasedIP)
	r.apply(1).says("install the provider's CRDs")

	crds.Install(t, r.plane, old)
	defer crds.Remove(t, r.plane, old)
	manifests := r.admin.Resource(old).Namespace(r.namespace)
	_, err := manifests.Create(t.Context(), &unstructured.Unstructured{Object: fields{
		"apiVersion": "akash.network/v2beta1", "kind": "Manifest", "spec": specOf(id, reaper.Manifest),
		"metadata": fields{"name": id.Namespace(), "labels": id.Labels()},
	}}, metav1.CreateOptions{})
	r.must(err)
	r.apply(1, "--kubeconfig", controlplane.Kubeconfig(t, r.plane.Admin), "--manifest-namespace=misspelt").says(`no namespace "misspelt"`)
	r.apply(0).rules(reaper.Removed, id).says("deleting kind=Manifest", "deleting kind=Namespace")
}

func TestAManifestsGPUsAreCounted(t *testing.T) {
	var u unstructured.Unstructured
	if err := u.UnmarshalJSON([]byte(`{"kind": "Manifest", "spec": {"group": {"services": [
		{"count": 2, "resources": {"gpu": {"units": 4}}}, {"count": 1, "resources": {"gpu": {"units": 1}}}, {"count": 3}, null
	]}}}`)); err != nil {
		t.Fatal(err)
	}
	if got := describe(reaper.Manifest, &u).GPUs; got != 9 {
		t.Errorf("%d GPUs, want 9", got)
	}
}

func TestTheTableEscapesOutsideText(t *testing.T) {
	var out strings.Builder
	err := printTable(&out, &reaper.Report{DryRun: true, Findings: []*reaper.Finding{
		{Objects: []reaper.Object{{Kind: reaper.Host, Name: "a"}}, State: "\x1b[2J", Verdict: reaper.Doubt, Reason: "x\nRemoved\t1"},
	}})
	if text := out.String(); err != nil || strings.Contains(text, "\x1b") || strings.Count(text, "\n") != 5 || !strings.Contains(text, "ProviderHost a") {
		t.Errorf("%v:\n%s", err, text)
	}
}

func TestProgressMakesWayForLogs(t *testing.T) {
	var out testenv.Log
	line := progress{&out}
	line.show("asking", 1, 2)
	slog.New(clearing{out.Logger().Handler(), line}).With("kind", "Host").Info("deleting")
	if !strings.HasPrefix(out.String(), eraseLine+"asking: 1 of 2 "+eraseLine+"time=") {
		t.Errorf("%q", out.String())
	}
}
