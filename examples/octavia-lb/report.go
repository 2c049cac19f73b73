package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/keelson/keelson/examples/internal/balancer"
	"github.com/keelson/keelson/examples/internal/cli"
	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/lbwait"
)

// A report is the result of a run. Its JSON keys are kept in every release.
type report struct {
	Name       string       `json:"name"`
	ID         string       `json:"id,omitempty"`
	Status     string       `json:"status,omitempty"`
	Address    string       `json:"address,omitempty"` // the floating IP, or else the VIP
	VIPAddress string       `json:"vipAddress,omitempty"`
	FloatingIP string       `json:"floatingIP,omitempty"`
	Ports      []portReport `json:"ports,omitempty"`
	Surplus    []string     `json:"surplus,omitempty"`
	Changes    []string     `json:"changes"`
	DryRun     bool         `json:"dryRun"`
}

type portReport struct {
	Port         int      `json:"port"`
	Status       string   `json:"status"` // ACTIVE, or which part is not
	AllowedCIDRs []string `json:"allowedCIDRs"`
	Members      []string `json:"members"`
}

func describe(lb loadBalancer, have balancer.Children, ip fipalloc.IP) *report {
	r := &report{ID: lb.ID, Status: lb.ProvisioningStatus, VIPAddress: lb.VipAddress}
	if ip.Prefix.IsValid() {
		r.FloatingIP = ip.Prefix.Addr().String()
	}
	r.Address = cmp.Or(r.FloatingIP, r.VIPAddress)
	for _, l := range have.Listeners {
		var troubles []string
		note := func(part, status string) {
			if status != "ACTIVE" {
				troubles = append(troubles, part+" "+cmp.Or(status, "missing"))
			}
		}
		pool := have.Pool(l.DefaultPoolID)
		note("listener", l.ProvisioningStatus)
		note("pool", pool.ProvisioningStatus)
		note("monitor", pool.Monitor.ProvisioningStatus)
		port := portReport{Port: l.ProtocolPort, AllowedCIDRs: append([]string{}, l.AllowedCIDRs...), Members: []string{}}
		for _, m := range pool.Members {
			note(m.Address, m.ProvisioningStatus)
			port.Members = append(port.Members, m.Address)
		}
		port.Status = cmp.Or(strings.Join(troubles, ", "), "ACTIVE")
		r.Ports = append(r.Ports, port)
	}
	return r
}

func (r *report) print(out io.Writer, verb, format string) error {
	if format == "json" {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(r)
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	row := func(cells ...string) {
		for i := range cells {
			cells[i] = cli.Printable(cells[i])
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	switch {
	case verb == "status":
		row("Load balancer:", cmp.Or(r.ID, "none"), r.Status)
		row("VIP address:", cmp.Or(r.VIPAddress, "none"))
		row("Floating IP:", cmp.Or(r.FloatingIP, "none"))
		for _, surplus := range r.Surplus {
			row("Not in use:", surplus)
		}
		row()
		row("PORT", "STATUS", "ALLOWED", "MEMBERS")
		for _, p := range r.Ports {
			row(fmt.Sprint(p.Port), p.Status, cmp.Or(strings.Join(p.AllowedCIDRs, ","), "anyone"), cmp.Or(strings.Join(p.Members, ","), "none"))
		}
	case r.DryRun:
		for _, change := range r.Changes {
			row("would " + change)
		}
		row(fmt.Sprintf("Dry run: nothing was changed. Changes needed: %d.", len(r.Changes)))
	case verb == "apply":
		row(r.Address)
	case len(r.Changes) == 0:
		row(fmt.Sprintf("Nothing of %q exists.", r.Name))
	default:
		row(fmt.Sprintf("Deleted %q.", r.Name))
	}
	return table.Flush()
}

// progress tells a person what is going on, and collects the changes.
type progress struct {
	out      io.Writer
	start    time.Time
	dryRun   bool
	changes  []string
	lastLine time.Time
}

func (p *progress) say(format string, args ...any) {
	p.lastLine = time.Now()
	fmt.Fprintf(p.out, "%5.0fs  %s\n", time.Since(p.start).Seconds(), cli.Printable(fmt.Sprintf(format, args...)))
}

// change notes a change, and reports whether it is to be made.
func (p *progress) change(format string, args ...any) bool {
	p.changes = append(p.changes, fmt.Sprintf(format, args...))
	if !p.dryRun {
		p.say(format, args...)
	}
	return !p.dryRun
}

func (p *progress) polled(poll lbwait.Poll) {
	switch {
	case time.Since(p.lastLine) < 5*time.Second:
	case poll.Err != nil:
		p.say("  cannot read the load balancer, and will keep trying: %v", poll.Err)
	case poll.State == lbwait.StatePending || poll.State == lbwait.StateDeleting:
		p.say("  waiting: the load balancer is %s", poll.State)
	}
}

func (p *progress) found(f fipalloc.Finding) {
	if f.Origin != fipalloc.OriginAdopted {
		p.say("%s the floating IP %v", f.Origin, f.IP.Prefix.Addr())
	}
}
