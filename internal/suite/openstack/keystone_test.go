package openstack

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/keelson/keelson/internal/testing/process"
)

const password = "correct-horse"

// fakeKeystone guards the real servers. A token expires at the first write made
// with it, so that every write gets a 401 and a new login.
func (f *fixture) fakeKeystone() (logins *atomic.Int32) {
	logins = new(atomic.Int32)
	var expired, writes atomic.Int32
	f.interceptWith(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		w.Header().Set("Content-Type", "application/json")
		switch token := logins.Load(); r.URL.Path {
		case "/v3/auth/tokens":
			body, _ := io.ReadAll(r.Body)
			for _, want := range []string{`"password":"` + password, `"domain":{"name":"people"}`, `"domain":{"name":"projects"}`} {
				if !strings.Contains(string(body), want) {
					http.Error(w, `{"error": {"code": 401}}`, http.StatusUnauthorized)
					return
				}
			}
			w.Header().Set("X-Subject-Token", fmt.Sprint("token-", logins.Add(1)))
			w.WriteHeader(http.StatusCreated)
			endpoints := fmt.Sprintf(`"endpoints": [{"interface": "public", "region": "one", "url": %q}]`, f.url)
			fmt.Fprintf(w, `{"token": {"project": {"id": %q}, "catalog": [{"type": "network", %s}, {"type": "load-balancer", %[2]s}]}}`, f.project, endpoints)
		case "/":
			fmt.Fprint(w, `{"versions": [{"id": "v2.0", "status": "CURRENT"}]}`)
		default:
			if r.Method != http.MethodGet {
				if n := writes.Add(1); n%2 == 1 {
					expired.Store(token)
					w.WriteHeader(http.StatusUnauthorized)
					return
				}
			}
			if r.Header.Get("X-Auth-Token") != fmt.Sprint("token-", token) || expired.Load() == token {
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			w.Header().Del("Content-Type")
			next.ServeHTTP(w, r)
		}
	})
	return logins
}

func TestKeystoneLoginAndTokenExpiry(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	logins := f.fakeKeystone()
	run := func(args string, status int, text string, env ...string) {
		t.Helper()
		cmd := f.commandWithoutACloud(args)
		cmd.Env = append(cmd.Env, env...)
		process.Run(t, cmd, status).Says(text)
	}
	variables := []string{
		"OS_AUTH_URL=" + f.url + "v3", "OS_USERNAME=user", "OS_PASSWORD=" + password, "OS_PROJECT_NAME=project",
		"OS_USER_DOMAIN_NAME=people", "OS_PROJECT_DOMAIN_NAME=projects", "OS_REGION_NAME=one",
	}
	cloudsYAML := filepath.Join(t.TempDir(), "clouds.yaml")
	must(t, os.WriteFile(cloudsYAML, fmt.Appendf(nil, `clouds: {test: {auth: {auth_url: "%sv3", username: user, password: %s,
  project_name: project, user_domain_name: people, project_domain_name: projects}}}`, f.url, password), 0o600))

	run("status", 2, "set OS_CLOUD or OS_AUTH_URL")
	run("status", 1, "log in to Keystone", append(variables, "OS_PASSWORD=wrong")...)
	run("apply --external-network public --port 80 --vip-port "+f.port(), 0, "created the floating IP", variables...)
	if f.wantOurs(1, 1); logins.Load() != 1+5 {
		t.Errorf("%d logins for 5 writes", logins.Load())
	}
	run("delete", 0, "Deleted", "OS_CLOUD=test", "OS_CLIENT_CONFIG_FILE="+cloudsYAML)
	f.wantOurs(0, 0)
}
