package slots_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/keelson/keelson/internal/slots"
	"github.com/keelson/keelson/internal/testing/testleader"
	"github.com/keelson/keelson/leader"
)

func TestASlotsLife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		member := make(chan context.Context, 1)
		_, table := testleader.Member(t, func(ctx context.Context) error {
			member <- ctx
			<-ctx.Done()
			return nil
		})
		term, seven, moved := <-member, slots.Where(func(slot uint8) bool { return slot == 7 }), errors.New("moved")
		enter := func(gain uint64) error {
			_, leave, err := table.Enter(term, 7, gain, nil)
			if err == nil {
				leave()
			}
			return err
		}
		busy := func() slots.Set {
			set, _ := table.Busy()
			return set
		}
		if slots.From(term) != table || !errors.Is(enter(0), slots.ErrNotHeld) {
			t.Fatal("a new table has a slot")
		}

		table.Gain(seven, 42)
		if !errors.Is(enter(0), slots.ErrTooNew) {
			t.Error("work started on state from before the gain")
		}
		ctx, leave, err := table.Enter(term, 7, table.Grants().Latest, nil)
		if token, _ := leader.Token(ctx); err != nil || token != 42 || slots.From(ctx) != nil {
			t.Fatalf("the token is %d: %v", token, err)
		}

		table.Lose(seven, moved)
		table.Gain(seven, 43)
		if !errors.Is(context.Cause(ctx), moved) || busy() != seven || !errors.Is(enter(9), slots.ErrNotHeld) {
			t.Errorf("while it drains, the cause is %v, and %d slots are busy", context.Cause(ctx), busy().Len())
		}
		if leader.StepDown(ctx, nil); leader.Check(term) != nil {
			t.Error("work that had lost its slot ended the membership")
		}
		if leave(); busy().Len() != 0 {
			t.Error("it is busy after the drain")
		}

		table.Close(moved)
		if table.Gain(seven, 44); table.Grants().Running.Len() != 0 {
			t.Error("a closed table gained a slot")
		}
	})
}
