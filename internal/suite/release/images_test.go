//go:build release

package release

import (
	"archive/tar"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
)

// indexOf returns an application's images, and their digest.
func indexOf(t *testing.T, dist, application string) (v1.ImageIndex, v1.Hash) {
	t.Helper()
	top, err := layout.ImageIndexFromPath(filepath.Join(dist, "images", application))
	must(t, err)
	manifest, err := top.IndexManifest()
	must(t, err)
	index, err := top.ImageIndex(manifest.Manifests[0].Digest)
	must(t, err)
	return index, manifest.Manifests[0].Digest
}

// checkImages checks that there is an image of each of an application's binaries.
func checkImages(t *testing.T, dist, application string) {
	t.Helper()
	index, _ := indexOf(t, dist, application)
	manifest, err := index.IndexManifest()
	must(t, err)
	var platforms []string
	for _, entry := range manifest.Manifests {
		platforms = append(platforms, entry.Platform.String())
		image, err := index.Image(entry.Digest)
		must(t, err)
		config, err := image.ConfigFile()
		must(t, err)
		files, command := filesOf(t, image), slices.Concat(config.Config.Entrypoint, config.Config.Cmd)
		if config.Config.User != "65532:65532" || config.Architecture != entry.Platform.Architecture || len(files) != 3 ||
			files[command[0]] != read(t, dist, "linux-"+config.Architecture, application) || files["/LICENSE"] != read(t, root, "LICENSE") ||
			!x509.NewCertPool().AppendCertsFromPEM([]byte(files["/etc/ssl/certs/ca-certificates.crt"])) {
			t.Errorf("%s has %d files, and %+v", application, len(files), config)
		}
		checkDockerfile(t, application, config.Config)
	}
	if !slices.Equal(platforms, []string{"linux/amd64", "linux/arm64"}) {
		t.Errorf("%s is for %q", application, platforms)
	}
}

// checkDockerfile checks that an image can take the place of one built from the Dockerfile.
func checkDockerfile(t *testing.T, application string, config v1.Config) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(root, "examples", application, "Dockerfile"))
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	want := fmt.Sprintf("\nENTRYPOINT %q\n", config.Entrypoint)
	if config.Entrypoint == nil {
		want = fmt.Sprintf("\nCMD %q\n", config.Cmd)
	}
	if must(t, err); !strings.HasSuffix(string(text), want) {
		t.Errorf("the Dockerfile of %s does not end in %s", application, want)
	}
}

func filesOf(t *testing.T, image v1.Image) map[string]string {
	t.Helper()
	files, flat := map[string]string{}, mutate.Extract(image)
	defer flat.Close()
	for archive := tar.NewReader(flat); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		if must(t, err); header.Typeflag == tar.TypeReg {
			data, err := io.ReadAll(archive)
			must(t, err)
			files["/"+header.Name] = string(data)
		}
	}
}

func TestOneCommitGivesOneImageWhichCanBePushed(t *testing.T) {
	const application = "octavia-lb" // the quickest to link
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	repository, team := publish(t).repository, strings.TrimPrefix(server.URL, "http://")+"/team"
	build := func(script string) (shell, v1.Hash) {
		clone := checkout(t).in(t.TempDir()).with("DOCKER_CONFIG=" + t.TempDir())
		clone.run("git", "clone", repository, ".")
		clone.run("sh", "-ec", script+" APPS="+application)
		_, digest := indexOf(t, filepath.Join(clone.dir, "dist"), application)
		return clone, digest
	}

	_, first := build("umask 077; TZ=Asia/Tokyo make images")
	clone, second := build("make push REGISTRY=" + team + "/")
	pushed := clone.run("go", "tool", "-modfile=tools.mod", "crane", "digest", team+"/"+application+":"+version)
	if first != second || pushed != first.String() {
		t.Errorf("two builds gave %v and %v, and the registry has %s", first, second, pushed)
	}
	if _, err := clone.try("make", "push"); err == nil || !strings.Contains(err.Error(), "name your registry") {
		t.Errorf("without a registry: %v", err)
	}
}
