package main

import (
	"strings"
	"testing"
)

func TestRatioIsTheMedianOfTheRounds(t *testing.T) {
	var out strings.Builder
	err := report(&out, strings.NewReader(`goos: linux
BenchmarkX/n=8/impl=keelson-2  10  1 ns/op
BenchmarkX/n=8/impl=go-cmp-2   10  2 ns/op
BenchmarkX/n=8/impl=keelson-2  10  2 ns/op
BenchmarkX/n=8/impl=go-cmp-2   10  90 ns/op
BenchmarkX/n=8/impl=keelson-2  10  10 ns/op
BenchmarkX/n=8/impl=go-cmp-2   10  30 ns/op
`))
	if got, want := out.String(), "X/n=8  ns/op  2  go-cmp 30 (3x)\n"; got != want || err != nil {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}
