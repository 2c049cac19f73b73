// Package probes serves a pod's liveness and readiness from its barrier and its elector.
//
// A replica is ready while its barrier is open, whether or not it leads: a standby that
// was not would stall every rollout. It is live unless only a restart can help it.
package probes

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/shard"
)

// Config says what the probes report. Every field may be nil.
type Config struct {
	// Barrier fails readiness while it is closed, and liveness as its Live does.
	Barrier *barrier.Barrier

	// Elector fails readiness while it is forbidden to use its Lease, and so can never
	// lead, and liveness as its Live does. An outage of the API server fails neither.
	Elector *leader.Elector

	// Group does for a member of a group what Elector does for an elector.
	Group *shard.Group

	// Other answers all other paths, such as /metrics.
	Other http.Handler
}

const (
	headerTimeout   = 10 * time.Second
	maxHeaderBytes  = 64 << 10
	shutdownTimeout = 5 * time.Second
)

// Serve serves [Handler] on a TCP address, such as ":8081", until ctx ends. It then gives
// requests 5s to finish, and returns nil. A request's headers may take 10s and 64 KiB.
func Serve(ctx context.Context, address string, cfg Config) error {
	if address == "" {
		return errors.New("probes: an address is required, such as :8081")
	}
	server := &http.Server{Addr: address, Handler: Handler(cfg), ReadHeaderTimeout: headerTimeout, MaxHeaderBytes: maxHeaderBytes}
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	defer func() { <-failed }() // Until then it may be about to listen.
	if server.Shutdown(ctx) != nil {
		return server.Close()
	}
	return nil
}

// Handler answers /healthz and /livez with liveness, and /readyz with readiness: 200, or
// 503 with the reason.
func Handler(cfg Config) http.Handler {
	probes := map[string]func(*http.Request) error{
		"/healthz": cfg.live, "/livez": cfg.live, "/readyz": cfg.ready,
		"/healthz/": cfg.live, "/livez/": cfg.live, "/readyz/": cfg.ready,
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		probe := probes[r.URL.Path]
		switch {
		case probe == nil && cfg.Other != nil:
			cfg.Other.ServeHTTP(w, r)
		case probe == nil:
			http.NotFound(w, r)
		default:
			if err := probe(r); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
			fmt.Fprintln(w, "ok")
		}
	})
}

func (c Config) live(r *http.Request) (err error) {
	if c.Barrier != nil {
		err = c.Barrier.Live(r)
	}
	if c.Elector != nil {
		err = errors.Join(err, c.Elector.Live(r))
	}
	if c.Group != nil {
		err = errors.Join(err, c.Group.Live(r))
	}
	return err
}

func (c Config) ready(r *http.Request) (err error) {
	if c.Barrier != nil {
		err = c.Barrier.Ready(r)
	}
	if c.Elector != nil {
		err = errors.Join(err, ifForbidden(c.Elector.Status().Err))
	}
	if c.Group != nil {
		err = errors.Join(err, ifForbidden(c.Group.Status().Err))
	}
	return err
}

func ifForbidden(err error) error {
	if apierrors.IsForbidden(err) {
		return err
	}
	return nil
}
