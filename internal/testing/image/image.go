// Package image packs a static binary into an OCI image, with no daemon and no base image.
// The same files give the same bytes.
package image

import (
	"archive/tar"
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// A Spec describes the images of one program.
type Spec struct {
	Name, Version string
	// Binaries has the file of the program for each architecture, such as "amd64".
	Binaries []Binary
	// License is the file of the licence.
	License string
}

// A Binary is a static Linux program.
type Binary struct{ Arch, File string }

// command returns how the image starts its program. Users' manifests depend on it.
func (s Spec) command() (path string, config v1.Config) {
	switch s.Name {
	case "hcloud-floater": // Deployments of hcloud-ip-floater that pass flags have /main first in their args.
		return "main", v1.Config{Cmd: []string{"/main"}}
	case "octavia-operator":
		return "main", v1.Config{Entrypoint: []string{"/main"}}
	}
	return s.Name, v1.Config{Entrypoint: []string{"/" + s.Name}}
}

// Write replaces dir with an OCI layout that holds one index of the images, named
// Name:Version. It returns that index's digest.
func (s Spec) Write(dir string) (v1.Hash, error) {
	var index v1.ImageIndex = empty.Index
	for _, binary := range s.Binaries {
		platform := &v1.Platform{OS: "linux", Architecture: binary.Arch}
		image, err := s.image(binary, platform)
		if err != nil {
			return v1.Hash{}, fmt.Errorf("%s for %s: %w", s.Name, binary.Arch, err)
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}})
	}
	if err := os.RemoveAll(dir); err != nil {
		return v1.Hash{}, err
	}
	if _, err := layout.Write(dir, mutate.AppendManifests(empty.Index, mutate.IndexAddendum{
		Add: index, Descriptor: v1.Descriptor{Annotations: map[string]string{"org.opencontainers.image.ref.name": s.Version}},
	})); err != nil {
		return v1.Hash{}, err
	}
	return index.Digest()
}

func (s Spec) image(binary Binary, platform *v1.Platform) (v1.Image, error) {
	program, programErr := os.ReadFile(binary.File)
	license, licenseErr := os.ReadFile(s.License)
	if err := errors.Join(programErr, licenseErr); err != nil {
		return nil, err
	}
	path, config := s.command()
	config.User = "65532:65532" // A number, so that the kubelet can check runAsNonRoot.
	config.Labels = map[string]string{
		"org.opencontainers.image.title":    s.Name,
		"org.opencontainers.image.version":  s.Version,
		"org.opencontainers.image.licenses": "Apache-2.0",
	}
	image, err := mutate.ConfigFile(
		mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON),
		&v1.ConfigFile{OS: platform.OS, Architecture: platform.Architecture, Config: config, RootFS: v1.RootFS{Type: "layers"}})
	if err != nil {
		return nil, err
	}
	base, baseErr := layer( // All the images share it.
		file{"LICENSE", 0o644, license},
		file{"etc/", 0o755, nil}, file{"etc/ssl/", 0o755, nil}, file{"etc/ssl/certs/", 0o755, nil},
		file{"etc/ssl/certs/ca-certificates.crt", 0o644, certificates()})
	top, topErr := layer(file{path, 0o755, program})
	if err := errors.Join(baseErr, topErr); err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, base, top)
}

// certificates returns Mozilla's roots from a pinned module, since the host's vary.
func certificates() (text []byte) {
	for root := range bundle.Roots() {
		if root.Constraint == nil { // A file cannot say that a root is trusted only in part.
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return text
}

// A file is a directory if its name ends in a slash.
type file struct {
	name string
	mode int64
	data []byte
}

func layer(files ...file) (v1.Layer, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, f := range files {
		if err := w.WriteHeader(&tar.Header{Name: f.name, Mode: f.mode, Size: int64(len(f.data))}); err != nil {
			return nil, err
		}
		if _, err := w.Write(f.data); err != nil {
			return nil, err
		}
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	return tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive.Bytes())), nil },
		tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
}
