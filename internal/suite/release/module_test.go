//go:build release

package release

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestModuleFromOutside(t *testing.T) {
	p := publish(t)
	var sums []string
	for route, settings := range map[string][]string{
		"zip": {"GOPROXY=" + fileURL(p.proxy) + "," + dependencies(t)},
		"git": {
			"GOPROXY=" + dependencies(t), "GONOPROXY=" + module, "GIT_CONFIG_COUNT=1",
			"GIT_CONFIG_KEY_0=url." + fileURL(p.repository) + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
		},
	} {
		t.Run(route, func(t *testing.T) {
			user := stranger(t).with(settings...)
			startProgram(user)
			get := []string{"get"}
			for _, name := range []string{"barrier", "diffset", "fipalloc", "lbwait", "leader", "requeue"} {
				get = append(get, module+"/"+name+"@"+version)
			}
			user.run("go", get...)
			checkProgram(user)
			user.run("go", "mod", "tidy")
			checkProgram(user)
			sums = append(sums, user.run("go", "list", "-m", "-f", "{{.Sum}}", module))

			bin := t.TempDir()
			for _, name := range examples(t) {
				user.with("GOBIN="+bin).run("go", "install", module+"/examples/"+name+"@"+version)
				if name != "tour" {
					checkApplication(user, filepath.Join(bin, name))
				}
			}
			checkTour(user, filepath.Join(bin, "tour"))
		})
	}
	// The go command makes its own zip from git, and leaves out what a module may not hold.
	if len(sums) == 2 && (sums[0] != sums[1] || sums[0] == "") {
		t.Errorf("the two routes give the checksums %q", sums)
	}
}

func TestReadmeRouteFromAClone(t *testing.T) {
	commands := regexp.MustCompile(`(?m)^go mod edit .*\n(go mod .*\n)*`).FindString(read(t, root, "README.md"))
	if commands == "" {
		t.Fatal("README.md has no line that starts with go mod edit")
	}
	home := stranger(t).with("GOPROXY=" + dependencies(t))
	home.run("git", "clone", publish(t).repository, "keelson")
	user := home.in(filepath.Join(home.dir, "consumer"))
	startProgram(user)
	user.run("sh", "-ec", commands)
	checkProgram(user)
}

func startProgram(user shell) {
	user.t.Helper()
	write(user.t, read(user.t, "testdata/consumer/main.go"), user.dir, "main.go")
	user.run("go", "mod", "init", "example.com/consumer")
}

var heavy = regexp.MustCompile(`(?m)^.*(gophercloud|hetznercloud|controller-runtime|prometheus).*$`)

// checkProgram runs the user's program, and checks what its go.sum has come to hold.
func checkProgram(user shell) {
	t := user.t
	t.Helper()
	if got, want := user.run("go", "run", "."), "keelson.v1:consumer:new <nil> false"; got != want {
		t.Errorf("the program printed %q, not %q", got, want)
	}
	sum := read(t, user.dir, "go.sum")
	if !strings.Contains(sum, "k8s.io/client-go ") {
		t.Errorf("go.sum lacks client-go:\n%s", sum)
	}
	for _, line := range heavy.FindAllString(sum, -1) {
		t.Errorf("go.sum has %s", line)
	}
}

// examples returns the names of the programs under examples/.
func examples(t *testing.T) []string {
	t.Helper()
	names := strings.Fields(checkout(t).run("go", "list", "-f", `{{if eq .Name "main"}}{{.ImportPath}}{{end}}`, "./examples/..."))
	for i := range names {
		names[i] = strings.TrimPrefix(names[i], module+"/examples/")
	}
	if !slices.Contains(names, "tour") || len(names) < 2 {
		t.Fatalf("the examples are %q", names)
	}
	return names
}

func checkApplication(user shell, binary string) {
	user.t.Helper()
	checkHelp(user, binary)
	if got := user.run(binary, "--version"); got != version {
		user.t.Errorf("%s has the version %q, not %s", binary, got, version)
	}
}

func checkTour(user shell, binary string) {
	user.t.Helper()
	checkHelp(user, binary)
	out := user.run(binary)
	if _, verdict, _ := strings.Cut(out, "\nVerdict\n"); !strings.Contains(verdict, "  ok  ") || strings.Contains(verdict, "FAIL") {
		user.t.Errorf("the tour printed:\n%s", out)
	}
}

func checkHelp(user shell, binary string) {
	user.t.Helper()
	if help := user.run(binary, "--help"); !strings.Contains(help, "Usage: "+filepath.Base(binary)) {
		user.t.Errorf("%s --help printed:\n%s", binary, help)
	}
}
