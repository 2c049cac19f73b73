package requeuetest

import (
	"net/http"
	"regexp"
	"strings"
)

// kubernetesPath captures the resource. A namespace is itself one, if nothing follows its name.
var kubernetesPath = regexp.MustCompile(`/(?:api|apis/[^/]+)/v\d+(?:(?:alpha|beta)\d+)?/(?:namespaces/[^/]+/)?([^/]+)`)

// notState matches paths whose writes leave nothing that a reconciler converges on.
var notState = regexp.MustCompile(`/(api|apis/events\.k8s\.io)/v1(beta1)?/namespaces/[^/]+/events(/|$)` +
	`|/apis/(authentication|authorization)\.k8s\.io/|/auth/tokens/?$`)

// resourceOf returns the Kubernetes resource that a path names, or "".
func resourceOf(path string) string {
	if match := kubernetesPath.FindStringSubmatch(path); match != nil {
		return match[1]
	}
	return ""
}

func isWrite(req *http.Request) bool {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return false
	}
	return req.Header.Get("Upgrade") == "" && req.URL.Query().Get("dryRun") != "All" && !notState.MatchString(req.URL.Path)
}

// isApply recognises a server-side apply, which is meant to be sent whether or not it changes anything.
func isApply(req *http.Request) bool {
	return strings.HasPrefix(req.Header.Get("Content-Type"), "application/apply-patch+")
}
