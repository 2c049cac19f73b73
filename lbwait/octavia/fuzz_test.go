package octavia

import (
	"encoding/json"
	"net/http"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
)

// FuzzFault checks that a reply means "busy" or "gone" only with Octavia's own code and wrapping.
func FuzzFault(f *testing.F) {
	f.Add(409, "Load Balancer 1 is immutable and cannot be updated.")
	f.Add(409, "Invalid state PENDING_UPDATE of loadbalancer resource 1")
	f.Add(404, "Load Balancer 1 Not Found.")
	f.Add(502, "not found, and is immutable and cannot be updated")
	f.Fuzz(func(t *testing.T, code int, message string) {
		wrapped := func(field string) error {
			body, err := json.Marshal(map[string]string{field: message})
			if err != nil {
				t.Fatal(err)
			}
			return gophercloud.ErrUnexpectedResponseCode{Actual: code, Body: body}
		}
		var p Provider
		if own := wrapped("faultstring"); p.Busy(own) && code != http.StatusConflict || gone(own) && code != http.StatusNotFound {
			t.Errorf("believed %v", own)
		}
		page := gophercloud.ErrUnexpectedResponseCode{Actual: code, Body: []byte("<p>" + message)}
		for _, proxys := range []error{wrapped("message"), page} {
			if p.Busy(proxys) || gone(proxys) {
				t.Errorf("believed %v", proxys)
			}
		}
	})
}
