// Command marker is built on the first release. For each key, it prints the ownership mark, and
// the id of the address that it has ensured on Hetzner.
//
//	marker ENDPOINT TOKEN OWNER KEY...
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/fipalloc/hetzner"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	provider, owner := must(hetzner.New(hetzner.Config{Endpoint: os.Args[1], Token: os.Args[2]})), os.Args[3]
	ips := must(fipalloc.New(provider, fipalloc.Config{Owner: owner}))
	for _, key := range os.Args[4:] {
		fmt.Println(must(fipalloc.Mark{Owner: owner, Key: key}.Encode()), must(ips.Ensure(context.Background(), key, fipalloc.Spec{Pool: "fsn1"})).ID)
	}
}
