package e2e

import (
	"errors"
	"testing"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
)

var errCannotWork = errors.New("cannot work")

func TestStepDownHandsOverToAStandby(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	e.timings = standard
	a, first, b := e.pair()
	leader.StepDown(first, errCannotWork)
	wantEnd(t, first, errCannotWork)
	second := b.leads()
	if a.follows(b.Status().Identity); len(a.terms) > 0 || a.log.Count("released the Lease") != 1 {
		t.Error("the standby did not follow a release")
	}
	b.stop()
	wantRising(t, first, second, a.leads())
}

func TestStepDownHandsOverToClientGo(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	e.timings = standard
	a := e.keelson(skipHold).start()
	term := a.leads()
	standby := e.clientGo("client-go")
	// client-go may poll only 0.6 s before the first sit-out ends, which a busy
	// machine can miss. The second sit-out is twice as long.
	for range 2 {
		leader.StepDown(term, errCannotWork)
		testenv.Eventually(t, "someone leads", func() bool { return len(a.terms)+len(standby.terms) > 0 })
		if len(standby.terms) > 0 {
			a.follows("client-go")
			return
		}
		term = a.leads()
	}
	t.Error("client-go never led")
}
