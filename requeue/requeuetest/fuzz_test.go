package requeuetest

import (
	"net/url"
	"testing"
)

// FuzzResourceOf checks that no namespace or name is taken for the resource, or hides a write.
func FuzzResourceOf(f *testing.F) {
	for _, seed := range [][2]string{{"default", "web"}, {"events", "events"}, {"api", "v1"}, {"namespaces", "a/b"}, {"auth", "tokens"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, namespace, name string) {
		for _, group := range []string{"/api/v1", "/proxy/apis/example.com/v1beta1"} {
			path := group + "/namespaces/" + url.PathEscape("x"+namespace) + "/widgets/" + url.PathEscape(name)
			if got := resourceOf(path); got != "widgets" || notState.MatchString(path) {
				t.Errorf("%s has the resource %q", path, got)
			}
		}
	})
}
