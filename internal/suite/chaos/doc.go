// Package chaos runs three replicas of an operator under a seeded schedule of
// faults, records what they do, and checks that history against the promises.
//
// The replicas are processes on a real API server, or goroutines in simulated
// time. The operator gets its keys from an informer. It works for a receiver, which
// checks the fencing token of every write, and stands in for a cloud.
package chaos

import "time"

// The timings are a fifth of the defaults, for Keelson and client-go alike.
const (
	speedup = 5

	leaseDuration = 3 * time.Second
	renewDeadline = 2 * time.Second
	retryPeriod   = 400 * time.Millisecond
	startTimeout  = 2 * time.Minute / speedup

	// client-go finds a dead connection by HTTP/2 pings.
	pingAfter   = 30 * time.Second / speedup
	pingTimeout = 15 * time.Second / speedup

	// stopAllowance is the time that work has to stop once its term is lost.
	stopAllowance = leaseDuration - renewDeadline
)

const (
	replicas = 3
	workers  = 4
	keys     = 6

	// namespace holds a Lease for each operator. Its keys are in a namespace of its own name.
	namespace = "default"

	// everyone stands for the replica of a fault that has none.
	everyone = -1
)
