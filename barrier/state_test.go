package barrier

import (
	"log/slog"
	"testing"

	"github.com/keelson/keelson/internal/testing/testenv"
)

func TestLoggerHasADefault(t *testing.T) {
	b, err := New(Config{})
	if err != nil || b.cfg.Logger != slog.Default() {
		t.Errorf("got %+v, %v", b, err)
	}
}

func TestHookRunsOutsideTheLock(t *testing.T) {
	var b *Barrier
	free := false
	b, err := New(Config{Logger: testenv.Quiet, Hooks: Hooks{Changed: func(Change) {
		if free = b.mu.TryLock(); free {
			b.mu.Unlock()
		}
	}}})
	if err != nil {
		t.Fatal(err)
	}
	if b.Open(); !free {
		t.Error("the hook was not called, or the lock was held")
	}
}
