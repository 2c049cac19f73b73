package main

import (
	"encoding/json"
	"net/http"
	"path"
	"strconv"
	"time"

	"github.com/keelson/keelson/examples/internal/akash"
)

// routes serves the provider, whose client has two connections and never closes
// a body. A reply that it does not read to the end costs it a connection for good.
// So every body is empty, or one JSON value of known length with nothing after it:
// no redirects, and none of net/http's plain-text errors.
func (a *app) routes() http.Handler {
	mux := http.NewServeMux()
	get := func(pattern string, handle func(http.ResponseWriter, *http.Request, *session)) {
		mux.Handle("GET "+pattern, a.gated(handle))
		mux.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Allow", "GET, HEAD")
			w.WriteHeader(http.StatusMethodNotAllowed)
		})
	}
	mux.Handle("/health", a.gated(func(http.ResponseWriter, *http.Request, *session) {}))
	get("/usage", func(w http.ResponseWriter, _ *http.Request, s *session) {
		last := a.usageReader.last.Load()
		snapshot(w, last.at, last.usage(s.view))
	})
	get("/ip-lease-status/{owner}/{dseq}/{gseq}/{oseq}", a.serveStatus)
	get("/state", func(w http.ResponseWriter, _ *http.Request, s *session) { snapshot(w, time.Now(), s.state()) })
	get("/ignored-leases", func(w http.ResponseWriter, _ *http.Request, s *session) {
		snapshot(w, time.Now(), s.failingLeases(a.failureLimit, a.entryLimit))
	})
	get("/version", func(w http.ResponseWriter, _ *http.Request, _ *session) { reply(w, http.StatusOK, buildVersion()) })
	mux.HandleFunc("/barrier", func(w http.ResponseWriter, _ *http.Request) { snapshot(w, time.Now(), a.diagnosis()) })
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNotFound) })

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Older providers ask for "//health", which the mux would redirect.
		r = r.Clone(r.Context())
		r.URL.Path, r.URL.RawPath = path.Clean("/"+r.URL.Path), ""
		mux.ServeHTTP(w, r)
	})
}

// gated answers an empty 503 while the barrier is closed.
func (a *app) gated(handle func(http.ResponseWriter, *http.Request, *session)) http.Handler {
	return a.deps.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s := a.session.Load(); s != nil {
			handle(w, r, s)
		} else { // The barrier is about to close.
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
}

func (a *app) serveStatus(w http.ResponseWriter, r *http.Request, s *session) {
	lease, err := akash.ParseLeaseID(r.PathValue("owner"), r.PathValue("dseq"), r.PathValue("gseq"), r.PathValue("oseq"), a.provider)
	if err != nil {
		w.WriteHeader(http.StatusNotFound)
	} else if ports := s.status(lease); len(ports) == 0 {
		w.WriteHeader(http.StatusNoContent)
	} else {
		reply(w, http.StatusOK, ports)
	}
}

func snapshot[T any](w http.ResponseWriter, at time.Time, value T) {
	w.Header().Set("Cache-Control", "no-cache, max-age=0")
	w.Header().Set("Last-Modified", at.UTC().Format(http.TimeFormat))
	reply(w, http.StatusOK, value)
}

func reply[T any](w http.ResponseWriter, status int, value T) {
	body, err := json.Marshal(value)
	if err != nil {
		status, body = http.StatusInternalServerError, []byte(`{"Error":"the reply cannot be encoded","Code":-1}`)
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // The client has gone.
}
