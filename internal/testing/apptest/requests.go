package apptest

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/keelson/keelson/internal/testing/controlplane"
)

// CountRequests returns a function that says how many requests for the resources
// the API server has finished since this call. Unlike a proxy, it slows no client.
func CountRequests(tb testing.TB, plane *controlplane.Plane, resources ...string) func() int {
	total := func() (sum int) {
		text, err := plane.Client.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(tb.Context())
		must(tb, err)
		for line := range strings.Lines(string(text)) {
			counted := func(resource string) bool { return strings.Contains(line, `,resource="`+resource+`"`) }
			if strings.HasPrefix(line, "apiserver_request_total{") && slices.ContainsFunc(resources, counted) {
				n, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
				must(tb, err)
				sum += int(n)
			}
		}
		return sum
	}
	before := total()
	return func() int { return total() - before }
}
