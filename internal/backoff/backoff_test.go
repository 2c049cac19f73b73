package backoff_test

import (
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/keelson/keelson/internal/backoff"
)

func TestDelayIsJustUnderTheCappedDoublingAndNeverOverflows(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		base := rapid.Int64Min(1).Draw(t, "base")
		limit, failures := rapid.Int64Min(base).Draw(t, "limit"), rapid.IntMin(1).Draw(t, "failures")
		want := min(float64(limit), float64(base)*math.Pow(2, float64(failures-1)))
		if got := float64(backoff.Delay(failures, time.Duration(base), time.Duration(limit))); got > want || got < want*0.749 {
			t.Fatalf("got %v, want just under %v", got, want)
		}
	})
}
