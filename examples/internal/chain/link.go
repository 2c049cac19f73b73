package chain

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

const (
	maxReply = 4 << 20
	// maxBlock is for the REST API's latest block, which comes with its transactions.
	maxBlock = 64 << 20
	pageSize = 100
)

// An outageError says that no node answered.
type outageError struct{ error }

func (e outageError) Unwrap() error { return e.error }

// A link carries JSON to and from a node.
type link struct {
	base   *url.URL
	client *http.Client
	// secrets hides the parts of base, which a gateway's error may repeat.
	secrets *strings.Replacer
}

func newLink(cfg Config) link {
	transport := cfg.Transport
	if transport == nil {
		transport = &http.Transport{
			Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, MaxIdleConnsPerHost: 32, IdleConnTimeout: time.Minute,
			HTTP2: &http.HTTP2Config{SendPingTimeout: 15 * time.Second}, // A dead connection must not be reused forever.
		}
	}
	return link{base: cfg.URL, secrets: hide(cfg.URL), client: &http.Client{
		Transport: transport, Timeout: cmp.Or(cfg.Timeout, 10*time.Second),
		// A redirect leads to a node that nobody chose.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// hide replaces whatever in u is long enough to be an access key.
func hide(u *url.URL) *strings.Replacer {
	const shortest = 6
	password, _ := u.User.Password()
	parts := slices.Concat([]string{u.User.Username(), password}, strings.Split(u.Path, "/"))
	for _, values := range u.Query() {
		parts = append(parts, values...)
	}
	var spellings, pairs []string
	for _, part := range parts {
		if len(part) >= shortest {
			spellings = append(spellings, part, url.PathEscape(part), url.QueryEscape(part))
		}
	}
	// Longest first: if a short secret matched the start of a longer one, the rest would show.
	slices.SortFunc(spellings, func(a, b string) int { return len(b) - len(a) })
	for _, spelling := range spellings {
		pairs = append(pairs, spelling, "...")
	}
	return strings.NewReplacer(pairs...)
}

// A reply is a node's answer, which may be an error of its own.
type reply struct {
	status int
	header http.Header
	body   []byte
}

// exchange posts the body, if there is one. Its errors repeat neither the URL nor a
// proxy's page, since either may hold an access key.
func (l link) exchange(ctx context.Context, target *url.URL, body []byte, limit int) (reply, error) {
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return reply{}, withoutURL(err)
	}
	request.Header.Set("Accept", "application/json")
	request.Header.Set("Cache-Control", "no-cache")
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
		request.Header["Idempotency-Key"] = nil // Not sent. It lets net/http resend on a connection that went stale.
	}
	response, err := l.client.Do(request)
	if err != nil {
		return reply{}, outageError{withoutURL(err)}
	}
	defer response.Body.Close()

	r := reply{status: response.StatusCode, header: response.Header}
	status := strings.TrimSpace(fmt.Sprintf("HTTP %d %s", r.status, http.StatusText(r.status)))
	r.body, err = io.ReadAll(io.LimitReader(response.Body, int64(limit)+1))
	switch {
	case err != nil:
		err = fmt.Errorf("read the reply: %w", err)
	case len(r.body) > limit:
		err = fmt.Errorf("the reply is over the limit of %d MiB", limit>>20)
	case r.status/100 == 3:
		err = fmt.Errorf("%s: redirects are not followed, so give the final address", status)
	case r.status == http.StatusTooManyRequests, r.status > http.StatusNotImplemented:
		err = errors.New(status)
	case !json.Valid(r.body):
		err = fmt.Errorf("%s, with a body that is not JSON", status)
	default:
		return r, nil
	}
	return reply{}, outageError{err}
}

func withoutURL(err error) error {
	var wrapper *url.Error
	if errors.As(err, &wrapper) {
		return wrapper.Err
	}
	return err
}

func (r reply) decode(into any) error {
	if err := json.Unmarshal(r.body, into); err != nil {
		return fmt.Errorf("the reply is malformed: %.200s", err.Error()) // It may quote much of the reply.
	}
	return nil
}

// refusal classifies a node's own error by its text, since the codes differ between versions.
func (l link) refusal(message string) error {
	switch {
	case strings.Contains(message, "lease not found"):
		return ErrNotFound
	case strings.Contains(message, "unknown query path"):
		return errUnserved
	case strings.Contains(message, "invalid state"):
		return errUnknownState
	}
	return fmt.Errorf("it says %.200q", l.secrets.Replace(message))
}
