// Package leader elects one replica through a Kubernetes Lease, and keeps the
// others, and a leader that has lost, ready to take over.
//
// Permission to work is a context. [Elector.Run] calls a function once per
// term with a context that ends when the term does, waits for it to return,
// and campaigns again. The process never has to exit to be safe. A leader that
// cannot do its work calls [StepDown], so that a standby can try.
//
// Terms do not overlap on expiry, release or deletion of the Lease, provided
// that the replicas use equal timings and their clocks run. Three things can
// still outlive a term: work that takes longer than LeaseDuration minus
// RenewDeadline to stop, a process paused just after [Check], and a request
// already sent. Only a receiver that checks [Token] stops those.
//
// The elector needs the verbs get, create and update on its Lease. With watch
// as well, a handover takes about two writes instead of up to one RetryPeriod.
// The rule may be restricted by resourceNames. With Config.Pod, and get and watch on
// Pods, a standby also takes over from a crashed leader without waiting for expiry.
//
// It can share a Lease with client-go's and controller-runtime's electors, as
// during a rolling upgrade. There is then no promise if they recreate a deleted
// Lease, or keep working for longer than LeaseDuration after they release.
package leader
