package fipalloc_test

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/fipalloc/fipalloctest"
	"github.com/keelson/keelson/internal/testing/testenv"
)

const maxCommitDelay = settle - time.Second - time.Millisecond

type ensurer func(context.Context, string, fipalloc.Spec) (fipalloc.IP, error)

// A process is an allocator whose every call waits at a gate, so that the machine
// decides how two of them interleave, and where each crashes.
type process struct {
	*fipalloctest.Provider
	gate      chan struct{}
	atWrite   chan bool // holds a value while a call waits
	allocator *fipalloc.Allocator
	call      *testenv.Call // the Ensure in progress
	result    fipalloc.IP
}

func (p *process) await(ctx context.Context, write bool) {
	select {
	case p.atWrite <- write:
	default:
	}
	select {
	case <-p.gate:
	case <-ctx.Done(): // The cloud then refuses the call.
	}
}

func (p *process) List(ctx context.Context, f fipalloc.Filter) ([]fipalloc.IP, error) {
	p.await(ctx, false)
	return p.Provider.List(ctx, f)
}

func (p *process) Get(ctx context.Context, id string) (fipalloc.IP, error) {
	p.await(ctx, false)
	return p.Provider.Get(ctx, id)
}

func (p *process) Create(ctx context.Context, req fipalloc.CreateRequest) (fipalloc.IP, error) {
	p.await(ctx, true)
	return p.Provider.Create(ctx, req)
}

func (p *process) Attach(ctx context.Context, id, target string) error {
	p.await(ctx, true)
	return p.Provider.Attach(ctx, id, target)
}

func (p *process) Delete(ctx context.Context, ip fipalloc.IP) error {
	p.await(ctx, true)
	return p.Provider.Delete(ctx, ip)
}

type machine struct {
	t         *rapid.T
	violated  func(string)
	implement func(fipalloc.Provider, *fipalloc.Allocator) ensurer
	cloud     *fipalloctest.Provider
	processes [2]*process
	foreign   []fipalloc.IP

	key      string
	spec     fipalloc.Spec
	returned string // the id that Ensure has given for the key
}

func (m *machine) allocator(p fipalloc.Provider) *fipalloc.Allocator {
	a, err := fipalloc.New(p, fipalloc.Config{Owner: "us", CallTimeout: time.Hour, Logger: testenv.Quiet})
	if err != nil {
		m.t.Fatal(err)
	}
	return a
}

func (m *machine) list(filter fipalloc.Filter) []fipalloc.IP {
	ips, _ := m.cloud.List(context.Background(), filter)
	return ips
}

func (m *machine) crash(i int) {
	if p := m.processes[i]; p != nil && p.call != nil && p.call.Stop() == nil {
		m.gave(p.result)
	}
	p := &process{Provider: m.cloud, gate: make(chan struct{}), atWrite: make(chan bool, 1)}
	p.allocator, m.processes[i] = m.allocator(p), p
}

func (m *machine) gave(ip fipalloc.IP) {
	if m.returned = cmp.Or(m.returned, ip.ID); ip.ID != m.returned || m.spec.Target != "" && ip.Target != m.spec.Target {
		m.violated(fmt.Sprintf("Ensure(%+v) returned %+v after %s", m.spec, ip, m.returned))
	}
}

// step lets a process make its next call, or start an Ensure. A faulty write lands
// late or loses its reply, and the process crashes while it waits.
func (m *machine) step(t *rapid.T, faulty bool) {
	i := rapid.IntRange(0, 1).Draw(t, "process")
	p := m.processes[i]
	for n := rapid.IntRange(1, 4).Draw(t, "calls"); n > 0 && (p.call == nil || !p.call.Returned()); n-- {
		if p.call == nil {
			ensure, key, spec := m.implement(p, p.allocator), m.key, m.spec
			p.call = testenv.Go(m.t, func(ctx context.Context) (err error) {
				p.result, err = ensure(ctx, key, spec)
				return err
			})
		}
		if synctest.Wait(); len(p.atWrite) == 0 {
			return // It is settling.
		}
		lost := <-p.atWrite && faulty
		if lost {
			m.cloud.CommitLate(maxCommitDelay / 4 * time.Duration(rapid.IntRange(0, 4).Draw(t, "delay")))
		}
		p.gate <- struct{}{}
		if synctest.Wait(); lost {
			m.crash(i)
			return
		}
	}
}

// converge lets what is in flight land. One Ensure must then leave one address.
func (m *machine) converge() {
	m.crash(0)
	m.crash(1)
	time.Sleep(maxCommitDelay)
	synctest.Wait()
	ip, err := m.implement(m.cloud, m.allocator(m.cloud))(context.Background(), m.key, m.spec)
	if left := m.list(fipalloc.Filter{Owner: "us", Key: m.key}); err != nil || !slices.Equal(left, []fipalloc.IP{ip}) {
		m.violated(fmt.Sprintf("Ensure returned %+v, %v and left %+v", ip, err, left))
	}
	m.gave(ip)
}

func (m *machine) release() {
	m.converge()
	a := m.allocator(m.cloud)
	if err := a.Release(context.Background(), m.key); err != nil || len(m.list(fipalloc.Filter{})) != len(m.foreign) {
		m.violated(fmt.Sprintf("Release returned %v and left %+v", err, m.list(fipalloc.Filter{})))
	}
	m.key, m.returned = m.key+"'", ""
}

func (m *machine) check(*rapid.T) {
	synctest.Wait()
	for _, p := range m.processes {
		if p.call != nil && p.call.Returned() {
			if p.call.Wait() == nil {
				m.gave(p.result)
			}
			p.call = nil
		}
	}
	all := m.list(fipalloc.Filter{})
	if m.returned != "" && !slices.ContainsFunc(all, func(ip fipalloc.IP) bool { return ip.ID == m.returned }) {
		m.violated(fmt.Sprintf("the address %s was returned, and then deleted", m.returned))
	}
	for _, ip := range m.foreign {
		if !slices.Contains(all, ip) {
			m.violated(fmt.Sprintf("someone else's %+v was changed", ip))
		}
	}
}

func (m *machine) run(t *rapid.T) {
	m.t, m.key = t, "key"
	targets := rapid.SampledFrom([]string{"", "a", "b"})
	m.spec = fipalloc.Spec{Pool: "pool", Target: targets.Draw(t, "target")}
	m.cloud = fipalloctest.New(fipalloctest.Config{Traits: rapid.SampledFrom([]fipalloc.Traits{neutron, {}, hetzner}).Draw(t, "cloud")})
	for _, req := range []fipalloc.CreateRequest{{}, {Owner: "them", Key: "key"}, {Owner: "us", Key: "KEY"}} {
		ip, _ := m.cloud.Create(context.Background(), req)
		m.foreign = append(m.foreign, ip)
	}
	m.crash(0)
	m.crash(1)
	t.Repeat(map[string]func(*rapid.T){
		"":            m.check,
		"calls":       func(t *rapid.T) { m.step(t, false) },
		"more calls":  func(t *rapid.T) { m.step(t, false) },
		"late writes": func(t *rapid.T) { m.step(t, true) },
		"crash":       func(t *rapid.T) { m.crash(rapid.IntRange(0, 1).Draw(t, "process")) },
		"time":        func(t *rapid.T) { time.Sleep(time.Duration(rapid.IntRange(1, 8).Draw(t, "halves")) * time.Second / 2) },
		"move or release": func(t *rapid.T) {
			if rapid.IntRange(0, 3).Draw(t, "release") > 0 {
				m.release()
			} else {
				m.converge()
			}
			m.spec.Target = targets.Draw(t, "target")
		},
	})
	m.release()
}

func TestPromisesHoldUnderCrashesLateWritesAndTwoAllocators(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			(&machine{
				violated:  func(how string) { t.Fatal(how) },
				implement: func(_ fipalloc.Provider, a *fipalloc.Allocator) ensurer { return a.Ensure },
			}).run(t)
		})
	})
}

// naive is "list, create, oldest wins".
func naive(p fipalloc.Provider, _ *fipalloc.Allocator) ensurer {
	return func(ctx context.Context, key string, spec fipalloc.Spec) (fipalloc.IP, error) {
		ours := fipalloc.Filter{Owner: "us", Key: key}
		ips, err := p.List(ctx, ours)
		if err == nil && len(ips) == 0 {
			if _, err = p.Create(ctx, fipalloc.CreateRequest{Owner: "us", Key: key, Pool: spec.Pool, Target: spec.Target}); err == nil {
				ips, err = p.List(ctx, ours)
			}
		}
		if len(ips) == 0 {
			return fipalloc.IP{}, cmp.Or(err, errDown)
		}
		slices.SortStableFunc(ips, func(a, b fipalloc.IP) int { return a.Created.Compare(b.Created) })
		for _, loser := range ips[1:] {
			err = cmp.Or(err, p.Delete(ctx, loser))
		}
		if spec.Target != "" && ips[0].Target != spec.Target {
			err, ips[0].Target = cmp.Or(err, p.Attach(ctx, ips[0].ID, spec.Target)), spec.Target
		}
		return ips[0], err
	}
}

func TestTheMachineCatchesOldestWins(t *testing.T) {
	var caught string
	rapid.Check(t, func(t *rapid.T) {
		for try := 0; try < 20 && caught == ""; try++ {
			rapid.SyncTest(t, (&machine{violated: func(how string) { caught = cmp.Or(caught, how) }, implement: naive}).run)
		}
	})
	if t.Log(caught); caught == "" {
		t.Error("the naive allocator passed")
	}
}
