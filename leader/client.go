package leader

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	typedv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
)

// errStale means that a write lost a race. That is no fault: read again.
var errStale = errors.New("the Lease changed since it was read")

// A client makes the elector's requests, each with a deadline.
type client struct {
	leases          typedv1.LeaseInterface
	namespace, name string
	timeout         time.Duration
	disconnect      func() // closes the connections that are ours to close
}

func newClient(cfg *Config) (*client, error) {
	c := &client{namespace: cfg.Namespace, name: cfg.Name, timeout: cfg.requestTimeout(), disconnect: func() {}}
	if cfg.Client != nil {
		c.leases = cfg.Client.Leases(cfg.Namespace)
		return c, nil
	}

	own := rest.CopyConfig(cfg.RESTConfig)
	own.Timeout = 0 // It would cut the watch short.
	own.RateLimiter, own.QPS, own.Burst = nil, 50, 100
	if own.Dial == nil {
		own.Dial = (&net.Dialer{Timeout: c.timeout}).DialContext
	}
	// A dialer of our own also keeps client-go from sharing a cached transport.
	dialer := connrotation.NewDialer(own.Dial)
	own.Dial, c.disconnect = dialer.DialContext, dialer.CloseAll
	getter, err := typedv1.NewForConfig(own)
	if err != nil {
		return nil, fmt.Errorf("Config.RESTConfig: %w", err)
	}
	c.leases = getter.Leases(cfg.Namespace)
	return c, nil
}

func (c *client) get(ctx context.Context) (record, error) {
	r, err := c.attempt(ctx, func(ctx context.Context) (*coordinationv1.Lease, error) {
		return c.leases.Get(ctx, c.name, metav1.GetOptions{})
	})
	if apierrors.IsNotFound(err) {
		return record{}, nil
	}
	return r, c.explain("get", err)
}

func (c *client) create(ctx context.Context, lease *coordinationv1.Lease) (record, error) {
	verb := "create"
	r, err := c.attempt(ctx, func(ctx context.Context) (*coordinationv1.Lease, error) {
		stored, postErr := c.leases.Create(ctx, lease, metav1.CreateOptions{})
		if !apierrors.IsForbidden(postErr) {
			return stored, postErr
		}
		// A rule with resourceNames never matches a POST, whose URL has no name.
		// A PUT creates too, and without a resourceVersion it cannot overwrite.
		stored, err := c.leases.Update(ctx, lease, metav1.UpdateOptions{})
		switch {
		case apierrors.IsForbidden(err) && strings.Contains(err.Error(), "cannot update"):
			verb = "update" // Whether create is missing too shows only once that is granted.
		case apierrors.IsForbidden(err):
			return nil, postErr
		case apierrors.IsInvalid(err) && apierrors.HasStatusCause(err, metav1.CauseTypeFieldValueInvalid):
			return nil, errStale
		}
		return stored, err
	})
	if apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) {
		err = errStale
	}
	return r, c.explain(verb, err)
}

func (c *client) update(ctx context.Context, lease *coordinationv1.Lease) (record, error) {
	r, err := c.attempt(ctx, func(ctx context.Context) (*coordinationv1.Lease, error) {
		return c.leases.Update(ctx, lease, metav1.UpdateOptions{})
	})
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		err = errStale
	}
	return r, c.explain("update", err)
}

// watch starts from whatever the server has cached: that is never too old to
// resume from, and the elector orders what it receives by version anyway.
func (c *client) watch(ctx context.Context, lifetime time.Duration) (watch.Interface, error) {
	w, err := c.leases.Watch(ctx, metav1.ListOptions{
		FieldSelector:   fields.OneTermEqualSelector("metadata.name", c.name).String(),
		ResourceVersion: "0",
		TimeoutSeconds:  new(int64(lifetime / time.Second)),
	})
	return w, c.explain("watch", err)
}

func (c *client) attempt(ctx context.Context, request func(context.Context) (*coordinationv1.Lease, error)) (record, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	lease, err := request(ctx)
	if err == nil {
		return recordOf(lease), nil
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		// HTTP/2 would reset only the stream, and reuse a dead connection for 45s.
		c.disconnect()
	}
	return record{}, err
}

// explain names the request that failed, and for a 403 the rule that allows it.
func (c *client) explain(verb string, err error) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsForbidden(err) && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return fmt.Errorf("%s Lease %s/%s: needs the verb %q, as in the rule "+
			"{apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [%s], verbs: [get, create, update, watch]}: %w",
			verb, c.namespace, c.name, verb, c.name, err)
	}
	return fmt.Errorf("%s Lease %s/%s: %w", verb, c.namespace, c.name, err)
}
