package chaos

import (
	"context"
	"flag"
	"slices"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/leadertest"
)

var (
	schedules = flag.Uint64("schedules", 100, "how many schedules to simulate")
	firstSeed = flag.Uint64("first-seed", 1, "the seed of the first")
)

// TestSimulatedSchedules runs five faults for each seed, and a final rotation for
// every tenth. A goroutine cannot be paused, so that fault is left to real processes.
func TestSimulatedSchedules(t *testing.T) {
	t.Parallel()
	for _, operator := range []Operator{Keelson, KeelsonShards} {
		t.Run(string(operator), func(t *testing.T) {
			t.Parallel()
			simulateSchedules(t, operator)
		})
	}
}

func simulateSchedules(t *testing.T, operator Operator) {
	t.Helper()
	var failed, faults, terms, stepDowns int
	var longestWait time.Duration
	for seed := *firstSeed; seed < *firstSeed+*schedules; seed++ {
		r := simulate(t, Plan{Operators: []Operator{operator}, Schedule: NewSchedule(seed, 5, Pause), FinalRotation: seed%10 == 0}, nil)
		for _, v := range r.Violations {
			t.Errorf("seed %d: %s", seed, r.Describe(v))
		}
		if len(r.Violations) > 0 {
			failed++
			t.Logf("repeat with -first-seed %d -schedules 1 -count 100; goroutines and jitter are not seeded", seed)
		}
		faults, terms = faults+r.scheduled(anyFault), terms+len(r.Terms)
		stepDowns, longestWait = stepDowns+r.stepDowns(), max(longestWait, r.LongestWait)
	}
	t.Logf("%d of %d schedules failed; %d faults, %d terms and %d step-downs; the longest wait in one term was %v",
		failed, *schedules, faults, terms, stepDowns, longestWait)
}

func TestALeaderThatCannotSeeItsKeysGivesWay(t *testing.T) {
	for _, fault := range outlasting {
		r := simulate(t, Plan{Schedule: []Burst{{fault}}}, nil)
		if mustGiveWay(t, r); r.stepDowns() != 1 {
			t.Errorf("%s: %d step-downs", fault.Kind, r.stepDowns())
		}
	}
}

// mustGiveWay checks a run of one outlasting fault.
func mustGiveWay(t *testing.T, r *Report) {
	t.Helper()
	for _, v := range r.Violations {
		t.Error(r.Describe(v))
	}
	fault, key := r.Faults[0], r.Wants[len(r.Wants)-1].Key
	tookOver := func(w Work) bool {
		return w.Key == key && w.Address != "" && w.To.Before(fault.To) && w.Term != r.Terms[0].ID
	}
	if !slices.ContainsFunc(r.Work, tookOver) {
		t.Errorf("%s: no later term reconciled %s during the fault", fault.Kind, key)
	}
}

func TestSkippingTheHoldIsCaught(t *testing.T) {
	r := simulate(t, Plan{Schedule: []Burst{deletedUnderALeaderCutOff}}, func(cfg *leader.Config) { cfg.SkipCreateHold = true })
	if r.Count(OneTerm) != 1 || r.Count(NoStale) != 0 || r.Refused == 0 {
		t.Errorf("want an overlap whose writes the token stops; got %d refused, and %v", r.Refused, r.Violations)
	}
	if r := simulate(t, Plan{Schedule: []Burst{deletedUnderALeaderCutOff}}, nil); len(r.Violations) > 0 || r.Refused > 0 {
		t.Errorf("with the hold: %d refused, and %v", r.Refused, r.Violations)
	}
}

// The same for a group, in which a member that is cut off works on beside those that take its slots.
func TestSkippingTheHoldIsCaughtUnderShards(t *testing.T) {
	// Some key must be in the slots of whichever replica that is.
	for replica := range replicas {
		burst := slices.Clone(deletedUnderALeaderCutOff)
		burst[0].AtLeader, burst[0].Replica = false, replica
		plan := Plan{Operators: []Operator{KeelsonShards}, Schedule: []Burst{burst}}
		if r := simulate(t, plan, nil); len(r.Violations) > 0 || r.Refused > 0 {
			t.Errorf("with the hold: %d refused, and %v", r.Refused, r.Violations)
		}
		for range 10 {
			if r := simulate(t, plan, func(cfg *leader.Config) { cfg.SkipCreateHold = true }); r.Count(OneTerm) > 0 {
				return
			}
		}
	}
	t.Error("no overlap was seen")
}

func simulate(t *testing.T, plan Plan, option func(*leader.Config)) (report *Report) {
	t.Helper()
	if plan.Operators == nil {
		plan.Operators = []Operator{Keelson}
	}
	synctest.Test(t, func(t *testing.T) {
		s := &simulation{server: leadertest.NewServer(), option: option}
		histories, err := runPlan(t.Context(), s, plan)
		s.running.Wait()
		if report = Check(histories[0]); err != nil {
			report.Violations = append(report.Violations, Violation{Span: Span{From: report.To}, Detail: err.Error()})
		}
	})
	return report
}

// A simulation is an environment in one synctest bubble.
type simulation struct {
	server  *leadertest.Server
	option  func(*leader.Config)
	running sync.WaitGroup

	mu       sync.Mutex
	machines []*simulatedMachine
	down     bool
}

func (s *simulation) machine(operator Operator) (machine, error) {
	m := &simulatedMachine{simulation: s, operator: operator}
	s.machines = append(s.machines, m)
	return m, nil
}

func (s *simulation) deleteLease(ctx context.Context, operator Operator) error {
	return s.server.Client().Leases(namespace).Delete(ctx, string(operator), metav1.DeleteOptions{})
}

// createKey makes a Lease, since that is all that the server stores.
func (s *simulation) createKey(ctx context.Context, operator Operator, key string) error {
	object := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: key}}
	_, err := s.server.Client().Leases(string(operator)).Create(ctx, object, metav1.CreateOptions{})
	return err
}

func (s *simulation) deleteKey(ctx context.Context, operator Operator, key string) error {
	return s.server.Client().Leases(string(operator)).Delete(ctx, key, metav1.DeleteOptions{})
}

func (s *simulation) backup() (func() error, error) {
	restore := s.server.Backup()
	return func() error {
		time.Sleep(leaseDuration) // The servers are down, and no request in flight outlasts that.
		restore()
		return nil
	}, nil
}

func (s *simulation) restart(f Fault) error {
	s.change(func() { s.down = true })
	time.Sleep(f.For)
	s.change(func() { s.down = false })
	return nil
}

// change calls f, and then updates each machine whose faults that has changed.
func (s *simulation) change(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	was := s.down
	f()
	for _, m := range s.machines {
		if m.api != nil && (m.dirty || s.down != was) {
			m.applyFaults()
		}
	}
}

type simulatedMachine struct {
	*simulation
	operator Operator
	api      *leadertest.Client // of the process that runs, if any
	faults   []Fault
	dirty    bool
}

func (m *simulatedMachine) impair(faults []Fault) {
	m.change(func() { m.faults, m.dirty = faults, true })
}

func (m *simulatedMachine) applyFaults() {
	m.dirty = false
	m.api.Heal()
	if m.down {
		m.api.Fail(syscall.ECONNREFUSED)
	}
	for _, f := range m.faults {
		switch f.Kind {
		case BlackHole:
			m.api.BlackHole()
		case HoldRequests:
			for range 8 { // As many writes as there can be.
				m.api.CommitLate(f.For)
			}
		case HoldReplies:
			m.api.LoseReply()
			m.api.LagWatches(f.For)
		case Reset:
			m.api.Fail(syscall.ECONNRESET)
		case serverDown:
			m.api.Fail(syscall.ECONNREFUSED)
		case Slow:
			m.api.Slow(f.latency())
		default:
			panic("not a fault of the network: " + f.Kind)
		}
	}
}

func (m *simulatedMachine) start(l *link) (instance, error) {
	ctx, cancel := context.WithCancel(context.Background())
	p := &simulatedProcess{link: l, machine: m, api: m.server.Client(), cancel: cancel, exited: make(chan int, 2)}
	m.change(func() { m.api, m.dirty = p.api, true })
	cfg := leader.Config{Client: p.api, Namespace: namespace, Name: string(m.operator), Identity: l.process, Logger: testenv.Quiet}
	if m.option != nil {
		m.option(&cfg)
	}
	m.running.Go(func() {
		if runKeelson(ctx, l, newSource(&coordinationv1.Lease{}, pinged{p.api.Leases(string(m.operator))}, l), cfg) != nil {
			p.exited <- 1
		} else {
			p.exited <- 0
		}
	})
	return p, nil
}

// pinged ends a list that a black hole has swallowed, as HTTP/2's pings do for a real process.
type pinged struct{ typedv1.LeaseInterface }

func (p pinged) List(ctx context.Context, opts metav1.ListOptions) (*coordinationv1.LeaseList, error) {
	ctx, cancel := context.WithTimeout(ctx, pingAfter+pingTimeout)
	defer cancel()
	return p.LeaseInterface.List(ctx, opts)
}

type simulatedProcess struct {
	link    *link
	machine *simulatedMachine
	api     *leadertest.Client
	cancel  context.CancelFunc
	exited  chan int
	killed  sync.Once
}

// signal kills by cutting the goroutines off from everything before it cancels them.
func (p *simulatedProcess) signal(kind Kind) {
	defer p.cancel()
	if kind != Kill {
		return
	}
	p.killed.Do(func() {
		p.machine.change(func() {
			if p.machine.api == p.api {
				p.machine.api = nil
			}
		})
		p.api.BlackHole()
		p.link.dead.Store(true)
		p.exited <- -1
	})
}

func (p *simulatedProcess) wait() (time.Time, int) {
	status, at := <-p.exited, time.Now()
	time.Sleep(time.Nanosecond) // Lets a message that is being recorded at this instant finish.
	return at, status
}
