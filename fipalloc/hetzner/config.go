package hetzner

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
)

// Config configures a [Provider]. Only Token is required.
type Config struct {
	// Token is an API token of the project. Space around it is ignored.
	Token string

	// Endpoint is the API's base URL. The default is Hetzner's own.
	Endpoint string

	// LabelSelector, in Hetzner's syntax, narrows each list whose filter has no
	// Owner. An owner always sees all of its own addresses.
	LabelSelector string

	// RequestTimeout limits each HTTP request. The default is 10s.
	RequestTimeout time.Duration

	// ActionTimeout limits the wait for an action to end. The default is 15s.
	ActionTimeout time.Duration

	// RequestsPerHour is the most that the provider sends in any hour. A twelfth
	// of it may go in a burst. The default is 3,600, which is all that a project
	// has: lower it to leave room for other tools. It is at least 60.
	RequestsPerHour int

	// WrapTransport, if set, wraps or replaces the HTTP transport. It is the place
	// for an elector's Fence.
	WrapTransport func(http.RoundTripper) http.RoundTripper
}

// complete fills in the defaults and refuses what is wrong. Its errors repeat
// neither the token nor the endpoint, which may hold a password.
func (c *Config) complete() error {
	c.Token = strings.TrimSpace(c.Token)
	c.Endpoint = cmp.Or(strings.TrimSpace(c.Endpoint), hcloud.Endpoint)
	c.LabelSelector = strings.TrimSpace(c.LabelSelector)
	c.RequestTimeout = cmp.Or(c.RequestTimeout, 10*time.Second)
	c.ActionTimeout = cmp.Or(c.ActionTimeout, 15*time.Second)
	c.RequestsPerHour = cmp.Or(c.RequestsPerHour, 3600)
	u, err := url.Parse(c.Endpoint)
	switch {
	case c.Token == "":
		return errors.New("Config.Token is required")
	case len(c.Token) > 1024 || strings.ContainsFunc(c.Token, func(r rune) bool { return r <= ' ' || r > '~' }):
		return errors.New("Config.Token must be one word of printable ASCII, of up to 1,024 bytes")
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil || strings.ContainsAny(c.Endpoint, "?#"):
		return errors.New("Config.Endpoint must be an http:// or https:// URL without a user or a query")
	case c.RequestTimeout < time.Millisecond:
		return fmt.Errorf("Config.RequestTimeout (%v) must be at least 1ms", c.RequestTimeout)
	case c.ActionTimeout < time.Millisecond:
		return fmt.Errorf("Config.ActionTimeout (%v) must be at least 1ms", c.ActionTimeout)
	case c.RequestsPerHour < 60:
		return fmt.Errorf("Config.RequestsPerHour (%d) must be at least 60", c.RequestsPerHour)
	}
	return nil
}
