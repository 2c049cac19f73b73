package chaos

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/internal/cachesync"
	"github.com/keelson/keelson/internal/slots"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/shard"
	"github.com/keelson/keelson/requeue"
	"github.com/keelson/keelson/requeue/informer"
)

// An Operator names the elector and the queue that run the reconciler.
type Operator string

// The operators.
const (
	Keelson         Operator = "keelson"
	KeelsonShards   Operator = "keelson-shards"
	ClientGo        Operator = "client-go"
	ClientGoRelease Operator = "client-go-release" // with ReleaseOnCancel
)

// Ours reports whether the operator is built on Keelson, and so has to keep its promises.
func (o Operator) Ours() bool { return o == Keelson || o == KeelsonShards }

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
	sharded bool
	wanted  func(key string) bool // by the cache
	ips     *fipalloc.Allocator
}

// termKey is the key of the name of a context's term.
type termKey struct{}

func newReconciler(w backend, operator Operator, store cache.Store, log *slog.Logger) (*reconciler, error) {
	ips, err := fipalloc.New(w, fipalloc.Config{Owner: "chaos", Settle: commitDelay + 1100*time.Millisecond, Logger: log})
	wanted := func(key string) bool {
		_, found, _ := store.GetByKey(cache.NewObjectName(string(operator), key).String()) // An informer's store has no errors.
		return found
	}
	return &reconciler{backend: w, sharded: operator == KeelsonShards, wanted: wanted, ips: ips}, err
}

func (r *reconciler) reconcile(ctx context.Context, key string) (requeue.Result, error) {
	term, _ := ctx.Value(termKey{}).(string)
	token, _ := leader.Token(ctx)
	var address string
	// A cache that is stale makes this release the address of a key that is wanted.
	found := r.wanted(key)
	began, write := Message{Event: workBegan, At: time.Now(), Term: term, Token: token, Key: key, Found: found}, Write{Term: term, Token: token}
	if r.sharded {
		began.Late, write.Key = leader.Check(ctx) != nil, key
	}
	r.backend.report(began)
	defer func() {
		r.backend.report(Message{Event: workEnded, At: time.Now(), Term: term, Key: key, Address: address})
	}()

	if !found {
		return requeue.Result{}, r.ips.Release(ctx, key)
	}
	time.Sleep(workTime)
	if err := r.backend.write(context.WithoutCancel(ctx), write); err != nil {
		return requeue.Result{}, err
	}
	ip, err := r.ips.Ensure(ctx, key, fipalloc.Spec{Pool: "pool"})
	if err != nil {
		return requeue.Result{}, err
	}
	address = ip.Prefix.String()
	return requeue.Result{After: requeueAfter}, nil
}

// runKeelson is the operator under test. The config need only locate the Lease, whose name is the operator's.
func runKeelson(ctx context.Context, w backend, src source, cfg leader.Config) error {
	wanted, keySource := informer.New(src.example, src, func(obj metav1.Object) []string { return []string{obj.GetName()} })
	// client-go's own handler sleeps by a global clock, which simulated time cannot share.
	err := wanted.SetWatchErrorHandler(func(_ *cache.Reflector, err error) { cfg.Logger.Warn("the informer failed", "err", err) })
	if err != nil {
		return err
	}
	r, err := newReconciler(w, Operator(cfg.Name), wanted.GetStore(), cfg.Logger)
	if err != nil {
		return err
	}
	deps, err := barrier.New(barrier.Config{
		Interval: leaseDuration / 3, Timeout: leaseDuration / 3, Logger: cfg.Logger,
		Checks: map[string]func(context.Context) error{"receiver": w.ping},
	})
	if err != nil {
		return err
	}
	cfg.LeaseDuration, cfg.RenewDeadline, cfg.RetryPeriod = leaseDuration, renewDeadline, retryPeriod
	elect, err := newElection(cfg, func(change shard.SlotChange) {
		held := slots.Where(func(slot uint8) bool {
			_, found := slices.BinarySearch(change.Slots, int(slot))
			return found
		})
		w.report(Message{Event: slotsChanged, At: time.Now(), Slots: held})
	})
	if err != nil {
		return err
	}
	queue, err := informer.NewQueue(requeue.Config[string]{
		Reconcile: r.reconcile, ExtraResync: r.ips.Keys, ResyncPeriod: resyncPeriod, StartTimeout: startTimeout,
		ShardKey: func(key string) string { return key },
		Workers:  workers, MaxBackoff: resyncPeriod, Logger: cfg.Logger,
	}, keySource)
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
		term := fmt.Sprintf("%s/%d", cfg.Identity, terms)
		token, _ := leader.Token(ctx)
		w.report(Message{Event: termBegan, At: began, Term: term, Token: token})
		defer func() {
			w.report(Message{Event: termEnded, At: time.Now(), Term: term, SteppedDown: errors.Is(context.Cause(ctx), leader.ErrSteppedDown)})
		}()
		return queue.Run(context.WithValue(ctx, termKey{}, term))
	}
	g, ctx := errgroup.WithContext(cachesync.WithSpeedup(ctx, speedup))
	g.Go(func() error {
		wanted.RunWithContext(logr.NewContextWithSlogLogger(ctx, cfg.Logger))
		return nil
	})
	g.Go(func() error { return deps.Run(ctx) })
	g.Go(func() error { return deps.Guard(elect(lead))(ctx) })
	return g.Wait()
}

type work = func(context.Context) error

// newElection returns the Guard of an elector, or of a group.
func newElection(cfg leader.Config, slotsChanged func(shard.SlotChange)) (guard func(work) work, _ error) {
	if Operator(cfg.Name) != KeelsonShards {
		elector, err := leader.New(cfg)
		return elector.Guard, err
	}
	group, err := shard.New(shard.Config{
		RESTConfig: cfg.RESTConfig, Client: cfg.Client, Namespace: cfg.Namespace, Name: cfg.Name, Identity: cfg.Identity,
		LeaseDuration: cfg.LeaseDuration, RenewDeadline: cfg.RenewDeadline, RetryPeriod: cfg.RetryPeriod,
		SkipCreateHold: cfg.SkipCreateHold, Logger: cfg.Logger, Hooks: shard.Hooks{SlotsChanged: slotsChanged},
	})
	return group.Guard, err
}
