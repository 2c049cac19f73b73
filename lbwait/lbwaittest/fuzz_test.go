package lbwaittest_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/keelson/keelson/lbwait/lbwaittest"
)

// FuzzOctavia checks that any body gets an answer in JSON, on a load balancer that has a pool.
func FuzzOctavia(f *testing.F) {
	f.Add(uint8(0), `{"loadbalancer":{"vip_subnet_id":"private"}}`)
	f.Add(uint8(2), `{"listener":{"loadbalancer_id":"LB","protocol":"TCP","protocol_port":80,"allowed_cidrs":["10.0.0.0/8",1]}}`)
	f.Add(uint8(4), `{"member":{"address":"10.0.0.1","protocol_port":"x"}}`)
	f.Add(uint8(5), `{"members":[null,{}]}`)
	f.Fuzz(func(t *testing.T, route uint8, body string) {
		var octavia lbwaittest.Octavia
		send := func(line, body string) (id string) {
			method, path, _ := strings.Cut(line, " ")
			w := httptest.NewRecorder()
			octavia.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), method, "/v2.0/lbaas/"+path, strings.NewReader(body)))
			if w.Code >= http.StatusInternalServerError || w.Body.Len() > 0 && !json.Valid(w.Body.Bytes()) {
				t.Fatalf("%s with %s gives %d %s", line, body, w.Code, w.Body)
			}
			var reply map[string]struct{ ID string }
			_ = json.Unmarshal(w.Body.Bytes(), &reply) // A refusal has no id.
			return reply["loadbalancer"].ID + reply["pool"].ID
		}
		lb := send("POST loadbalancers", `{"loadbalancer":{"vip_subnet_id":"private"}}`)
		pool := send("POST pools", `{"pool":{"loadbalancer_id":"`+lb+`","protocol":"TCP","lb_algorithm":"ROUND_ROBIN"}}`)
		if pool == "" {
			t.Fatal("there is no pool")
		}
		routes := []string{
			"POST loadbalancers", "PUT loadbalancers/" + lb, "POST listeners", "PUT pools/" + pool,
			"POST pools/" + pool + "/members", "PUT pools/" + pool + "/members", "POST healthmonitors",
		}
		send(routes[int(route)%len(routes)], strings.NewReplacer("LB", lb, "POOL", pool).Replace(body))
		send("GET loadbalancers/"+lb, "")
	})
}
