package requeuetest

import (
	"sync/atomic"
	"testing"
)

// An abandonable is a test that drops failures and logs once its bubble has been left behind. The outer test has
// failed and may have ended by then, and using it would panic the whole test binary.
type abandonable struct {
	testing.TB
	abandoned *atomic.Bool
}

func (a abandonable) Log(args ...any) {
	if a.Helper(); !a.abandoned.Load() {
		a.TB.Log(args...)
	}
}

func (a abandonable) Logf(format string, args ...any) {
	if a.Helper(); !a.abandoned.Load() {
		a.TB.Logf(format, args...)
	}
}

func (a abandonable) Fail() {
	if !a.abandoned.Load() {
		a.TB.Fail()
	}
}

func (a abandonable) FailNow() {
	if a.abandoned.Load() {
		a.SkipNow() // It is the only other way to end a test's goroutine.
	}
	a.TB.FailNow()
}

func (a abandonable) Error(args ...any) {
	a.Helper()
	a.Log(args...)
	a.Fail()
}

func (a abandonable) Errorf(format string, args ...any) {
	a.Helper()
	a.Logf(format, args...)
	a.Fail()
}

func (a abandonable) Fatal(args ...any) {
	a.Helper()
	a.Log(args...)
	a.FailNow()
}

func (a abandonable) Fatalf(format string, args ...any) {
	a.Helper()
	a.Logf(format, args...)
	a.FailNow()
}
