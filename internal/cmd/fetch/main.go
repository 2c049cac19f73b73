// Command fetch installs the test control plane's binaries if they are missing,
// and prints their directory. With -clients, it does so for helm and kubectl.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"

	"github.com/keelson/keelson/internal/testing/controlplane"
)

func main() {
	clients := flag.Bool("clients", false, "fetch helm and kubectl instead")
	flag.Parse()
	fetch := controlplane.Fetch
	if *clients {
		fetch = controlplane.FetchClients
	}
	dir, err := fetch(context.Background())
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(dir)
}
