package testleader

import (
	"context"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"pgregory.net/rapid"

	"github.com/keelson/keelson/internal/alarm"
)

// LostReplies is a fault that lasts: while it is on, reads work, and every write both takes effect and fails.
type LostReplies struct {
	On atomic.Bool
	// Commit is how long a write takes to reach the server, even if its caller has given up.
	Commit time.Duration
	// Timeout is how long it takes to fail with a 504.
	Timeout time.Duration
}

// DrawLostReplies returns a fault, which is off, under which an elector with the default timings has no write acknowledged.
func DrawLostReplies(t *rapid.T) *LostReplies {
	const hedge, longest = 4 * time.Second, 20 * time.Second
	between := func(name string, from, to time.Duration) time.Duration {
		return time.Duration(rapid.Int64Range(from.Milliseconds(), to.Milliseconds()).Draw(t, name)) * time.Millisecond
	}
	f := &LostReplies{Commit: between("commit", 0, longest)}
	if f.Commit > hedge {
		f.Timeout = between("timeout", 0, longest)
	} else { // A read beside a write that still hangs would find its result, which is as good as a reply.
		f.Timeout = between("timeout", 0, hedge-time.Millisecond)
	}
	return f
}

// Wrap returns a client that has the fault.
func (f *LostReplies) Wrap(leases typedv1.LeaseInterface) typedv1.LeasesGetter {
	return losingClient{leases, f}
}

type losingClient struct {
	typedv1.LeaseInterface
	fault *LostReplies
}

func (c losingClient) Leases(string) typedv1.LeaseInterface { return c }

func (c losingClient) write(ctx context.Context, send func(context.Context) (*coordinationv1.Lease, error)) (*coordinationv1.Lease, error) {
	if !c.fault.On.Load() {
		return send(ctx)
	}
	alarm.After(c.fault.Commit, func() { _, _ = send(context.WithoutCancel(ctx)) })
	if !alarm.Sleep(ctx, c.fault.Timeout) {
		return nil, ctx.Err()
	}
	return nil, apierrors.NewTimeoutError("the request timed out", 0)
}

func (c losingClient) Create(ctx context.Context, lease *coordinationv1.Lease, opts metav1.CreateOptions) (*coordinationv1.Lease, error) {
	return c.write(ctx, func(ctx context.Context) (*coordinationv1.Lease, error) {
		return c.LeaseInterface.Create(ctx, lease, opts)
	})
}

func (c losingClient) Update(ctx context.Context, lease *coordinationv1.Lease, opts metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	return c.write(ctx, func(ctx context.Context) (*coordinationv1.Lease, error) {
		return c.LeaseInterface.Update(ctx, lease, opts)
	})
}

func (c losingClient) Patch(
	ctx context.Context, name string, kind types.PatchType, body []byte, opts metav1.PatchOptions, _ ...string,
) (*coordinationv1.Lease, error) {
	return c.write(ctx, func(ctx context.Context) (*coordinationv1.Lease, error) {
		return c.LeaseInterface.Patch(ctx, name, kind, body, opts)
	})
}
