// Package requeuetest tells you whether your reconciler converges if it is interrupted.
//
// You supply a way to set up a fresh [World], with a reconcile and a check of the end state.
// The kit wraps your clients' [net/http.RoundTripper], so it serves Kubernetes and clouds
// alike, on a real server or on a mock.
//
// [Sweep] learns the writes of a clean run. Then it runs again for each write, with each of
// these faults:
//
//	refused           the server answers 503, and nothing is applied
//	conflict          the server answers 409, and nothing is applied
//	reply lost        the write is applied, and the connection is reset
//	applied late      the write times out, and is applied after the reconciler has gone quiet
//	term ends before  the context ends, and neither this write nor any later one is sent
//	term ends after   the same, just after this write was answered
//
// [Explore] draws several faults at once.
//
// A run reconciles again for the reasons that a controller would: the last reconcile failed,
// asked for it, or changed something, or a new term began. A reconcile that reports success
// after a write was refused gets no second chance from its other writes. When nothing is
// left to run it, the check must pass, and one more reconcile must change nothing.
package requeuetest
