// Package requeue is a work queue that lives one term at a time.
//
// A [Queue] holds work only while [Queue.Run] is running. When Run's context
// ends, everything queued is dropped and nothing more starts; when Run is called
// again, the queue refills from Config.Resync. Run under an elector, it therefore
// neither works after a loss of leadership nor forgets what happened meanwhile:
//
//	err := elector.Run(ctx, queue.Run)
//
// While Run runs:
//
//   - One key never runs twice at once. Adds of a waiting key collapse, and an
//     add during its run gives one more run.
//   - No key is lost. Errors, timeouts and panics are retried with backoff.
//   - Added keys overtake the keys of a resync, without starving them.
//
// An error can control its own retry, anywhere in its chain: see [RetryAfter],
// [Pending] and [Terminal]. So can an error of any package that has the method
// RetryAfter() time.Duration or Terminal() bool.
package requeue
