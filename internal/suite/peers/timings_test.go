package peers

import (
	"context"
	"testing"
	"time"

	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"pgregory.net/rapid"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/leadertest"
)

func TestEveryTimingThatClientGoAcceptsIsAccepted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		from := func(least time.Duration, name string) time.Duration {
			return least + time.Duration(rapid.Int64Range(0, int64(time.Hour)).Draw(t, name))
		}
		retry := from(time.Millisecond, "retry")
		renew := from(retry*6/5, "renew")
		lease := from(renew, "lease")
		_, theirs := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
			Lock:          &resourcelock.LeaseLock{LockConfig: resourcelock.ResourceLockConfig{Identity: "x"}},
			LeaseDuration: lease, RenewDeadline: renew, RetryPeriod: retry,
			Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) {}, OnStoppedLeading: func() {}},
		})
		_, ours := leader.New(leader.Config{
			Client: leadertest.NewServer().Client(), Namespace: "ns", Name: "lease", Logger: testenv.Quiet,
			LeaseDuration: lease, RenewDeadline: renew, RetryPeriod: retry,
		})
		if theirs == nil && ours != nil {
			t.Error(ours)
		}
	})
}
