package leader

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	typedv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
)

// errStale means that a write lost a race. That is no fault: read again.
var errStale = errors.New("the Lease changed since it was read")

// A client makes the elector's requests, each with a deadline. One goroutine at a
// time may read or write, and another may watch.
type client struct {
	cfg     *Config
	current atomic.Pointer[connection]
	spare   *connection // has no socket, except while requests are slow; see hedge.go
}

func newClient(cfg *Config) (*client, error) {
	first, err := newConnection(cfg)
	if err != nil {
		return nil, err
	}
	c := &client{cfg: cfg}
	c.current.Store(first)
	c.spare, err = newConnection(cfg)
	return c, err
}

func (c *client) disconnect() {
	c.current.Load().close()
	c.spare.close()
}

func (c *client) get(ctx context.Context) (record, error) {
	return c.hedge(ctx, c.sendGet, c.sendGet)
}

func (c *client) create(ctx context.Context, lease *coordinationv1.Lease) (record, error) {
	return c.write(ctx, lease, c.sendCreate)
}

func (c *client) update(ctx context.Context, lease *coordinationv1.Lease) (record, error) {
	return c.write(ctx, lease, c.sendUpdate)
}

func (c *client) sendGet(ctx context.Context, conn *connection) (record, error) {
	r, err := conn.send(ctx, func(ctx context.Context, leases typedv1.LeaseInterface) (*coordinationv1.Lease, error) {
		return leases.Get(ctx, c.cfg.Name, metav1.GetOptions{})
	})
	if apierrors.IsNotFound(err) {
		return record{}, nil
	}
	return r, c.explain("get", err)
}

func (c *client) sendCreate(ctx context.Context, conn *connection, lease *coordinationv1.Lease) (record, error) {
	r, err := conn.send(ctx, func(ctx context.Context, leases typedv1.LeaseInterface) (*coordinationv1.Lease, error) {
		stored, postErr := leases.Create(ctx, lease, metav1.CreateOptions{})
		if !apierrors.IsForbidden(postErr) {
			return stored, postErr
		}
		// A rule with resourceNames never matches a POST, whose URL has no name.
		// A PUT creates too, and without a resourceVersion it cannot overwrite.
		stored, err := leases.Update(ctx, lease, metav1.UpdateOptions{})
		switch {
		case apierrors.IsForbidden(err) && (missingVerb(postErr) == "" || givesNoReason(err)):
			return nil, postErr
		case lacksVersion(err):
			return nil, errStale
		}
		return stored, err
	})
	if apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) {
		err = errStale
	}
	return r, c.explain("create", err)
}

func (c *client) sendUpdate(ctx context.Context, conn *connection, lease *coordinationv1.Lease) (record, error) {
	r, err := conn.send(ctx, func(ctx context.Context, leases typedv1.LeaseInterface) (*coordinationv1.Lease, error) {
		return leases.Update(ctx, lease, metav1.UpdateOptions{})
	})
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		err = errStale
	}
	return r, c.explain("update", err)
}

func (c *client) watch(ctx context.Context, cancel context.CancelFunc) (watch.Interface, error) {
	w, err := c.watchOne(ctx, cancel, c.cfg.Name, c.current.Load().leases.Watch)
	return w, c.explain("watch", err)
}

// watchOne opens a watch on the named object, and cancels ctx if that takes too long.
// It starts from whatever the server has cached: that is never too old to resume from, and
// nothing that reads it depends on its first event being new.
func (c *client) watchOne(
	ctx context.Context, cancel context.CancelFunc, name string, open func(context.Context, metav1.ListOptions) (watch.Interface, error),
) (watch.Interface, error) {
	defer time.AfterFunc(c.cfg.requestTimeout(), cancel).Stop()
	return unlessStuck(c.cfg, func() (watch.Interface, error) {
		return withRetryAfter(ctx, func(ctx context.Context) (watch.Interface, error) {
			return open(ctx, metav1.ListOptions{
				FieldSelector:   fields.OneTermEqualSelector("metadata.name", name).String(),
				ResourceVersion: "0",
				TimeoutSeconds:  pointerTo(int64(watchLifetime / time.Second)),
			})
		})
	})
}

// explain names the request that failed, and the RBAC rule if that is what it lacks.
func (c *client) explain(verb string, err error) error {
	if err == nil {
		return nil
	}
	if missing := missingVerb(err); missing != "" {
		verbs := "get, create, update, watch"
		if missing == "patch" {
			verbs += ", patch"
		}
		err = fmt.Errorf("needs the verb %q, as in the rule {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [%s], verbs: [%s]}: %w",
			missing, c.cfg.Name, verbs, err)
	}
	return fmt.Errorf("%s Lease %s/%s: %w", verb, c.cfg.Namespace, c.cfg.Name, err)
}

// Quotas and admission policies answer 403 too. Only the words tell the authorizer's apart.
var unauthorized = regexp.MustCompile(`is forbidden: User ".*" cannot ([a-z]+) resource "`)

// missingVerb returns the verb that the authorizer refused, or "" if it did not.
func missingVerb(err error) string {
	if !apierrors.IsForbidden(err) {
		return ""
	}
	if match := unauthorized.FindStringSubmatch(err.Error()); match != nil {
		return match[1]
	}
	return ""
}

// lacksVersion recognises the 422 for a PUT that would create, when the Lease exists.
func lacksVersion(err error) bool {
	cause, _ := apierrors.StatusCause(err, metav1.CauseTypeFieldValueInvalid)
	return apierrors.IsInvalid(err) && cause.Field == "metadata.resourceVersion"
}

// givesNoReason recognises the 403 for a PUT that would create, without the verb create.
func givesNoReason(err error) bool { return strings.HasSuffix(err.Error(), "is forbidden: ") }
