package hetzner_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net/http/httptest"
	"strconv"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/fipalloc/hetzner"
	"github.com/keelson/keelson/internal/testing/fakehcloud"
)

func Example() {
	// A real program has a token of its own, and leaves Endpoint out.
	cloud := fakehcloud.New(fakehcloud.Quirks{})
	server := strconv.FormatInt(cloud.AddServer("node-a", "fsn1"), 10)
	api := httptest.NewServer(cloud)
	defer api.Close()

	provider, err := hetzner.New(hetzner.Config{Token: fakehcloud.Token, Endpoint: api.URL + "/v1"})
	if err != nil {
		log.Panic(err)
	}
	allocator, err := fipalloc.New(provider, fipalloc.Config{Owner: "my-operator", Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Panic(err)
	}
	for range 2 {
		ip, err := allocator.Ensure(context.Background(), "default/web", fipalloc.Spec{Pool: "fsn1", Target: server})
		fmt.Println(ip.Prefix.Addr(), err)
	}
	// Output:
	// 198.18.0.1 <nil>
	// 198.18.0.1 <nil>
}
