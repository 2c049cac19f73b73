package openstack

import (
	"context"
	"fmt"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/pagination"
)

// These end a list that never would, or that would fill the memory.
const maxPages, maxItems = 1000, 50_000

// List follows pages, and keeps the items under key that are wanted, once each. The server's
// filters are not enough: they ignore letter case, and Octavia drops them from the link to the
// next page. A reply without the list is an error, and no empty list.
func List[T any](ctx context.Context, pager pagination.Pager, key string, wanted func(T) (id string, ok bool)) (all []T, err error) {
	seen, pages, total := map[string]bool{}, 0, 0
	err = pager.WithPageCreator(func(r pagination.PageResult) pagination.Page {
		return page{pagination.LinkedPageBase{PageResult: r}, key}
	}).EachPage(ctx, func(_ context.Context, p pagination.Page) (bool, error) {
		listed, _ := p.GetBody().(map[string]any)[key].([]any) // IsEmpty has checked it.
		if pages, total = pages+1, total+len(listed); pages > maxPages || total > maxItems {
			return false, fmt.Errorf("the list has over %d pages or %d items", maxPages, maxItems)
		}
		var items []T
		err := gophercloud.Result{Body: p.GetBody()}.ExtractIntoSlicePtr(&items, key)
		for _, item := range items {
			if id, ok := wanted(item); ok && !seen[id] {
				all, seen[id] = append(all, item), true
			}
		}
		return true, err
	})
	return all, err
}

type page struct {
	pagination.LinkedPageBase
	key string
}

func (p page) IsEmpty() (bool, error) {
	body, _ := p.Body.(map[string]any)
	if items, isList := body[p.key].([]any); isList {
		return len(items) == 0, nil
	}
	return false, fmt.Errorf("the reply has no list of %s", p.key)
}

func (p page) NextPageURL() (string, error) {
	if body, _ := p.Body.(map[string]any); body[p.key+"_links"] == nil {
		return "", nil
	}
	var links []gophercloud.Link
	if err := p.ExtractIntoSlicePtr(&links, p.key+"_links"); err != nil {
		return "", err
	}
	return gophercloud.ExtractNextURL(links)
}
