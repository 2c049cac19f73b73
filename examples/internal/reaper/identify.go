package reaper

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson/examples/internal/akash"
)

// identify returns the one lease that all of an object's marks agree on.
func identify(o Object) (akash.LeaseID, error) {
	id, err := akash.LeaseFromLabels(o.Labels)
	named, hasName := o.Labels[akash.LabelNamespace]
	switch {
	case err != nil:
	case o.Labels[akash.LabelManaged] != "true":
		err = fmt.Errorf("it lacks the label %s=true", akash.LabelManaged)
	case o.SpecErr != nil:
		err = o.SpecErr
	case o.Kind != Namespace && o.Spec != id:
		err = errors.New("its spec and its labels name different leases")
	case o.namedAfterLease() && o.Name != id.Namespace():
		err = errors.New("its name is not the hash of its labels")
	case o.Kind == Namespace && hasName && named != o.Name:
		err = fmt.Errorf("its label %s is not its name", akash.LabelNamespace)
	}
	return id, err
}

func (o Object) namedAfterLease() bool { return o.Kind == Namespace || o.Kind == Manifest }

// claims returns the leases that an object's labels and spec name.
func (o Object) claims() []akash.LeaseID {
	labelled, _ := akash.LeaseFromLabels(o.Labels) // It is zero after an error.
	return slices.DeleteFunc([]akash.LeaseID{labelled, o.Spec}, func(id akash.LeaseID) bool { return id == akash.LeaseID{} })
}

// unrelated reports whether nothing but its name could tie an object to a lease.
func (o Object) unrelated() bool {
	for key := range o.Labels {
		if strings.HasPrefix(key, "akash.network/lease.id.") {
			return false
		}
	}
	return o.Kind == Namespace
}

// group sorts objects into the provider's leases. An object whose marks disagree
// puts every lease that it names in doubt. If it names none, it stands alone.
func group(inventory Inventory, provider string) (findings []*Finding, foreign int) {
	byNamespace := map[string]*Finding{}
	for _, o := range inventory.Objects {
		for _, id := range o.claims() {
			if name := id.Namespace(); id.Provider == provider && byNamespace[name] == nil {
				byNamespace[name] = &Finding{Lease: id, Namespace: name, GPUs: inventory.Usage[name].GPUs}
				findings = append(findings, byNamespace[name])
			}
		}
	}

	objects := slices.SortedFunc(slices.Values(inventory.Objects), func(a, b Object) int {
		return cmp.Or(slices.Index(Kinds, a.Kind)-slices.Index(Kinds, b.Kind), cmp.Compare(a.Name, b.Name))
	})
	for _, o := range objects {
		var holders []*Finding
		hold := func(namespace string) {
			if f := byNamespace[namespace]; f != nil && !slices.Contains(holders, f) {
				holders = append(holders, f)
			}
		}
		claims := o.claims()
		for _, id := range claims {
			hold(id.Namespace())
		}
		if o.namedAfterLease() {
			hold(o.Name)
		}
		switch {
		case len(holders) > 0, o.unrelated():
		case len(claims) > 0:
			foreign++
		default:
			holders = []*Finding{{}}
			findings = append(findings, holders[0])
		}

		_, err := identify(o)
		for _, f := range holders {
			f.Objects, f.GPUs = append(f.Objects, o), max(f.GPUs, o.GPUs)
			if err != nil && f.Verdict == "" {
				f.setVerdict(Doubt, "%v: %v", o, err)
			}
		}
	}
	return findings, foreign
}
