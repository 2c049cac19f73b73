package leader

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/crash"
)

// A follower keeps a watch open on one holder's Pod.
type follower struct {
	takeover *takeover
	holder   crash.Process
	stop     context.CancelFunc
	reopen   chan struct{}
	doubted  bool // an exit that proves nothing has been logged
}

func (f *follower) run(ctx context.Context) {
	t := f.takeover
	for {
		started := time.Now()
		ended, err := f.stream(ctx)
		switch {
		case ended:
			select {
			case t.ended <- f.holder:
			case <-ctx.Done():
			}
			return
		case errors.Is(err, ErrStuck):
			t.stuck(err)
			return
		case apierrors.IsForbidden(err):
			t.warnForbidden(err)
		case err != nil && ctx.Err() == nil:
			t.log.Debug("the watch on the holder's Pod failed", "pod", f.holder.Pod(), "err", err)
		}
		if !alarm.Sleep(ctx, t.e.cfg.rewatchDelay(time.Since(started), err)) {
			return
		}
	}
}

// stream follows one watch until it ends, or proves that the holder has.
func (f *follower) stream(ctx context.Context) (ended bool, err error) {
	client := f.takeover.e.client
	ctx, cancel := context.WithTimeout(ctx, watchLifetime+client.cfg.requestTimeout())
	defer cancel()
	events, err := client.watchOne(ctx, cancel, f.holder.Name, func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
		return client.current.Load().pods.WatchPods(ctx, f.holder.Namespace, opts)
	})
	if err != nil {
		return false, err
	}
	defer events.Stop()
	select {
	case <-f.reopen: // That was asked of an earlier watch.
	default:
	}
	for {
		select {
		case <-ctx.Done():
			return false, nil
		case <-f.reopen:
			return false, nil
		case event, ok := <-events.ResultChan():
			if !ok {
				return false, nil
			}
			if event.Type == watch.Error {
				return false, apierrors.FromObject(event.Object)
			}
			if pod, ok := event.Object.(*corev1.Pod); ok && f.proves(pod) {
				return true, nil
			}
		}
	}
}

func (f *follower) proves(pod *corev1.Pod) bool {
	exit := f.holder.ExitIn(pod)
	if exit == nil {
		return false
	}
	log := f.takeover.log.With("holder", f.holder.Identity, "pod", f.holder.Pod(), "exit_code", exit.ExitCode, "reason", exit.Reason)
	var doubt string
	switch {
	//mutant:false Only an exit that the runtime saw is proof.
	case !crash.Certain(exit):
		doubt = "a lost one would be too"
		//mutant:false An old exit frees no Lease.
	case f.isOld(exit):
		doubt = "so long ago that the Lease may be from a backup"
	default:
		log.Info("the holder's container has exited, so its Lease need not expire")
		return true
	}
	if !f.doubted {
		log.Info("the holder's container is reported as ended, but " + doubt + ", so its Lease has to expire")
	}
	f.doubted = true
	return false
}

// isOld reports whether a standby would have taken the Lease by now. A record that still names the
// holder may then have been restored, unseen by us, under a later leader. The node's clock can only
// make us wait. Our own Pod's last exit may well be old, after the kubelet's backoff.
func (f *follower) isOld(exit *corev1.ContainerStateTerminated) bool {
	e := f.takeover.e
	own := f.holder.Name == e.cfg.Pod && f.holder.Namespace == e.podNamespace
	return !own && !exit.FinishedAt.IsZero() && time.Since(exit.FinishedAt.Time) > e.cfg.LeaseDuration
}
