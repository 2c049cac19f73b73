package shard_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/shard"
)

// A server answers at once, or hangs on the path /hang.
type server struct{}

func (server) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Path == "/hang" {
		<-req.Context().Done()
		return nil, req.Context().Err()
	}
	return &http.Response{Body: http.NoBody}, nil
}

func post(ctx context.Context, fence http.RoundTripper, path string) error {
	req, err := http.NewRequestWithContext(context.WithoutCancel(ctx), http.MethodPost, path, nil)
	if err != nil {
		return err
	}
	resp, err := fence.RoundTrip(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func TestFenceFollowsTheSlotOfAWrite(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a := c.members(1)[0]
		a.setDrain(time.Second)
		stays, moves := c.at(keys[0]).ctx, c.at(keys[len(keys)-1]).ctx
		fence, throughDrain := a.Fence(server{}), a.FenceThroughDrain(server{})
		inFlight := testenv.Go(t, func(context.Context) error { return post(moves, fence, "/hang") })
		synctest.Wait()

		c.member("b").start()
		if !inFlight.Returned() || !errors.Is(inFlight.Wait(), shard.ErrMoved) || !errors.Is(post(moves, fence, "/"), shard.ErrMoved) {
			t.Error("a write went on after its slot had been lost")
		}
		if err := errors.Join(post(stays, fence, "/"), post(t.Context(), fence, "/"), post(moves, throughDrain, "/")); err != nil {
			t.Error(err)
		}
		if advance(time.Second); !errors.Is(post(moves, throughDrain, "/"), shard.ErrMoved) {
			t.Error("a write passed after the drain")
		}
		if a.stop(); !errors.Is(post(t.Context(), fence, "/"), leader.ErrNotLeader) {
			t.Error("a write passed after the membership")
		}
	})
}

func TestFenceAdmitsNoWriteDuringTheHold(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a := c.member("a").start()
		if err := post(t.Context(), a.Fence(server{}), "/"); !a.Status().Joined || !errors.Is(err, leader.ErrNotLeader) {
			t.Errorf("got %v: %+v", err, a.Status())
		}
		advance(leaseDuration)
		if err := post(t.Context(), a.Fence(server{}), "/"); err != nil {
			t.Error(err)
		}
	})
}
