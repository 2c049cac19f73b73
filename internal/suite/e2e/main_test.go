package e2e

import (
	"os"
	"testing"

	"github.com/keelson/keelson/internal/testing/controlplane"
)

// children are the programs that tests run as separate processes, by starting
// this binary with KEELSON_CHILD set to a name.
var children = map[string]func(){}

func TestMain(m *testing.M) {
	if child := children[os.Getenv("KEELSON_CHILD")]; child != nil {
		child()
		return
	}
	controlplane.Main(m)
}
