package fipalloctest_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/fipalloc/fipalloctest"
)

func TestConformance(t *testing.T) {
	for _, traits := range []fipalloc.Traits{{}, {OnePerTarget: true}, {UniqueKeys: true}} {
		t.Run(fmt.Sprintf("%+v", traits), fipalloctest.Suite{
			Provider: fipalloctest.New(fipalloctest.Config{Traits: traits, Targets: []string{"a", "b"}}),
			Pool:     "pool", Targets: [2]string{"a", "b"}, MissingTarget: "c",
		}.Run)
	}
}

func Example() {
	cloud := fipalloctest.New(fipalloctest.Config{Quota: 1})
	cloud.FailNext(fipalloc.ErrNoRoute)
	for range 3 {
		_, err := cloud.Create(context.Background(), fipalloc.CreateRequest{Owner: "my-operator", Key: "web"})
		fmt.Println(err)
	}
	// Output:
	// no route from the pool to the target
	// <nil>
	// the quota of floating IPs is used up
}
