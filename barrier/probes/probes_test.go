package probes_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/barrier/probes"
	"github.com/keelson/keelson/internal/testing/apptest"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/leadertest"
	"github.com/keelson/keelson/leader/shard"
)

func get(handler http.Handler, path string) *httptest.ResponseRecorder {
	reply := httptest.NewRecorder()
	handler.ServeHTTP(reply, httptest.NewRequestWithContext(context.Background(), http.MethodGet, path, nil))
	return reply
}

func Example() {
	deps, err := barrier.New(barrier.Config{Logger: testenv.Quiet})
	if err != nil {
		log.Fatal(err)
	}
	handler := probes.Handler(probes.Config{Barrier: deps}) // Or probes.Serve(ctx, ":8081", config).
	fmt.Println(get(handler, "/healthz").Code, get(handler, "/readyz").Code)
	deps.Open()
	fmt.Println(get(handler, "/healthz").Code, get(handler, "/readyz").Code)
	// Output:
	// 200 503
	// 200 200
}

func TestOnlyWhatWillNotHealFailsAnElectorsProbes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := leadertest.NewServer().Client()
		elector, err := leader.New(leader.Config{Client: api, Namespace: "ns", Name: "lease", SkipCreateHold: true, Logger: testenv.Quiet})
		if err != nil {
			t.Fatal(err)
		}
		handler := probes.Handler(probes.Config{Elector: elector})
		expect := func(when string, live, ready int) {
			t.Helper()
			time.Sleep(time.Minute)
			if l, r := get(handler, "/livez"), get(handler, "/readyz/"); l.Code != live || r.Code != ready {
				t.Errorf("%s: %d %s, %d %s", when, l.Code, l.Body, r.Code, r.Body)
			}
		}
		api.Fail(errors.New("an outage"))
		testenv.Go(t, elector.Guard(func(context.Context) error { <-t.Context().Done(); return nil }))
		expect("in an outage", 200, 200)
		api.Heal()
		api.Forbid("get", "create", "update")
		expect("without permission", 200, 503)
		api.Heal()
		api.Forbid("watch")
		expect("leading without a watch", 200, 200)
		api.BlackHole()
		expect("with stuck work", 503, 200)
	})
}

func TestAMembersProbesAreLikeAnElectors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := leadertest.NewServer().Client()
		group, err := shard.New(shard.Config{Client: api, Namespace: "ns", Name: "lease", Logger: testenv.Quiet})
		if err != nil {
			t.Fatal(err)
		}
		handler := probes.Handler(probes.Config{Group: group})
		api.Forbid("patch")
		testenv.Go(t, group.Guard(func(context.Context) error { <-t.Context().Done(); return nil }))
		if time.Sleep(5 * time.Second); get(handler, "/livez").Code != 200 || get(handler, "/readyz").Code != 503 {
			t.Error("without permission it is dead, or ready")
		}
		if time.Sleep(time.Minute); get(handler, "/livez").Code != 503 {
			t.Error("it is live with stuck work")
		}
	})
}

func TestServe(t *testing.T) {
	address := apptest.Address(t)
	serving := testenv.Go(t, func(ctx context.Context) error {
		return probes.Serve(ctx, address, probes.Config{Other: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) })})
	})
	testenv.Eventually(t, "it is live", func() bool { return apptest.Get(t, address+"/healthz").Status == http.StatusOK })
	if got := apptest.Get(t, address+"/metrics").Status; got != http.StatusTeapot {
		t.Errorf("another path answers %d", got)
	}
	for taken, want := range map[string]string{address: "in use", "": "address is required"} {
		if err := probes.Serve(t.Context(), taken, probes.Config{}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if err := serving.Stop(); err != nil {
		t.Error(err)
	}
}
