package fakehcloud

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A Request is one that has reached the cloud.
type Request struct {
	At     time.Time
	Line   string // such as "POST /v1/floating_ips"
	Body   string
	Status int // 0 until it is answered
}

// A Fault makes one request fail. The zero value does not.
type Fault struct {
	Commit bool // it takes effect all the same
	Stall  bool // it is never answered; otherwise:
	Status int
	Code   string // without one, the reply has no body
}

// Intercept has f called for each request, without the cloud's lock. Nil undoes it.
func (c *Cloud) Intercept(f func(*http.Request) Fault) {
	defer c.lock()()
	c.intercept = f
}

// Requests returns those so far whose Line contains text.
func (c *Cloud) Requests(text string) []Request {
	defer c.lock()()
	return slices.DeleteFunc(slices.Clone(c.requests), func(r Request) bool { return !strings.Contains(r.Line, text) })
}

// RoundTrip answers a request in memory, whatever its host.
func (c *Cloud) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	w := httptest.NewRecorder()
	c.ServeHTTP(w, r.Clone(r.Context()))
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return w.Result(), nil
}

// ServeHTTP serves the API under /v1.
func (c *Cloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var body []byte
	if r.Body != nil {
		body, _ = io.ReadAll(r.Body) // A short one is a json_error.
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	unlock := c.lock()
	n, intercept := len(c.requests), c.intercept
	c.requests = append(c.requests, Request{At: time.Now(), Line: r.Method + " " + r.URL.Path, Body: string(body)})
	unlock()

	var fault Fault
	if intercept != nil {
		fault = intercept(r)
	}
	reply := c.settle(n, r, fault)
	if fault.Stall {
		<-r.Context().Done()
		return
	}
	maps.Copy(w.Header(), reply.Header())
	w.Header().Set("X-Correlation-Id", fmt.Sprintf("%016x", n))
	w.WriteHeader(reply.Code)
	_, _ = reply.Body.WriteTo(w) // The client may have left.
}

// settle answers the nth request and records its status in one step, so that a
// test which has seen the effect also finds the status.
func (c *Cloud) settle(n int, r *http.Request, fault Fault) *httptest.ResponseRecorder {
	defer c.lock()()
	reply := httptest.NewRecorder()
	if fault == (Fault{}) || fault.Commit {
		c.answer(reply, r)
	}
	switch {
	case fault.Stall:
		return nil
	case fault.Code != "":
		reply = httptest.NewRecorder()
		c.write(reply, refuse(fault.Status, fault.Code, "injected by the test"))
	case fault.Status != 0:
		reply = httptest.NewRecorder()
		reply.WriteHeader(fault.Status)
	}
	c.requests[n].Status = reply.Code
	return reply
}

func (c *Cloud) answer(w http.ResponseWriter, r *http.Request) {
	if given := r.Header.Get("Authorization"); given != "Bearer "+Token {
		message := "unable to authenticate"
		if c.quirks.QuoteToken {
			message += " " + given
		}
		c.write(w, refuse(http.StatusUnauthorized, "unauthorized", message))
		return
	}
	now := time.Now()
	c.bucket, c.filled = min(bucketSize, c.bucket+now.Sub(c.filled).Seconds()), now
	allowed := c.bucket >= 1
	if allowed && !c.unlimited {
		c.bucket--
	}
	w.Header().Set("RateLimit-Limit", strconv.Itoa(bucketSize))
	w.Header().Set("RateLimit-Remaining", strconv.Itoa(int(c.bucket)))
	w.Header().Set("RateLimit-Reset", strconv.FormatInt(now.Unix()+bucketSize-int64(c.bucket), 10))
	if allowed && c.readOnly && r.Method != http.MethodGet {
		refusal := refuse(http.StatusForbidden, "forbidden", "insufficient permissions for this request")
		if c.quirks.NoDetails { // The older form.
			refusal = refuse(http.StatusUnauthorized, "token_readonly", "the token is only allowed to perform GET requests")
		}
		c.write(w, refusal)
		return
	}
	if allowed {
		c.routes.ServeHTTP(w, r)
		return
	}
	message := "limit of 3600 requests per hour reached"
	if c.quirks.QuoteToken {
		message += " for " + Token[:32]
	}
	c.write(w, refuse(http.StatusTooManyRequests, "rate_limit_exceeded", message))
}

type (
	object = map[string]any
	reply  struct {
		status int
		body   object
	}
)

func refuse(status int, code, message string) *reply {
	return &reply{status, object{"error": object{"code": code, "message": message, "details": nil}}}
}

// refuseField names the field or the limit that is at fault.
func (c *Cloud) refuseField(status int, code, field, message string) *reply {
	details := object{"fields": []object{{"name": field, "messages": []string{message}}}}
	if code == "resource_limit_exceeded" {
		details = object{"limits": []object{{"name": field}}}
	}
	if c.quirks.NoDetails {
		details = object{}
	}
	return &reply{status, object{"error": object{"code": code, "message": message, "details": details}}}
}

func (c *Cloud) invalid(field, message string) *reply {
	return c.refuseField(http.StatusUnprocessableEntity, "invalid_input", field, message)
}

func (*Cloud) write(w http.ResponseWriter, r *reply) {
	if r.body == nil {
		w.WriteHeader(r.status)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(r.status)
	_ = json.NewEncoder(w).Encode(r.body) // It goes to memory.
}

func decode[T any](r *http.Request) (body T, refusal *reply) {
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
		return body, refuse(http.StatusBadRequest, "json_error", "invalid JSON")
	}
	return body, nil
}

// paginate answers with the page of items that the request asks for.
func paginate[T any](r *http.Request, key string, items []T) *reply {
	number := func(name string, fallback int) int {
		if n, err := strconv.Atoi(r.URL.Query().Get(name)); err == nil && n > 0 {
			return n
		}
		return fallback
	}
	page, size := number("page", 1), min(number("per_page", 25), 50)
	last := max(1, (len(items)+size-1)/size)
	paging := object{"page": page, "per_page": size, "previous_page": nil, "next_page": nil, "last_page": last, "total_entries": len(items)}
	if page > 1 {
		paging["previous_page"] = page - 1
	}
	if page < last {
		paging["next_page"] = page + 1
	}
	shown := append([]T{}, items[min((page-1)*size, len(items)):min(page*size, len(items))]...)
	return &reply{http.StatusOK, object{key: shown, "meta": object{"pagination": paging}}}
}
