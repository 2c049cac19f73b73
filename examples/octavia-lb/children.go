package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/keelson/keelson/examples/internal/balancer"
)

// spec forwards each port to the same port of each member.
func (o *options) spec(p placement) balancer.Spec {
	spec := balancer.Spec{CIDRs: o.cidrs, Algorithm: o.backend.Algorithm, Provider: o.backend.Provider, MemberSubnet: p.memberSubnet}
	for _, number := range o.ports {
		port := balancer.Port{Protocol: balancer.TCP, Number: number}
		for _, member := range o.members {
			port.Members = append(port.Members, netip.AddrPortFrom(member, uint16(number)))
		}
		spec.Ports = append(spec.Ports, port)
	}
	return spec
}

// convergeChildren reads, makes the changes that are possible, and reads again,
// since a pool needs its listener's id, and a member its pool's.
//
// No change is made twice. One that fails is judged by the next reading, because
// it may have happened after all, or have been made by a run that was killed.
func (a *app) convergeChildren(ctx context.Context, lbID string, spec balancer.Spec) (balancer.Children, error) {
	tried := map[string]error{}
	for {
		have, err := balancer.Read(ctx, a.LoadBalancer, lbID)
		if err != nil {
			return have, err
		}
		steps, err := balancer.Plan(a.LoadBalancer, lbID, have, spec)
		if err != nil {
			return have, err
		}
		if a.dryRun {
			for _, s := range steps {
				a.progress.change("%s", s.What)
			}
			return have, nil
		}
		if len(steps) == 0 {
			return have, a.octavia.CheckChildren(ctx, lbID)
		}
		for _, s := range steps {
			if err, again := tried[s.What]; again {
				return have, fmt.Errorf("%s: %w", s.What, cmp.Or(err, a.octavia.CheckChildren(ctx, lbID), errors.New("it did not last")))
			}
		}

		for _, s := range steps {
			if s.Write == nil {
				continue
			}
			a.progress.change("%s", s.What)
			if tried[s.What] = a.waiter.Mutate(ctx, lbID, s.Write); tried[s.What] != nil {
				if ctx.Err() != nil || a.waiter.Wait(ctx, lbID) != nil {
					return have, fmt.Errorf("%s: %w", s.What, tried[s.What])
				}
				break
			}
		}
	}
}
