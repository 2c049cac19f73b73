package requeuetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
)

// A run that goes beyond either of these never goes quiet.
const (
	maxChanges = 200  // writes that count as a change
	maxWrites  = 2000 // with those that are refused or change nothing
)

// An injector records the writes of one run, and gives them their faults.
type injector struct {
	plan   plan
	ignore func(*http.Request) bool
	abort  context.CancelCauseFunc // ends the run

	mu       sync.Mutex // guards what follows, and every write and attempt
	current  *attempt   // the reconcile in progress, if any
	writes   []*write
	held     []heldWrite
	changes  int
	replies  map[string]string // to the last write that was accepted, by method and URL
	segments map[string]bool   // of every path that a reconcile has asked for
}

// A write is one request, and what came of it.
type write struct {
	number       int
	method, path string
	body         string // of a POST
	fault        fault
	outcome      string // for the story
	reached      bool   // the server has answered it
	changed      bool   // the server accepted it, and it may have changed something
}

// A heldWrite has been given up by its sender, and is still on its way.
type heldWrite struct {
	*write
	req  *http.Request
	body []byte
	next http.RoundTripper
}

func (in *injector) wrap(next http.RoundTripper) http.RoundTripper {
	if next == nil {
		next = http.DefaultTransport
	}
	return transport{in, next}
}

type transport struct {
	*injector
	next http.RoundTripper
}

// WrappedRoundTripper lets client-go reach the transport underneath.
func (t transport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	w, term, err := t.admit(req)
	switch {
	case err != nil:
		closeBody(req)
		return nil, err
	case w == nil:
		return t.next.RoundTrip(req)
	}

	switch w.fault {
	case refused, conflict:
		closeBody(req)
		resp := refusal(req, w.fault)
		t.note(w, resp.Status+", and not applied")
		return resp, nil
	case termEndsBefore:
		closeBody(req)
		term.end(errTermEnded)
		t.note(w, "not sent")
		return nil, errTermEnded
	case appliedLate:
		t.note(w, "timed out, and is still on its way")
		return nil, t.hold(w, req)
	case replyLost:
		if resp, err := t.send(w, req, t.next); err == nil {
			resp.Body.Close()
		}
		return nil, errReset
	case termEndsAfter:
		defer term.end(errTermEnded)
	}
	return t.send(w, req, t.next)
}

// admit numbers a write, or returns nil for a request that is not the kit's business.
func (in *injector) admit(req *http.Request) (*write, *term, error) {
	counts, body := isWrite(req) && (in.ignore == nil || !in.ignore(req)), created(req)
	in.mu.Lock()
	defer in.mu.Unlock()
	a := in.current
	if a == nil {
		return nil, nil, nil
	}
	// The query is left out, as it may hold a secret.
	w := &write{number: len(in.writes) + 1, method: req.Method, path: req.URL.EscapedPath(), body: body, outcome: "no answer yet"}
	for segment := range strings.SplitSeq(w.path, "/") {
		in.segments[segment] = true
	}
	if !counts {
		return nil, nil, nil
	}
	if in.changes >= maxChanges || len(in.writes) >= maxWrites {
		in.abort(fmt.Errorf("it never goes quiet: it is still writing after %d writes\n"+
			"an update counts even if it changes nothing, so compare before you write, and compare lists as sets", len(in.writes)))
	}
	//mutant:false No write gets through after the term has ended, whatever its context.
	if err := a.term.Check(); err != nil {
		return nil, nil, err
	}
	w.fault = in.plan[w.number]
	in.writes, a.writes = append(in.writes, w), append(a.writes, w)
	return w, a.term, nil
}

// send passes a write on. It reads the whole reply, which the end of a term must not cut short.
func (in *injector) send(w *write, req *http.Request, next http.RoundTripper) (*http.Response, error) {
	resp, err := next.RoundTrip(req)
	var body []byte
	if err == nil && resp.Body != nil { // http.Client lets a mock leave it out.
		body, err = io.ReadAll(resp.Body)
		resp.Body.Close()
	}
	if err != nil {
		in.note(w, quote(err))
		return nil, err
	}
	resp.Body = io.NopCloser(bytes.NewReader(body))

	in.mu.Lock()
	defer in.mu.Unlock()
	w.outcome, w.reached, w.changed = statusText(resp.StatusCode), true, resp.StatusCode < http.StatusMultipleChoices
	if w.changed && isUnconditional(req) && in.isRepeat(req, string(body)) {
		w.outcome, w.changed = w.outcome+", with no change", false
	}
	if w.changed {
		in.changes++
	}
	return resp, nil
}

// isRepeat reports whether the last such request got the same reply. That has the object's
// resourceVersion, which any change raises. It is called with the lock held.
func (in *injector) isRepeat(req *http.Request, reply string) bool {
	if deletesCollection(req) { // This reply has the version of the whole store.
		reply = ""
	}
	key := req.Method + " " + req.URL.String()
	last, known := in.replies[key]
	in.replies[key] = reply
	return known && last == reply
}

func (in *injector) note(w *write, outcome string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	w.outcome = outcome
}

// hold keeps a write for [injector.applyHeld], and returns the error that its sender sees.
func (t transport) hold(w *write, req *http.Request) error {
	var body []byte
	if req.Body != nil {
		var err error
		if body, err = io.ReadAll(req.Body); err != nil {
			return errors.Join(err, req.Body.Close())
		}
		closeBody(req)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.held = append(t.held, heldWrite{w, req.Clone(req.Context()), body, t.next})
	return errTimeout
}

// applyHeld sends the writes that were held, and returns them with their outcomes.
func (in *injector) applyHeld(ctx context.Context) (arrived []write) {
	in.mu.Lock()
	held := in.held
	in.held = nil
	in.mu.Unlock()
	for _, h := range held {
		// A new request, since the old one has been cancelled, and not only through its context.
		req, err := http.NewRequestWithContext(ctx, h.req.Method, h.req.URL.String(), bytes.NewReader(h.body))
		late := *h.write
		if err == nil {
			req.Header, req.Host = h.req.Header, h.req.Host
			_, err = in.send(&late, req, h.next) //nolint:bodyclose // It is in memory.
		}
		if err != nil {
			late.outcome = quote(err)
		}
		arrived = append(arrived, late)
	}
	return arrived
}

// closeBody does what a RoundTripper must, even when it fails.
func closeBody(req *http.Request) {
	if req.Body != nil {
		req.Body.Close()
	}
}
