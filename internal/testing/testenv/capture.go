package testenv

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
)

// Capture runs a test that may be meant to fail, and returns all that it printed if it did.
func Capture(tb testing.TB, test func(testing.TB)) (failure string) {
	c, done := &captured{TB: tb}, make(chan struct{})
	go func() {
		defer close(done)
		test(c)
	}()
	if <-done; !c.Failed() {
		return ""
	}
	return c.output.String()
}

type captured struct {
	testing.TB
	output Log
	failed atomic.Bool
}

func (c *captured) Log(args ...any)                   { fmt.Fprintln(&c.output, args...) }
func (c *captured) Logf(format string, args ...any)   { c.Log(fmt.Sprintf(format, args...)) }
func (c *captured) Error(args ...any)                 { c.Log(args...); c.Fail() }
func (c *captured) Errorf(format string, args ...any) { c.Logf(format, args...); c.Fail() }
func (c *captured) Fatal(args ...any)                 { c.Log(args...); c.FailNow() }
func (c *captured) Fatalf(format string, args ...any) { c.Logf(format, args...); c.FailNow() }
func (c *captured) Fail()                             { c.failed.Store(true) }
func (c *captured) FailNow()                          { c.Fail(); runtime.Goexit() }
func (c *captured) Failed() bool                      { return c.failed.Load() }
