// Package e2e tests the library on a real kube-apiserver.
package e2e
