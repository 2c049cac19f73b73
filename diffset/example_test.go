package diffset_test

import (
	"fmt"
	"log"

	"github.com/keelson/keelson/diffset"
)

func Example() {
	have := []string{"10.0.0.0/24", "192.0.2.7/32"}
	want, err := diffset.CanonicalCIDRs([]string{"192.0.2.7", " 10.0.0.5/24"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(diffset.Equal(have, want))
	fmt.Println(diffset.Diff(have, []string{"10.0.0.0/24", "10.1.0.0/16"}))
	// Output:
	// true
	// +10.1.0.0/16 -192.0.2.7/32
}

func ExampleByKey() {
	type member struct {
		Address string
		Weight  int
	}
	address := func(m member) string { return m.Address }
	plan, err := diffset.ByKey(
		[]member{{"10.0.0.1", 1}, {"10.0.0.2", 1}},
		[]member{{"10.0.0.3", 1}, {"10.0.0.2", 5}},
		address, address, func(have, want member) bool { return have == want },
	)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(plan)
	fmt.Println(plan.Create, plan.Update, plan.Delete)
	// Output:
	// create 1, update 1, delete 1
	// [{10.0.0.3 1}] [{{10.0.0.2 1} {10.0.0.2 5}}] [{10.0.0.1 1}]
}
