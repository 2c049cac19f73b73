package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/config"
	"github.com/gophercloud/gophercloud/v2/openstack/config/clouds"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"
	"github.com/gophercloud/gophercloud/v2/pagination"

	"github.com/keelson/keelson/examples/internal/cli"
)

const requestTimeout = time.Minute

// A cloud is one project's view of Octavia and Neutron.
type cloud struct {
	lbAPI, networkAPI *gophercloud.ServiceClient
	projectID         string
}

func connect(ctx context.Context, o *options) (*cloud, error) {
	if o.project == "" {
		return logIn(ctx, o.cloudName)
	}
	lbAPI, lbErr := directClient("--octavia-url", o.octaviaURL)
	networkAPI, networkErr := directClient("--neutron-url", o.neutronURL)
	return &cloud{lbAPI, networkAPI, o.project}, cmp.Or(lbErr, networkErr)
}

func directClient(flag, address string) (*gophercloud.ServiceClient, error) {
	u, err := cli.ParseURL(address)
	if err == nil && u.User != nil {
		err = errors.New("it must not hold a password, which would show in errors")
	}
	if err != nil {
		return nil, cli.Usagef("%s: %w", flag, err)
	}
	root := strings.TrimSuffix(strings.TrimSuffix(strings.TrimRight(u.String(), "/"), "/v2.0"), "/v2")
	return &gophercloud.ServiceClient{
		ProviderClient: &gophercloud.ProviderClient{HTTPClient: http.Client{Timeout: requestTimeout}},
		Endpoint:       root + "/", ResourceBase: root + "/v2.0/",
	}, nil
}

func logIn(ctx context.Context, cloudName string) (*cloud, error) {
	source := []clouds.ParseOption{clouds.WithCloudName(cloudName)}
	if cloudName == "" {
		if os.Getenv("OS_AUTH_URL") == "" {
			return nil, cli.Usagef("no cloud: set OS_CLOUD or OS_AUTH_URL, or give --octavia-url, --neutron-url and --project")
		}
		source = []clouds.ParseOption{clouds.WithCloudName("env"), clouds.WithCloudsYAML(bytes.NewReader(cloudFromEnv()))}
	}
	auth, endpoints, tlsConfig, err := clouds.Parse(source...)
	if err != nil {
		return nil, fmt.Errorf("read the cloud's settings: %w", err)
	}
	auth.AllowReauth = auth.TokenID == "" // A wait can outlast a token, and Parse leaves this off.
	provider, err := config.NewProviderClient(ctx, auth, config.WithTLSConfig(tlsConfig), config.WithHTTPClient(http.Client{Timeout: requestTimeout}))
	if err != nil {
		return nil, fmt.Errorf("log in to Keystone: %w", err)
	}

	c := &cloud{}
	if token, ok := provider.GetAuthResult().(interface {
		ExtractProject() (*tokens.Project, error)
	}); ok {
		if project, _ := token.ExtractProject(); project != nil {
			c.projectID = project.ID
		}
	}
	if c.projectID == "" {
		return nil, errors.New("the login is not scoped to a project of Keystone v3")
	}
	if c.lbAPI, err = openstack.NewLoadBalancerV2(provider, endpoints); err != nil {
		return nil, fmt.Errorf("find Octavia in the catalog: %w", err)
	}
	if c.networkAPI, err = openstack.NewNetworkV2(provider, endpoints); err != nil {
		return nil, fmt.Errorf("find Neutron in the catalog: %w", err)
	}
	return c, nil
}

// cloudFromEnv writes the OS_* variables as a clouds.yaml. Gophercloud's own
// reader of them lacks OS_USER_DOMAIN_NAME, which every openrc file sets.
func cloudFromEnv() []byte {
	settings := func(keys ...string) map[string]any {
		found := map[string]any{}
		for _, key := range keys {
			if value := os.Getenv("OS_" + strings.ToUpper(key)); value != "" {
				found[key] = value
			}
		}
		return found
	}
	entry := settings("cacert", "cert", "key")
	entry["auth"] = settings("auth_url", "token", "username", "user_id", "password", "project_id", "project_name",
		"domain_id", "domain_name", "user_domain_id", "user_domain_name", "project_domain_id", "project_domain_name",
		"application_credential_id", "application_credential_name", "application_credential_secret")
	text, _ := json.Marshal(map[string]any{"clouds": map[string]any{"env": entry}}) // Strings always encode.
	return text
}

// listAll follows pages, and keeps the items that are wanted, once each. The
// server's filters are not enough: they ignore letter case, and Octavia drops
// them from the link to the next page.
func listAll[T any](ctx context.Context, pager pagination.Pager, extract func(pagination.Page) ([]T, error), wanted func(T) (id string, ok bool)) ([]T, error) {
	var all []T
	seen := map[string]bool{}
	err := pager.EachPage(ctx, func(_ context.Context, page pagination.Page) (bool, error) {
		items, err := extract(page)
		for _, item := range items {
			if id, ok := wanted(item); ok && !seen[id] {
				all, seen[id] = append(all, item), true
			}
		}
		return true, err
	})
	return all, err
}
