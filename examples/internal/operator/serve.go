package operator

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/keelson/keelson/examples/internal/cli"
)

// CheckAddress refuses a flag that is neither empty nor an address to listen on.
func CheckAddress(flag, address string) error {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if address != "" && err != nil {
		return cli.Usagef("%s: %q is not an address such as :8080 or 127.0.0.1:8080", flag, address)
	}
	return nil
}

// Serve returns a function that serves HTTP until its context ends, and then gives
// requests five seconds to finish. Errors name the flag.
func Serve(flag, address string, handler http.Handler) Func {
	return func(ctx context.Context) error {
		server := &http.Server{Addr: address, Handler: handler, ReadHeaderTimeout: 10 * time.Second, MaxHeaderBytes: 64 << 10}
		failed := make(chan error, 1)
		go func() { failed <- server.ListenAndServe() }()
		select {
		case err := <-failed:
			return fmt.Errorf("%s: %w", flag, err)
		case <-ctx.Done():
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		if server.Shutdown(ctx) != nil {
			return server.Close()
		}
		return nil
	}
}

// Probe answers 200, or 503 with the reason.
func Probe(check func(*http.Request) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := check(r); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
}
