package leader_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/watch"
	typedv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"pgregory.net/rapid"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/leader"
)

// onWrite is a client that calls a function before each write, and fails if that does.
type onWrite struct {
	typedv1.LeaseInterface
	before func(context.Context) error
}

func beforeWrites(f func(context.Context) error) func(*leader.Config) {
	return func(cfg *leader.Config) { cfg.Client = onWrite{cfg.Client.Leases("ns"), f} }
}

func (w onWrite) Leases(string) typedv1.LeaseInterface { return w }

func (w onWrite) Create(ctx context.Context, lease *coordinationv1.Lease, opts metav1.CreateOptions) (*coordinationv1.Lease, error) {
	if err := w.before(ctx); err != nil {
		return nil, err
	}
	return w.LeaseInterface.Create(ctx, lease, opts)
}

func (w onWrite) Update(ctx context.Context, lease *coordinationv1.Lease, opts metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	if err := w.before(ctx); err != nil {
		return nil, err
	}
	return w.LeaseInterface.Update(ctx, lease, opts)
}

// Whatever timings client-go accepts, requests under half of RenewDeadline give one
// lasting term, and the Lease is still handed over.
func TestSlowServerHasALeaderThatStays(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		millis := func(name string, from, to time.Duration) time.Duration {
			return time.Duration(rapid.Int64Range(from.Milliseconds(), to.Milliseconds()).Draw(t, name)) * time.Millisecond
		}
		retry := millis("retry", 100*time.Millisecond, 30*time.Second)
		renew := millis("renew", retry*6/5+2*time.Millisecond, 6*retry)
		lease := millis("lease", renew+time.Millisecond, 2*renew)
		latency := renew/2 - millis("under half", time.Millisecond, renew/2)
		onlyWrites := rapid.Bool().Draw(t, "only writes are slow")
		timings := func(cfg *leader.Config) { cfg.LeaseDuration, cfg.RenewDeadline, cfg.RetryPeriod = lease, renew, retry }

		rapid.SyncTest(t, func(t *rapid.T) {
			c := newCluster(t)
			start := func() *replica {
				r := c.replica(timings, beforeWrites(func(ctx context.Context) error {
					if onlyWrites {
						alarm.Sleep(ctx, latency)
					}
					return ctx.Err()
				}))
				if !onlyWrites {
					r.api.Slow(latency)
				}
				return r.start()
			}
			a := start()
			advance(lease + 3*renew)
			b := start()
			advance(10 * lease)
			if err := leader.Check(a.onlyTerm().ctx); err != nil {
				t.Fatalf("%v: %v", err, a)
			}
			a.stop()
			if c.holder() == a.Status().Identity {
				t.Fatalf("not released: %v", a)
			}
			advance(10 * lease)
			if err := leader.Check(b.onlyTerm().ctx); err != nil {
				t.Fatalf("%v: %v", err, b)
			}
		})
	})
}

func TestThinMarginsAreAcceptedWithAWarning(t *testing.T) {
	seconds := func(n int) time.Duration { return time.Duration(n) * time.Second }
	for timings, want := range map[[3]int]string{
		{15, 10, 2}: "", {137, 107, 26}: "", {60, 30, 20}: "renew_every=15s", {15, 14, 2}: "margin=1s", {48 * 3600, 3600, 60}: "",
	} {
		simulate(t, func(t *testing.T, c *cluster) {
			a := c.replica(func(cfg *leader.Config) {
				cfg.LeaseDuration, cfg.RenewDeadline, cfg.RetryPeriod = seconds(timings[0]), seconds(timings[1]), seconds(timings[2])
			})
			if got := a.log.String(); !strings.Contains(got, want) || (got == "") != (want == "") {
				t.Errorf("%d: logged %q, want %q", timings, got, want)
			}
		})
	}
}

func TestRetryAfterIsHonouredWithinTheTerm(t *testing.T) {
	for name, test := range map[string]struct {
		seconds, refusals int
		want              string // when writes are sent, after the one that begins the term
		kept              bool
	}{
		"short":                  {3, 2, "[2s 5s 8s 10s]", true},
		"longer than the term":   {60, 1, "[2s 9s 11s 13s]", true},
		"and the last try fails": {60, 2, "[2s 9s 24s 26s]", false},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				var mu sync.Mutex
				var sent []time.Duration
				began := time.Now()
				a := c.replica(skipHold, beforeWrites(func(context.Context) error {
					mu.Lock()
					defer mu.Unlock()
					if sent = append(sent, time.Since(began)); len(sent) <= 2 || len(sent) > 2+test.refusals {
						return nil
					}
					return apierrors.NewTooManyRequests("busy", test.seconds)
				})).start()
				advance(retryPeriod)
				if err := a.Status().Err; !apierrors.IsTooManyRequests(err) {
					t.Errorf("Status().Err = %v", err)
				}
				advance(time.Minute)
				mu.Lock()
				defer mu.Unlock()
				if got := fmt.Sprint(sent[2:6]); got != test.want || (len(a.history()) == 1) != test.kept {
					t.Errorf("writes at %s, want %s: %v", got, test.want, a)
				}
			})
		})
	}
}

func TestReleaseDoesNotWaitOutALongRetryAfter(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a, b := c.pair()
		a.api.Fail(apierrors.NewTooManyRequests("busy", 60))
		began := time.Now()
		if a.stop(); time.Since(began) > 0 || a.log.Count("could not release") != 1 {
			t.Errorf("stopped after %v: %v", time.Since(began), a)
		}
		c.wantLeaderAfter(leaseDuration, b)
	})
}

// hangingWatch is a client whose watches ignore their context.
type hangingWatch struct {
	typedv1.LeaseInterface
	until <-chan struct{}
}

func (w hangingWatch) Leases(string) typedv1.LeaseInterface { return w }

func (w hangingWatch) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	<-w.until
	return nil, errBroken
}

// A credential plugin that hangs does this.
func TestRequestThatIgnoresItsDeadlineIsStuckWork(t *testing.T) {
	for name, hang := range map[string]func(until <-chan struct{}) func(*leader.Config){
		"a write": func(until <-chan struct{}) func(*leader.Config) {
			began := time.Now()
			return beforeWrites(func(context.Context) error {
				if time.Since(began) > 0 {
					<-until
				}
				return nil
			})
		},
		"a watch": func(until <-chan struct{}) func(*leader.Config) {
			return func(cfg *leader.Config) { cfg.Client = hangingWatch{cfg.Client.Leases("ns"), until} }
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				a, b := c.pair(hang(t.Context().Done()))
				if advance(stopTimeout + renewDeadline - retryPeriod - 1); a.run.Returned() {
					t.Fatalf("Run returned early: %v", a.run.Wait())
				}
				if advance(renewDeadline); !a.run.Returned() {
					t.Fatal("Run has not returned")
				}
				if err := a.run.Wait(); !errors.Is(err, leader.ErrStuck) || !strings.Contains(err.Error(), "slow_test.go") {
					t.Errorf("Run returned %v", err)
				}
				advance(leaseDuration)
				c.wantLeader(b)
			})
		})
	}
}

func TestInvalidLeaseIsNotTakenForARace(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		var writes atomic.Int32
		a := c.replica(beforeWrites(func(context.Context) error {
			if writes.Add(1)%2 == 1 { // The POST, which resourceNames never allow.
				return apierrors.NewForbidden(coordinationv1.Resource("leases"), "", errors.New(`User "u" cannot create resource "leases"`))
			}
			return apierrors.NewInvalid(schema.GroupKind{Kind: "Lease"}, "lease", field.ErrorList{field.Invalid(field.NewPath("metadata", "labels"), "", "needs a team")})
		})).start()
		if err := a.Status().Err; !strings.Contains(fmt.Sprint(err), "needs a team") {
			t.Errorf("Status().Err = %v", err)
		}
	})
}

func TestForbiddenKeepsTheServersReason(t *testing.T) {
	for _, reason := range []string{"exceeded quota: leases", "ValidatingAdmissionPolicy 'p' denied request: you cannot update this"} {
		simulate(t, func(t *testing.T, c *cluster) {
			a := c.replica(beforeWrites(func(context.Context) error {
				return apierrors.NewForbidden(coordinationv1.Resource("leases"), "lease", errors.New(reason))
			})).start()
			if got := fmt.Sprint(a.Status().Err); !strings.Contains(got, reason) || strings.Contains(got, "needs the verb") {
				t.Errorf("Status().Err = %s", got)
			}
		})
	}
}
