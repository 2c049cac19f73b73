package faults

import (
	"context"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// Observe calls see, in the background, with every version of every object that is
// written from now on. So a rule is checked throughout, and not only at the end.
func Observe[T runtime.Object](t *testing.T, open cache.WatchFuncWithContext, see func(object T, deleted bool)) {
	t.Helper()
	// Versions are the store's, so any resource's will do.
	now, err := controlplane.Shared(t).Client.CoreV1().Namespaces().List(t.Context(), metav1.ListOptions{Limit: 1})
	if err != nil {
		t.Fatal(err)
	}
	testenv.Go(t, func(ctx context.Context) error {
		w, err := watchtools.NewRetryWatcherWithContext(ctx, now.ResourceVersion, &cache.ListWatch{WatchFuncWithContext: open})
		if err != nil {
			t.Error(err)
			return nil
		}
		for event := range w.ResultChan() {
			if object, ok := event.Object.(T); ok {
				see(object, event.Type == watch.Deleted)
			} else if ctx.Err() == nil {
				t.Errorf("the observer's watch failed: %v", event.Object)
			}
		}
		return nil
	})
}
