//go:build release

package release

import (
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A publication is the working tree, committed or not, released under version.
type publication struct {
	repository string // a git repository with the tag
	proxy      string // a directory laid out as a module proxy
}

func publish(t *testing.T) publication {
	t.Helper()
	p := publication{repository: t.TempDir(), proxy: t.TempDir()}
	var archive strings.Builder
	zipper := zip.NewWriter(&archive)
	files := checkout(t).run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--deduplicate")
	for name := range strings.SplitSeq(strings.TrimSuffix(files, "\x00"), "\x00") {
		if _, err := os.Stat(filepath.Join(root, name)); errors.Is(err, fs.ErrNotExist) {
			continue // Its removal is not committed yet.
		}
		text := read(t, root, name)
		write(t, text, p.repository, name)
		entry, err := zipper.Create(module + "@" + version + "/" + name)
		must(t, err)
		_, err = io.WriteString(entry, text)
		must(t, err)
	}
	must(t, zipper.Close())

	for name, text := range map[string]string{
		"list":            version + "\n",
		version + ".info": fmt.Sprintf(`{"Version": %q}`, version),
		version + ".mod":  read(t, root, "go.mod"),
		version + ".zip":  archive.String(),
	} {
		write(t, text, p.proxy, module, "@v", name)
	}

	git := stranger(t).in(p.repository)
	git.run("git", "init")
	git.run("git", "add", "--force", ".")
	git.run("git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "--message", "Release")
	git.run("git", "tag", version)
	return p
}

// stranger returns a shell in an empty directory, with an empty module cache and
// none of the caller's settings for Go or git. It can fetch nothing yet.
func stranger(t *testing.T) shell {
	t.Helper()
	env := slices.DeleteFunc(os.Environ(), func(setting string) bool {
		return strings.HasPrefix(setting, "GO") || strings.HasPrefix(setting, "GIT_")
	})
	return shell{t, t.TempDir(), env}.with(
		"GOENV=off", "GOWORK=off", "GOTOOLCHAIN=local", "GOPROXY=off", "GOSUMDB=off", "GOMODCACHE="+t.TempDir(),
		"GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file",
		// With -trimpath, compiled dependencies are shared between module caches.
		"CGO_ENABLED=0", "GOFLAGS=-trimpath -modcacherw", "GOCACHE="+checkout(t).run("go", "env", "GOCACHE"),
	)
}

// dependencies returns a GOPROXY for every module but ours: the caller's module
// cache, which is only read, and then the caller's own GOPROXY.
func dependencies(t *testing.T) string {
	t.Helper()
	cache := filepath.Join(checkout(t).run("go", "env", "GOMODCACHE"), "cache", "download")
	return fileURL(cache) + "," + exceptOurs(t, checkout(t).run("go", "env", "GOPROXY"))
}

const refusal = "this module must not be looked up outside the test"

// exceptOurs puts a gate before a GOPROXY. The go command goes on to the next proxy
// after a 404, and stops at any other error.
func exceptOurs(t *testing.T, goproxy string) string {
	gate := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/"+path.Dir(module)+"/") {
			http.Error(w, refusal, http.StatusForbidden)
			return
		}
		http.NotFound(w, r)
	}))
	t.Cleanup(gate.Close)
	return gate.URL + "," + goproxy
}

func fileURL(dir string) string { return (&url.URL{Scheme: "file", Path: dir}).String() }

func TestOnlyDependenciesPassTheGate(t *testing.T) {
	const dependency = "example.com/dependency"
	outside := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.URL.Path, "/"+dependency+"/") {
			t.Errorf("%s passed the gate", r.URL)
		}
		http.Error(w, "reached the outside", http.StatusForbidden)
	}))
	defer outside.Close()
	user := stranger(t).with("GOPROXY=" + exceptOurs(t, outside.URL))
	for name, want := range map[string]string{module: refusal, module + "/leader": refusal, dependency: "reached the outside"} {
		if _, err := user.try("go", "list", "-m", name+"@"+version); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
