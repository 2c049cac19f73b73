// Package barrier is a gate that stays closed while a dependency is down, and
// opens by itself when the dependency is back.
//
// A [Barrier] starts closed. [Barrier.Run] calls every check afresh, forever,
// and opens the barrier when all pass. No history of failures, hangs or panics
// keeps it closed after that. Behind the gate can stand work ([Barrier.Guard]),
// HTTP handlers ([Barrier.Middleware]) and probes ([Barrier.Ready]):
//
//	g.Go(func() error { return deps.Run(ctx) })
//	g.Go(func() error { return deps.Guard(elector.Guard(queue.Run))(ctx) })
//
// A check has to do its whole job on every call. One that looks an address up
// once and remembers the failure stays failed, whatever calls it.
package barrier
