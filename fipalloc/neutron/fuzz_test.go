package neutron

import (
	"encoding/json"
	"errors"
	"net/http"
	"testing"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/keelson/keelson/fipalloc"
)

// FuzzRefusal checks above all that only Neutron's own word makes an address count as gone.
func FuzzRefusal(f *testing.F) {
	f.Add(404, []byte(`{"NeutronError": {"type": "FloatingIPNotFound", "message": "gone"}}`))
	f.Add(404, []byte(`{"NeutronError": {"type": "PortNotFound", "message": 7}}`))
	f.Add(404, []byte(`<h1>FloatingIPNotFound</h1>`))
	f.Add(503, []byte(`{"NeutronError": {"type": "ServiceUnavailable"}}`))
	f.Fuzz(func(t *testing.T, code int, body []byte) {
		var reply struct{ NeutronError struct{ Type string } }
		_ = json.Unmarshal(body, &reply)
		err := (&Provider{client: &gophercloud.ServiceClient{ProviderClient: &gophercloud.ProviderClient{}}}).classify(gophercloud.ErrUnexpectedResponseCode{Actual: code, Body: body})
		if errors.Is(err, fipalloc.ErrNotFound) != (reply.NeutronError.Type == "FloatingIPNotFound") {
			t.Errorf("%q gave %v", body, err)
		}
		outage := code >= http.StatusInternalServerError || code == http.StatusTooManyRequests
		if outage && errors.Is(err, fipalloc.ErrRefused) && refusals[reply.NeutronError.Type] == nil || !gophercloud.ResponseCodeIs(err, code) {
			t.Errorf("HTTP %d gave %v", code, err)
		}
	})
}
