//go:build release

package release

import (
	"regexp"
	"testing"
)

const (
	clientGo          = "k8s.io/client-go"
	controllerRuntime = "sigs.k8s.io/controller-runtime"
)

// A row is one of the README's table of versions.
type row struct{ clientGo, controllerRuntime, goLine string }

func supportedVersions(t *testing.T) (rows []row) {
	t.Helper()
	for _, m := range regexp.MustCompile(`(?m)^\| (v[\d.]+) \| (v[\d.]+) \| ([\d.]+) \|`).FindAllStringSubmatch(read(t, root, "README.md"), -1) {
		rows = append(rows, row{m[1], m[2], m[3] + ".0"})
	}
	if len(rows) < 2 {
		t.Fatalf("README.md lists the versions %v", rows)
	}
	return rows
}

func required(t *testing.T, modfile, dependency string) string {
	t.Helper()
	return checkout(t).run("go", "list", "-modfile="+modfile, "-m", "-f", "{{.Version}}", dependency)
}

func TestTheTableEndsAtOurModFiles(t *testing.T) {
	rows := supportedVersions(t)
	for modfile, want := range map[string]row{"go.mod": rows[0], "newest.mod": rows[len(rows)-1]} {
		goLine := checkout(t).run("go", "list", "-modfile="+modfile, "-m", "-f", "{{.GoVersion}}")
		if got := (row{required(t, modfile, clientGo), required(t, modfile, controllerRuntime), goLine}); got != want {
			t.Errorf("%s has %v, and README.md %v", modfile, got, want)
		}
	}
}

func TestAnOperatorKeepsItsVersions(t *testing.T) {
	p, rows := publish(t), supportedVersions(t)
	for _, pinned := range rows[:len(rows)-1] { // "make test" has the last.
		t.Run(pinned.clientGo, func(t *testing.T) {
			user := stranger(t).with("GOPROXY=" + fileURL(p.proxy) + "," + dependencies(t))
			write(t, read(t, "testdata/operator/main.go"), user.dir, "main.go")
			pins := map[string]string{controllerRuntime: pinned.controllerRuntime, module: version}
			for _, name := range []string{clientGo, "k8s.io/api", "k8s.io/apimachinery", "k8s.io/apiextensions-apiserver"} {
				pins[name] = pinned.clientGo
			}
			user.run("go", "mod", "init", "example.com/operator")
			user.run("go", "mod", "edit", "-go="+pinned.goLine)
			for name, pin := range pins {
				user.run("go", "mod", "edit", "-require="+name+"@"+pin)
			}

			user.run("go", "mod", "tidy")
			for name, want := range pins {
				if got := user.run("go", "list", "-m", "-f", "{{.Version}}", name); got != want {
					t.Errorf("%s went from %s to %s", name, want, got)
				}
			}
			if got := user.run("go", "list", "-m", "-f", "{{.GoVersion}}"); got != pinned.goLine {
				t.Errorf("the go line went from %s to %s", pinned.goLine, got)
			}
			user.run("go", "build", "-gcflags=all=-N -l -dwarf=false", "-o", t.TempDir())
		})
	}
}
