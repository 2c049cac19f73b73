//go:build unix

package chaos

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/process"
	"github.com/keelson/keelson/internal/testing/relay"
)

// Run runs a plan on real processes and a control plane of their own, which it
// starts from the binaries in bin. The processes' logs go to dir. They are copies
// of this program, which must begin by calling [RunIfChild].
//
// If the plan had begun, there are histories even with an error.
func Run(ctx context.Context, bin, dir string, plan Plan) ([]*History, error) {
	plane, err := controlplane.StartDurable(bin)
	if err != nil {
		return nil, err
	}
	defer plane.Stop()
	for _, operator := range plan.Operators {
		ns := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: string(operator)}}
		if _, err := plane.Client.CoreV1().Namespaces().Create(ctx, ns, metav1.CreateOptions{}); err != nil {
			return nil, err
		}
	}
	c := &cluster{plane: plane, dir: dir}
	defer func() {
		for _, r := range c.relays {
			r.Close()
		}
	}()
	return runPlan(ctx, c, plan)
}

const requestTimeout = 10 * time.Second

// A cluster is the environment of real processes.
type cluster struct {
	plane  *controlplane.Plane
	dir    string
	relays []*relay.Relay
}

func (c *cluster) machine(operator Operator) (machine, error) {
	r, err := relay.New(strings.TrimPrefix(c.plane.Admin.Host, "https://"))
	if err != nil {
		return nil, err
	}
	c.relays = append(c.relays, r)
	return &node{cluster: c, operator: operator, relay: r}, nil
}

func (c *cluster) deleteLease(ctx context.Context, operator Operator) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return c.plane.Client.CoordinationV1().Leases(namespace).Delete(ctx, string(operator), metav1.DeleteOptions{})
}

func (c *cluster) createKey(ctx context.Context, operator Operator, key string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: key}}
	if _, err := c.plane.Client.CoreV1().ConfigMaps(string(operator)).Create(ctx, object, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return nil
}

func (c *cluster) deleteKey(ctx context.Context, operator Operator, key string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := c.plane.Client.CoreV1().ConfigMaps(string(operator)).Delete(ctx, key, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

func (c *cluster) backup() (restore func() error, err error) { return c.plane.Backup() }

func (c *cluster) restart(f Fault) error {
	if f.Kind == RestartEtcd {
		return c.plane.RestartEtcd(f.For)
	}
	return c.plane.RestartServer(f.For)
}

// A node is a machine that reaches the API server through a relay.
type node struct {
	*cluster
	operator Operator
	relay    *relay.Relay
	faults   int
}

func (n *node) impair(faults []Fault) {
	if len(faults) < n.faults { // Healing also releases what other faults have held so far.
		n.relay.Heal()
	}
	n.faults = len(faults)
	for _, f := range faults {
		switch f.Kind {
		case BlackHole:
			n.relay.BlackHole()
		case HoldRequests:
			n.relay.HoldRequests()
		case HoldReplies:
			n.relay.HoldReplies()
		case Reset, serverDown:
			n.relay.Refuse()
		case Slow:
			n.relay.SlowReplies(f.latency())
		default:
			panic("not a fault of the network: " + f.Kind)
		}
	}
}

func (n *node) start(l *link) (instance, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	config, err := json.Marshal(childConfig{
		Operator: n.operator, Name: l.process, Host: "https://" + n.relay.Addr(), Token: n.plane.Admin.BearerToken, CA: n.plane.Admin.CAData,
	})
	if err != nil {
		return nil, err
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer func() { _ = theirs.Close() }()

	cmd := exec.CommandContext(context.Background(), self)
	cmd.ExtraFiles = []*os.File{theirs}
	cmd.Env = append(os.Environ(), configVariable+"="+string(config),
		fmt.Sprint("HTTP2_READ_IDLE_TIMEOUT_SECONDS=", pingAfter.Seconds()), fmt.Sprint("HTTP2_PING_TIMEOUT_SECONDS=", pingTimeout.Seconds()))
	p, err := process.Start(cmd, filepath.Join(n.dir, fmt.Sprintf("%s-%c.log", n.operator, 'a'+l.replica)))
	if err != nil {
		_ = ours.Close()
		return nil, err
	}
	c := &child{process: p, served: make(chan struct{})}
	go func() {
		defer close(c.served)
		l.serve(ours)
	}()
	return c, nil
}

// socketPair returns sockets that no other child inherits. One that did would
// hide the exit of this one.
func socketPair() (a, b *os.File, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("socketpair: %w", err)
	}
	syscall.CloseOnExec(fds[0])
	syscall.CloseOnExec(fds[1])
	return os.NewFile(uintptr(fds[0]), "link"), os.NewFile(uintptr(fds[1]), "link"), nil
}

// A child is a real process.
type child struct {
	process *process.Process
	served  chan struct{}
}

var signals = map[Kind]syscall.Signal{Kill: syscall.SIGKILL, Terminate: syscall.SIGTERM, Pause: syscall.SIGSTOP, resume: syscall.SIGCONT}

func (c *child) signal(kind Kind) { _ = c.process.Signal(signals[kind]) } // It may have exited.

func (c *child) wait() (time.Time, int) {
	status, at := c.process.ExitCode(), time.Now()
	<-c.served
	return at, status
}
