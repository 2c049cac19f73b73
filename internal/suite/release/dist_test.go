//go:build release

package release

import (
	"debug/buildinfo"
	"debug/elf"
	"path"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
)

func TestDist(t *testing.T) {
	dist := checkout(t).in(t.TempDir())
	checkout(t).run("make", "images", "DIST="+dist.dir, "VERSION="+version)

	want := []string{"LICENSE: OK"}
	applications := slices.DeleteFunc(examples(t), func(name string) bool { return name == "tour" })
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		for _, name := range applications {
			name = path.Join("linux-"+arch, name)
			want = append(want, name+": OK")
			binary := filepath.Join(dist.dir, name)
			checkStatic(t, binary, machine)
			if runtime.GOOS == "linux" && runtime.GOARCH == arch {
				checkApplication(dist, binary)
			} else if !strings.Contains(read(t, binary), version+"\x00") { // The linker ends a stamp with a zero.
				t.Errorf("%s lacks its version", name)
			}
		}
	}

	for _, name := range applications {
		checkImages(t, dist.dir, name)
	}

	got := strings.Split(dist.with("LC_ALL=C").run("sha256sum", "--strict", "-c", "SHA256SUMS"), "\n")
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("sha256sum checked %q, not %q", got, want)
	}
}

func checkStatic(t *testing.T, binary string, machine elf.Machine) {
	t.Helper()
	file, err := elf.Open(binary)
	must(t, err)
	dynamic := slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP || p.Type == elf.PT_DYNAMIC })
	if must(t, file.Close()); dynamic || file.Machine != machine {
		t.Errorf("%s is for %v, and dynamic: %v", binary, file.Machine, dynamic)
	}
	info, err := buildinfo.ReadFile(binary)
	if must(t, err); !slices.Contains(info.Settings, debug.BuildSetting{Key: "-trimpath", Value: "true"}) {
		t.Errorf("%s holds the paths of the machine that built it", binary)
	}
	for _, dep := range info.Deps {
		if want := required(t, "newest.mod", clientGo); dep.Path == clientGo && dep.Version != want {
			t.Errorf("%s has client-go %s, not %s", binary, dep.Version, want)
		}
	}
}
