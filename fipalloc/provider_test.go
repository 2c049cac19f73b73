package fipalloc_test

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// opaque hides a provider's optional methods, and unwrapping does not.
type (
	opaque     struct{ fipalloc.Provider }
	unwrapping struct{ fipalloc.Provider }
)

func (u unwrapping) Unwrap() fipalloc.Provider { return u.Provider }

func TestWrappedProviderKeepsItsTraitsOrSaysSo(t *testing.T) {
	simulate(t, neutron, func(t *testing.T, f *fixture) {
		for provider, kept := range map[fipalloc.Provider]bool{opaque{f}: false, unwrapping{opaque{f}}: false, unwrapping{unwrapping{f}}: true} {
			var log testenv.Log
			a, err := fipalloc.New(provider, fipalloc.Config{Owner: "us", Logger: slog.New(slog.NewTextHandler(&log, nil))})
			f.want(err, nil)
			start := time.Now()
			_, err = a.Ensure(t.Context(), "key", fipalloc.Spec{Pool: "pool", Target: "a"})
			f.want(err, nil)
			settled, warned := time.Since(start) >= settle, strings.Contains(log.String(), "Unwrap")
			_, err = a.Ensure(t.Context(), "key", fipalloc.Spec{Pool: "pool", Target: "a", FixedAddress: netip.MustParseAddr("10.0.0.1")})
			if settled == kept || warned == kept || (err == nil) != kept {
				t.Errorf("%#v: settled %v, warned %v, and got %v", provider, settled, warned, err)
			}
		}
	})
}

func TestAddressesThatCannotBeListedAreNotLeftBehind(t *testing.T) {
	simulate(t, neutron, func(t *testing.T, f *fixture) {
		f.listed = func([]fipalloc.IP) []fipalloc.IP { return nil }
		for range 5 {
			_, err := f.ensure("")
			if f.want(err, fipalloc.ErrForbidden); !strings.Contains(err.Error(), "policy") || len(f.all()) != 0 {
				t.Fatalf("%v, with %v", err, f.all())
			}
			f.restart()
		}
	})
}

func TestUnlistedAddressThatCannotBeDeletedIsTheOnlyOne(t *testing.T) {
	simulate(t, neutron, func(t *testing.T, f *fixture) {
		f.listed = func([]fipalloc.IP) []fipalloc.IP {
			if len(f.all()) > 0 {
				f.listed = func([]fipalloc.IP) []fipalloc.IP { return nil }
				for range 6 {
					f.FailNext(fipalloc.ErrForbidden)
				}
			}
			return nil
		}
		var errs []error
		for range 5 {
			_, err := f.ensure("")
			errs = append(errs, err)
		}
		for _, err := range append(errs, f.a.Release(t.Context(), "key")) {
			if !errors.Is(err, fipalloc.ErrForbidden) || !strings.Contains(err.Error(), "198.18.0.1") || len(f.all()) != 1 {
				t.Fatalf("%v, with %v", err, f.all())
			}
		}
		if f.want(f.a.Release(t.Context(), "key"), nil); len(f.all()) != 0 {
			t.Errorf("the cloud has %v", f.all())
		}
	})
}

// withTraits forwards only Traits.
type withTraits struct{ fipalloc.Provider }

func (withTraits) Traits() fipalloc.Traits { return neutron }

func TestProviderThatCannotDetachIsWarnedOf(t *testing.T) {
	var log testenv.Log
	if _, err := fipalloc.New(withTraits{}, fipalloc.Config{Logger: log.Logger()}); err != nil || log.Count("no Detach") != 1 {
		t.Errorf("%v, with the log %q", err, log.String())
	}
}

// sickKey cannot list one key's addresses.
type sickKey struct{ *fixture }

func (p sickKey) List(ctx context.Context, filter fipalloc.Filter) ([]fipalloc.IP, error) {
	if filter.Key == "sick" {
		return nil, errDown
	}
	return p.fixture.List(ctx, filter)
}

func TestOneSickKeyHoldsBackNoOther(t *testing.T) {
	simulate(t, neutron, func(t *testing.T, f *fixture) {
		a, err := fipalloc.New(sickKey{f}, fipalloc.Config{Owner: "us", Logger: testenv.Quiet})
		f.want(err, nil)
		for range 120 {
			_, _ = a.Ensure(t.Context(), "sick", fipalloc.Spec{Pool: "pool"})
			time.Sleep(time.Second)
		}
		_, err = a.Ensure(t.Context(), "healthy", fipalloc.Spec{Pool: "pool", Target: "a"})
		f.want(err, nil)
	})
}
