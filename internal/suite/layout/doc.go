// Package layout tests the rules about what may import what, which keep the
// core packages from pulling a cloud SDK or a framework into a user's build,
// and that the public packages are documented.
package layout
