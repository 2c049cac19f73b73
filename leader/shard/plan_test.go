package shard

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/keelson/keelson/internal/slots"
)

func TestPlansAreEvenAndMoveOnlyWhatTheyMust(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p, joined := plan{members: []string{"first"}}, 0
		t.Repeat(map[string]func(*rapid.T){
			"join": func(t *rapid.T) {
				if len(p.members) == maxMembers {
					t.Skip("full")
				}
				joined++
				id := fmt.Sprint(joined)
				next := p.reshaped(append(slices.Clone(p.members), id), id)
				for _, old := range p.members {
					if next.share(old).Minus(p.share(old)).Len() > 0 || p.share(old).Has(slots.Singleton) != next.share(old).Has(slots.Singleton) {
						t.Fatalf("%s gained a slot, or lost the singleton's: %v to %v", old, p, next)
					}
				}
				p = next
			},
			"leave": func(t *rapid.T) {
				gone := rapid.SliceOfN(rapid.SampledFrom(p.members), 1, 3).Draw(t, "gone")
				left := without(p.members, gone)
				if len(left) == 0 {
					t.Skip("nobody would be left")
				}
				next := p.reshaped(left)
				for _, id := range left {
					if p.share(id).Minus(next.share(id)).Len() > 0 {
						t.Fatalf("%s lost a slot: %v to %v", id, p, next)
					}
				}
				p = next
			},
			"": func(t *rapid.T) {
				for _, id := range p.members {
					if extra := p.share(id).Len() - slots.Count/len(p.members); extra < 0 || extra > 1 {
						t.Fatalf("%s is %d over its share: %v", id, extra, p)
					}
				}
			},
		})
	})
}

// FuzzRecord reads annotations that anyone may have written, and then plans from them.
func FuzzRecord(f *testing.F) {
	const holder, id = holderPrefix + "g", "aaaaaaaaaaaa"
	valid := encode(header{Version: formatVersion, Holder: holder}.with(plan{members: []string{id}}))
	f.Add(valid, encode(entry{Identity: "pod_" + id}))
	f.Add(valid, `{"identity":"pod_`+id+`"}`)
	f.Add(strings.Replace(valid, `"`+id+`"`, `"../spec"`, 1), `{"slots":"zz"}`)
	f.Add(strings.Replace(valid, `"`+id+`"`, ``, 1), `null`)
	f.Fuzz(func(t *testing.T, headerText, entryText string) {
		if e, ok := parseEntry(id, entryText); !ok && e.Slots != slots.Every || e.Pod != nil && !e.Pod.Valid() {
			t.Errorf("%s gives %+v", entryText, e)
		}
		lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{headerKey: headerText}}}
		name := holder
		lease.Spec.HolderIdentity = &name
		r, err := parse(lease)
		if err != nil {
			return
		}
		lease.Annotations[headerKey] = encode(r.with(r.plan.reshaped(r.Members, r.Members...)))
		if next, err := parse(lease); err != nil || next.shares[r.Members[0]].Len() < slots.Count/len(r.Members) {
			t.Errorf("%s was followed by %s: %v", headerText, lease.Annotations[headerKey], err)
		}
	})
}
