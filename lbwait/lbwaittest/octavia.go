package lbwaittest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/lbwait"
)

// An Octavia is that service's HTTP API in memory, for code that uses gophercloud and package
// octavia. It has load balancers, listeners, pools, members and health monitors. It has no Keystone,
// no L7 policies and no pages, and a create makes one object, without children.
//
// It is an [http.Handler], and an [http.RoundTripper] that needs no socket, and so works inside
// [testing/synctest]. Any host will do, with the base path /v2.0/. The zero value is ready for use,
// and it is safe for concurrent use.
type Octavia struct {
	// Takes is how long each change is pending.
	Takes time.Duration

	mu         sync.Mutex
	objects    []*object
	made       int
	writes     int
	status     int
	breaks     int
	unanswered []time.Duration
	held       map[string]bool // by the load balancer's id
}

// A refusal is an error in Octavia's form.
type refusal struct {
	status int
	fault  string
}

func (r *refusal) Error() string { return r.fault }

func refuse(status int, format string, args ...any) error {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

// Writes returns how many requests other than GET have arrived, accepted or not.
func (o *Octavia) Writes() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.writes
}

// Fail answers every request with an HTTP status, and without effect. Fail(0) undoes it.
func (o *Octavia) Fail(status int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.status = status
}

// BreakNext makes the next write that is accepted end in ERROR. If it is to a child, the child is
// in ERROR with its new settings, and the load balancer is ACTIVE.
func (o *Octavia) BreakNext() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.breaks++
}

// Hold keeps a load balancer's changes pending, the one in progress included, until release is called.
func (o *Octavia) Hold(id string) (release func()) {
	set := func(held bool) {
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.settle(); o.held == nil {
			o.held = map[string]bool{}
		}
		o.held[strings.ToLower(id)] = held
	}
	set(true)
	return func() { set(false) }
}

// LoseReply makes the next write arrive, and its caller hang until its context ends.
func (o *Octavia) LoseReply() { o.CommitLate(0) }

// CommitLate is like [Octavia.LoseReply], except that the write arrives after delay, even if its
// caller has given up.
func (o *Octavia) CommitLate(delay time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.unanswered = append(o.unanswered, delay)
}

// RoundTrip serves a request in memory.
func (o *Octavia) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	if r.Body != nil {
		defer r.Body.Close()
	}
	if r.Context().Err() == nil {
		o.ServeHTTP(w, r)
	}
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	reply := w.Result()
	reply.Request = r
	return reply, nil
}

// ServeHTTP answers a request to Octavia's API.
func (o *Octavia) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var body []byte
	if r.Body != nil {
		body, _ = io.ReadAll(r.Body) // A short one is malformed.
	}
	o.mu.Lock()
	status, late, delay := o.status, false, time.Duration(0)
	if r.Method != http.MethodGet {
		if o.writes++; status == 0 && len(o.unanswered) > 0 {
			late, delay, o.unanswered = true, o.unanswered[0], o.unanswered[1:]
		}
	}
	o.mu.Unlock()

	switch {
	case status != 0:
		w.WriteHeader(status)
	case late:
		alarm.After(delay, func() { o.answer(httptest.NewRecorder(), r, body) })
		<-r.Context().Done()
	default:
		o.answer(w, r, body)
	}
}

func (o *Octavia) answer(w http.ResponseWriter, r *http.Request, body []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.settle()
	status, reply, err := o.route(r, body)
	var refused *refusal
	if errors.As(err, &refused) {
		status, reply = refused.status, fields{"faultcode": "Client", "faultstring": refused.fault, "debuginfo": nil}
	}
	w.Header().Set("Content-Type", "application/json")
	if w.WriteHeader(status); reply != nil {
		_ = json.NewEncoder(w).Encode(reply) // The client may have gone.
	}
}

func (o *Octavia) route(r *http.Request, body []byte) (status int, reply fields, err error) {
	_, path, _ := strings.Cut(r.URL.Path, "/lbaas/")
	parts := strings.Split(strings.TrimSuffix(path, "/"), "/")
	var parent *object
	if len(parts) > 2 && parts[0] == "pools" && parts[2] == "members" {
		if parent, err = o.find(pool, parts[1]); err != nil {
			return 0, nil, err
		}
		parts = parts[2:]
	}
	k := kind(strings.TrimSuffix(parts[0], "s"))
	if k.title() == "" || (k == member) != (parent != nil) {
		return 0, nil, refuse(http.StatusNotFound, "lbwaittest does not serve %s", r.URL.Path)
	}
	var sent struct {
		One  fields
		Many []fields
	}
	if len(body) > 0 {
		var envelope map[string]json.RawMessage
		if json.NewDecoder(bytes.NewReader(body)).Decode(&envelope) != nil ||
			json.Unmarshal(envelope[string(k)], &sent.One) != nil && json.Unmarshal(envelope[parts[0]], &sent.Many) != nil {
			return 0, nil, refuse(http.StatusBadRequest, "Missing argument: %q", k)
		}
	}

	switch {
	case len(parts) == 1 && r.Method == http.MethodGet:
		return http.StatusOK, fields{parts[0]: o.list(k, parent, r.URL.Query()), parts[0] + "_links": []fields{}}, nil
	case len(parts) == 1 && r.Method == http.MethodPost:
		created, err := o.create(k, parent, sent.One)
		return http.StatusCreated, fields{string(k): o.show(created)}, err
	case len(parts) == 1 && r.Method == http.MethodPut && k == member:
		return http.StatusAccepted, nil, o.setMembers(parent, sent.Many)
	case len(parts) == 1:
		return 0, nil, refuse(http.StatusMethodNotAllowed, "lbwaittest does not serve %s %s", r.Method, r.URL.Path)
	}
	found, err := o.find(k, parts[1])
	switch {
	case err != nil:
		return 0, nil, err
	case len(parts) == 3 && k == loadBalancerKind && strings.HasPrefix(parts[2], "status"):
		return http.StatusOK, fields{"statuses": fields{"loadbalancer": o.statusTree(found)}}, nil
	case len(parts) > 2:
		return 0, nil, refuse(http.StatusNotFound, "lbwaittest does not serve %s", r.URL.Path)
	case r.Method == http.MethodPut:
		err = o.update(found, sent.One)
	case r.Method == http.MethodDelete:
		return http.StatusNoContent, nil, o.delete(found, strings.EqualFold(r.URL.Query().Get("cascade"), "true"))
	}
	return http.StatusOK, fields{string(k): o.show(found)}, err
}

func (o *Octavia) find(k kind, id string) (*object, error) {
	if i := slices.IndexFunc(o.objects, func(x *object) bool { return x.kind == k && strings.EqualFold(x.id, id) }); i >= 0 {
		return o.objects[i], nil
	}
	return nil, refuse(http.StatusNotFound, "%s %s not found.", k.title(), id)
}

// settle ends the changes whose time has come. It is called with the lock held, as is all that
// reads or changes objects.
func (o *Octavia) settle() {
	for _, x := range o.objects {
		if x.after != "" && !time.Now().Before(x.until) && !o.held[x.root.id] {
			x.status, x.after = cmp.Or(map[lbwait.State]string{lbwait.StateGone: deleted}[x.after], string(x.after)), ""
		}
	}
	o.objects = slices.DeleteFunc(o.objects, func(x *object) bool {
		return x.status == deleted || x.root.status == deleted || x.pool != nil && x.pool.status == deleted
	})
}
