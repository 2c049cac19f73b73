package controlplane

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const (
	condaVersion   = "1.34.3"
	helmVersion    = "4.2.0"
	envtestVersion = "1.34.x"

	etcdTool = "go.etcd.io/etcd/server/v3"
	// Etcd34 is the name of the older etcd, beside the current one. Its API server
	// sends no fresh bookmark for a quiet type.
	Etcd34 = "etcd-3.4"
)

var errNotInstalled = errors.New("kube-apiserver and etcd are not installed")

// locate returns the directory of the binaries, without fetching anything.
func locate() (string, error) {
	if dir := strings.TrimSpace(os.Getenv("KUBEBUILDER_ASSETS")); dir != "" {
		if err := complete(dir); err != nil {
			return "", fmt.Errorf("KUBEBUILDER_ASSETS: %w", err)
		}
		return dir, nil
	}
	if cache, err := cacheDir(); err == nil {
		candidates, _ := filepath.Glob(filepath.Join(cache, "envtest", "k8s", "*"))
		for _, dir := range append([]string{assembled(cache)}, candidates...) {
			if complete(dir) == nil {
				return dir, nil
			}
		}
	}
	return "", errNotInstalled
}

// Fetch returns the directory that holds kube-apiserver and etcd. It tries
// KUBEBUILDER_ASSETS, the user's cache, micromamba and setup-envtest, in that
// order. The last two need the module's root as the working directory.
func Fetch(ctx context.Context) (string, error) {
	if dir, err := locate(); !errors.Is(err, errNotInstalled) {
		return dir, err
	}
	cache, err := cacheDir()
	if err != nil {
		return "", err
	}
	condaErr := fetchFromConda(ctx, cache)
	if condaErr == nil {
		return locate()
	}
	if err := run(ctx, "go", "tool", "-modfile=tools.mod", "setup-envtest", "use", envtestVersion, "--bin-dir", filepath.Join(cache, "envtest")); err != nil {
		return "", errors.Join(errNotInstalled, condaErr, err)
	}
	return locate()
}

// fetchFromConda takes Kubernetes and etcd 3.4 from conda-forge, and builds the current
// etcd, which that does not have.
func fetchFromConda(ctx context.Context, cache string) error {
	prefix := filepath.Join(cache, "kubernetes-"+condaVersion)
	bin := filepath.Join(prefix, "bin")
	if complete(bin) != nil {
		if err := install(ctx, prefix, "kubernetes-server="+condaVersion, "etcd=3.4"); err != nil {
			return err
		}
	}
	dir := assembled(cache)
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o750), os.Symlink(filepath.Join(bin, "etcd"), filepath.Join(dir, Etcd34))); err != nil {
		return err
	}
	programs, _ := filepath.Glob(filepath.Join(bin, "kube*")) // The pattern is valid.
	for _, program := range programs {
		if err := os.Symlink(program, filepath.Join(dir, filepath.Base(program))); err != nil {
			return err
		}
	}
	return run(ctx, "go", "build", "-modfile=tools.mod", "-o", filepath.Join(dir, "etcd"), etcdTool) // Last: it completes dir.
}

// FetchClients returns the directory that holds helm and kubectl. They come from conda-forge,
// and the version of helm is fixed, because the plain manifests are its output.
func FetchClients(ctx context.Context) (string, error) {
	cache, err := cacheDir()
	if err != nil {
		return "", err
	}
	prefix := filepath.Join(cache, "helm-"+helmVersion+"-kubectl-"+condaVersion)
	bin := filepath.Join(prefix, "bin")
	if has(bin, "helm", "kubectl") == nil {
		return bin, nil
	}
	return bin, install(ctx, prefix, "kubernetes-helm="+helmVersion, "kubernetes-client="+condaVersion)
}

func install(ctx context.Context, prefix string, packages ...string) error {
	return run(ctx, append([]string{
		"micromamba", "create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge",
	}, packages...)...)
}

func run(ctx context.Context, argv ...string) error {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w", strings.Join(argv, " "), err)
	}
	return nil
}

func cacheDir() (string, error) {
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "keelson"), err
}

func assembled(cache string) string {
	return filepath.Join(cache, "kubernetes-"+condaVersion+"-etcd-3.6")
}

func complete(dir string) error { return has(dir, "kube-apiserver", "etcd") }

func has(dir string, programs ...string) error {
	for _, name := range programs {
		if _, err := exec.LookPath(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}
