package ctrlruntime_test

import (
	"context"
	"fmt"
	"log"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/keelson/keelson/requeue/ctrlruntime"
)

func Example() {
	ctx, shutDown := context.WithCancel(context.Background())
	restConfig := &rest.Config{Host: "127.0.0.1:1"} // This example makes no request.

	// A real operator keeps its LeaderElection options here as they are.
	options := manager.Options{Metrics: metricsserver.Options{BindAddress: "0"}}
	mgr, err := ctrlruntime.NewManager(restConfig, options, ctrlruntime.Config{})
	if err != nil {
		log.Fatal(err)
	}
	// And calls SetupWithManager(mgr) for each of its reconcilers here.
	if err := mgr.Add(manager.RunnableFunc(func(context.Context) error {
		fmt.Println("working")
		shutDown()
		return nil
	})); err != nil {
		log.Fatal(err)
	}
	fmt.Println("Start returned", mgr.Start(ctx))
	// Output:
	// working
	// Start returned <nil>
}
