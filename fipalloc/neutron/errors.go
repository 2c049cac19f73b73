package neutron

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/internal/errclass"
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
func (p *Provider) classify(err error) error {
	if unauthorized := openstackutil.Unauthorized(p.client, err); unauthorized != nil {
		return errclass.Retry(fmt.Errorf("%w: %w", fipalloc.ErrForbidden, unauthorized), 0) // A refusal is never terminal.
	}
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
	if strings.Contains(detail.Message, "multiple fixed IPv4 addresses") {
		kind = fmt.Errorf("%w, since Spec.FixedAddress does not say which of the port's addresses to use", kind)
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
