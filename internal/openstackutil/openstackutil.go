// Package openstackutil holds what the OpenStack adapters share.
package openstackutil

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/keelson/keelson/internal/errclass"
)

var validID = regexp.MustCompile(`^[a-z0-9_-]{1,255}$`)

// ID normalizes and checks an id that is to become part of a URL. Gophercloud escapes nothing,
// so an empty one would reach the list, and one with a slash any other resource.
func ID(id string) (string, error) {
	normalized := strings.ToLower(strings.TrimSpace(id))
	if !validID.MatchString(normalized) {
		return "", errclass.Terminal(fmt.Errorf("%.100q is not an OpenStack id", id))
	}
	return normalized, nil
}

// Reply returns the HTTP reply behind err. Its code is 0 if there was none.
func Reply(err error) (code int, body []byte) {
	var reply gophercloud.ErrUnexpectedResponseCode
	errors.As(err, &reply)
	return reply.Actual, reply.Body
}

// Once returns a client for one request, which it sends without the caller's
// RetryFunc: that is offered every method, and would repeat a create. A request
// refused for an expired token has had no effect, so that one is still resent.
func Once(client *gophercloud.ServiceClient) *gophercloud.ServiceClient {
	shared, token := client.ProviderClient, client.Token()
	own := &gophercloud.ProviderClient{HTTPClient: shared.HTTPClient, UserAgent: shared.UserAgent, TokenID: token}
	if shared.ReauthFunc != nil {
		own.ReauthFunc = func(ctx context.Context) error {
			err := shared.Reauthenticate(ctx, token)
			own.SetToken(shared.Token())
			return err
		}
	}
	once := *client
	once.ProviderClient = own
	return &once
}
