package breaker

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/testing/testenv"
)

func TestCallsAndHooksRunOutsideTheLock(t *testing.T) {
	var b *Breaker
	free := 0
	try := func() {
		if b.mu.TryLock() {
			free++
			b.mu.Unlock()
		}
	}
	b = New(Config{Timeout: time.Hour, Logger: testenv.Quiet, Changed: func(error) { try() }})
	for range threshold {
		_ = b.Do(t.Context(), "", func(context.Context) error {
			try()
			return errors.New("down")
		})
	}
	if free != threshold+1 {
		t.Errorf("the lock was free %d times, in %d calls and one hook", free, threshold)
	}
}
