// Package peers benchmarks Keelson beside client-go, controller-runtime and
// apimachinery on the same work. docs/performance.md has the method and results.
package peers
