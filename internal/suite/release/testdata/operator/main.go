// Command operator imports every package of Keelson that uses Kubernetes' libraries.
package main

import (
	_ "k8s.io/client-go/kubernetes"
	_ "sigs.k8s.io/controller-runtime"

	_ "github.com/keelson/keelson/leader"
	_ "github.com/keelson/keelson/leader/leadertest"
	_ "github.com/keelson/keelson/requeue/ctrlruntime"
	_ "github.com/keelson/keelson/requeue/informer"
)

func main() {}
