package openstack

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/keelson/keelson/internal/testing/apptest"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// A catalog is a Keystone that lets anyone in, with a service for each region and interface. It
// notes who logged in, for which project, and where they then went.
type catalog struct {
	mu           sync.Mutex
	login, place string
}

// A ref is how a login names a user, a project or a domain.
type ref struct {
	ID, Name, Password, Secret string
	Domain, User               *ref
}

// String has only what Keystone would look at.
func (r *ref) String() string {
	if r == nil {
		return ""
	}
	if r.ID != "" {
		return "id " + r.ID + " " + r.Password + r.Secret
	}
	return fmt.Sprintf("name %s %s (%v%v)", r.Name, r.Password+r.Secret, r.Domain, r.User)
}

func (c *catalog) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	switch root, rest, _ := strings.Cut(strings.Trim(r.URL.Path, "/"), "/"); rest {
	case "v3":
		fmt.Fprintf(w, `{"version": {"id": "v3.14", "status": "stable", "links": [{"rel": "self", "href": "http://%s/%s/v3/"}]}}`, r.Host, root)
	case "v3/auth/tokens":
		var sent struct {
			Auth struct {
				Identity struct {
					Password    struct{ User *ref }
					Token       *ref
					Application *ref `json:"application_credential"`
				}
				Scope struct{ Project, Domain *ref }
			}
		}
		_ = json.NewDecoder(r.Body).Decode(&sent) // A check of a token has no body.
		who, scope := sent.Auth.Identity, sent.Auth.Scope
		c.login = fmt.Sprintf("at %s, the user [%v], token [%v] or application [%v], for the project [%v] or domain [%v]",
			root, who.Password.User, who.Token, who.Application, scope.Project, scope.Domain)
		var endpoints []string
		for _, region := range []string{"one", "two"} {
			for _, access := range []string{"public", "internal", "admin"} {
				endpoints = append(endpoints, fmt.Sprintf(`{"interface": %q, "region": %q, "region_id": %[2]q, "url": "http://%s/%[2]s-%[1]s/"}`, access, region, r.Host))
			}
		}
		w.Header().Set("X-Subject-Token", "issued")
		w.WriteHeader(map[bool]int{true: http.StatusCreated, false: http.StatusOK}[r.Method == http.MethodPost])
		fmt.Fprintf(w, `{"token": {"expires_at": "2100-01-01T00:00:00Z", "user": {"id": "u"}, "project": {"id": "p"}, "catalog": [
			{"type": "network", "endpoints": [%s]}, {"type": "load-balancer", "endpoints": [%[1]s]}]}}`, strings.Join(endpoints, ","))
	case "":
		fmt.Fprintf(w, `{"versions": [{"id": "v2.0", "status": "CURRENT", "links": [{"rel": "self", "href": "http://%s/%s/v2.0/"}]}]}`, r.Host, root)
	default:
		if strings.HasSuffix(rest, "floatingips") {
			c.place = root
		}
		fmt.Fprint(w, `{"floatingips": [], "loadbalancers": []}`)
	}
}

// outcome runs a command, and says how it logged in and where it listed floating IPs.
func (c *catalog) outcome(cmd *exec.Cmd) (outcome, output string) {
	out, _ := cmd.CombinedOutput() // A refusal shows as no list.
	c.mu.Lock()
	defer c.mu.Unlock()
	if outcome = c.login + ", in " + c.place; c.place == "" {
		outcome = "refused"
	}
	c.login, c.place = "", ""
	return outcome, string(out)
}

// In the settings, URL stands for the fake Keystone's.
const (
	openrc    = "OS_IDENTITY_API_VERSION=3 OS_AUTH_URL=URL/a/v3 OS_USERNAME=user OS_PASSWORD=word OS_USER_DOMAIN_NAME=people "
	entryAuth = "auth_url: URL/a/v3, username: user, password: word, user_domain_name: people"
	entry     = "auth: {" + entryAuth + ", project_name: entry, project_domain_name: projects}"
)

func TestSettingsAreReadAsTheOpenStackCommandDoes(t *testing.T) {
	t.Parallel()
	reference, err := exec.LookPath("openstack")
	if err != nil {
		testenv.Missing(t, "the openstack command", "on Debian 12, apt-get install --no-install-recommends python3-openstackclient")
	}
	for name, test := range map[string]struct{ env, entry, secure, want string }{
		"OS_TENANT_ID":             {env: openrc + "OS_TENANT_ID=old OS_TENANT_NAME=older OS_REGION_NAME=two OS_INTERFACE=internal", want: "[id old ] or domain [], in two-internal"},
		"the new name wins":        {env: openrc + "OS_TENANT_NAME=old OS_PROJECT_NAME=new OS_PROJECT_DOMAIN_ID=projects", want: "name new"},
		"a default domain":         {env: openrc + "OS_PROJECT_NAME=new OS_DEFAULT_DOMAIN=other", want: "name new  (id other )"},
		"the project's own domain": {env: openrc + "OS_PROJECT_NAME=new", want: "name new  (id default )"},
		"an application": {
			env: "OS_AUTH_URL=URL/a/v3 OS_AUTH_TYPE=v3applicationcredential OS_APPLICATION_CREDENTIAL_ID=app OS_APPLICATION_CREDENTIAL_SECRET=word", want: "application [id app word]",
		},
		"a token":                 {env: "OS_AUTH_URL=URL/a/v3 OS_AUTH_TYPE=v3token OS_TOKEN=given OS_PROJECT_ID=new", want: "token [id given ]"},
		"an entry beside openrc":  {env: "OS_AUTH_URL=URL/b/v3 OS_USERNAME=other OS_PROJECT_NAME=other OS_INTERFACE=admin", entry: entry + ", region_name: two", want: "name entry"},
		"an id beside an entry":   {env: "OS_PROJECT_ID=other", entry: entry, want: "[id other ]"},
		"the first region":        {entry: entry + ", regions: [two, one], interface: internal", want: "in two-internal"},
		"a region's values":       {env: "OS_REGION_NAME=two", entry: entry + ", regions: [one, {name: two, values: {auth: {project_name: regional}}}]", want: "name regional"},
		"a region that it lacks":  {env: "OS_REGION_NAME=one", entry: entry + ", region_name: two", want: "refused"},
		"secure.yaml":             {entry: entry, secure: "auth: {password: secret}, region_name: two", want: "user secret"},
		"older keys in an entry":  {entry: "auth: {" + entryAuth + ", tenant_id: old}, endpoint_type: internal", want: "[id old ]"},
		"an entry without auth":   {entry: "region_name: one", want: "refused"},
		"credentials beside auth": {entry: entryAuth + ", project_id: flat", want: "[id flat ]"},
		"one domain for both":     {entry: "auth: {auth_url: URL/a/v3, username: user, password: word, project_name: entry, domain_name: both}", want: "name entry  (name both"},
		"an endpoint override":    {entry: entry + ", region_name: two, network_endpoint: 'URL/own-{region_name}/'", want: "in own-two"},
		"default_domain_id":       {entry: "auth: {auth_url: URL/a/v3, username: user, password: word, project_name: p, default_domain_id: other}", want: "name p  (id other )"},
		"OS_DEFAULT_DOMAIN_NAME":  {env: "OS_AUTH_URL=URL/a/v3 OS_USERNAME=user OS_PASSWORD=word OS_PROJECT_NAME=p OS_DEFAULT_DOMAIN_NAME=other", want: "name p  (name other"},
		"names like numbers": {
			entry: "auth: {auth_url: URL/a/v3, username: n, password: 12e34, user_domain_id: 12345678901234567890123456789012, project_name: x, project_name: 08, project_domain_name: 1.0}",
			want:  "name 08  (name 1.0",
		},
		"variables that it ignores": {
			env: openrc + "OS_PROJECT_ID=new OS_SYSTEM_SCOPE=all OS_ENDPOINT_TYPE=internalURL OS_NETWORK_ENDPOINT_OVERRIDE=URL/elsewhere/", want: "[id new ] or domain [], in one-public",
		},
		"the cloud envvars": {env: openrc + "OS_CLOUD=envvars OS_PROJECT_ID=new OS_REGION_NAME=two", want: "in two-public"},
	} {
		t.Run(name, func(t *testing.T) {
			c, dir := &catalog{}, t.TempDir()
			expand := strings.NewReplacer("URL/", apptest.Serve(t, c).URL+"/").Replace
			env := append(strings.Fields(expand(test.env)), "HOME="+dir, "GORACE=atexit_sleep_ms=0")
			if test.entry != "" {
				env = append(env, "OS_CLOUD=test")
				for file, text := range map[string]string{"clouds.yaml": test.entry, "secure.yaml": test.secure} {
					must(t, os.WriteFile(filepath.Join(dir, file), []byte("clouds: {test: {"+expand(text)+"}}"), 0o600))
				}
			}
			run := func(cmd *exec.Cmd) (string, string) {
				cmd.Env, cmd.Dir = env, dir
				return c.outcome(cmd)
			}
			want, theirOutput := run(exec.CommandContext(t.Context(), reference, "floating", "ip", "list"))
			got, output := run(apptest.Command(t, "octavia-lb", "status", "--name", "any"))
			if got != want || !strings.Contains(want, test.want) || strings.Contains(output, "panic") {
				t.Errorf("octavia-lb: %s\n%s\nopenstack: %s\n%s", got, output, want, cmp.Or(theirOutput, "(no output)"))
			}
		})
	}
}
