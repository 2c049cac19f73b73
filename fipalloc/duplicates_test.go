package fipalloc_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/internal/testing/testenv"
)

func TestWinnerDoesNotDependOnTheListsOrder(t *testing.T) {
	simulate(t, neutron, func(t *testing.T, f *fixture) {
		lowest := min(f.seed("us", "key", "").ID, f.seed("us", "key", "").ID)
		f.listed = func(ips []fipalloc.IP) []fipalloc.IP {
			slices.Reverse(ips)
			return ips
		}
		if got := f.mustEnsure(""); got.ID != lowest {
			t.Errorf("%s won, and not %s", got.ID, lowest)
		}
	})
}

func TestCreateThatLandsWhileSettlingIsSeen(t *testing.T) {
	simulate(t, neutron, func(t *testing.T, f *fixture) {
		f.CommitLate(settle - time.Second)
		crashed := testenv.Go(t, func(ctx context.Context) error {
			_, err := f.a.Ensure(ctx, "key", fipalloc.Spec{})
			return err
		})
		synctest.Wait()
		f.want(crashed.Stop(), context.Canceled)
		f.restart()
		// The late create is the second to land, and has the lower id.
		if got := f.mustEnsure(""); got.Prefix.Addr().String() != "198.18.0.2" || !slices.Equal(f.all(), []fipalloc.IP{got}) {
			t.Errorf("got %v, and the cloud has %v", got, f.all())
		}
	})
}

func TestReleaseDeletesDuplicatesToo(t *testing.T) {
	simulate(t, neutron, func(t *testing.T, f *fixture) {
		for range 5 {
			f.seed("us", "key", "")
		}
		if f.want(f.a.Release(t.Context(), "key"), nil); len(f.all()) != 0 {
			t.Errorf("the cloud has %v", f.all())
		}
	})
}

func TestListHasEachAddressOnce(t *testing.T) {
	simulate(t, neutron, func(t *testing.T, f *fixture) {
		ip := f.seed("us", "key", "")
		f.listed = func(ips []fipalloc.IP) []fipalloc.IP { return slices.Repeat(ips, 2) }
		if ips, err := f.a.List(t.Context(), fipalloc.Filter{}); !slices.Equal(ips, []fipalloc.IP{ip}) {
			t.Errorf("got %v, %v", ips, err)
		}
	})
}

func TestKeysAreThisOwnersSortedAndDistinct(t *testing.T) {
	simulate(t, neutron, func(t *testing.T, f *fixture) {
		for _, mark := range []fipalloc.Mark{{Owner: "us", Key: "a"}, {Owner: "us", Key: "b"}, {Owner: "us", Key: "a"}, {Owner: "them", Key: "c"}, {}} {
			f.seed(mark.Owner, mark.Key, "")
		}
		if keys, err := f.a.Keys(t.Context()); !slices.Equal(keys, []string{"a", "b"}) {
			t.Errorf("got %q, %v", keys, err)
		}
	})
}

func TestCallsForOneKeyTakeTurns(t *testing.T) {
	simulate(t, neutron, func(t *testing.T, f *fixture) {
		f.CommitLate(time.Second)
		for range 2 {
			testenv.Go(t, func(ctx context.Context) error {
				_, err := f.a.Ensure(ctx, "key", fipalloc.Spec{Target: "a"})
				return err
			})
			synctest.Wait()
		}
		time.Sleep(time.Hour)
		synctest.Wait()
		f.saw("POST", "adopted 198.18.0.1")
	})
}
