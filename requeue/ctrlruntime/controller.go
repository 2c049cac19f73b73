package ctrlruntime

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/keelson/keelson/internal/task"
	"github.com/keelson/keelson/internal/termcheck"
)

// This file reaches for fields of a type that controller-runtime keeps
// internal. If a later version lacks them, controllers still run only in their
// terms, and NewManager warns; see version.go.

// field returns the named field of a struct behind any pointers and interfaces,
// or the zero Value.
func field(v reflect.Value, name string) reflect.Value {
	if v = concrete(v); v.Kind() != reflect.Struct || !strings.HasPrefix(v.Type().PkgPath(), "sigs.k8s.io/controller-runtime/pkg/internal/") {
		return reflect.Value{}
	}
	return v.FieldByName(name)
}

func concrete(v reflect.Value) reflect.Value {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	return v
}

func controllerField[T any](r manager.Runnable, name string) *T {
	f := field(reflect.ValueOf(r), name)
	if !f.CanSet() {
		return nil
	}
	typed, _ := reflect.TypeAssert[*T](f.Addr())
	return typed
}

func isController(r manager.Runnable) bool { return controllerField[string](r, "Name") != nil }

// sourcesOf returns the sources of a controller that has not started.
func sourcesOf(r manager.Runnable) (sources []reflect.Value) {
	if list := field(reflect.ValueOf(r), "startWatches"); list.Kind() == reflect.Slice {
		for _, source := range list.Seq2() {
			sources = append(sources, source)
		}
	}
	return sources
}

// singleUseSources returns the addresses of a controller's sources that work in one term
// only: a channel's reader ends with the first, and a Kind is bound to its term's cache.
func singleUseSources(r manager.Runnable) (addresses []uintptr) {
	for _, source := range sourcesOf(r) {
		v := concrete(source)
		if !v.CanAddr() {
			continue
		}
		isChannel := v.Type().PkgPath() == "sigs.k8s.io/controller-runtime/pkg/source" && strings.HasPrefix(v.Type().Name(), "channel[")
		if from := concrete(field(source, "Cache")); isChannel || from.IsValid() && from.Type() == reflect.TypeFor[termCache]() {
			addresses = append(addresses, v.Addr().Pointer())
		}
	}
	return addresses
}

// watchedTypes returns an empty object for each source.Kind that a controller has
// on a term's cache, or on own. The controller's own Warmup would start every source, and so
// take events from channels and run pollers on a standby.
func watchedTypes(r manager.Runnable, own cache.Cache) (objects []client.Object) {
	for _, source := range sourcesOf(r) {
		example, from := concrete(field(source, "Type")), field(source, "Cache")
		if !example.IsValid() || !concrete(from).IsValid() {
			continue
		}
		isOwn := from.Elem().Kind() == reflect.Pointer && from.Elem().Equal(reflect.ValueOf(own))
		if !isOwn && concrete(from).Type() != reflect.TypeFor[termCache]() {
			continue
		}
		// What an unexported field leads to can be read, but not copied.
		obj, ok := reflect.TypeAssert[client.Object](reflect.New(example.Type()))
		switch obj := obj.(type) {
		case *metav1.PartialObjectMetadata:
			obj.APIVersion, obj.Kind = example.FieldByName("APIVersion").String(), example.FieldByName("Kind").String()
		case *unstructured.Unstructured:
			text := func(key string) string {
				return concrete(example.FieldByName("Object").MapIndex(reflect.ValueOf(key))).String()
			}
			obj.SetAPIVersion(text("apiVersion"))
			obj.SetKind(text("kind"))
		}
		if ok {
			objects = append(objects, obj)
		}
	}
	return objects
}

func describe(r manager.Runnable) string {
	if name := controllerField[string](r, "Name"); name != nil {
		return fmt.Sprintf("the controller %q", *name)
	}
	return fmt.Sprintf("the Runnable %T", r)
}

// guardReconciles makes a controller read the term's clock before each reconcile.
// Its queue shuts down only some time after its context ends, and a process that
// wakes from a pause has yet to end that context. It also lets a report of stuck
// work name the request.
func guardReconciles(r manager.Runnable) {
	do := controllerField[reconcile.Reconciler](r, "Do")
	if do == nil {
		return
	}
	next, name := *do, describe(r)
	*do = reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
		//mutant:false A controller reads the term's clock before each reconcile.
		if termcheck.Err(ctx) != nil {
			return reconcile.Result{}, nil // The next term reconciles it.
		}
		goroutine := task.Goroutine()
		ctx, scope := task.Enter(ctx, func(waited time.Duration) error {
			return task.Stuck(goroutine, "%s is still reconciling %q %v after it was cancelled", name, req.String(), waited)
		})
		defer scope.Leave(nil)
		return next.Reconcile(ctx, req)
	})
}

// resetQueueGauges forgets a controller's queue, which counts its depth up and
// down and leaves the rest standing when it shuts down.
func resetQueueGauges(r manager.Runnable) {
	name := controllerField[string](r, "Name")
	if name == nil {
		return
	}
	for _, gauge := range queueGauges() {
		gauge.DeletePartialMatch(prometheus.Labels{"controller": *name})
	}
}

// queueGauges asks the registry for controller-runtime's own collectors, which it
// hands over to anyone who offers one with the same description.
var queueGauges = sync.OnceValue(func() (gauges []*prometheus.GaugeVec) {
	for _, g := range []struct {
		name, help string
		labels     []string
	}{
		{"depth", "Current depth of workqueue by workqueue and priority", []string{"priority"}},
		{"longest_running_processor_seconds", "How many seconds has the longest running processor for workqueue been running.", nil},
		{"unfinished_work_seconds", "How many seconds of work has been done that is in progress and hasn't been observed by work_duration. " +
			"Large values indicate stuck threads. One can deduce the number of stuck threads by observing the rate at which this increases.", nil},
	} {
		twin := prometheus.NewGaugeVec(prometheus.GaugeOpts{Subsystem: "workqueue", Name: g.name, Help: g.help}, append(g.labels, "name", "controller"))
		var taken prometheus.AlreadyRegisteredError
		if errors.As(ctrlmetrics.Registry.Register(twin), &taken) {
			if gauge, ok := taken.ExistingCollector.(*prometheus.GaugeVec); ok {
				gauges = append(gauges, gauge)
			}
		}
	}
	return gauges
})
