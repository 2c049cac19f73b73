package main

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/examples/internal/reaper"
)

func TestAKeyInTheNodesURLIsNeverPrinted(t *testing.T) {
	overTransports(t, func(r *rig) {
		r.nodeURL = serve(r, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			w.WriteHeader(http.StatusNotFound)
			fmt.Fprintf(w, `{"code": 404, "message": "no route %s", "error": {"message": "no route %[1]s"}}`, req.URL.Path)
		})) + "/SECRETKEY"
		for _, res := range []*result{r.apply(1).says("no route"), r.apply(2, r.nodeURL).says("needs --node")} {
			if strings.Contains(res.Stderr, "SECRETKEY") {
				r.Error(res.Stderr)
			}
		}
	})
}

func TestNodeURLIsUsedAsGivenAndAWitnessMustBeAnother(t *testing.T) {
	t.Parallel()
	r := newRig(t, "node", "v1beta5")
	mux := http.NewServeMux()
	mux.Handle("/rpc/", r.node)
	r.nodeURL = serve(t, mux) + "/rpc/"
	r.apply(0)
	r.apply(2, "--witness-node", r.nodeURL).says("another node")
	r.apply(2, "--witness-node", "tcp"+r.nodeURL[len("http"):]).says("another node")
	r.apply(2, "--witness-node=").says("is empty")
}

func TestDiscoveryThatFailsHalfWayHidesNoKind(t *testing.T) {
	t.Parallel()
	r := newRig(t, "node", "v1beta5")
	id := r.lease(1, closed)
	var discoveries atomic.Int32
	r.intercept(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		if req.URL.Path == "/apis/akash.network/v2beta2" && discoveries.Add(1) > 1 {
			http.NotFound(w, req)
			return
		}
		server.ServeHTTP(w, req)
	})
	r.apply(1)
	r.intact(id)
}

func TestABrokenWebhookUsesUpNoLimitAndAQuickerProviderIsNoDoubt(t *testing.T) {
	t.Parallel()
	r := newRig(t, "node", "v1beta5")
	later := closed
	later.ClosedOn++
	refused, raced := r.lease(1, closed), r.lease(2, later)
	r.intercept(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		switch {
		case req.Method != http.MethodDelete:
		case strings.Contains(req.URL.Path, refused.Namespace()):
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusInternalServerError)
			fmt.Fprint(w, `{"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": "InternalError", "message": "failed calling webhook", "code": 500}`)
			return
		case req.URL.Path == "/api/v1/namespaces/"+raced.Namespace():
			if err := r.resource(reaper.Namespace).Delete(req.Context(), raced.Namespace(), metav1.DeleteOptions{}); err != nil {
				t.Error(err)
			}
		}
		server.ServeHTTP(w, req)
	})
	r.apply(1, "--max-deletions=1").rules(reaper.Failed, refused).rules(reaper.Removed, raced)
}
