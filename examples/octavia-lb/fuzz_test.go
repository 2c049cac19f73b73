package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson/examples/internal/cli"
)

// FuzzOptions checks that the lists come out sound, and the same when they are given back twice over.
func FuzzOptions(f *testing.F) {
	f.Add("api", "443,80 080", "10.0.0.5/24, ::ffff:1.2.3.4", "10.0.0.2,::ffff:10.0.0.2,2001:DB8::1")
	f.Add("a\x00", "0", ",", "fe80::1%eth0")
	f.Add("é", "65535", "10.0.0.0/0.0.0.255", "::ffff:10.0.0.1%eth0")
	f.Fuzz(func(t *testing.T, name, ports, cidrs, members string) {
		parse := func(ports, cidrs, members string) (*options, int) {
			cmd := cli.New("octavia-lb", "FUZZED", usage, slog.LevelWarn)
			cmd.Stdout, cmd.Stderr = io.Discard, io.Discard
			o := defineFlags(cmd)
			args := []string{"--subnet=s", "--name=" + name, "--port=" + ports, "--allowed-cidr=" + cidrs, "--member=" + members}
			return o, cmd.Execute(t.Context(), args, func(context.Context, []string) error { return o.validate("apply") })
		}
		o, status := parse(ports, cidrs, members)
		if status != 0 {
			if status != 2 {
				t.Errorf("exit status %d", status)
			}
			return
		}
		// An empty list of ranges would let everyone in.
		if o.name == "" || cli.Printable(o.name) != o.name || len(o.cidrs) == 0 || slices.Min(o.ports) < 1 || slices.Max(o.ports) > 65535 ||
			slices.ContainsFunc(o.members, func(a netip.Addr) bool { return !a.IsGlobalUnicast() || a.Is4In6() || a.Zone() != "" }) {
			t.Errorf("accepted %+v", o)
		}
		twice := func(list any) string { return strings.Repeat(strings.Trim(fmt.Sprint(list), "[]")+",", 2) }
		again, status := parse(twice(o.ports), twice(o.cidrs), twice(o.members))
		if status != 0 || !slices.Equal(again.ports, o.ports) || !slices.Equal(again.cidrs, o.cidrs) || !slices.Equal(again.members, o.members) {
			t.Errorf("%+v came back as %+v, with exit status %d", o, again, status)
		}
	})
}
