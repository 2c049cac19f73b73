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
	envtestVersion = "1.34.x"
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
		for _, dir := range append([]string{filepath.Join(condaPrefix(cache), "bin")}, candidates...) {
			if complete(dir) == nil {
				return dir, nil
			}
		}
	}
	return "", errNotInstalled
}

// Fetch returns the directory that holds kube-apiserver and etcd. It tries
// KUBEBUILDER_ASSETS, the user's cache, micromamba and setup-envtest, in that
// order. The last needs the module's root as the working directory.
func Fetch(ctx context.Context) (string, error) {
	if dir, err := locate(); !errors.Is(err, errNotInstalled) {
		return dir, err
	}
	cache, err := cacheDir()
	if err != nil {
		return "", err
	}
	failures := []error{errNotInstalled}
	for _, argv := range [][]string{
		{
			"micromamba", "create", "--yes", "--quiet", "--prefix", condaPrefix(cache),
			"--override-channels", "--channel", "conda-forge", "kubernetes-server=" + condaVersion, "etcd",
		},
		{"go", "tool", "-modfile=tools.mod", "setup-envtest", "use", envtestVersion, "--bin-dir", filepath.Join(cache, "envtest")},
	} {
		cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
		cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
		if err = cmd.Run(); err == nil {
			return locate()
		}
		failures = append(failures, fmt.Errorf("%s: %w", strings.Join(argv, " "), err))
	}
	return "", errors.Join(failures...)
}

func cacheDir() (string, error) {
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "keelson"), err
}

func condaPrefix(cache string) string { return filepath.Join(cache, "kubernetes-"+condaVersion) }

func complete(dir string) error {
	for _, name := range []string{"kube-apiserver", "etcd"} {
		if _, err := exec.LookPath(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}
