package openstack

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/process"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// servers are shared by all tests. Those that turn a knob must not be parallel.
var servers struct {
	once sync.Once
	err  error
	dir  string
	env  map[string]string
	stop func()
}

func TestMain(m *testing.M) {
	controlplane.Main(m)
	if servers.stop != nil {
		servers.stop()
	}
}

func needServers(t *testing.T) {
	t.Helper()
	for _, path := range []string{"/usr/bin/octavia-db-manage", "/usr/lib/python3/dist-packages/neutron", "/usr/sbin/mariadbd"} {
		if _, err := os.Stat(path); err != nil {
			testenv.Missing(t, "real Octavia and Neutron",
				"on Debian 12, apt-get install --no-install-recommends python3-octavia python3-neutron python3-pymysql mariadb-server curl jq openssl")
		}
	}
	servers.once.Do(func() { servers.err = startServers() })
	if servers.err != nil {
		t.Fatal(servers.err)
	}
}

func startServers() (err error) {
	ports, err := process.FreePorts(2)
	if err != nil {
		return err
	}
	if servers.dir, err = os.MkdirTemp("", "keelson-openstack-"); err != nil {
		return err
	}
	// The pipe closes however this process ends, so the servers never outlive it.
	cleanup := exec.CommandContext(context.Background(), "bash", "-c", `trap "" INT TERM; read -r; bash up.sh down "$0"; rm -r "$0"`, servers.dir)
	pipe, err := cleanup.StdinPipe()
	if err != nil {
		return err
	}
	if err := cleanup.Start(); err != nil {
		return err
	}
	servers.stop = func() {
		_ = pipe.Close()
		_ = cleanup.Wait()
	}

	up := exec.CommandContext(context.Background(), "bash", "up.sh", "up", servers.dir)
	up.Env = append(os.Environ(), fmt.Sprint("NEUTRON_PORT=", ports[0]), fmt.Sprint("OCTAVIA_PORT=", ports[1]))
	out, err := up.CombinedOutput()
	if err != nil {
		return fmt.Errorf("up.sh: %w\n%s", err, out)
	}
	servers.env = map[string]string{}
	for line := range strings.Lines(string(out)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		servers.env[key] = value
	}
	return setDelay("0")
}

func setDelay(seconds string) error {
	return os.WriteFile(filepath.Join(servers.dir, "delay"), []byte(seconds), 0o600)
}

// slowDown keeps each change pending for three seconds, until undo is called.
func slowDown(t *testing.T) (undo func()) {
	t.Helper()
	must(t, setDelay("3"))
	undo = func() { must(t, setDelay("0")) }
	t.Cleanup(undo)
	return undo
}

// breakDriver makes each change fail on the amphora, until undo is called.
func breakDriver(t *testing.T) (undo func()) {
	t.Helper()
	return setKnob(t, "fail")
}

// breakDeletions makes each deletion of a load balancer end in ERROR, until undo is called.
func breakDeletions(t *testing.T) (undo func()) {
	t.Helper()
	return setKnob(t, "keep")
}

// hold keeps one load balancer's next change pending, until release is called. It may be used in parallel.
func hold(t *testing.T, id string) (release func()) {
	t.Helper()
	return setKnob(t, "hold/"+id)
}

func setKnob(t *testing.T, name string) (undo func()) {
	t.Helper()
	knob := filepath.Join(servers.dir, name)
	check := func(err error) {
		if err != nil {
			t.Error(err)
		}
	}
	check(os.WriteFile(knob, nil, 0o600))
	undo = func() { check(os.RemoveAll(knob)) }
	t.Cleanup(undo)
	return undo
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
