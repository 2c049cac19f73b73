package chaos

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/requeue"
)

// An Operator names the elector and the queue that run the reconciler.
type Operator string

// The operators.
const (
	Keelson         Operator = "keelson"
	ClientGo        Operator = "client-go"
	ClientGoRelease Operator = "client-go-release" // with ReleaseOnCancel
)

const (
	requeueAfter = 400 * time.Millisecond
	resyncPeriod = time.Second
	// workTime is the time between a reconcile's last check of its context and its write.
	// It is the window in which a pause makes the write stale.
	workTime = 150 * time.Millisecond
)

// A reconciler is the work that all the operators do.
type reconciler struct {
	backend backend
	ips     *fipalloc.Allocator
}

// A termInfo says which term a context belongs to.
type termInfo struct {
	id    string
	token uint64
}

type termInfoKey struct{}

func newReconciler(w backend, log *slog.Logger) (*reconciler, error) {
	ips, err := fipalloc.New(w, fipalloc.Config{Owner: "chaos", Settle: commitDelay + 1100*time.Millisecond, Logger: log})
	return &reconciler{backend: w, ips: ips}, err
}

func (r *reconciler) resync(ctx context.Context) ([]string, error) {
	wanted, err := r.backend.wanted(ctx)
	if err != nil {
		return nil, err
	}
	had, err := r.ips.Keys(ctx)
	return append(wanted, had...), err
}

func (r *reconciler) reconcile(ctx context.Context, key string) (requeue.Result, error) {
	term, _ := ctx.Value(termInfoKey{}).(termInfo)
	var address string
	r.backend.report(Message{Event: workBegan, At: time.Now(), Term: term.id, Key: key})
	defer func() {
		r.backend.report(Message{Event: workEnded, At: time.Now(), Term: term.id, Key: key, Address: address})
	}()

	wanted, err := r.backend.wanted(ctx)
	if err != nil {
		return requeue.Result{}, err
	}
	if !slices.Contains(wanted, key) {
		return requeue.Result{}, r.ips.Release(ctx, key)
	}
	time.Sleep(workTime)
	if err := r.backend.write(context.WithoutCancel(ctx), Write{Term: term.id, Token: term.token}); err != nil {
		return requeue.Result{}, err
	}
	ip, err := r.ips.Ensure(ctx, key, fipalloc.Spec{Pool: "pool"})
	if err != nil {
		return requeue.Result{}, err
	}
	address = ip.Prefix.String()
	return requeue.Result{After: requeueAfter}, nil
}

// runKeelson is the operator under test. The config need only locate the Lease.
func runKeelson(ctx context.Context, w backend, cfg leader.Config) error {
	r, err := newReconciler(w, cfg.Logger)
	if err != nil {
		return err
	}
	deps, err := barrier.New(barrier.Config{
		Interval: leaseDuration / 3, Timeout: leaseDuration / 3, Logger: cfg.Logger,
		Checks: map[string]func(context.Context) error{"receiver": func(ctx context.Context) error {
			_, err := w.wanted(ctx)
			return err
		}},
	})
	if err != nil {
		return err
	}
	cfg.LeaseDuration, cfg.RenewDeadline, cfg.RetryPeriod = leaseDuration, renewDeadline, retryPeriod
	elector, err := leader.New(cfg)
	if err != nil {
		return err
	}
	queue, err := requeue.New(requeue.Config[string]{
		Reconcile: r.reconcile, Resync: r.resync, ResyncPeriod: resyncPeriod, Workers: workers, MaxBackoff: resyncPeriod, Logger: cfg.Logger,
	})
	if err != nil {
		return err
	}

	terms := 0
	lead := func(ctx context.Context) error {
		began := time.Now()
		if err := leader.Check(ctx); err != nil { // A pause may have put that time outside the term.
			return err
		}
		terms++
		term := termInfo{id: fmt.Sprintf("%s/%d", cfg.Identity, terms)}
		term.token, _ = leader.Token(ctx)
		w.report(Message{Event: termBegan, At: began, Term: term.id, Token: term.token})
		defer func() { w.report(Message{Event: termEnded, At: time.Now(), Term: term.id}) }()
		return queue.Run(context.WithValue(ctx, termInfoKey{}, term))
	}
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return deps.Run(ctx) })
	g.Go(func() error { return deps.Guard(elector.Guard(lead))(ctx) })
	return g.Wait()
}
