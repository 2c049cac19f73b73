package openstack

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/keelson/keelson/internal/openstackutil"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/lbwait"
	"github.com/keelson/keelson/lbwait/lbwaittest"
	"github.com/keelson/keelson/lbwait/octavia"
)

// TestOctaviaContract holds lbwaittest.Octavia to what Octavia's HTTP API does.
func TestOctaviaContract(t *testing.T) {
	t.Run("lbwaittest", func(t *testing.T) {
		fake := &lbwaittest.Octavia{Takes: 10 * time.Millisecond}
		(&contract{
			t: t, api: serve(t, fake), project: "project", subnet: "subnet",
			hold: fake.Hold, breakNext: func() func() { fake.BreakNext(); return func() {} },
		}).run()
	})
	t.Run("Octavia", func(t *testing.T) {
		f := newFixture(t)
		(&contract{
			t: t, api: f.api, project: f.project, subnet: servers.env["SUBNET_ID"],
			hold: func(id string) func() { return hold(t, id) }, breakNext: func() func() { return breakDriver(t) },
		}).run()
	})
}

type contract struct {
	t               *testing.T
	api             *gophercloud.ServiceClient
	project, subnet string
	hold            func(lb string) (release func())
	breakNext       func() (undo func())

	ids []string // placeholders such as $lb, each followed by its id
}

// An object has the fields of Octavia's replies that the contract looks at.
type object struct {
	ID, Address        string
	Status             string   `json:"provisioning_status"`
	Project            string   `json:"project_id"`
	Ranges             []string `json:"allowed_cidrs"`
	DefaultPool        string   `json:"default_pool_id"`
	Monitor            string   `json:"healthmonitor_id"`
	Listeners, Members []struct{ ID string }
	LoadBalancers      []struct{ ID string }
}

func (c *contract) expand(text string) string { return strings.NewReplacer(c.ids...).Replace(text) }

// call checks the status, and that the reply has the text. It returns the objects in the reply.
func (c *contract) call(request, body string, status int, text string) (objects []object) {
	c.t.Helper()
	method, path, _ := strings.Cut(c.expand(request), " ")
	var raw json.RawMessage
	opts := &gophercloud.RequestOpts{OkCodes: []int{status}}
	if body != "" {
		opts.JSONBody = json.RawMessage(c.expand(body))
	}
	if status != http.StatusAccepted && status != http.StatusNoContent {
		opts.JSONResponse = &raw
	}
	if _, err := c.api.Request(c.t.Context(), method, c.api.ServiceURL("lbaas", path), opts); err != nil { //nolint:bodyclose // gophercloud does.
		code, reply := openstackutil.Reply(err)
		c.t.Fatalf("%s %s: got %d %s, want %d", request, body, code, reply, status)
	}
	if !strings.Contains(string(raw), c.expand(text)) {
		c.t.Fatalf("%s %s: got %s, want %q", request, body, raw, c.expand(text))
	}
	var envelope map[string]json.RawMessage
	_ = json.Unmarshal(raw, &envelope) // There may be none.
	for key, value := range envelope {
		var one object
		if json.Unmarshal(value, &one) == nil && one.ID != "" {
			return []object{one}
		} else if !strings.HasSuffix(key, "_links") && json.Unmarshal(value, &objects) == nil && len(objects) > 0 {
			return objects
		}
	}
	return nil
}

func (c *contract) create(name, path, body string) {
	c.t.Helper()
	made := c.call("POST "+path, body, http.StatusCreated, "PENDING_CREATE")[0]
	c.ids = append(c.ids, name, made.ID)
}

func (c *contract) get(path string) object {
	c.t.Helper()
	return c.call("GET "+path, "", http.StatusOK, "")[0]
}

func (c *contract) await(want lbwait.State) {
	c.t.Helper()
	provider, err := octavia.New(c.api)
	must(c.t, err)
	must(c.t, testenv.Poll(context.Background(), 50*time.Millisecond, testenv.Timeout, func() bool {
		state, err := provider.State(c.t.Context(), c.expand("$lb"))
		must(c.t, err)
		return state == want
	}))
}

func (c *contract) equal(got, want string) {
	c.t.Helper()
	if got != c.expand(want) {
		c.t.Fatalf("got %s, want %s", got, c.expand(want))
	}
}

const (
	listenerBody = `{"listener": {"loadbalancer_id": "$lb", "protocol": "TCP", "protocol_port": 80, "allowed_cidrs": ["192.0.2.0/24", "10.0.0.0/8"]}}`
	poolBody     = `{"pool": {"listener_id": "$listener", "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN"}}`
	memberBody   = `{"member": {"address": "10.0.0.11", "protocol_port": 80}}`
	monitorBody  = `{"healthmonitor": {"pool_id": "$pool", "type": "TCP", "delay": 10, "timeout": 5, "max_retries": 3}}`
)

func (c *contract) run() {
	c.ids = []string{"$project", c.project, "$subnet", c.subnet}
	c.create("$lb", "loadbalancers", `{"loadbalancer": {"description": "the contract", "project_id": "$project", "vip_subnet_id": "$subnet"}}`)
	c.await(lbwait.StateActive)
	c.call("GET loadbalancers?description=THE+CONTRACT&project_id=$project", "", 200, "$lb")
	c.call("GET loadbalancers/"+strings.ToUpper(c.expand("$lb")), "", 200, "$lb")
	c.call("GET loadbalancers/"+missingID, "", 404, "not found")

	c.whilePending()
	c.children()
	c.failures()

	c.call("DELETE loadbalancers/$lb", "", 400, "it has children")
	c.call("DELETE loadbalancers/$lb?cascade=true", "", 204, "")
	c.await(lbwait.StateGone)
	c.call("GET pools/$pool", "", 404, "not found")
	c.call("DELETE loadbalancers/$lb", "", 404, "not found")
	c.equal(fmt.Sprint(c.call("GET loadbalancers?description=the+contract", "", 200, "")), "[]")
}

func (c *contract) whilePending() {
	release := c.hold(c.expand("$lb"))
	c.create("$listener", "listeners", listenerBody)
	c.equal(c.get("loadbalancers/$lb").Status, "PENDING_UPDATE")
	c.call("POST pools", poolBody, 409, "Load Balancer $lb is immutable")
	c.call("PUT listeners/$listener", `{"listener": {"name": "n"}}`, 409, "is immutable")
	c.call("PUT loadbalancers/$lb", `{"loadbalancer": {"name": "n"}}`, 409, "Invalid state PENDING_UPDATE")
	c.call("DELETE loadbalancers/$lb?cascade=true", "", 409, "Invalid state PENDING_UPDATE")
	release()
	c.await(lbwait.StateActive)
}

func (c *contract) children() {
	for _, child := range [][4]string{
		{"$pool", "pools", poolBody, "already has a default pool"},
		{"$member", "pools/$pool/members", memberBody, "already using ip"},
		{"$monitor", "healthmonitors", monitorBody, "already has a health monitor"},
	} {
		c.create(child[0], child[1], child[2])
		c.await(lbwait.StateActive)
		c.call("POST "+child[1], child[2], 409, child[3])
	}
	c.call("POST listeners", listenerBody, 409, "Another Listener")
	listener, pool := c.get("listeners?loadbalancer_id=$lb"), c.get("pools?loadbalancer_id=$lb")
	c.equal(fmt.Sprint(listener.Ranges, listener.LoadBalancers, listener.DefaultPool), "[10.0.0.0/8 192.0.2.0/24] [{$lb}]$pool")
	c.equal(fmt.Sprint(pool.Members, pool.LoadBalancers, pool.Monitor+" "+pool.Project), "[{$member}] [{$lb}]$monitor $project")

	c.call("PUT pools/$pool/members", `{"members": [{"address": "10.0.0.11", "protocol_port": 80}, {"address": "10.0.0.12", "protocol_port": 80}]}`, 202, "")
	c.await(lbwait.StateActive)
	c.equal(fmt.Sprint(len(c.call("GET pools/$pool/members", "", 200, "$member"))), "2")
	c.call("PUT pools/$pool/members", `{"members": [{"address": "10.0.0.12", "protocol_port": 80}]}`, 202, "")
	c.await(lbwait.StateActive)
	left := c.call("GET pools/$pool/members", "", 200, "")
	c.equal(fmt.Sprint(len(left), " ", left[0].Address, " ", left[0].Status), "1 10.0.0.12 ACTIVE")
}

func (c *contract) failures() {
	undo := c.breakNext()
	c.call("PUT pools/$pool", `{"pool": {"name": "kept"}}`, 200, "PENDING_UPDATE")
	c.await(lbwait.StateActive)
	undo()
	c.equal(c.call("GET pools/$pool", "", 200, "kept")[0].Status, "ERROR")
	c.call("GET loadbalancers/$lb/status", "", 200, "ERROR")
	c.call("POST pools/$pool/members", memberBody, 409, "Pool $pool is immutable")
	c.call("PUT pools/$pool", `{"pool": {"name": "kept"}}`, 200, "PENDING_UPDATE")
	c.await(lbwait.StateActive)
	c.equal(c.get("pools/$pool").Status, "ACTIVE")

	c.call("DELETE listeners/$listener", "", 204, "")
	c.await(lbwait.StateActive)
	c.equal(fmt.Sprint(c.get("loadbalancers/$lb").Listeners, c.get("pools/$pool").Status), "[]ACTIVE")
}
