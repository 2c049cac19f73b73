package neutron

import (
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/internal/openstackutil"
)

// Only the type tells refusals apart: a 404 may be about the address, the port,
// the route or the network.
var refusals = map[string]error{
	"FloatingIPNotFound":                   fipalloc.ErrNotFound,
	"OverQuota":                            fipalloc.ErrQuota,
	"IpAddressGenerationFailure":           fipalloc.ErrPoolExhausted,
	"ExternalIpAddressExhausted":           fipalloc.ErrPoolExhausted,
	"PortNotFound":                         fipalloc.ErrTargetNotFound,
	"FloatingIPPortAlreadyAssociated":      fipalloc.ErrTargetTaken,
	"ExternalGatewayForFloatingIPNotFound": fipalloc.ErrNoRoute,
}

// classify makes an error match fipalloc's, if Neutron answered and refused.
func classify(err error) error {
	code, body := openstackutil.Reply(err)
	var reply struct {
		NeutronError struct{ Type, Message string }
	}
	_ = json.Unmarshal(body, &reply) // A proxy's reply has neither.
	detail := reply.NeutronError

	kind := refusals[detail.Type]
	switch {
	case kind != nil:
	case code == http.StatusForbidden:
		kind = fipalloc.ErrForbidden
	case detail.Type != "" && code < http.StatusInternalServerError && code != http.StatusTooManyRequests:
		kind = fipalloc.ErrRefused
	default:
		return err
	}
	if detail.Message == "" {
		return fmt.Errorf("%w: %w", kind, err)
	}
	return &refusalError{kind: kind, reply: err, message: detail.Message}
}

// A refusalError has Neutron's own words, without gophercloud's around them.
type refusalError struct {
	kind, reply error
	message     string
}

func (e *refusalError) Error() string {
	return fmt.Sprintf("%v: Neutron says %.500q", e.kind, e.message)
}
func (e *refusalError) Unwrap() []error { return []error{e.kind, e.reply} }
