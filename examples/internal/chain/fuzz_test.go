package chain

import (
	"net/url"
	"strings"
	"testing"
)

// FuzzSecretsInTheURL checks that each part of a node's URL is hidden whole when an error repeats it.
func FuzzSecretsInTheURL(f *testing.F) {
	f.Add("operator", "pass word", "0123456789abcdef", "k&y=/+%")
	f.Add("operator", "operator-password", "", "00000%")
	f.Fuzz(func(t *testing.T, user, password, segment, value string) {
		segment = strings.ReplaceAll(segment, "/", "")
		secrets := hide(&url.URL{User: url.UserPassword(user, password), Path: "/v1/" + segment, RawQuery: url.Values{"key": {value}}.Encode()})
		for _, secret := range []string{user, password, segment, value} {
			for _, spelling := range []string{secret, url.PathEscape(secret), url.QueryEscape(secret)} {
				if got := secrets.Replace(spelling); len(secret) >= 6 && got != "..." {
					t.Errorf("%q is shown as %q", spelling, got)
				}
			}
		}
	})
}
