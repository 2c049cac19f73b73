package e2e

import (
	"testing"

	"github.com/keelson/keelson/internal/controlplane"
)

func TestMain(m *testing.M) { controlplane.Main(m) }
