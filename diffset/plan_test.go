package diffset_test

import (
	"fmt"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson/keelson/diffset"
	"github.com/keelson/keelson/internal/errclass"
)

type (
	spec   struct{ key, value int }
	object struct {
		id int
		spec
	}
	plan = diffset.Plan[object, spec]
)

func keyOf(s spec) int { return s.key }

func planFor(have []object, want []spec) (plan, error) {
	return diffset.ByKey(have, want, func(o object) int { return o.key }, keyOf, func(o object, s spec) bool { return o.spec == s })
}

func naivePlan(have []object, want []spec) (p plan) {
	var kept []object
	for _, s := range want {
		if i := slices.IndexFunc(have, func(o object) bool { return o.spec == s }); i >= 0 {
			kept = append(kept, have[i])
		} else if i := slices.IndexFunc(have, func(o object) bool { return o.key == s.key }); i >= 0 {
			kept, p.Update = append(kept, have[i]), append(p.Update, diffset.Update[object, spec]{Have: have[i], Want: s})
		} else {
			p.Create = append(p.Create, s)
		}
	}
	for _, o := range have {
		if !slices.Contains(kept, o) {
			p.Delete = append(p.Delete, o)
		}
	}
	return p
}

func TestPlanAgreesWithTheModelAndConvergesInOnePass(t *testing.T) {
	someSpec := rapid.Custom(func(t *rapid.T) spec {
		return spec{rapid.IntRange(0, 6).Draw(t, "key"), rapid.IntRange(0, 2).Draw(t, "value")}
	})
	rapid.Check(t, func(t *rapid.T) {
		var have []object
		for id, s := range rapid.SliceOf(someSpec).Draw(t, "have") {
			have = append(have, object{id, s})
		}
		want := rapid.SliceOfNDistinct(someSpec, 0, 7, keyOf).Draw(t, "want")
		p, err := planFor(have, want)
		if model := naivePlan(have, want); err != nil || !reflect.DeepEqual(p, model) {
			t.Fatalf("planned %#v, %v; want %#v", p, err, model)
		}

		for _, u := range p.Update {
			have[u.Have.id].spec = u.Want
		}
		have = slices.DeleteFunc(have, func(o object) bool { return slices.Contains(p.Delete, o) })
		for _, s := range p.Create {
			have = append(have, object{-1, s})
		}
		if second, err := planFor(rapid.Permutation(have).Draw(t, "order"), want); err != nil || !second.Empty() || len(have) != len(want) {
			t.Fatalf("reached %v, which leaves %v, %v", have, second, err)
		}
	})
}

func TestKeyWantedTwicePlansNothing(t *testing.T) {
	p, err := planFor([]object{{}}, []spec{{key: 7}, {key: 1}, {key: 7}})
	if fmt.Sprint(err) != `the key "7" is wanted twice, at index 0 and 2` || !errclass.IsTerminal(err) || !p.Empty() {
		t.Errorf("got %v, %v", p, err)
	}
}

func TestWithoutSameNothingIsUpdated(t *testing.T) {
	if p, err := diffset.ByKey([]spec{{1, 1}}, []spec{{1, 2}}, keyOf, keyOf, nil); err != nil || p.String() != "no changes" {
		t.Errorf("got %v, %v", p, err)
	}
}

func TestByKeyChangesNoInput(t *testing.T) {
	have, want := []object{{0, spec{1, 1}}, {1, spec{2, 2}}}, []spec{{1, 9}, {3, 3}}
	beforeHave, beforeWant := slices.Clone(have), slices.Clone(want)
	p, err := planFor(have, want)
	if p.String() != "create 1, update 1, delete 1" || !slices.Equal(have, beforeHave) || !slices.Equal(want, beforeWant) {
		t.Errorf("planned %v, %v, and left %v and %v", p, err, have, want)
	}
}
