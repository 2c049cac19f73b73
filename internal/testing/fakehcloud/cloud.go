// Package fakehcloud is a stateful fake of the parts of Hetzner Cloud's API that
// concern floating IPs: pages, label selectors, actions, locks, the rate limit and
// the error codes. It follows the published specification, and has never been
// compared with the real API. What that leaves open is a switch in [Quirks].
package fakehcloud

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"k8s.io/utils/ptr"

	"github.com/hetznercloud/hcloud-go/v2/hcloud/schema"
)

// Token is the only token that a cloud accepts.
const Token = "fAkEt0kEnQ7xW2mZ9pL4vB8nC3kJ6hG1dS5aY0uT7rE2wI9oP4lM8zX3cV6bN1qH"

// A Lock says what a running action locks.
type Lock int

// The possible scopes of a lock.
const (
	LockIP Lock = iota
	LockServer
	LockBoth
)

// Quirks are the behaviours that Hetzner does not document, or on which sources differ.
type Quirks struct {
	Lock                Lock
	EarlyServer         bool // an address shows its new server while the action is still running
	RefuseSameServer    bool // assigning to the holder is floating_ip_assigned
	AssignedBeatsGuard  bool // deleting a protected and assigned address is must_be_unassigned
	MissingIsInvalid    bool // naming a missing server is invalid_input instead of not_found
	AnyZone             bool // a server may be in another network zone
	NeedsPrimaryIP      bool // a server without a primary IP of the family is refused
	StrictNames         bool // names have at most 63 characters, as label values do, and default to the address
	NoDetails           bool // errors have no details
	QuoteToken          bool // a 429 quotes half of the token
	OmitAbsentAction    bool // a create without a server has no "action" instead of a null one
	UnknownNameNotFound bool // listing servers by an unknown name is a 404
	ActionTime          time.Duration
}

// Variants has each switch in each of its positions.
var Variants = map[string]Quirks{
	"lenient": {AnyZone: true},
	"strict": {
		Lock: LockBoth, EarlyServer: true, RefuseSameServer: true, AssignedBeatsGuard: true, MissingIsInvalid: true, NeedsPrimaryIP: true,
		StrictNames: true, NoDetails: true, QuoteToken: true, OmitAbsentAction: true, UnknownNameNotFound: true, ActionTime: 300 * time.Millisecond,
	},
	"server-locks": {Lock: LockServer, RefuseSameServer: true, ActionTime: 100 * time.Millisecond},
}

const (
	bucketSize   = 3600
	maxPerServer = 20
)

var zones = map[string]string{"fsn1": "eu-central", "nbg1": "eu-central", "hel1": "eu-central", "ash": "us-east", "hil": "us-west", "sin": "ap-southeast"}

// A Cloud is one project. It is an [http.Handler], and also an [http.RoundTripper]
// that needs no socket and so works inside [testing/synctest].
type Cloud struct {
	quirks Quirks
	routes *http.ServeMux

	mu        sync.Mutex
	lastID    int64
	ips       map[int64]*schema.FloatingIP
	servers   map[int64]*server
	actions   []*action
	running   []*action      // those that have not finished
	held      map[int64]bool // addresses whose actions do not end
	failNext  map[int64]bool // addresses whose next action fails
	quota     int
	unlimited bool
	readOnly  bool
	bucket    float64
	filled    time.Time
	requests  []Request
	intercept func(*http.Request) Fault
}

type server struct {
	name, location string
	noPrimaryIP    bool
}

type action struct {
	schema.Action
	ip       int64
	from, to *int64
	fails    bool
}

// New returns a project with no addresses and no servers.
func New(quirks Quirks) *Cloud {
	c := &Cloud{
		quirks: quirks, lastID: 1 << 32, // Ids do not fit 32 bits.
		ips: map[int64]*schema.FloatingIP{}, servers: map[int64]*server{}, held: map[int64]bool{}, failNext: map[int64]bool{},
		bucket: bucketSize, filled: time.Now(),
	}
	c.routes = c.newRoutes()
	return c
}

// lock also ends the actions that are due, so the fake needs no timers.
func (c *Cloud) lock() (unlock func()) {
	c.mu.Lock()
	for _, a := range c.running {
		if c.held[a.ip] || time.Since(a.Started) < c.quirks.ActionTime {
			continue
		}
		a.Status, a.Progress, a.Finished = "success", 100, ptr.To(time.Now())
		holder := a.to
		if a.fails {
			a.Status, a.Error, holder = "error", &schema.ActionError{Code: "action_failed", Message: "Action failed"}, a.from
		}
		if ip := c.ips[a.ip]; ip != nil && a.Command != "change_protection" && (holder == nil || c.servers[*holder] != nil) {
			ip.Server = holder
		}
	}
	c.running = slices.DeleteFunc(c.running, func(a *action) bool { return a.Finished != nil })
	return c.mu.Unlock
}

func (c *Cloud) newID() int64 {
	c.lastID++
	return c.lastID
}

// AddServer adds a server at a location such as "fsn1", and returns its id.
func (c *Cloud) AddServer(name, location string) int64 {
	defer c.lock()()
	id := c.newID()
	c.servers[id] = &server{name: name, location: location}
	return id
}

// RemovePrimaryIPs leaves a server without public addresses of its own.
func (c *Cloud) RemovePrimaryIPs(id int64) {
	defer c.lock()()
	c.servers[id].noPrimaryIP = true
}

// DeleteServer deletes a server. Its addresses survive, unassigned.
func (c *Cloud) DeleteServer(id int64) {
	defer c.lock()()
	delete(c.servers, id)
	for _, ip := range c.ips {
		if ip.Server != nil && *ip.Server == id {
			ip.Server = nil
		}
	}
}

// AddIP adds an unassigned address in fsn1, such as "203.0.113.1" or
// "2001:db8::/64", as a person would. It returns its id.
func (c *Cloud) AddIP(address string, labels map[string]string) int64 {
	defer c.lock()()
	return c.addIP(address, "", "fsn1", labels).ID
}

// Edit changes an address at once, with no action.
func (c *Cloud) Edit(id int64, edit func(*schema.FloatingIP)) {
	defer c.lock()()
	edit(c.ips[id])
}

// IPs returns all addresses, by rising id.
func (c *Cloud) IPs() (ips []schema.FloatingIP) {
	defer c.lock()()
	for _, id := range slices.Sorted(maps.Keys(c.ips)) {
		ips = append(ips, *c.ips[id])
	}
	return ips
}

// Holder returns the name of the server that an address routes to, or "". While an
// action runs, that is still the old one.
func (c *Cloud) Holder(id int64) string {
	defer c.lock()()
	holder := c.ips[id].Server
	if i := slices.IndexFunc(c.running, func(a *action) bool { return a.ip == id }); i >= 0 {
		holder = c.running[i].from
	}
	if holder == nil || c.servers[*holder] == nil {
		return ""
	}
	return c.servers[*holder].name
}

// Hold keeps an address's actions running until release is called.
func (c *Cloud) Hold(id int64) (release func()) {
	defer c.lock()()
	c.held[id] = true
	return func() {
		defer c.lock()()
		delete(c.held, id)
	}
}

// FailNextAction makes an address's next action end in an error.
func (c *Cloud) FailNextAction(id int64) {
	defer c.lock()()
	c.failNext[id] = true
}

// SetQuota limits the number of addresses. Zero is no limit.
func (c *Cloud) SetQuota(n int) {
	defer c.lock()()
	c.quota = n
}

// SetReadOnly says whether the token may only read.
func (c *Cloud) SetReadOnly(readOnly bool) {
	defer c.lock()()
	c.readOnly = readOnly
}

// LiftLimits removes the rate limit, and the limit on a server's addresses.
func (c *Cloud) LiftLimits() {
	defer c.lock()()
	c.unlimited = true
}

// DrainBucket uses up the project's requests. They come back at one a second.
func (c *Cloud) DrainBucket() {
	defer c.lock()()
	c.bucket, c.filled = 0, time.Now()
}

func (c *Cloud) addIP(address, name, location string, labels map[string]string) *schema.FloatingIP {
	ip := &schema.FloatingIP{
		ID: c.newID(), Name: name, IP: address, Type: "ipv4", Created: time.Now().UTC().Truncate(time.Second),
		HomeLocation: locate(location), Labels: map[string]string{}, DNSPtr: []schema.FloatingIPDNSPtr{},
	}
	maps.Copy(ip.Labels, labels)
	if slices.Contains([]byte(address), ':') {
		ip.Type = "ipv6"
	}
	if name == "" {
		if ip.Name = fmt.Sprint("floating-ip-", ip.ID); c.quirks.StrictNames {
			ip.Name = address
		}
	}
	c.ips[ip.ID] = ip
	return ip
}

func locate(name string) schema.Location {
	return schema.Location{ID: int64(1 + slices.Index(slices.Sorted(maps.Keys(zones)), name)), Name: name, NetworkZone: zones[name]}
}
