package balancer

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/keelson/keelson/examples/internal/cli"
)

// The protocols of a port.
const (
	TCP = "TCP"
	UDP = "UDP"
)

// A Spec says what a load balancer should hold.
type Spec struct {
	Ports []Port
	// CIDRs are who may connect, in canonical form. With none, anyone may.
	CIDRs []string
	// Provider is the load balancer's. It decides the default algorithm.
	Provider string
	// Algorithm is that of every pool. If it is empty, a pool keeps the one that it has.
	Algorithm string
	// MemberSubnet is the id of the subnet of new members. It may be empty.
	MemberSubnet string
	// BatchMembers sets all of a pool's members in one write, and not one at a time.
	BatchMembers bool
}

// A Port is one listener, with its pool and a health monitor.
type Port struct {
	Protocol string
	Number   int
	Members  []netip.AddrPort
}

// String leaves out the usual protocol.
func (p Port) String() string {
	if p.Protocol == TCP {
		return fmt.Sprint(p.Number)
	}
	return fmt.Sprint(p.Number, "/", p.Protocol)
}

const (
	ovn          = "ovn"
	ovnAlgorithm = "SOURCE_IP_PORT"
)

var algorithms = []string{"ROUND_ROBIN", "LEAST_CONNECTIONS", "SOURCE_IP", ovnAlgorithm}

func (s Spec) defaultAlgorithm() string {
	if s.Provider == ovn {
		return ovnAlgorithm
	}
	return algorithms[0]
}

// Check refuses what the provider is known not to support. Going on without the ranges would
// open the ports to anyone.
func (s Spec) Check() error {
	switch {
	case s.Provider != ovn:
	case len(s.CIDRs) > 0:
		return errors.New("the provider ovn cannot restrict who may connect; use the members' security groups")
	case s.Algorithm != "" && s.Algorithm != ovnAlgorithm:
		return fmt.Errorf("the provider ovn has only the algorithm %s", ovnAlgorithm)
	}
	return nil
}

// Flags choose Octavia's provider, and what depends on that.
type Flags struct{ Provider, Algorithm, MemberSubnet string }

// DefineFlags adds --provider, --algorithm and --member-subnet.
func DefineFlags(cmd *cli.Command) *Flags {
	f := &Flags{}
	cmd.Func("provider", "name", "Octavia's provider for a new load balancer, such as amphora or ovn; by default the cloud's", func(text string) error {
		f.Provider = strings.ToLower(text)
		return nil
	})
	cmd.Func("algorithm", "name", "how a pool chooses a member; a new one gets round-robin, or with ovn source-ip-port", func(text string) error {
		if f.Algorithm = strings.ToUpper(strings.ReplaceAll(text, "-", "_")); f.Algorithm != "" && !slices.Contains(algorithms, f.Algorithm) {
			return fmt.Errorf("%q is not one of %s", text, strings.Join(algorithms, ", "))
		}
		return nil
	})
	cmd.Flags.StringVar(&f.MemberSubnet, "member-subnet", "", "name or id of the members' subnet, if that is not the load balancer's")
	return f
}
