// Package openstackutil holds what the OpenStack adapters share.
package openstackutil

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/pagination"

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

// Unauthorized explains a 401, and returns nil for any other error. The service is up, so the
// result is terminal or has a RetryAfter, and a breaker does not count it.
func Unauthorized(client *gophercloud.ServiceClient, err error) error {
	const loginRetry = 15 * time.Second
	switch code, _ := Reply(err); {
	case errors.As(err, new(*gophercloud.ErrUnableToReauthenticate)):
		return errclass.Retry(fmt.Errorf("the token has expired, and a new login failed: %w", err), loginRetry)
	case code != http.StatusUnauthorized:
		return nil
	case client.ReauthFunc == nil:
		return errclass.Terminal(fmt.Errorf("the token was refused, and has probably expired; set AllowReauth in gophercloud.AuthOptions, so that the client logs in again: %w", err))
	}
	return errclass.Retry(fmt.Errorf("the token was refused, even after a new login: %w", err), loginRetry)
}

// These end a list that never would, or that would fill the memory.
const maxPages, maxItems = 1000, 50_000

// List follows a pager, and returns the items under key. It refuses a reply without that list:
// taking it for an empty one would report a deletion that never happened.
func List[T any](ctx context.Context, pager pagination.Pager, key string) (all []T, err error) {
	pages, total := 0, 0
	err = pager.WithPageCreator(func(r pagination.PageResult) pagination.Page {
		return strictPage{pagination.LinkedPageBase{PageResult: r}, key}
	}).EachPage(ctx, func(_ context.Context, page pagination.Page) (bool, error) {
		listed, _ := page.GetBody().(map[string]any)[key].([]any) // IsEmpty has checked it.
		if pages, total = pages+1, total+len(listed); pages > maxPages || total > maxItems {
			return false, fmt.Errorf("the list has over %d pages or %d items", maxPages, maxItems)
		}
		var items []T
		err := gophercloud.Result{Body: page.GetBody()}.ExtractIntoSlicePtr(&items, key)
		all = append(all, items...)
		return true, err
	})
	return all, err
}

type strictPage struct {
	pagination.LinkedPageBase
	key string
}

func (p strictPage) IsEmpty() (bool, error) {
	body, _ := p.Body.(map[string]any)
	items, isList := body[p.key].([]any)
	if !isList {
		return false, fmt.Errorf("the reply has no list of %s", p.key)
	}
	return len(items) == 0, nil
}

func (p strictPage) NextPageURL() (string, error) {
	if body, _ := p.Body.(map[string]any); body[p.key+"_links"] == nil {
		return "", nil
	}
	var links []gophercloud.Link
	if err := p.ExtractIntoSlicePtr(&links, p.key+"_links"); err != nil {
		return "", err
	}
	return gophercloud.ExtractNextURL(links)
}
