// Package lbwait changes a load balancer that accepts one change at a time.
//
// Such a load balancer, like OpenStack Octavia's, is pending after every change
// to it or to any of its children, and refuses the next until it is active again.
// [Waiter.Mutate] waits for it, makes one change, and waits again. Only the load
// balancer's own state decides: a child can look ready while its parent is not.
//
// Errors classify themselves for package requeue: one that matches [ErrPending]
// or [ErrUnavailable] says when to retry, and [ErrFailed] is terminal.
package lbwait
