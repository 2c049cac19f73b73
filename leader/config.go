package leader

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"os"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/internal/backoff"
	"github.com/keelson/keelson/internal/task"
)

// Config configures an [Elector]. Name is required, and so is one of RESTConfig
// and Client.
type Config struct {
	// RESTConfig says how to reach the API server. It is copied, and the elector
	// gets a connection and a rate limiter of its own, so that other traffic
	// cannot starve renewals. Beside a slow request it tries a second
	// connection, unless RESTConfig.Transport is set and so owns the connections.
	RESTConfig *rest.Config

	// Client is used as it is, instead of RESTConfig. It is meant for tests;
	// see package leadertest.
	Client coordinationv1.LeasesGetter

	// Namespace and Name identify the Lease. Letter case and surrounding space
	// are ignored. In a pod, Namespace defaults to the pod's own.
	Namespace, Name string

	// Labels are set on the Lease with each write. Other labels are left as they are.
	Labels map[string]string

	// Identity names this replica, in at most 253 bytes. The default is the
	// host name. A random suffix is always added, so it need not be unique.
	Identity string

	// Pod is the name of this process's Pod, from the downward API. It turns on crash
	// takeover: among replicas that set it, a standby leads as soon as the kubelet
	// reports that the leader's container has exited, without waiting for the Lease
	// to expire. Letter case and surrounding space are ignored.
	//
	// The elector then appends a line to the container's termination log, and needs
	// the verbs get and watch on Pods. Without them it warns once, and works as before.
	// With Client, Pod is refused unless that is from leadertest.
	Pod string

	// LeaseDuration is how long others wait after the last renewal before they
	// take over. It must exceed RenewDeadline, and the difference is the time
	// that work has to stop: under RetryPeriod, New warns. The default is 15s.
	//
	// A Lease holds whole seconds, so the duration that others see is rounded
	// up, and is at least a second more than RenewDeadline.
	LeaseDuration time.Duration

	// RenewDeadline is how long a term lasts after its last acknowledged write
	// was sent. It must exceed 1.2 times RetryPeriod, as for client-go. A leader
	// keeps its term while requests take under half of it. The default is 10s.
	RenewDeadline time.Duration

	// RetryPeriod is the time between renewals, and between a standby's polls
	// when it has no watch. If it is over half of RenewDeadline, renewals come
	// at that half instead, to leave room for a retry. The default is 2s.
	RetryPeriod time.Duration

	// StopTimeout is how long work may outlive its term, a request its deadline, or
	// a call of a hook or of Logger may take, before Run returns [ErrStuck]. The
	// default is 30s; a negative value waits forever.
	StopTimeout time.Duration

	// SkipCreateHold lets the elector lead as soon as it has created the Lease.
	// By default it first holds the new Lease for LeaseDuration, because it
	// cannot tell a first install from a Lease deleted under a leader that is
	// cut off. Skipping the hold gives up the promise about deletion, and about
	// restored storage.
	SkipCreateHold bool

	// Logger receives changes of state. The default is [slog.Default].
	Logger *slog.Logger

	// Hooks observe the elector.
	Hooks Hooks
}

const (
	maxIdentity      = 253
	maxLeaseDuration = (math.MaxInt32 - 1) * time.Second // what a Lease can hold
	minRetryPeriod   = time.Millisecond
	podNamespaceFile = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"
)

// complete fills in the defaults and refuses what is wrong or unsafe.
func (c *Config) complete() error {
	if (c.RESTConfig == nil) == (c.Client == nil) {
		return errors.New("set exactly one of Config.RESTConfig and Config.Client")
	}
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.StopTimeout = cmp.Or(c.StopTimeout, task.DefaultStopTimeout)
	return cmp.Or(c.completeLease(), c.completeIdentity(), c.completePod(), c.completeTimings())
}

func (c *Config) completeLease() error {
	c.Name = strings.ToLower(strings.TrimSpace(c.Name))
	if c.Name == "" {
		return errors.New("Config.Name is required")
	}
	if problems := validation.IsDNS1123Subdomain(c.Name); len(problems) > 0 {
		return fmt.Errorf("Config.Name %q: %s", c.Name, problems[0])
	}

	if strings.TrimSpace(c.Namespace) == "" {
		own, err := os.ReadFile(podNamespaceFile)
		if err != nil {
			return fmt.Errorf("Config.Namespace is required outside a pod: %w", err)
		}
		c.Namespace = string(own)
	}
	c.Namespace = strings.ToLower(strings.TrimSpace(c.Namespace))
	if problems := validation.IsDNS1123Label(c.Namespace); len(problems) > 0 {
		return fmt.Errorf("Config.Namespace %q: %s", c.Namespace, problems[0])
	}
	c.Labels = maps.Clone(c.Labels)
	return metav1validation.ValidateLabels(c.Labels, field.NewPath("Config.Labels")).ToAggregate()
}

func (c *Config) completeIdentity() error {
	c.Identity = strings.TrimSpace(c.Identity)
	if c.Identity == "" {
		host, err := os.Hostname()
		if err != nil {
			return fmt.Errorf("Config.Identity is required without a host name: %w", err)
		}
		c.Identity = host
	}
	switch {
	case len(c.Identity) > maxIdentity:
		return fmt.Errorf("Config.Identity has %d bytes; the limit is %d", len(c.Identity), maxIdentity)
	case !utf8.ValidString(c.Identity), strings.ContainsFunc(c.Identity, unicode.IsControl):
		// JSON would alter invalid text, and we would not know our own record.
		return fmt.Errorf("Config.Identity %q is not printable UTF-8", c.Identity)
	}
	return nil
}

func (c *Config) completePod() error {
	c.Pod = strings.ToLower(strings.TrimSpace(c.Pod))
	if problems := validation.IsDNS1123Subdomain(c.Pod); c.Pod != "" && len(problems) > 0 {
		return fmt.Errorf("Config.Pod %q: %s", c.Pod, problems[0])
	}
	return nil
}

// podNamespace returns the namespace of Pod. That is the Lease's, unless the service
// account says otherwise.
func (c *Config) podNamespace() string {
	if c.Pod == "" || c.Client != nil {
		return c.Namespace
	}
	own, _ := os.ReadFile(podNamespaceFile) // The Pod may have no token mounted.
	return cmp.Or(strings.TrimSpace(string(own)), c.Namespace)
}

func (c *Config) completeTimings() error {
	c.LeaseDuration = cmp.Or(c.LeaseDuration, 15*time.Second)
	c.RenewDeadline = cmp.Or(c.RenewDeadline, 10*time.Second)
	c.RetryPeriod = cmp.Or(c.RetryPeriod, 2*time.Second)
	switch {
	case c.RetryPeriod < minRetryPeriod:
		return fmt.Errorf("Config.RetryPeriod (%v) must be at least %v", c.RetryPeriod, minRetryPeriod)
	case c.LeaseDuration < 0 || c.LeaseDuration > maxLeaseDuration:
		return fmt.Errorf("Config.LeaseDuration (%v) must be positive and at most %v", c.LeaseDuration, maxLeaseDuration)
	case c.RenewDeadline <= 0 || c.RenewDeadline-c.RetryPeriod <= c.RetryPeriod/5:
		return fmt.Errorf("Config.RenewDeadline (%v) must exceed 1.2 times RetryPeriod (%v)", c.RenewDeadline, c.RetryPeriod)
	case c.LeaseDuration <= c.RenewDeadline:
		return fmt.Errorf("Config.LeaseDuration (%v) must exceed RenewDeadline (%v), to leave work time to stop",
			c.LeaseDuration, c.RenewDeadline)
	}
	return nil
}

// warnOfThinMargins logs the timings that are accepted, but leave little room.
func (c *Config) warnOfThinMargins(log *slog.Logger) {
	if c.renewInterval() < c.RetryPeriod {
		log.Warn("thin margin: RetryPeriod leaves no room to retry a renewal within RenewDeadline, so renewals come sooner",
			"retry_period", c.RetryPeriod, "renew_deadline", c.RenewDeadline, "renew_every", c.renewInterval())
	}
	if margin := c.LeaseDuration - c.RenewDeadline; margin < c.RetryPeriod {
		log.Warn("thin margin: after a loss, work has only LeaseDuration minus RenewDeadline to stop before a standby may lead",
			"margin", margin)
	}
}

// renewInterval is the time from one write to the renewal that follows it.
func (c *Config) renewInterval() time.Duration { return min(c.RetryPeriod, c.RenewDeadline/2) }

// renewalOverdue is how long after one renewal a standby expects to have seen the next.
func (c *Config) renewalOverdue() time.Duration { return c.RetryPeriod * 3 / 2 }

// requestTimeout is what is left of a term when a renewal falls due.
func (c *Config) requestTimeout() time.Duration { return c.RenewDeadline - c.renewInterval() }

// stuckRequestTimeout is when a request that ignores its deadline is stuck work. It is
// negative for never.
func (c *Config) stuckRequestTimeout() time.Duration {
	if c.StopTimeout < 0 {
		return c.StopTimeout
	}
	return c.requestTimeout() + c.StopTimeout // An overflow is negative too.
}

// retryDelay is the wait after the given number of failed requests in a row.
func (c *Config) retryDelay(failures int) time.Duration {
	return backoff.Delay(failures, c.renewInterval()/16, c.renewInterval()/2)
}

// publishedSeconds is the duration written to the Lease. client-go compares
// renewal times in whole seconds, so it may start counting up to a second
// before our last renewal; that second must not come out of the term.
func (c *Config) publishedSeconds() int32 {
	d := max(c.LeaseDuration, c.RenewDeadline+time.Second)
	return int32((d + time.Second - 1) / time.Second)
}
