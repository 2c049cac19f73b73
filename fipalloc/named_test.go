package fipalloc_test

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/fipalloc/fipalloctest"
	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// refusing is a cloud that will not attach one address.
type refusing struct {
	*fipalloctest.Provider
	id string
}

func (p *refusing) Attach(ctx context.Context, id, target string) error {
	if id == p.id {
		return fipalloc.ErrNoRoute
	}
	return p.Provider.Attach(ctx, id, target)
}

func TestOurAddressIsKeptUntilTheNamedOneWorks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			ctx, cloud := context.Background(), &refusing{Provider: fipalloctest.New(fipalloctest.Config{Traits: neutron})}
			a, newErr := fipalloc.New(cloud, fipalloc.Config{Owner: "us", Logger: testenv.Quiet})
			ours, ensureErr := a.Ensure(ctx, "key", fipalloc.Spec{Pool: "pool", Target: "a"})
			named, err := cloud.Create(ctx, fipalloc.CreateRequest{Pool: "pool"})
			if err := errors.Join(newErr, ensureErr, err); err != nil {
				t.Fatal(err)
			}
			if rapid.Bool().Draw(t, "the named one is refused") {
				cloud.id = named.ID
			}
			faults := rapid.SliceOfN(rapid.SampledFrom([]string{"lose", "fail", "refuse"}), 0, 4).Draw(t, "faults")
			for _, fault := range faults {
				map[string]func(){"lose": cloud.LoseReply, "fail": func() { cloud.FailNext(errDown) }, "refuse": func() { cloud.FailNext(nil) }}[fault]()
			}

			for attempt := 0; attempt <= len(faults); attempt++ {
				_, err = a.Ensure(ctx, "key", fipalloc.Spec{Address: named.Prefix.Addr(), Target: "a"})
				old, oldErr := cloud.Get(ctx, ours.ID)
				now, _ := cloud.Get(ctx, named.ID)
				switch {
				case now.Target == "a":
				case err == nil || oldErr != nil:
					t.Fatalf("ours is gone, or it succeeded, with the named one not attached: %v, %v", err, oldErr)
				case old.Target != "a" && !strings.Contains(err.Error(), "could not put it back"):
					t.Fatalf("the target has no address, and the error does not say so: %v", err)
				}
				time.Sleep(time.Minute)
			}
			want := named
			if cloud.id != "" {
				want = ours
			}
			serving, _ := cloud.List(ctx, fipalloc.Filter{Target: "a"})
			_, oldErr := cloud.Get(ctx, ours.ID)
			if len(serving) != 1 || serving[0].ID != want.ID || (err == nil) != (cloud.id == "") || (oldErr == nil) != (cloud.id != "") {
				t.Fatalf("in the end the target has %v: %v, %v", serving, err, oldErr)
			}
		})
	})
}

func TestAnotherOwnersAddressCannotBeNamed(t *testing.T) {
	simulate(t, neutron, func(t *testing.T, f *fixture) {
		theirs := f.seed("them", "key", "b")
		_, err := f.a.Ensure(t.Context(), "key", fipalloc.Spec{Address: theirs.Prefix.Addr(), Target: "a"})
		if f.want(err, fipalloc.ErrRefused); !strings.Contains(err.Error(), `"them"`) || !slices.Equal(f.all(), []fipalloc.IP{theirs}) {
			t.Errorf("%v, with %v", err, f.all())
		}
	})
}

func TestEachFixedAddressOfATargetHoldsOne(t *testing.T) {
	simulate(t, neutron, func(t *testing.T, f *fixture) {
		ensure := func(key, fixed string) (fipalloc.IP, error) {
			return f.a.Ensure(t.Context(), key, fipalloc.Spec{Pool: "pool", Target: "a", FixedAddress: netip.MustParseAddr(fixed)})
		}
		first, firstErr := ensure("first", "10.0.0.1")
		second, err := ensure("second", "::ffff:10.0.0.2")
		if f.want(errors.Join(firstErr, err), nil); first.ID == second.ID || second.FixedAddress.String() != "10.0.0.2" {
			t.Errorf("got %+v and %+v", first, second)
		}
		_, err = ensure("third", "10.0.0.2")
		f.want(err, fipalloc.ErrTargetTaken)
		moved, err := ensure("first", "10.0.0.3")
		if f.want(err, nil); moved.ID != first.ID || !slices.Contains(f.all(), moved) || moved.FixedAddress.String() != "10.0.0.3" {
			t.Errorf("got %+v, with %v", moved, f.all())
		}
		if _, err = f.a.Ensure(t.Context(), "key", fipalloc.Spec{FixedAddress: moved.FixedAddress}); !errclass.IsTerminal(err) {
			t.Errorf("without a target: %v", err)
		}
	})
}
