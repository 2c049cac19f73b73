// Command fetch installs the test control plane's binaries if they are missing,
// and prints their directory.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/keelson/keelson/internal/testing/controlplane"
)

func main() {
	dir, err := controlplane.Fetch(context.Background())
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(dir)
}
