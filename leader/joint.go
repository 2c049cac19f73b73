package leader

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/keelson/keelson/internal/joint"
)

// This file is what an elector does differently as a member of a group; see package joint.

// startJoint gives the campaign's Protocol what it needs for this Run.
func (c *campaign) startJoint() {
	c.joint.Start(joint.Host{
		LeaseDuration: c.cfg.LeaseDuration, RenewDeadline: c.cfg.RenewDeadline, RetryPeriod: c.cfg.RetryPeriod,
		StopTimeout: c.cfg.StopTimeout, SkipCreateHold: c.cfg.SkipCreateHold, Log: c.log, Notify: c.slotsChanged.Call,
	})
}

// performJointly is perform for the writes of a member.
func (c *campaign) performJointly(ctx context.Context, a action) error {
	seconds, pod := c.cfg.publishedSeconds(), c.announcement.process.Load()
	switch a {
	case actCreate:
		lease := created(c.cfg.Namespace, c.cfg.Name, c.joint.NewHolder(), seconds, time.Now())
		c.joint.Found(lease, c.view.holdLength(time.Now()), pod)
		return c.write(ctx, c.client.create, lease)
	case actAcquire:
		lease := c.view.acquired(c.joint.NewHolder(), seconds, time.Now())
		setHolderPod(lease, nil)
		c.joint.Found(lease, 0, pod)
		return c.write(ctx, c.client.update, lease)
	case actJoin:
		return c.patch(ctx, joint.Join)
	case actRelease:
		return c.patch(ctx, joint.Leave)
	default:
		return c.renewJointly(ctx)
	}
}

func (c *campaign) renewJointly(ctx context.Context) error {
	goal := joint.Stay
	//mutant:false Writes that keep losing to other members' cost no membership.
	if c.sent.After(c.wrote) && time.Since(c.wrote) >= c.cfg.renewInterval() {
		goal = joint.Renew
	}
	err := c.patch(ctx, goal)
	if !errors.Is(err, errStale) { // A lost race is routine here.
		c.noteRenewal(err)
	}
	if err == nil {
		c.joint.Acknowledged(c.view.version)
	}
	return err
}

func (c *campaign) patch(ctx context.Context, goal joint.Goal) error {
	w := c.joint.Write(goal, c.announcement.process.Load())
	body := c.view.patchOf(w, time.Now())
	return c.send(ctx, func(ctx context.Context) (record, error) {
		return c.client.conditional(ctx,
			func(ctx context.Context, conn *connection) (record, error) {
				return c.client.sendPatch(ctx, conn, body)
			},
			func(r record) bool { return r.isResultOfPatch(w) }, func(r record) bool { return r.isBasisOfPatch(w) })
	})
}

// checkPatch finds out whether a member may patch, while a plain elector still holds the Lease. A
// missing permission then fails readiness and stops the roll, instead of showing when it is over.
func (c *campaign) checkPatch(ctx context.Context) {
	//mutant:true A missing verb shows before the old leader has gone.
	if c.joint == nil || c.mayPatch || c.group.Joint || c.view.holder() == "" || c.stale || time.Since(c.patchChecked) < c.cfg.LeaseDuration {
		return
	}
	body, _ := json.Marshal([]operation{op("test", "/metadata/uid", "")}) // It always encodes, and never applies.
	_, err := c.client.conditional(ctx,
		func(ctx context.Context, conn *connection) (record, error) {
			return c.client.sendPatch(ctx, conn, body)
		},
		func(record) bool { return false }, func(record) bool { return false })
	if c.patchChecked, c.mayPatch = time.Now(), errors.Is(err, errStale) && !errors.Is(err, errSuperseded); c.mayPatch {
		c.report(&c.writeErr, nil)
	} else if missingVerb(err) != "" {
		c.report(&c.writeErr, err)
	}
}

func (c *client) sendPatch(ctx context.Context, conn *connection, body []byte) (record, error) {
	r, err := conn.send(ctx, func(ctx context.Context, leases typedv1.LeaseInterface) (*coordinationv1.Lease, error) {
		return leases.Patch(ctx, c.cfg.Name, types.JSONPatchType, body, metav1.PatchOptions{})
	})
	if failedTest(err) || apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		err = errStale
	}
	return r, c.explain("patch", err)
}

// failedTest recognises the 422 for a patch that does not apply. Admission policies answer
// 422 too, but with a reason of their own.
func failedTest(err error) bool {
	return apierrors.IsInvalid(err) && strings.HasPrefix(err.Error(), "the server rejected our request")
}

// An operation is one of a JSON patch, as in RFC 6902.
type operation struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value,omitempty"`
}

func op[Value string | int](name, path string, value Value) operation {
	text, _ := json.Marshal(value) // These types always encode.
	return operation{name, path, text}
}

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

func annotationPath(key string) string { return "/metadata/annotations/" + pointerEscaper.Replace(key) }

// patchOf returns w as a JSON patch, which also renews the Lease for other electors to see.
func (r record) patchOf(w joint.Write, now time.Time) []byte {
	ops := []operation{op("test", "/metadata/uid", string(w.UID)), op("test", "/spec/holderIdentity", w.Holder)}
	for _, key := range slices.Sorted(maps.Keys(w.Expect)) {
		ops = append(ops, op("test", annotationPath(key), w.Expect[key]))
	}
	for _, key := range slices.Sorted(maps.Keys(w.Set)) {
		ops = append(ops, op("add", annotationPath(key), w.Set[key]))
	}
	for _, key := range w.Remove {
		ops = append(ops, operation{Op: "remove", Path: annotationPath(key)})
	}
	stamp := stampOf(r.renewTime(now))
	ops = append(ops, op("add", "/spec/renewTime", stamp), op("add", annotationPath(stampKey), stamp))
	//mutant:false A plain elector can tell that a group's hold is over.
	if w.Opens {
		ops = append(ops, op("add", "/spec/leaseTransitions", int(r.nextTransitions())))
	}
	if w.Release {
		ops = append(ops,
			op("add", "/spec/holderIdentity", ""), op("add", "/spec/acquireTime", stamp), op("add", "/spec/leaseDurationSeconds", releasedSeconds))
	}
	body, _ := json.Marshal(ops) // So do these.
	return body
}

// isResultOfPatch reports whether w has landed in r. Other members may have written since.
func (r record) isResultOfPatch(w joint.Write) bool {
	return r.uid() == w.UID && (w.Release || r.holder() == w.Holder) && r.lease.Annotations[w.Entry] == w.Set[w.Entry]
}

// isBasisOfPatch reports whether w still applies to r.
func (r record) isBasisOfPatch(w joint.Write) bool {
	if r.uid() != w.UID || r.holder() != w.Holder {
		return false
	}
	for key, want := range w.Expect {
		if r.lease.Annotations[key] != want {
			return false
		}
	}
	return true
}
