package caches

import (
	"context"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

func TestAnInformerStopsAtOnceInALongOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		attempts := 0
		refuse := func() error { attempts++; return syscall.ECONNREFUSED }
		i := NewInformer(&cache.ListWatch{
			ListWithContextFunc:  func(context.Context, metav1.ListOptions) (runtime.Object, error) { return nil, refuse() },
			WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) { return nil, refuse() },
		}, &corev1.Pod{}, nil)
		if err := i.SetWatchErrorHandler(func(*cache.Reflector, error) {}); err != nil {
			t.Fatal(err)
		}
		stop := Start(t.Context(), i)
		time.Sleep(5 * time.Minute)
		began := time.Now()
		if stop(); time.Since(began) != 0 || attempts < 5 {
			t.Errorf("it took %v to stop, after %d attempts", time.Since(began), attempts)
		}
	})
}
