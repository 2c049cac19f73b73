//go:build unix

package e2e

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/process"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/requeue"
)

func init() { children["pause"] = pausingOperator }

// pausingOperator stops its own process in its first reconcile. That worker is
// on a CPU when the process wakes, ahead of the timer that would end the term.
func pausingOperator() {
	api, err := clientcmd.BuildConfigFromFlags("", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	cfg := quick.config(api, os.Args[2])
	cfg.SkipCreateHold = true
	elector, err := leader.New(cfg)
	if err != nil {
		log.Fatal(err)
	}
	queue, err := requeue.New(requeue.Config[int]{
		Workers: 1,
		Resync:  func(context.Context) ([]int, error) { return []int{0, 1, 2}, nil },
		Reconcile: func(_ context.Context, key int) (requeue.Result, error) {
			fmt.Println("reconciling", key)
			if key > 0 {
				return requeue.Result{}, nil
			}
			paused := time.Now()
			err := syscall.Kill(os.Getpid(), syscall.SIGSTOP)
			for err == nil && time.Since(paused) < time.Second {
				continue // The signal may take a moment to arrive.
			}
			return requeue.Result{}, err
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(elector.Run(context.Background(), queue.Run))
}

func TestLeaderWokenFromSIGSTOPStartsNothing(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	cmd := exec.CommandContext(t.Context(), os.Args[0], controlplane.Kubeconfig(t, e.api), e.namespace)
	cmd.Env = append(os.Environ(), "KEELSON_CHILD=pause", "GOMAXPROCS=1")
	child := process.StartForTest(t, cmd)
	child.Says("reconciling 0")

	b := e.keelson().start()
	b.leads()
	if err := child.Signal(syscall.SIGCONT); err != nil {
		t.Fatal(err)
	}
	child.Says("term ended")
	child.Says("standing by")
	if out := child.Output(); strings.Count(out, "reconciling") != 1 || e.holder() != b.Status().Identity {
		t.Errorf("the holder is %q, and the child wrote:\n%s", e.holder(), out)
	}
}
