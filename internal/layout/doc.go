// Package layout tests the rules about what may import what, which keep the
// core packages from pulling a cloud SDK or a framework into a user's build.
package layout
