// Command images packs the binaries of "make dist" into one OCI layout for each
// application, and prints their digests.
package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/keelson/keelson/internal/testing/image"
)

func main() {
	dist := flag.String("dist", "dist", "the folder of the binaries, and of the images")
	archs := flag.String("archs", "amd64 arm64", "the architectures")
	version := flag.String("version", "unreleased", "the images' version")
	flag.Parse()
	for _, name := range flag.Args() {
		spec := image.Spec{Name: name, Version: *version, License: filepath.Join(*dist, "LICENSE")}
		for arch := range strings.FieldsSeq(*archs) {
			spec.Binaries = append(spec.Binaries, image.Binary{Arch: arch, File: filepath.Join(*dist, "linux-"+arch, name)})
		}
		dir := filepath.Join(*dist, "images", name)
		digest, err := spec.Write(dir)
		if err != nil {
			fmt.Fprintln(os.Stderr, "images:", err)
			os.Exit(1)
		}
		fmt.Println(dir, digest)
	}
}
