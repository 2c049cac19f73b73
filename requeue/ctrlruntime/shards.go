package ctrlruntime

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/slots"
	"github.com/keelson/keelson/internal/task"
	"github.com/keelson/keelson/internal/termcheck"
)

// A sharder divides one term's requests among a group's members.
//
// Every member runs every controller, and so sees every request. A controller has no list of its
// keys, so the member remembers them, and queues those of a slot again when it gains that.
type sharder struct {
	table     *slots.Table
	informers *informers

	mu          sync.Mutex
	synced      uint64        // the caches are no older than this gain
	progress    chan struct{} // closed and replaced when that rises
	controllers []*shardedController
	deleted     [2]map[types.NamespacedName]struct{} // in this period and the last; see forgetDeleted
}

type shardedController struct {
	queue workqueue.TypedRateLimitingInterface[reconcile.Request] // set before the first request
	known [slots.Count]map[reconcile.Request]struct{}
}

// forgetPeriod is how long the name of a deleted object is remembered, at least. If its member
// fails before it has handled the deletion, the next one does.
const forgetPeriod = 5 * time.Minute

func newSharder(table *slots.Table, informers *informers) *sharder {
	s := &sharder{table: table, informers: informers, progress: make(chan struct{})}
	s.deleted[0] = map[types.NamespacedName]struct{}{}
	return s
}

// run starts the slots that are gained, until the gate's term ends.
func (s *sharder) run(g *gate) {
	s.informers.sharder.Store(s)
	defer s.informers.sharder.Store(nil)
	sweep := alarm.New(forgetPeriod)
	defer sweep.Stop()
	for synced := uint64(0); ; {
		grants := s.table.Grants()
		if grants.Latest > synced {
			//mutant:skip A gained slot starts from caches that are no older than its gain.
			g.catchUp(s.informers.running())
			if g.ctx.Err() == nil {
				s.start(grants.After(synced), grants.Latest)
			}
			synced = grants.Latest
		}
		select {
		case <-g.ctx.Done():
			return
		case <-grants.Changed:
		case <-sweep.C:
			s.forgetDeleted()
			sweep.Set(forgetPeriod)
		}
	}
}

func (s *sharder) start(gained slots.Set, gain uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.synced = gain
	close(s.progress)
	s.progress = make(chan struct{})
	for _, c := range s.controllers {
		for slot := range gained.All() {
			for req := range c.known[slot] {
				c.queue.Add(req)
			}
		}
	}
}

// awaitSynced reports whether the caches have caught up with every gain so far, before ctx ends.
func (s *sharder) awaitSynced(ctx context.Context) bool {
	for gain := s.table.Grants().Latest; ; {
		s.mu.Lock()
		synced, progress := s.synced, s.progress
		s.mu.Unlock()
		if synced >= gain {
			return true
		}
		select {
		case <-ctx.Done():
			return false
		case <-progress:
		}
	}
}

// shard returns the Start of a controller that reconciles only this member's requests. It returns
// nil for any other Runnable, or a controller with a request type of its own.
func (s *sharder) shard(r manager.Runnable) func(context.Context) error {
	do := controllerField[reconcile.Reconciler](r, "Do")
	watcher, ok := r.(controller.Controller)
	if do == nil || !ok {
		return nil
	}
	c, next, name := &shardedController{}, *do, describe(r)
	*do = reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
		slot, goroutine := slots.Of(req.String()), task.Goroutine()
		ctx, leave, err := s.table.Enter(ctx, slot, s.remember(c, slot, req), func(waited time.Duration) error {
			return task.Stuck(goroutine, "%s is still reconciling %q %v after it lost its slot", name, req.String(), waited)
		})
		if err != nil {
			return reconcile.Result{}, nil // It is another member's, or start is about to queue it again.
		}
		defer leave()
		result, err := next.Reconcile(ctx, req)
		if err != nil && termcheck.From(ctx).Check() != nil {
			log.FromContext(ctx).V(1).Info("Dropped an error returned after the slot was lost", "error", err.Error())
			return reconcile.Result{}, nil
		}
		return result, err
	})
	return func(ctx context.Context) error {
		err := watcher.Watch(source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
			s.mu.Lock()
			defer s.mu.Unlock()
			c.queue, s.controllers = queue, append(s.controllers, c)
			return nil
		}))
		if err != nil {
			return err
		}
		return r.Start(ctx)
	}
}

// remember notes a request, and returns the latest gain that will not queue it again.
func (s *sharder) remember(c *shardedController, slot uint8, req reconcile.Request) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.known[slot] == nil {
		c.known[slot] = map[reconcile.Request]struct{}{}
	}
	c.known[slot][req] = struct{}{}
	return s.synced
}

func (s *sharder) noteDeleted(name types.NamespacedName) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deleted[0][name] = struct{}{}
}

// forgetDeleted drops the requests that are named after objects which went a period ago, unless
// some cached object has that name.
func (s *sharder) forgetDeleted() {
	caches := s.informers.running()
	s.mu.Lock()
	defer s.mu.Unlock()
	for name := range s.deleted[1] {
		if _, again := s.deleted[0][name]; again || holds(caches, name) {
			continue
		}
		for _, c := range s.controllers {
			delete(c.known[slots.Of(name.String())], reconcile.Request{NamespacedName: name})
		}
	}
	s.deleted = [2]map[types.NamespacedName]struct{}{{}, s.deleted[0]}
}

// startSharder is called with the lock held. Work behind Elected is leader-only too.
func (t *term) startSharder() {
	t.gate.following.Go(func() { t.sharder.run(t.gate) })
	announce := manager.RunnableFunc(func(context.Context) error {
		t.exit.announceElection()
		return nil
	})
	t.run(announce, t.onOneMember(announce))
}

var errSingletonMoved = errors.New("the leader-only Runnables have to move, and can start only once in a term")

// onOneMember returns start, for the member that has the singleton's slot.
func (t *term) onOneMember(start func(context.Context) error) func(context.Context) error {
	return func(member context.Context) error {
		return t.group.GuardSingleton(func(ctx context.Context) (err error) {
			if t.sharder.awaitSynced(ctx) {
				err = start(ctx)
			}
			if termcheck.Err(ctx) != nil && member.Err() == nil { // No plan of this release does that.
				termcheck.StepDown(member, errSingletonMoved)
			}
			return err
		})(member)
	}
}
