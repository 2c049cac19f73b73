package fipalloc_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/fipalloc/fipalloctest"
	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/internal/testing/testenv"
)

const settle = 3 * time.Second

var (
	errDown = errors.New("down")
	neutron = fipalloc.Traits{OnePerTarget: true}
	hetzner = fipalloc.Traits{UniqueKeys: true}
)

// A fixture is an allocator, and the cloud that it sees through a recorder.
type fixture struct {
	*fipalloctest.Provider
	t *testing.T
	a *fipalloc.Allocator

	mu     sync.Mutex
	events []string
	listed func([]fipalloc.IP) []fipalloc.IP // may spoil a list
}

func simulate(t *testing.T, traits fipalloc.Traits, test func(*testing.T, *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, Provider: fipalloctest.New(fipalloctest.Config{Traits: traits, Targets: []string{"a", "b"}, Quota: 5})}
		f.restart()
		test(t, f)
	})
}

func (f *fixture) restart() {
	var err error
	if f.a, err = fipalloc.New(f, fipalloc.Config{Owner: "us", Logger: testenv.Quiet, Hooks: fipalloc.Hooks{
		Found:          func(e fipalloc.Finding) { f.note("%s %s", e.Origin, e.IP.Prefix.Addr()) },
		Deleted:        func(e fipalloc.Deletion) { f.note("deleted %s duplicate=%v", e.IP.Prefix.Addr(), e.Duplicate) },
		BreakerChanged: func(e fipalloc.BreakerChange) { f.note("outage %v", e.Err) },
	}}); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) note(format string, args ...any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.events = append(f.events, fmt.Sprintf(format, args...))
}

func (f *fixture) Create(ctx context.Context, req fipalloc.CreateRequest) (fipalloc.IP, error) {
	f.note("POST")
	return f.Provider.Create(ctx, req)
}

func (f *fixture) Attach(ctx context.Context, id, target string) error {
	f.note("PUT %s", target)
	return f.Provider.Attach(ctx, id, target)
}

func (f *fixture) List(ctx context.Context, filter fipalloc.Filter) ([]fipalloc.IP, error) {
	ips, err := f.Provider.List(ctx, filter)
	if f.listed != nil {
		ips = f.listed(ips)
	}
	return ips, err
}

// seed makes an address behind the allocator's back. The nth is 198.18.0.n.
func (f *fixture) seed(owner, key, target string) fipalloc.IP {
	f.t.Helper()
	ip, err := f.Provider.Create(f.t.Context(), fipalloc.CreateRequest{Owner: owner, Key: key, Target: target, Pool: "pool"})
	if err != nil {
		f.t.Fatal(err)
	}
	return ip
}

func (f *fixture) all() []fipalloc.IP {
	ips, _ := f.Provider.List(f.t.Context(), fipalloc.Filter{})
	return ips
}

func (f *fixture) ensure(target string) (fipalloc.IP, error) {
	return f.a.Ensure(f.t.Context(), "key", fipalloc.Spec{Pool: "pool", Target: target})
}

func (f *fixture) mustEnsure(target string) fipalloc.IP {
	f.t.Helper()
	ip, err := f.ensure(target)
	f.want(err, nil)
	return ip
}

func (f *fixture) want(got, want error) {
	f.t.Helper()
	if !errors.Is(got, want) {
		f.t.Fatalf("got %v, want %v", got, want)
	}
}

// saw checks the writes and hook calls since the last time.
func (f *fixture) saw(want ...string) {
	f.t.Helper()
	if !slices.Equal(f.events, want) {
		f.t.Fatalf("saw %q, want %q", f.events, want)
	}
	f.events = nil
}

func TestNewNamesTheBadField(t *testing.T) {
	for want, cfg := range map[string]fipalloc.Config{
		"Config.Owner": {Owner: strings.Repeat("o", 243)}, "Config.Settle": {Settle: -1}, "Config.CallTimeout": {CallTimeout: 30},
	} {
		if _, err := fipalloc.New(fipalloctest.New(fipalloctest.Config{}), cfg); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := fipalloc.New(nil, fipalloc.Config{}); err == nil {
		t.Error("no provider was accepted")
	}
}

func TestBadInputIsRefusedAndNothingIsLost(t *testing.T) {
	simulate(t, neutron, func(t *testing.T, f *fixture) {
		ctx, ip := t.Context(), f.seed("us", "key", "a")
		ownerless, err := fipalloc.New(f, fipalloc.Config{})
		f.want(err, nil)
		second := func(_ any, err error) error { return err }
		for want, err := range map[string]error{
			"the key is empty":   f.a.Release(ctx, ""),
			"the limit is 255":   second(f.a.Ensure(ctx, strings.Repeat("k", 255), fipalloc.Spec{})),
			"need Config.Owner":  ownerless.Release(ctx, "key"),
			"Config.Owner":       second(ownerless.Keys(ctx)),
			"an id and a target": f.a.Attach(ctx, ip.ID, " "),
			"another pool":       second(f.a.Ensure(ctx, "key", fipalloc.Spec{Pool: "other"})),
			"or family":          second(f.a.Ensure(ctx, "key", fipalloc.Spec{IPv6: true})),
		} {
			if !errclass.IsTerminal(err) || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
		if f.saw("adopted 198.18.0.1"); !slices.Equal(f.all(), []fipalloc.IP{ip}) {
			t.Errorf("the cloud has %v", f.all())
		}
	})
}

func TestLifeOfAnAddress(t *testing.T) {
	simulate(t, neutron, func(t *testing.T, f *fixture) {
		f.seed("us", "other", "")
		first := f.mustEnsure("a")
		f.saw("POST", "created 198.18.0.2")
		if f.mustEnsure(" A\n") != first {
			t.Error("the address changed")
		}
		f.saw()
		f.restart()
		if moved := f.mustEnsure("b"); moved.ID != first.ID || moved.Target != "b" {
			t.Errorf("moved to %+v", moved)
		}
		f.saw("adopted 198.18.0.2", "PUT b")
		if keys, err := f.a.Keys(t.Context()); !slices.Equal(keys, []string{"key", "other"}) {
			t.Errorf("keys %q, %v", keys, err)
		}
		f.want(errors.Join(f.a.Release(t.Context(), "key"), f.a.Release(t.Context(), "key")), nil)
		f.saw("deleted 198.18.0.2 duplicate=false")
	})
}

func TestSettlesOnlyWhereALateCreateCouldWinAndOnlyOnce(t *testing.T) {
	for _, test := range []struct {
		traits fipalloc.Traits
		target string
		wait   time.Duration
	}{{neutron, "", settle}, {neutron, "a", 0}, {hetzner, "", 0}, {fipalloc.Traits{}, "a", settle}} {
		simulate(t, test.traits, func(t *testing.T, f *fixture) {
			start := time.Now()
			f.mustEnsure(test.target)
			if f.mustEnsure(test.target); time.Since(start) != test.wait {
				t.Errorf("%+v: waited %v", test, time.Since(start))
			}
		})
	}
}

func TestWhichDuplicateWins(t *testing.T) {
	for name, test := range map[string]struct {
		targets []string
		gap     time.Duration
		winner  int
	}{
		"the one on the target": {[]string{"", "b", "a"}, time.Second, 2},
		"an attached one":       {[]string{"", "b", ""}, time.Second, 1},
		"the oldest":            {[]string{"", "", ""}, time.Second, 0},
		"the lowest id":         {[]string{"", "", ""}, 0, 1},
	} {
		simulate(t, neutron, func(t *testing.T, f *fixture) {
			var seeded []fipalloc.IP
			for _, target := range test.targets {
				seeded = append(seeded, f.seed("us", "key", target))
				time.Sleep(test.gap)
			}
			if got := f.mustEnsure("a"); got.ID != seeded[test.winner].ID || !slices.Equal(f.all(), []fipalloc.IP{got}) {
				t.Errorf("%s: of %v, %v won and %v are left", name, seeded, got, f.all())
			}
		})
	}
}

func TestSloppyListDeletesNothing(t *testing.T) {
	simulate(t, neutron, func(t *testing.T, f *fixture) {
		for _, mark := range []fipalloc.Mark{{}, {Owner: "US", Key: "key"}, {Owner: "us", Key: "KEY"}} {
			f.seed(mark.Owner, mark.Key, "")
		}
		f.listed = func([]fipalloc.IP) []fipalloc.IP { return slices.Repeat(f.all(), 2) }
		f.mustEnsure("a")
		f.want(f.a.Release(t.Context(), "key"), nil)
		f.saw("POST", "created 198.18.0.4", "deleted 198.18.0.4 duplicate=false")
	})
}

func TestLostRepliesAreReadBack(t *testing.T) {
	simulate(t, neutron, func(t *testing.T, f *fixture) {
		f.LoseReply()
		f.mustEnsure("a")
		f.LoseReply()
		f.mustEnsure("b")
		f.LoseReply()
		f.want(f.a.Release(t.Context(), "key"), nil)
		f.saw("POST", "adopted 198.18.0.1", "PUT b", "deleted 198.18.0.1 duplicate=false")
	})
}

func TestFailingAttachWithRestartsLeavesOneAddress(t *testing.T) {
	simulate(t, neutron, func(t *testing.T, f *fixture) {
		f.mustEnsure("")
		for range 20 {
			f.events = nil
			f.restart()
			_, err := f.ensure("missing")
			f.want(err, fipalloc.ErrTargetNotFound)
			f.saw("adopted 198.18.0.1", "PUT missing")
		}
		if len(f.all()) != 1 {
			t.Errorf("the cloud has %v", f.all())
		}
	})
}

func TestConcurrentEnsuresCreateOnce(t *testing.T) {
	simulate(t, neutron, func(t *testing.T, f *fixture) {
		var calls sync.WaitGroup
		for range 20 {
			calls.Go(func() {
				if _, err := f.ensure(""); err != nil {
					t.Error(err)
				}
			})
		}
		calls.Wait()
		f.saw("POST", "created 198.18.0.1")
	})
}

func TestOccupantIsBorrowedOnlyWhereATargetHoldsOne(t *testing.T) {
	for traits, want := range map[fipalloc.Traits][]string{
		neutron: {"borrowed 198.18.0.1"},
		hetzner: {"POST", "created 198.18.0.2", "deleted 198.18.0.2 duplicate=false"},
	} {
		simulate(t, traits, func(t *testing.T, f *fixture) {
			theirs := f.seed("", "", "a")
			f.mustEnsure("a")
			f.want(f.a.Release(t.Context(), "key"), nil)
			if f.saw(want...); !slices.Equal(f.all(), []fipalloc.IP{theirs}) {
				t.Errorf("the cloud has %v", f.all())
			}
		})
	}
}

func TestAnotherKeysAddressIsNotBorrowed(t *testing.T) {
	simulate(t, neutron, func(t *testing.T, f *fixture) {
		orphan := f.seed("us", "old", "a")
		_, err := f.a.Ensure(t.Context(), "key", fipalloc.Spec{Address: orphan.Prefix.Addr(), Target: "b"})
		f.want(err, fipalloc.ErrRefused)
		_, err = f.ensure("a")
		f.want(err, fipalloc.ErrTargetTaken)
		f.saw()
		f.want(f.a.Release(t.Context(), "old"), nil)
		f.mustEnsure("a")
	})
}

func TestNamedAddressOfAnotherPoolCostsNothingIfItCannotBeAttached(t *testing.T) {
	simulate(t, neutron, func(t *testing.T, f *fixture) {
		f.mustEnsure("a")
		theirs, err := f.Provider.Create(t.Context(), fipalloc.CreateRequest{Pool: "other"})
		f.want(err, nil)
		f.FailNext(fipalloc.ErrNoRoute)
		_, err = f.a.Ensure(t.Context(), "key", fipalloc.Spec{Address: theirs.Prefix.Addr(), Target: "a"})
		if f.want(err, fipalloc.ErrNoRoute); len(f.all()) != 2 {
			t.Errorf("the cloud has %v", f.all())
		}
	})
}

func TestOccupantDoesNotDisplaceAnAddressThatWasReturned(t *testing.T) {
	simulate(t, neutron, func(t *testing.T, f *fixture) {
		f.mustEnsure("a")
		f.seed("", "", "b")
		if _, err := f.ensure("b"); !errors.Is(err, fipalloc.ErrTargetTaken) || len(f.all()) != 2 {
			t.Errorf("%v, with %v", err, f.all())
		}
	})
}

func TestNamedAddressIsBorrowedAndReplacesOursOnlyIfItCan(t *testing.T) {
	simulate(t, neutron, func(t *testing.T, f *fixture) {
		ensure := func(address, target string) error {
			_, err := f.a.Ensure(t.Context(), "key", fipalloc.Spec{Address: netip.MustParseAddr(address), Target: target})
			return err
		}
		theirs := f.seed("", "", "")
		f.mustEnsure("a")
		f.want(ensure("198.18.0.9", "a"), fipalloc.ErrNotFound)
		f.want(ensure("198.18.0.1", "missing"), fipalloc.ErrTargetNotFound)
		f.want(ensure("198.18.0.2", "a"), nil)
		f.saw("POST", "created 198.18.0.2", "borrowed 198.18.0.1", "PUT missing")

		f.want(errors.Join(ensure("198.18.0.1", "a"), f.a.Release(t.Context(), "key")), nil)
		if theirs.Target = "a"; !slices.Equal(f.all(), []fipalloc.IP{theirs}) {
			t.Errorf("the cloud has %v", f.all())
		}
	})
}

func TestReleaseClaimsNothingThatItDidNotSee(t *testing.T) {
	simulate(t, neutron, func(t *testing.T, f *fixture) {
		ip := f.mustEnsure("a")
		f.FailNext(fipalloc.ErrForbidden)
		f.want(f.a.Release(t.Context(), "key"), fipalloc.ErrForbidden)
		f.listed = func([]fipalloc.IP) []fipalloc.IP { return []fipalloc.IP{ip} }
		if err := f.a.Release(t.Context(), "key"); !strings.Contains(fmt.Sprint(err), "still listed") {
			t.Errorf("got %v", err)
		}
	})
}

func TestAttachReadsFirst(t *testing.T) {
	simulate(t, hetzner, func(t *testing.T, f *fixture) {
		ip := f.seed("", "", "a")
		f.want(errors.Join(f.a.Attach(t.Context(), ip.ID, "a"), f.a.Attach(t.Context(), ip.ID, "b")), nil)
		f.want(f.a.Attach(t.Context(), "absent", "b"), fipalloc.ErrNotFound)
		f.saw("PUT b")
	})
}

func TestOutagesOpenTheBreakerAndRefusalsDoNot(t *testing.T) {
	simulate(t, neutron, func(t *testing.T, f *fixture) {
		var err error
		for _, failure := range []error{fipalloc.ErrForbidden, errDown} {
			f.want(f.a.Status().Err, nil)
			f.Fail(failure)
			for range 9 {
				_, err = f.ensure("a")
			}
		}
		f.want(err, fipalloc.ErrUnavailable)
		f.want(f.a.Status().Err, errDown)
		retry, _ := errclass.RetryAfter(err)
		f.Fail(nil)
		time.Sleep(retry)
		f.mustEnsure("a")
		if f.saw("outage down", "outage <nil>", "POST", "created 198.18.0.1"); retry < 2*time.Second || retry >= 5*time.Second {
			t.Errorf("retry after %v", retry)
		}
	})
}

func TestCallThatHangsEndsAfterCallTimeout(t *testing.T) {
	simulate(t, neutron, func(t *testing.T, f *fixture) {
		start := time.Now()
		f.LoseReply()
		if f.mustEnsure("a"); time.Since(start) != 30*time.Second {
			t.Errorf("it took %v", time.Since(start))
		}
	})
}

func TestWriteThatNeverArrivesIsNoSuccess(t *testing.T) {
	simulate(t, neutron, func(t *testing.T, f *fixture) {
		ip := f.mustEnsure("a")
		f.CommitLate(time.Hour)
		f.want(f.a.Attach(t.Context(), ip.ID, "b"), context.DeadlineExceeded)
		f.CommitLate(time.Hour)
		f.want(f.a.Release(t.Context(), "key"), context.DeadlineExceeded)
		f.saw("POST", "created 198.18.0.1", "PUT b")
	})
}
