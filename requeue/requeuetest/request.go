package requeuetest

import (
	"io"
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

// isUnconditional recognises the writes that controllers send whether or not they change anything:
// a server-side apply, an empty patch, a status, and the deletion of a collection.
func isUnconditional(req *http.Request) bool {
	if strings.HasPrefix(req.Header.Get("Content-Type"), "application/apply-patch+") {
		return true
	}
	emptyPatch := req.Method == http.MethodPatch && req.ContentLength == int64(len("{}"))
	return resourceOf(req.URL.Path) != "" && (emptyPatch || strings.HasSuffix(req.URL.Path, "/status") || deletesCollection(req))
}

func deletesCollection(req *http.Request) bool {
	match := kubernetesPath.FindString(req.URL.Path)
	return req.Method == http.MethodDelete && match != "" && strings.HasSuffix(req.URL.Path, match)
}

// created returns the body of a POST, since its path does not say what it creates.
func created(req *http.Request) string {
	if req.Method != http.MethodPost || req.GetBody == nil {
		return ""
	}
	body, err := req.GetBody()
	if err != nil {
		return ""
	}
	defer body.Close()
	text, _ := io.ReadAll(body) // The request itself will report it.
	return string(text)
}
