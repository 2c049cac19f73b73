package fakehcloud

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud/schema"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
)

// newRoutes returns handlers that are called with the lock held.
func (c *Cloud) newRoutes() *http.ServeMux {
	mux := http.NewServeMux()
	for pattern, handle := range map[string]func(*http.Request) *reply{
		"GET /v1/floating_ips":         c.listIPs,
		"POST /v1/floating_ips":        c.createIP,
		"GET /v1/floating_ips/{id}":    c.withIP(showIP),
		"PUT /v1/floating_ips/{id}":    c.withIP(c.updateIP),
		"DELETE /v1/floating_ips/{id}": c.withIP(c.deleteIP),

		"POST /v1/floating_ips/{id}/actions/assign":            c.withIP(c.assign),
		"POST /v1/floating_ips/{id}/actions/unassign":          c.withIP(c.unassign),
		"POST /v1/floating_ips/{id}/actions/change_protection": c.withIP(c.protect),

		"GET /v1/floating_ips/actions":      c.listActions,
		"GET /v1/floating_ips/{id}/actions": c.listActions,
		"GET /v1/actions":                   c.listActions,
		"GET /v1/actions/{id}":              c.showAction,
		"GET /v1/servers":                   c.listServers,
		"GET /v1/servers/{id}":              c.showServer,
		"/":                                 func(*http.Request) *reply { return notFound("route") },
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { c.write(w, handle(r)) })
	}
	return mux
}

func notFound(what string) *reply { return refuse(http.StatusNotFound, "not_found", what+" not found") }

func pathID(r *http.Request) int64 {
	id, _ := strconv.ParseInt(r.PathValue("id"), 10, 64) // Nothing has the id 0.
	return id
}

func (c *Cloud) withIP(handle func(*http.Request, *schema.FloatingIP) *reply) func(*http.Request) *reply {
	return func(r *http.Request) *reply {
		if ip := c.ips[pathID(r)]; ip != nil {
			return handle(r, ip)
		}
		return notFound("floating IP")
	}
}

func showIP(_ *http.Request, ip *schema.FloatingIP) *reply {
	return &reply{http.StatusOK, object{"floating_ip": ip}}
}

func (c *Cloud) listIPs(r *http.Request) *reply {
	query := r.URL.Query()
	selector, err := labels.Parse(query.Get("label_selector")) // Hetzner's syntax is that of Kubernetes.
	if err != nil {
		return c.invalid("label_selector", "invalid label selector")
	}
	var ips []*schema.FloatingIP
	for _, id := range slices.Sorted(maps.Keys(c.ips)) {
		if ip := c.ips[id]; selector.Matches(labels.Set(ip.Labels)) && cmp.Or(query.Get("name"), ip.Name) == ip.Name {
			ips = append(ips, ip)
		}
	}
	if strings.HasSuffix(query.Get("sort"), ":desc") {
		slices.Reverse(ips)
	}
	return paginate(r, "floating_ips", ips)
}

func (c *Cloud) checkMetadata(id int64, name string, set map[string]string) *reply {
	for key, value := range set {
		if validation.IsQualifiedName(key) != nil || validation.IsValidLabelValue(value) != nil || strings.HasPrefix(key, "hetzner.cloud/") {
			return c.invalid("labels", "invalid label")
		}
	}
	if c.quirks.StrictNames && validation.IsValidLabelValue(name) != nil {
		return c.invalid("name", "invalid name")
	}
	for _, ip := range c.ips {
		if ip.Name == name && ip.ID != id {
			return c.refuseField(http.StatusConflict, "uniqueness_error", "name", "name is already used")
		}
	}
	return nil
}

func valueOf[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}

func (c *Cloud) createIP(r *http.Request) *reply {
	req, refusal := decode[schema.FloatingIPCreateRequest](r)
	location := valueOf(req.HomeLocation)
	if refusal == nil && req.Server != nil {
		if s := c.servers[*req.Server]; s != nil {
			location = cmp.Or(location, s.location)
		}
		refusal = c.checkServer(*req.Server, 0, zones[location])
	}
	switch refusal = cmp.Or(refusal, c.checkMetadata(0, valueOf(req.Name), valueOf(req.Labels))); {
	case refusal != nil:
		return refusal
	case req.Type != "ipv4" && req.Type != "ipv6":
		return c.invalid("type", "invalid type")
	case zones[location] == "":
		return c.invalid("home_location", "invalid location")
	case c.quota > 0 && len(c.ips) >= c.quota:
		return c.refuseField(http.StatusForbidden, "resource_limit_exceeded", "floating_ip_limit", "floating IP limit exceeded")
	}
	n := uint16(c.lastID)
	address := fmt.Sprintf("198.18.%d.%d", n>>8, n&0xff)
	if req.Type == "ipv6" {
		address = fmt.Sprintf("2001:db8:ffff:%x::/64", n)
	}
	ip := c.addIP(address, valueOf(req.Name), location, valueOf(req.Labels))
	ip.Description = req.Description
	body := object{"floating_ip": ip}
	if req.Server != nil {
		body["action"] = c.start("assign_floating_ip", ip, req.Server).body["action"]
	} else if !c.quirks.OmitAbsentAction {
		body["action"] = nil
	}
	return &reply{http.StatusCreated, body}
}

func (c *Cloud) updateIP(r *http.Request, ip *schema.FloatingIP) *reply {
	req, refusal := decode[schema.FloatingIPUpdateRequest](r)
	if refusal = cmp.Or(refusal, c.checkMetadata(ip.ID, req.Name, valueOf(req.Labels))); refusal != nil {
		return refusal
	}
	if ip.Name = cmp.Or(req.Name, ip.Name); req.Labels != nil {
		ip.Labels = *req.Labels
	}
	if req.Description != "" {
		ip.Description = &req.Description
	}
	return showIP(r, ip)
}

func (c *Cloud) deleteIP(_ *http.Request, ip *schema.FloatingIP) *reply {
	switch locked := c.checkLocks(ip.ID, valueOf(ip.Server)); {
	case locked != nil:
		return locked
	case ip.Server != nil && (!ip.Protection.Delete || c.quirks.AssignedBeatsGuard):
		return refuse(http.StatusUnprocessableEntity, "must_be_unassigned", "floating IP must be unassigned")
	case ip.Protection.Delete:
		return refuse(http.StatusLocked, "protected", "floating IP is protected")
	}
	delete(c.ips, ip.ID)
	return &reply{status: http.StatusNoContent}
}

func (c *Cloud) checkLocks(ip, server int64) *reply {
	for _, a := range c.running {
		if c.quirks.Lock != LockServer && a.ip == ip ||
			c.quirks.Lock != LockIP && server != 0 && server == valueOf(cmp.Or(a.to, a.from)) {
			return refuse(http.StatusLocked, "locked", "an action is already running")
		}
	}
	return nil
}

// checkServer says why a server cannot take an address, if it cannot.
func (c *Cloud) checkServer(id, ip int64, zone string) *reply {
	held := 0
	for _, other := range c.ips {
		if valueOf(other.Server) == id && other.ID != ip {
			held++
		}
	}
	switch s := c.servers[id]; {
	case s == nil && c.quirks.MissingIsInvalid:
		return c.invalid("server", "server not found")
	case s == nil:
		return notFound("server")
	case zones[s.location] != zone && !c.quirks.AnyZone:
		return c.invalid("server", "server is in another network zone")
	case s.noPrimaryIP && c.quirks.NeedsPrimaryIP:
		return refuse(http.StatusUnprocessableEntity, "service_error", "server has no primary IP")
	case held >= maxPerServer && !c.unlimited:
		return c.refuseField(http.StatusForbidden, "resource_limit_exceeded", "floating_ips_per_server", "server has too many floating IPs")
	}
	return c.checkLocks(ip, id)
}

func (c *Cloud) assign(r *http.Request, ip *schema.FloatingIP) *reply {
	req, refusal := decode[schema.FloatingIPActionAssignRequest](r)
	if refusal = cmp.Or(refusal, c.checkServer(req.Server, ip.ID, ip.HomeLocation.NetworkZone)); refusal != nil {
		return refusal
	}
	if c.quirks.RefuseSameServer && valueOf(ip.Server) == req.Server {
		return refuse(http.StatusUnprocessableEntity, "floating_ip_assigned", "floating IP is already assigned")
	}
	return c.start("assign_floating_ip", ip, &req.Server)
}

func (c *Cloud) unassign(_ *http.Request, ip *schema.FloatingIP) *reply {
	if locked := c.checkLocks(ip.ID, valueOf(ip.Server)); locked != nil {
		return locked
	}
	if ip.Server == nil {
		return refuse(http.StatusUnprocessableEntity, "service_error", "the request could not be served")
	}
	return c.start("unassign_floating_ip", ip, nil)
}

func (c *Cloud) protect(r *http.Request, ip *schema.FloatingIP) *reply {
	req, refusal := decode[schema.FloatingIPActionChangeProtectionRequest](r)
	if refusal = cmp.Or(refusal, c.checkLocks(ip.ID, 0)); refusal != nil {
		return refusal
	}
	ip.Protection.Delete = valueOf(req.Delete)
	return c.start("change_protection", ip, ip.Server)
}

func (c *Cloud) start(command string, ip *schema.FloatingIP, to *int64) *reply {
	a := &action{ip: ip.ID, from: ip.Server, to: to, fails: c.failNext[ip.ID], Action: schema.Action{
		ID: c.newID(), Command: command, Status: "running", Started: time.Now(),
		Resources: []schema.ActionResourceReference{{ID: ip.ID, Type: "floating_ip"}},
	}}
	if server := cmp.Or(to, ip.Server); server != nil {
		a.Resources = append(a.Resources, schema.ActionResourceReference{ID: *server, Type: "server"})
	}
	delete(c.failNext, ip.ID)
	if c.actions, c.running = append(c.actions, a), append(c.running, a); c.quirks.EarlyServer {
		ip.Server = to
	}
	return &reply{http.StatusCreated, object{"action": a.Action}}
}

func (c *Cloud) listActions(r *http.Request) *reply {
	query := r.URL.Query()
	if r.URL.Path == "/v1/actions" && !query.Has("id") {
		return refuse(http.StatusGone, "deprecated_api_endpoint", "this endpoint has been removed")
	}
	allows := func(name, value string) bool { return !query.Has(name) || slices.Contains(query[name], value) }
	var actions []schema.Action
	for _, a := range c.actions {
		if allows("id", strconv.FormatInt(a.ID, 10)) && allows("status", a.Status) && cmp.Or(pathID(r), a.ip) == a.ip {
			actions = append(actions, a.Action)
		}
	}
	return paginate(r, "actions", actions)
}

func (c *Cloud) showAction(r *http.Request) *reply {
	if i := slices.IndexFunc(c.actions, func(a *action) bool { return a.ID == pathID(r) }); i >= 0 {
		return &reply{http.StatusOK, object{"action": c.actions[i].Action}}
	}
	return notFound("action")
}

func (c *Cloud) describe(id int64) object {
	return object{"id": id, "name": c.servers[id].name, "status": "running", "location": locate(c.servers[id].location)}
}

func (c *Cloud) listServers(r *http.Request) *reply {
	name := r.URL.Query().Get("name")
	var servers []object
	for _, id := range slices.Sorted(maps.Keys(c.servers)) {
		if name == "" || name == c.servers[id].name {
			servers = append(servers, c.describe(id))
		}
	}
	if name != "" && servers == nil && c.quirks.UnknownNameNotFound {
		return notFound("server")
	}
	return paginate(r, "servers", servers)
}

func (c *Cloud) showServer(r *http.Request) *reply {
	if c.servers[pathID(r)] == nil {
		return notFound("server")
	}
	return &reply{http.StatusOK, object{"server": c.describe(pathID(r))}}
}
