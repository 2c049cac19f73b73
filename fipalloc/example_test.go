package fipalloc_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/fipalloc/fipalloctest"
)

func Example() {
	ctx := context.Background()
	cloud := fipalloctest.New(fipalloctest.Config{Traits: fipalloc.Traits{OnePerTarget: true}}) // Or see package neutron.

	for range 2 { // The operator restarts, and remembers nothing.
		allocator, err := fipalloc.New(cloud, fipalloc.Config{Owner: "my-operator", Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			log.Fatal(err)
		}
		ip, err := allocator.Ensure(ctx, "uid-of-the-object", fipalloc.Spec{Pool: "public", Target: "port-1"})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(ip.Prefix.Addr(), "on", ip.Target)
	}
	// Output:
	// 198.18.0.1 on port-1
	// 198.18.0.1 on port-1
}

func ExampleMark() {
	fmt.Println(fipalloc.Mark{Owner: "my operator", Key: "default/web:80"}.Encode())
	// Output: keelson.v1:my%20operator:default/web%3A80 <nil>
}
