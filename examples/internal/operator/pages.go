package operator

import (
	"bytes"
	"io"
	"net/http"
	"strconv"
	"sync"
)

// maxPageBytes bounds what one page of a list takes, which is several times as much once it
// is decoded.
const maxPageBytes = 1 << 20

// A pageLimiter lowers the limit of a paged list until its pages fit maxPageBytes. A list's
// limit counts objects, and tenants decide how large those are.
type pageLimiter struct {
	next   http.RoundTripper
	limits sync.Map // by path, for those that have needed a lower one
}

func limitPages(next http.RoundTripper) http.RoundTripper { return &pageLimiter{next: next} }

func (p *pageLimiter) RoundTrip(req *http.Request) (*http.Response, error) {
	query := req.URL.Query()
	asked, _ := strconv.Atoi(query.Get("limit")) // Without one, the caller cannot continue a list.
	if req.Method != http.MethodGet || asked <= 1 || query.Has("watch") {
		return p.next.RoundTrip(req)
	}
	stored, _ := p.limits.Load(req.URL.Path)
	limit, lowered := stored.(int)
	if !lowered || limit > asked {
		limit = asked
	}
	for ; ; limit = max(limit/4, 1) {
		smaller := req.Clone(req.Context())
		query.Set("limit", strconv.Itoa(limit))
		smaller.URL.RawQuery = query.Encode()
		reply, err := p.next.RoundTrip(smaller)
		if err != nil || reply.StatusCode != http.StatusOK {
			return reply, err
		}
		var body bytes.Buffer
		if _, err := body.ReadFrom(io.LimitReader(reply.Body, maxPageBytes+1)); err != nil || body.Len() > maxPageBytes && limit > 1 {
			if _ = reply.Body.Close(); err != nil { // Nothing more is wanted of it.
				return nil, err
			}
			continue
		}
		if limit < asked { // Aim at three quarters, and grow by steps: the next objects may be larger.
			p.limits.Store(req.URL.Path, max(min(limit*maxPageBytes*3/4/max(body.Len(), 1), 4*limit), 1))
		} else {
			p.limits.Delete(req.URL.Path)
		}
		reply.Body = struct {
			io.Reader
			io.Closer
		}{io.MultiReader(&body, reply.Body), reply.Body}
		return reply, nil
	}
}
