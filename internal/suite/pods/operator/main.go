// Command operator is a controller-runtime operator for tests of crashes. It tells the test
// of its first reconcile, panics when asked to, and works on after a SIGTERM.
package main

import (
	"context"
	"flag"
	"log"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/keelson/keelson/requeue/ctrlruntime"
)

var (
	stock     = flag.Bool("stock", false, "use client-go's elector")
	namespace = flag.String("namespace", "", "the namespace of the ConfigMaps")
	report    = flag.String("report", "", "the URL that gets this pod's name at the first reconcile")
)

func main() {
	flag.Parse()
	signal.Ignore(syscall.SIGTERM)
	ctrl.SetLogger(logr.FromSlogHandler(slog.Default().Handler()))
	log.Fatal(run(context.Background(), os.Getenv("POD")))
}

func run(ctx context.Context, pod string) error {
	mgr, err := newManager(pod)
	if err != nil {
		return err
	}
	// A standby of either kind keeps its cache warm.
	if _, err := mgr.GetCache().GetInformer(ctx, &corev1.ConfigMap{}); err != nil {
		return err
	}
	tell := sync.OnceFunc(func() {
		resp, err := http.Post(*report, "text/plain", strings.NewReader(pod)) //nolint:noctx // The test ends the pod if this hangs.
		if err != nil {
			log.Fatal(err)
		}
		_ = resp.Body.Close()
	})
	if err := ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(reconcile.Func(func(context.Context, ctrl.Request) (ctrl.Result, error) {
		tell()
		return ctrl.Result{}, nil
	})); err != nil {
		return err
	}
	if err := mgr.AddMetricsServerExtraHandler("/ready", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !mgr.GetCache().WaitForCacheSync(r.Context()) {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func newManager(pod string) (ctrl.Manager, error) {
	options := ctrl.Options{
		LeaderElection: true, LeaderElectionID: "operator", LeaderElectionReleaseOnCancel: true,
		Cache: cache.Options{DefaultNamespaces: map[string]cache.Config{*namespace: {}}},
		Metrics: metricsserver.Options{BindAddress: ":8080", ExtraHandlers: map[string]http.Handler{
			"/panic": http.HandlerFunc(func(http.ResponseWriter, *http.Request) { go panic("asked to") }), // net/http would recover.
		}},
	}
	if *stock {
		return ctrl.NewManager(ctrl.GetConfigOrDie(), options)
	}
	return ctrlruntime.NewManager(ctrl.GetConfigOrDie(), options, ctrlruntime.Config{Pod: pod})
}
