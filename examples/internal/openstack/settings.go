package openstack

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/config/clouds"

	"github.com/keelson/keelson/examples/internal/cli"
)

// This file decides which settings win, as the openstack command does. Gophercloud's loaders
// know fewer keys and give others precedence, which can mean another project or region. They get
// one entry in which that has been settled.

var (
	// For these, an entry's auth wins over a variable. For the others, it is the other way round.
	scopeKeys = []string{"project_id", "project_name", "domain_id", "domain_name", "user_domain_id", "user_domain_name", "project_domain_id", "project_domain_name", "token"}
	loginKeys = []string{"auth_url", "username", "user_id", "password", "trust_id", "system_scope", "default_domain_id", "default_domain_name",
		"application_credential_id", "application_credential_name", "application_credential_secret"}
	// The command has flags for these too, so their variables count beside OS_CLOUD.
	otherFlags = []string{"auth_type", "interface", "cacert", "cert", "key", "default_domain", "identity_api_version"}

	olderKeys = map[string]string{"project_id": "tenant_id", "project_name": "tenant_name", "token": "auth_token"}
)

// readSettings returns those of the named cloud, or of the OS_* variables.
func readSettings(name string) (s settings, err error) {
	env := settings{}
	for _, setting := range os.Environ() {
		variable, value, _ := strings.Cut(setting, "=")
		if key, ours := strings.CutPrefix(variable, "OS_"); ours && value != "" {
			env[strings.ToLower(key)] = value
		}
	}
	switch {
	case name == "envvars": // openstacksdk's name for all the variables.
		s = maps.Clone(env)
	case name != "":
		if s, err = readEntry(name); err != nil {
			return nil, err
		}
	case env["auth_url"] == nil:
		return nil, cli.Usagef("no cloud: set OS_CLOUD or OS_AUTH_URL, or give --octavia-url, --neutron-url and --project")
	default:
		s = settings{}
	}
	if err := s.chooseRegion(env.text("region_name")); err != nil {
		return nil, err
	}
	for _, key := range slices.Concat(scopeKeys, loginKeys, otherFlags) {
		value := env.text(key)
		if strings.HasPrefix(key, "project_") {
			value = cmp.Or(value, env.text(olderKeys[key]))
		}
		if value != "" {
			s[key] = value
		}
	}
	return s, s.refuseUnsupported()
}

// chooseRegion takes the entry's first region, unless another of its regions is asked for.
func (s settings) chooseRegion(asked string) error {
	regions, _ := s["regions"].([]any)
	if names, isList := s["region_name"].([]any); regions == nil && isList {
		regions = names
	} else if regions == nil && s.text("region_name") != "" {
		for name := range strings.SplitSeq(s.text("region_name"), ",") {
			regions = append(regions, name)
		}
	}
	s["region_name"] = asked
	var names []string
	for _, item := range regions {
		region := asSettings(item)
		name := cmp.Or(region.text("name"), settings{"name": item}.text("name"))
		if names = append(names, name); asked == "" || asked == name {
			s.overlay(asSettings(region["values"]))
			s["region_name"] = name
			return nil
		}
	}
	if len(names) > 0 {
		return cli.Usagef("OS_REGION_NAME is %q, and the cloud has only the regions %q", asked, names)
	}
	return nil
}

func (s settings) refuseUnsupported() error {
	for _, service := range []string{"network", "load_balancer"} {
		for _, suffix := range []string{"region_name", "interface", "endpoint_type", "service_type", "service_name"} {
			if key := service + "_" + suffix; s[key] != nil {
				return cli.Usagef("the cloud's setting %s is not supported; use %s_endpoint_override", key, service)
			}
		}
	}
	for _, key := range []string{"service_provider", "remote_project_name", "remote_project_id", "passcode"} {
		if s[key] != nil || os.Getenv("OS_"+strings.ToUpper(key)) != "" {
			return cli.Usagef("the cloud's setting %s is not supported", key)
		}
	}
	if !slices.Contains([]string{"", "password", "v3password", "token", "v3token", "v3applicationcredential"}, s.authType()) {
		return cli.Usagef("the auth_type %q is not supported; use a password, a token or an application credential", s.authType())
	}
	return nil
}

func (s settings) authType() string {
	return strings.ToLower(cmp.Or(s.text("auth_type"), s.text("auth_plugin")))
}

func (s settings) inRegion(url string) string {
	return strings.ReplaceAll(url, "{region_name}", s.text("region_name"))
}

// endpoint returns the URL to use for a service instead of the catalog's, if there is one.
func (s settings) endpoint(service string) string {
	return s.inRegion(cmp.Or(s.text(service+"_endpoint_override"), s.text(service+"_endpoint")))
}

// credentials returns the auth of one entry for gophercloud.
func (s settings) credentials() map[string]string {
	nested, auth := asSettings(s["auth"]), map[string]string{}
	for _, key := range scopeKeys {
		auth[key] = cmp.Or(nested.text(key), s.text(key), nested.text(olderKeys[key]), s.text(olderKeys[key]))
	}
	for _, key := range loginKeys {
		auth[key] = cmp.Or(s.text(key), nested.text(key))
	}
	auth["auth_url"] = s.inRegion(auth["auth_url"])

	for _, owner := range []string{"user_", "project_"} {
		id, name := auth[owner+"domain_id"], auth[owner+"domain_name"]
		id, name = cmp.Or(id, auth["domain_id"]), cmp.Or(name, auth["domain_name"])
		fallback := cmp.Or(s.text("default_domain"), "default")
		if id+name == "" && s.text("identity_api_version") == "3" {
			id = fallback
		}
		if !strings.HasPrefix(s.authType(), "v3") {
			id, name = cmp.Or(id, auth["default_domain_id"]), cmp.Or(name, auth["default_domain_name"])
		}
		if id+name == "" {
			id = fallback
		}
		auth[owner+"domain_id"], auth[owner+"domain_name"] = id, name
	}
	drop := func(keys ...string) {
		for _, key := range keys {
			delete(auth, key)
		}
	}
	if drop("domain_id", "domain_name", "default_domain_id", "default_domain_name"); auth["project_id"]+auth["project_name"] != "" {
		drop("system_scope")
	}
	// Keystone takes an id before a name, and gophercloud refuses both.
	for _, kind := range []string{"project_", "user_domain_", "project_domain_", "application_credential_"} {
		if auth[kind+"id"] != "" {
			drop(kind + "name")
		}
	}
	if auth["user_id"] != "" {
		drop("username", "user_domain_id", "user_domain_name")
	}

	application := []string{"application_credential_id", "application_credential_name", "application_credential_secret"}
	switch kind := s.authType(); {
	case kind == "v3applicationcredential", kind == "" && auth["password"] == "" && auth["application_credential_secret"] != "":
		drop("password", "token", "project_id", "project_name") // It has a project of its own.
	case strings.HasSuffix(kind, "token"), kind == "" && auth["password"] == "" && auth["token"] != "":
		drop(append(application, "password", "username", "user_id", "user_domain_id", "user_domain_name")...)
	default:
		drop(append(application, "token")...)
	}
	return auth
}

func (s settings) parse() (gophercloud.AuthOptions, gophercloud.EndpointOpts, *tls.Config, error) {
	verify := !isTrue(s.text("insecure")) && (s["verify"] == nil || isTrue(s.text("verify")))
	text, _ := json.Marshal(map[string]any{"clouds": map[string]any{"chosen": map[string]any{ // Strings always encode.
		"auth": s.credentials(), "verify": verify,
		"cacert": s.text("cacert"), "cert": s.text("cert"), "key": cmp.Or(s.text("key"), s.text("cert")), // One file may hold both.
	}}})
	access := strings.TrimSuffix(strings.ToLower(cmp.Or(s.text("endpoint_type"), s.text("interface"), "public")), "url")
	if !slices.Contains([]string{"public", "internal", "admin"}, access) {
		return gophercloud.AuthOptions{}, gophercloud.EndpointOpts{}, nil, fmt.Errorf("the interface %q is not public, internal or admin", access)
	}
	return clouds.Parse(clouds.WithCloudName("chosen"), clouds.WithCloudsYAML(bytes.NewReader(text)),
		clouds.WithRegion(s.text("region_name")), clouds.WithEndpointType(access))
}

func isTrue(text string) bool {
	return slices.Contains([]string{"true", "yes", "on"}, strings.ToLower(text))
}
