package hetzner

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/backoff"
)

const (
	maxReply = 8 << 20
	maxPages = 200
	perPage  = 50

	// maxTries waits out about 3s of a lock. It is small because the caller may
	// want something else by then.
	maxTries = 5
	minPause = 200 * time.Millisecond
	maxPause = 3 * time.Second
)

// A request makes exactly one call of the SDK.
type request[T any] func(context.Context) (T, *hcloud.Response, error)

// sendOnce sends a request within the budget and with a deadline.
func sendOnce[T any](ctx context.Context, p *Provider, do request[T]) (result T, err error) {
	if err := p.budget.wait(ctx); err != nil {
		return result, err
	}
	ctx, cancel := context.WithTimeout(ctx, p.cfg.RequestTimeout)
	defer cancel()
	result, resp, err := do(ctx)
	if resp == nil || resp.Response == nil {
		if errors.Is(err, context.DeadlineExceeded) {
			p.transport.CloseIdleConnections() // They may be just as dead.
		}
		return result, err
	}
	limited := resp.StatusCode == http.StatusTooManyRequests
	p.budget.observe(limited || resp.Header.Get("RateLimit-Remaining") == "0")
	if err == nil && resp.StatusCode == http.StatusNotFound {
		return result, nil // The SDK's way to say that an id does not exist.
	}
	if err == nil && resp.StatusCode >= http.StatusMultipleChoices {
		return result, fmt.Errorf("the reply from Hetzner has the status %d", resp.StatusCode)
	}
	return result, p.classify(err, resp.Response)
}

// send is sendOnce, repeated while the answer says that the request had no effect and
// may soon have one.
func send[T any](ctx context.Context, p *Provider, do request[T]) (T, error) {
	for try := 1; ; try++ {
		result, err := sendOnce(ctx, p, do)
		busy := hcloud.IsError(err, hcloud.ErrorCodeLocked, hcloud.ErrorCodeConflict, hcloud.ErrorCodeRateLimitExceeded)
		if !busy || try == maxTries || !alarm.Sleep(ctx, backoff.Delay(try, minPause, maxPause)) {
			return result, err
		}
	}
}

// listAll follows a list's pages. The SDK would too, but outside the budget, and it
// takes a reply that is no list for an empty one.
func listAll[T any](ctx context.Context, p *Provider, list func(context.Context, hcloud.ListOpts) ([]T, *hcloud.Response, error)) ([]T, error) {
	// Without enough requests for the whole list, those for its first pages would be wasted.
	kind := reflect.TypeFor[T]()
	last, _ := p.pages.Load(kind)
	expected, _ := last.(int)
	ctx, release, err := p.budget.begin(ctx, expected, false)
	if err != nil {
		return nil, err
	}
	defer release()

	var items []T
	for page := 1; page != 0; {
		if page > maxPages {
			return nil, fmt.Errorf("the list from Hetzner has over %d pages", maxPages)
		}
		var paging *hcloud.Pagination
		more, err := send(ctx, p, func(ctx context.Context) ([]T, *hcloud.Response, error) {
			more, resp, err := list(ctx, hcloud.ListOpts{Page: page, PerPage: perPage})
			if err == nil {
				paging = resp.Meta.Pagination
			}
			return more, resp, err
		})
		switch {
		case errors.Is(err, fipalloc.ErrRefused) && hcloud.IsError(err, hcloud.ErrorCodeNotFound):
			return nil, fmt.Errorf("the endpoint has no such list; does it end in /v1? %w", err)
		case err != nil:
			return nil, err
		case paging == nil || paging.NextPage != 0 && paging.NextPage <= page:
			return nil, errors.New("the reply from Hetzner is not the next page of a list")
		}
		p.pages.Store(kind, max(paging.LastPage, page))
		items, page = append(items, more...), paging.NextPage
	}
	return items, nil
}

// await waits for an action to end. Unlike the SDK's waiter it has a deadline,
// slows down, and outlasts a poll that fails.
func (p *Provider) await(ctx context.Context, action *hcloud.Action) error {
	if action == nil || action.ID == 0 {
		return errors.New("the reply from Hetzner has no action")
	}
	started := time.Now()
	waiting, cancel := context.WithTimeout(ctx, p.cfg.ActionTimeout)
	defer cancel()
	var pollErr error
	for poll := 1; action.Status != hcloud.ActionStatusSuccess; poll++ {
		if action.Status == hcloud.ActionStatusError {
			return refusef(fipalloc.ErrRefused, "Hetzner's action %d failed: %.300q (%.50q)", action.ID, p.redact(action.ErrorMessage), p.redact(action.ErrorCode))
		}
		if !alarm.Sleep(waiting, backoff.Delay(poll, minPause, maxPause)) || waiting.Err() != nil {
			switch {
			case errors.Is(ctx.Err(), context.Canceled):
				return fmt.Errorf("waiting for Hetzner's action %d: %w", action.ID, ctx.Err())
			case pollErr != nil:
				return fmt.Errorf("the outcome of Hetzner's action %d is unknown: %w", action.ID, pollErr)
			}
			// Report a refusal, so that one slow address does not open the breaker for all.
			return refusef(fipalloc.ErrRefused, "Hetzner's action %d is still running after %v", action.ID, time.Since(started).Round(time.Second))
		}
		now, err := sendOnce(waiting, p, func(ctx context.Context) (*hcloud.Action, *hcloud.Response, error) {
			return p.client.Action.GetByID(ctx, action.ID)
		})
		switch {
		case err == nil && now != nil && now.ID == action.ID:
			action, pollErr = now, nil
		case err == nil:
			pollErr = errors.New("it is no longer listed")
		case waiting.Err() == nil:
			pollErr = err
		}
	}
	return nil
}

// boundedReplies keeps a reply from filling the memory: the SDK reads each whole.
type boundedReplies struct{ next http.RoundTripper }

func (b boundedReplies) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := b.next.RoundTrip(req)
	if err == nil {
		resp.Body = http.MaxBytesReader(nil, resp.Body, maxReply)
	}
	return resp, err
}
