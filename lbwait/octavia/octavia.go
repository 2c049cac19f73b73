// Package octavia adapts OpenStack Octavia to package lbwait.
//
// Make your changes with a client that has no RetryFunc: gophercloud offers that
// every method, and so can repeat a create that has already happened.
package octavia

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"

	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/internal/openstackutil"
	"github.com/keelson/keelson/lbwait"
)

// A Provider implements [lbwait.Provider]. It is safe for concurrent use.
type Provider struct{ client *gophercloud.ServiceClient }

// New returns a provider that uses a client from openstack.NewLoadBalancerV2.
func New(client *gophercloud.ServiceClient) (*Provider, error) {
	if client == nil || client.ProviderClient == nil {
		return nil, errors.New("octavia: a client is required")
	}
	return &Provider{client}, nil
}

// State reads the load balancer's provisioning_status. Its operating_status says
// whether members answer, and plays no part.
func (p *Provider) State(ctx context.Context, id string) (lbwait.State, error) {
	id, err := openstackutil.ID(id)
	if err != nil {
		return "", err
	}
	lb, err := loadbalancers.Get(ctx, p.client, id).Extract()
	switch code, _ := openstackutil.Reply(err); {
	case gone(err):
		return lbwait.StateGone, nil
	case code == http.StatusForbidden:
		return "", errclass.Terminal(err)
	case err != nil:
		return "", p.explain(err)
	case lb == nil || lb.ProvisioningStatus == "":
		return "", errors.New("the reply has no provisioning_status")
	}
	return stateOf(lb.ProvisioningStatus), nil
}

func (p *Provider) explain(err error) error {
	return cmp.Or(openstackutil.Unauthorized(p.client, err), err)
}

func stateOf(status string) lbwait.State {
	switch strings.ToUpper(status) {
	case "ACTIVE":
		return lbwait.StateActive
	case "ERROR":
		return lbwait.StateError
	case "PENDING_DELETE":
		return lbwait.StateDeleting
	case "DELETED":
		return lbwait.StateGone
	}
	return lbwait.StatePending
}

// Octavia's errors have no type, so only the text tells a busy 409 from a duplicate.
var busyFault = regexp.MustCompile(`is immutable and cannot be updated|^Invalid state \w+ of loadbalancer resource`)

// Busy reports whether err is Octavia's 409 for a load balancer that is not active.
func (*Provider) Busy(err error) bool {
	return busyFault.MatchString(fault(err, http.StatusConflict))
}

// A refusal names a pool or an L7 policy if it was for one of their children.
var (
	busyChild  = regexp.MustCompile(`^(Pool|L7Policy) (\S+) is immutable`)
	childPaths = map[string]string{"pool": "pools", "l7policy": "l7policies"}
)

// Blocked returns a [*ChildError] if a busy refusal names a child that is in ERROR. Octavia
// gives the same answer then, although its load balancer is ACTIVE and waiting cannot help.
func (p *Provider) Blocked(ctx context.Context, refusal error) error {
	named := busyChild.FindStringSubmatch(fault(refusal, http.StatusConflict))
	if named == nil {
		return nil
	}
	kind := strings.ToLower(named[1])
	id, err := openstackutil.ID(named[2])
	var reply map[string]node
	if err == nil {
		_, err = p.client.Get(ctx, p.client.ServiceURL("lbaas", childPaths[kind], id), &reply, nil) //nolint:bodyclose // gophercloud does.
	}
	if status := reply[kind].Status; err == nil && stateOf(status) == lbwait.StateError {
		return &ChildError{Kind: kind, ID: id, Status: status}
	}
	return nil // If it cannot be read, the next refusal asks again.
}

// gone reports whether err is Octavia's own 404. A proxy's does not count, or Delete
// could report a deletion that never happened.
func gone(err error) bool {
	return strings.Contains(strings.ToLower(fault(err, http.StatusNotFound)), "not found")
}

// fault returns Octavia's message, if err is a reply of its with the given code.
func fault(err error, want int) string {
	var reply struct{ Faultstring string }
	if code, body := openstackutil.Reply(err); code != want || json.Unmarshal(body, &reply) != nil {
		return ""
	}
	return reply.Faultstring
}

// A ChildError reports a part of a load balancer that is not ACTIVE. It matches
// [lbwait.ErrPending] unless its Status is ERROR. It is never terminal: another
// update of the child can fix it.
type ChildError struct {
	Kind   string // listener, pool, healthmonitor, member or l7policy
	ID     string
	Status string // its provisioning_status
}

// Error names the child and its status.
func (e *ChildError) Error() string { return fmt.Sprintf("%s %q is %q", e.Kind, e.ID, e.Status) }

// Is lets [errors.Is] find [lbwait.ErrPending].
func (e *ChildError) Is(target error) bool {
	return target == lbwait.ErrPending && stateOf(e.Status) != lbwait.StateError
}

// A node is one object in Octavia's status tree.
type node struct {
	ID                        string
	Status                    string `json:"provisioning_status"`
	Listeners, Pools, Members []node
	Monitor                   *node `json:"health_monitor"`
}

// CheckChildren returns a [*ChildError] for each child that is not ACTIVE, joined.
// Call it after a change: when one fails, Octavia puts the child in ERROR, keeps
// its new settings, and makes the load balancer ACTIVE all the same.
//
// It reads the status tree, which leaves out L7 policies, and pools that no
// listener uses.
func (p *Provider) CheckChildren(ctx context.Context, id string) error {
	id, err := openstackutil.ID(id)
	if err != nil {
		return err
	}
	var tree struct{ Statuses struct{ LoadBalancer node } }
	switch err = loadbalancers.GetStatuses(ctx, p.client, id).ExtractInto(&tree); {
	case gone(err):
		err = lbwait.ErrGone
	case err != nil:
		err = p.explain(err)
	case tree.Statuses.LoadBalancer.ID == "":
		err = errors.New("the reply has no status tree")
	default:
		err = errors.Join(inactive(nil, tree.Statuses.LoadBalancer)...)
	}
	if err != nil {
		return fmt.Errorf("load balancer %q: %w", id, err)
	}
	return nil
}

func inactive(found []error, parent node) []error {
	visit := func(kind string, children ...node) {
		for _, child := range children {
			if state := stateOf(child.Status); child.ID != "" && state != lbwait.StateActive && state != lbwait.StateGone {
				found = append(found, &ChildError{Kind: kind, ID: child.ID, Status: child.Status})
			}
			found = inactive(found, child)
		}
	}
	visit("listener", parent.Listeners...)
	visit("pool", parent.Pools...)
	if parent.Monitor != nil {
		visit("healthmonitor", *parent.Monitor)
	}
	visit("member", parent.Members...)
	return found
}
