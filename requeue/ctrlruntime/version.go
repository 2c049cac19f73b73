package ctrlruntime

import (
	"cmp"
	"log/slog"
	"runtime/debug"

	"k8s.io/utils/ptr"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// newController returns a controller that is never started, with a source of each kind
// that controller.go looks for. It returns nil if controller-runtime refuses that.
func newController() manager.Runnable {
	c, err := controller.NewUnmanaged("keelson", controller.Options{SkipNameValidation: ptr.To(true), Reconciler: reconcile.Func(nil)})
	if err != nil || c.Watch(source.Kind[client.Object](&termCache{}, &corev1.Pod{}, nil)) != nil || c.Watch(source.Channel[client.Object](nil, nil)) != nil {
		return nil
	}
	return c
}

// missingInternals names what cannot be found in c, and what is lost with it.
func missingInternals(c manager.Runnable) (missing []string) {
	for _, internal := range []struct {
		found bool
		what  string
	}{
		{controllerField[reconcile.Reconciler](c, "Do") != nil, "Controller.Do, so the term's clock is not read before each reconcile, and under Shards one member does all the work"},
		{controllerField[rateLimiter](c, "RateLimiter") != nil, "Controller.RateLimiter, so an error's RetryAfter is ignored"},
		{isController(c), "Controller.Name, so a controller waits for every type, and is not named in errors"},
		{len(watchedTypes(c, nil)) == 1, "a controller's types, so a standby's cache is not warmed"},
		{len(singleUseSources(c)) == 2, "a controller's sources, so one that Setup reuses goes unnoticed"},
		{len(queueGauges()) == 3, "the workqueue gauges, so they are not reset when a term ends"},
	} {
		if !internal.found {
			missing = append(missing, internal.what)
		}
	}
	return missing
}

func warnOfUnknownVersion(log *slog.Logger, build *debug.BuildInfo, missing []string) {
	for _, what := range missing {
		log.Warn("Keelson cannot find part of this version of controller-runtime", "version", controllerRuntimeVersion(build), "missing", what)
	}
}

func controllerRuntimeVersion(build *debug.BuildInfo) string {
	if build != nil {
		for _, dep := range build.Deps {
			if dep.Path == "sigs.k8s.io/controller-runtime" {
				return cmp.Or(dep.Replace, dep).Version
			}
		}
	}
	return "unknown"
}
