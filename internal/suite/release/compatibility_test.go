//go:build release

package release

import (
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/fipalloc/hetzner"
	"github.com/keelson/keelson/internal/testing/apptest"
	"github.com/keelson/keelson/internal/testing/fakehcloud"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// examples/ip-operator tests the first release's Lease, annotations and routes, on its binary.

// asDist builds as "make dist" does, so that the two share their compiled packages.
func asDist(s shell) shell { return s.with("CGO_ENABLED=0", "GOFLAGS=-trimpath") }

var (
	flagEntry    = regexp.MustCompile(`(?m)^ {2,6}((?:-\w, )?--[\w-]+)( \w)?(.*(?:\n {8}.*)*)`)
	flagDefault  = regexp.MustCompile(`\(default .*\)$`)
	variableName = regexp.MustCompile(`\b[A-Z]+(_[A-Z]+)+\b`)
)

// settingsIn returns the variables that a program's help names, and each of its flags with its short form, its
// default and whether it takes a value.
func settingsIn(help string) []string {
	settings := variableName.FindAllString(help, -1)
	for _, m := range flagEntry.FindAllStringSubmatch(help, -1) {
		name, takesValue, usage := m[1], m[2] != "", strings.Join(strings.Fields(m[3]), " ")
		if takesValue {
			name += " VALUE"
		}
		settings = append(settings, name+" "+flagDefault.FindString(usage))
	}
	return settings
}

// The tour is left out, since it runs on fakes that are no part of the library.
func TestReleasedApplicationsBuildOnThisLibraryAndKeepTheirFlags(t *testing.T) {
	t.Parallel()
	today, mixed := asDist(checkout(t)), asDist(checkout(t).in(publish(t).repository))
	must(t, os.RemoveAll(filepath.Join(mixed.dir, "examples")))
	must(t, os.CopyFS(filepath.Join(mixed.dir, "examples"), os.DirFS(filepath.Join(apptest.ReleasedSource(t), "examples"))))

	for _, name := range []string{"hcloud-floater", "ip-operator", "kubebuilder", "lease-reaper", "octavia-lb"} {
		help := []string{"run", "-modfile=newest.mod", "./examples/" + name, "--help"}
		released, now := settingsIn(mixed.run("go", help...)), settingsIn(today.run("go", help...))
		if len(released) < 5 || !slices.Contains(released, `--log-format VALUE (default text)`) {
			t.Errorf("%s had the settings %q", name, released)
		}
		for _, setting := range released {
			if !slices.Contains(now, setting) {
				t.Errorf("%s has lost %s", name, setting)
			}
		}
	}
}

func TestReleasedMarksAndLabelsAreReadWhole(t *testing.T) {
	t.Parallel()
	const owner = "my operator/é:1"
	keys := []string{"a", "default/web", "with space, %41 and :", "ключ", strings.Repeat("k", 200)}
	cloud := fakehcloud.New(fakehcloud.Variants["strict"])
	server := httptest.NewServer(cloud)
	defer server.Close()
	released := asDist(checkout(t).in(apptest.ReleasedSource(t)))
	write(t, read(t, "testdata/marker/main.go"), released.dir, "marker", "main.go")
	lines := strings.Split(released.run("go", append([]string{"run", "./marker", server.URL + "/v1", fakehcloud.Token, owner}, keys...)...), "\n")

	provider, err := hetzner.New(hetzner.Config{Endpoint: server.URL + "/v1", Token: fakehcloud.Token})
	must(t, err)
	ips, err := fipalloc.New(provider, fipalloc.Config{Owner: owner, Logger: testenv.Quiet})
	must(t, err)
	listed, err := ips.Keys(t.Context())
	if must(t, err); !slices.Equal(slices.Sorted(slices.Values(listed)), slices.Sorted(slices.Values(keys))) {
		t.Errorf("the keys are %q", listed)
	}
	for i, key := range keys {
		text, id, _ := strings.Cut(lines[i], " ")
		want := fipalloc.Mark{Owner: owner, Key: key}
		encoded, err := want.Encode()
		if mark, ok := fipalloc.ParseMark(text); err != nil || !ok || mark != want || encoded != text {
			t.Errorf("%s is read as %+v, and written as %s", text, mark, encoded)
		}
		if ip, err := ips.Ensure(t.Context(), key, fipalloc.Spec{Pool: "fsn1"}); err != nil || ip.ID != id {
			t.Errorf("%q had the address %s, and has %+v: %v", key, id, ip, err)
		}
		must(t, ips.Release(t.Context(), key))
	}
	if left := cloud.IPs(); len(left) > 0 {
		t.Errorf("it left %+v", left)
	}
}
