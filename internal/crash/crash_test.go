package crash

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson/keelson/internal/testing/podreport"
)

var process = Process{Identity: "pod_aaaaaaaaaaaa", Namespace: "ns", Name: "pod", UID: "uid"}

const line = "keelson.v1 holder pod_aaaaaaaaaaaa\n"

func podWithLogs(paths ...string) *corev1.Pod {
	pod := &corev1.Pod{}
	pod.UID = process.UID
	for _, path := range paths {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "main", TerminationMessagePath: path})
	}
	return pod
}

func TestOnlyATrueExitIsProof(t *testing.T) {
	proves := func(report func(*corev1.Pod, string)) bool {
		pod := podWithLogs(corev1.TerminationMessagePathDefault)
		report(pod, line)
		exit := process.ExitIn(pod)
		return exit != nil && Certain(exit)
	}
	if !proves(podreport.Exit(2, "Error")) || !proves(podreport.Exit(137, "OOMKilled")) {
		t.Error("a panic or an OOM kill proves nothing")
	}
	for _, report := range slices.Concat(podreport.FalseStatuses, podreport.FalseSpecs) {
		if proves(report.Apply) {
			t.Errorf("%v is taken as proof", report)
		}
	}
}

// A container is an API with one Pod and some files.
type container struct {
	API
	pod     *corev1.Pod
	files   []string
	written []string
}

func (c *container) GetPod(context.Context, string, string) (*corev1.Pod, error) { return c.pod, nil }

func (c *container) AppendLine(path, _ string) error {
	if !slices.Contains(c.files, path) {
		return fs.ErrNotExist
	}
	c.written = append(c.written, path)
	return nil
}

func TestTheLineGoesOnlyToThisContainersLog(t *testing.T) {
	const usual = corev1.TerminationMessagePathDefault
	for _, test := range []struct{ paths, files, want []string }{
		{[]string{usual, usual}, []string{usual}, []string{usual}},
		{[]string{"/log"}, []string{usual, "/log"}, []string{"/log"}},
		{[]string{"/data", usual}, []string{usual, "/data"}, []string{usual}},
		{[]string{"/log", usual}, []string{"/log"}, []string{"/log"}},
		{[]string{"/log", "/data", usual}, []string{"/log", "/data"}, nil},
		{[]string{usual}, nil, nil},
	} {
		c := &container{pod: podWithLogs(test.paths...), files: test.files}
		_, err := Announce(t.Context(), c, process)
		if !slices.Equal(c.written, test.want) || errors.Is(err, ErrUnsuitable) != (test.want == nil) {
			t.Errorf("with the paths %q and the files %q it wrote to %q: %v", test.paths, test.files, c.written, err)
		}
	}
}

func TestAppendingKeepsWhatIsThereAndCreatesNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	if err := NewAPI(nil).AppendLine(path, process.line()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("without the file: %v", err)
	}
	for before, want := range map[string]string{"": line, "half a line": "half a line\n" + line} {
		err := errors.Join(os.WriteFile(path, []byte(before), 0o600), NewAPI(nil).AppendLine(path, process.line()))
		if got, _ := os.ReadFile(path); err != nil || string(got) != want {
			t.Errorf("after %q it has %q: %v", before, got, err)
		}
	}
}
