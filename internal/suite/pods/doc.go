// Package pods tests crash takeover, the images and the charts in real pods. Its tests have
// the build tag "pods", and "make test-pods" runs them.
package pods
