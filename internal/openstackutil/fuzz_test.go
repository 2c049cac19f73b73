package openstackutil

import (
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/keelson/keelson/internal/errclass"
)

// FuzzID checks that an id stays one segment of a URL's path.
func FuzzID(f *testing.F) {
	for _, seed := range []string{" 0B7E-4c_1\n", "", "..", "a/b", "a?b", "%2f", "a\nb"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		id, err := ID(text)
		if err != nil {
			if !errclass.IsTerminal(err) {
				t.Errorf("%v would be retried", err)
			}
			return
		}
		u, err := url.Parse("/ports/" + id)
		if err != nil || path.Dir(u.Path) != "/ports" || path.Base(path.Clean(u.Path)) != id || !strings.Contains(strings.ToLower(text), id) {
			t.Errorf("%q gave %q, %v", text, id, err)
		}
	})
}
