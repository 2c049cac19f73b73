package layout

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const (
	module = "github.com/keelson/keelson/"
	root   = "../../.."
)

var core = []string{"barrier", "leader", "requeue", "lbwait", "fipalloc", "diffset"}

// A pkg is one directory of the module, with what its files import.
type pkg struct {
	name           string
	imports, tests []string
	hasExample     bool
}

func load(t *testing.T) map[string]*pkg {
	t.Helper()
	pkgs := map[string]*pkg{}
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, ".go") || strings.HasPrefix(name, ".") {
			return err
		}
		source, err := os.ReadFile(filepath.Join(root, name))
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ImportsOnly)
		if err != nil {
			return err
		}
		p := pkgs[path.Dir(name)]
		if p == nil {
			p = &pkg{}
			pkgs[path.Dir(name)] = p
		}
		list := &p.tests
		if !strings.HasSuffix(name, "_test.go") {
			p.name, list = file.Name.Name, &p.imports
		}
		for _, spec := range file.Imports {
			*list = append(*list, strings.Trim(spec.Path.Value, `"`))
		}
		p.hasExample = p.hasExample || strings.Contains(string(source), "\t// Output:")
		return nil
	})
	if err != nil || pkgs["leader"] == nil {
		t.Fatalf("found %d packages: %v", len(pkgs), err)
	}
	return pkgs
}

// reach returns the imports, and those of each of our own packages among them.
func reach(pkgs map[string]*pkg, imports []string) []string {
	all := slices.Clone(imports)
	for i := 0; i < len(all); i++ {
		if dir, ours := strings.CutPrefix(all[i], module); ours {
			for _, next := range pkgs[dir].imports {
				if !slices.Contains(all, next) {
					all = append(all, next)
				}
			}
		}
	}
	return all
}

func within(name string, trees ...string) bool {
	return slices.ContainsFunc(trees, func(tree string) bool { return strings.HasPrefix(name+"/", tree+"/") })
}

func public(dir string, p *pkg) bool { return p.name != "main" && !strings.Contains(dir, "internal") }

func standard(name string) bool {
	host, _, _ := strings.Cut(name, "/")
	return !strings.Contains(host, ".")
}

func TestCorePackagesStayLight(t *testing.T) {
	pkgs := load(t)
	for dir, p := range pkgs {
		if !slices.Contains(core, dir) {
			continue
		}
		for _, name := range reach(pkgs, slices.Concat(p.imports, p.tests)) {
			// leadertest serves patches with it. Only tests may reach it.
			if name == "github.com/evanphx/json-patch/v5" && !slices.Contains(reach(pkgs, p.imports), name) {
				continue
			}
			if within(name, "k8s.io/client-go/util/workqueue", "k8s.io/client-go/tools/leaderelection") {
				t.Errorf("%s or its tests import the peer %s", dir, name)
			}
			if !standard(name) && !within(name, path.Clean(module), "k8s.io/client-go", "k8s.io/api", "k8s.io/apimachinery",
				"github.com/sony/gobreaker/v2", "golang.org/x/sync", "github.com/google/go-cmp", "pgregory.net/rapid") {
				t.Errorf("%s or its tests import %s", dir, name)
			}
		}
		for _, name := range reach(pkgs, p.imports) {
			if slices.Contains(core, strings.TrimPrefix(name, module)) || dir != "leader" && within(name, "k8s.io/client-go") {
				t.Errorf("%s imports %s", dir, name)
			}
		}
	}
}

func TestTheKitLinksOnlyRapid(t *testing.T) {
	pkgs := load(t)
	for _, name := range reach(pkgs, pkgs["requeue/requeuetest"].imports) {
		if !standard(name) && !within(name, path.Clean(module), "pgregory.net/rapid") {
			t.Errorf("it imports %s", name)
		}
	}
}

// layers are the parts of the tree, from the top. Code imports only from its own
// layer and those below. The first entry that contains a folder is its layer.
var layers = []struct {
	tree string
	rank int
}{{"internal/cmd", 4}, {"internal/suite", 3}, {"internal/testing", testingRank}, {"internal", 0}}

const (
	publicRank  = 1
	testingRank = 2
)

func rank(dir string) int {
	for _, layer := range layers {
		if within(dir, layer.tree) {
			return layer.rank
		}
	}
	return publicRank
}

func TestImportsRunOneWay(t *testing.T) {
	for dir, p := range load(t) {
		check := func(imports []string, limit int) {
			for _, name := range imports {
				target, ours := strings.CutPrefix(name, module)
				if ours && (rank(target) > limit || within(target, "examples") && !within(dir, "examples")) {
					t.Errorf("%s imports %s", dir, target)
				}
			}
		}
		if within(dir, "examples/tour") { // It runs on the fakes.
			check(p.imports, testingRank)
		} else {
			check(p.imports, rank(dir))
		}
		check(p.tests, max(rank(dir), testingRank))
	}
}

func TestInternalListsOnlyWhatShips(t *testing.T) {
	pkgs := load(t)
	var shipped []string
	for dir, p := range pkgs {
		if public(dir, p) {
			shipped = append(shipped, reach(pkgs, p.imports)...)
		}
	}
	for dir := range pkgs {
		if rank(dir) < publicRank && !slices.Contains(shipped, module+dir) {
			t.Errorf("no public package uses %s: move it to internal/testing, internal/suite or internal/cmd", dir)
		}
	}
}

func TestTheMapHasEveryFolder(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(root, "docs/architecture.md"))
	if err != nil {
		t.Fatal(err)
	}
	for dir := range load(t) {
		if !strings.Contains(dir, "testdata") && !strings.Contains(string(page), "`"+dir+"`") {
			t.Errorf("docs/architecture.md has no line for %s", dir)
		}
	}
}

func TestApplicationsUseOnlyThePublicPackages(t *testing.T) {
	for dir, p := range load(t) {
		if !within(dir, "examples") || within(dir, "examples/tour") {
			continue
		}
		for _, name := range p.imports {
			if within(name, module+"internal", "k8s.io/client-go/util/workqueue", "k8s.io/client-go/util/retry", "k8s.io/client-go/tools/leaderelection") {
				t.Errorf("%s imports %s", dir, name)
			}
		}
	}
}

func TestEveryPublicPackageHasARunnableExample(t *testing.T) {
	for dir, p := range load(t) {
		if public(dir, p) && !p.hasExample {
			t.Errorf("%s has no Example with an Output", dir)
		}
	}
}

func TestModuleForcesNothingOnItsUsers(t *testing.T) {
	mod, err := os.ReadFile(filepath.Join(root, "go.mod"))
	if err != nil {
		t.Fatal(err)
	}
	if found := regexp.MustCompile(`(?m)^(replace|exclude|tool|toolchain)\b`).Find(mod); found != nil {
		t.Errorf("go.mod has a %s directive", found)
	}
	ours := regexp.MustCompile(`(?m)^go (\S+)`).FindSubmatch(mod)[1]
	forced, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.GoVersion}}", "github.com/hetznercloud/hcloud-go/v2").Output()
	if err != nil || strings.TrimSpace(string(forced)) != string(ours) {
		t.Errorf("the go line is %s, and hcloud-go needs %s: %v", ours, forced, err)
	}
}
