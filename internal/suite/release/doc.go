// Package release tests the module as its users get it: fetched by the go command
// from outside the checkout, and as the binaries of "make dist". The tests have the
// build tag "release", and "make test-release" runs them.
package release
