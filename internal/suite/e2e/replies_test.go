package e2e

import (
	"errors"
	"net/http"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/transport"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
)

// loseReplies fails each write after the server has answered it, as a broken proxy might.
func loseReplies(on *atomic.Bool) transport.WrapperFunc {
	return func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			resp, err := next.RoundTrip(req)
			if err != nil || req.Method == http.MethodGet || !on.Load() {
				return resp, err
			}
			return nil, errors.Join(errors.New("the reply was lost"), resp.Body.Close())
		})
	}
}

func TestLeaderWhoseRepliesAreLostGivesWay(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	var lost atomic.Bool
	a := e.keelson(skipHold, func(cfg *leader.Config) { cfg.RESTConfig.Wrap(loseReplies(&lost)) }).start()
	first := a.leads()
	b := e.keelson().start().follows(a.Status().Identity)
	lost.Store(true)
	wantRising(t, first, b.leads())
	testenv.Eventually(t, "it has given way", func() bool { return a.log.Count("giving way") > 0 })
}

func TestMemberWhoseRepliesAreLostLeavesItsShare(t *testing.T) {
	t.Parallel()
	w := newElection(t).shardedWork()
	var lost atomic.Bool
	a, b := w.join(), w.join(loseReplies(&lost))
	w.awaitShared(a, b)
	lost.Store(true)
	testenv.Eventually(t, "the member gives way", func() bool { return b.log.Count("giving way") > 0 })
	w.awaitShared(a)
	lost.Store(false)
	w.awaitShared(a, b)
}
