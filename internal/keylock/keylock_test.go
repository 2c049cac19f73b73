package keylock

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func mustLock(t *testing.T, s *Set) (unlock func()) {
	t.Helper()
	unlock, err := s.Lock(t.Context(), "key")
	if err != nil {
		t.Error(err)
	}
	return unlock
}

func wantHeld(t *testing.T, s *Set) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	if _, err := s.Lock(ctx, "key"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("locking a key that is held gave %v", err)
	}
}

func TestLateComerWaitsBehindTheNextInLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s Set
		unlock := mustLock(t, &s)
		go mustLock(t, &s)
		synctest.Wait()
		unlock()
		synctest.Wait()
		wantHeld(t, &s)
	})
}

func TestNothingIsKeptForAnIdleKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s Set
		unlock := mustLock(t, &s)
		wantHeld(t, &s)
		if unlock(); len(s.locks) != 0 {
			t.Errorf("kept %v", s.locks)
		}
	})
}
