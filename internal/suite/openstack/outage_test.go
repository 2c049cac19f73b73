package openstack

import (
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/keelson/keelson/internal/testing/process"
)

// Each write is the last thing that the cloud does before an outage, and its reply
// is lost. A run either outlasts that or exits 1, and the next one carries on.
func TestAnOutageAtEachWriteRepeatsNone(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	apply := "apply --external-network public --port 80 --member 10.0.0.11 --vip-port " + f.port()
	var mu sync.Mutex
	down := 0 // how many more requests fail
	f.interceptWith(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		mu.Lock()
		defer mu.Unlock()
		switch {
		case down > 0:
			down--
			http.Error(w, "no healthy upstream", http.StatusServiceUnavailable)
		case r.Method != http.MethodGet:
			down = 3
			next.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		default:
			next.ServeHTTP(w, r)
		}
	})
	untilDone := func(args string, writes int) {
		for failures := 0; ; failures++ {
			p := process.StartForTest(t, f.command(args))
			if status := p.ExitCode(); status == 0 {
				break
			} else if status != 1 || p.Count("503") == 0 && p.Count("EOF") == 0 || failures > 4*writes {
				t.Fatalf("exit status %d, after %d failures", status, failures)
			}
		}
		f.wantWrites(writes)
	}
	untilDone(apply, 6)
	f.wantOurs(1, 1)
	f.wantPorts("[{80 ACTIVE [] [10.0.0.11]}]")
	untilDone("delete", 2)
	f.wantOurs(0, 0)
}
