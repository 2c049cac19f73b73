// Package guides compiles the code of the migration guides, and tests that the
// guides show that very code.
package guides
