package shard

import (
	"context"
	"fmt"
	"sync"

	"github.com/keelson/keelson/internal/joint"
	"github.com/keelson/keelson/internal/slots"
	"github.com/keelson/keelson/internal/task"
	"github.com/keelson/keelson/internal/termcheck"
	"github.com/keelson/keelson/leader"
)

// errReturned is the cause for slots whose member's work has returned by itself.
var errReturned = fmt.Errorf("%w: the member's work returned", leader.ErrNotLeader)

// serve runs one membership's work, and returns once every slot has drained.
func (g *Group) serve(term context.Context, work func(context.Context) error) error {
	m, host := g.member, g.member.currentHost()
	leadership, _ := termcheck.From(term).(termcheck.Leadership)
	drained, stuck := make(chan struct{}, 1), make(chan error, slots.Count)
	table := slots.NewTable(leadership, slots.Config{
		StopTimeout: host.StopTimeout,
		Stuck:       func(err error) { stuck <- err },
		Drained: func() {
			signal(drained)
			m.wakeUp()
		},
	})
	ctx, cancel := context.WithCancelCause(slots.With(term, table))
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer cancel(nil)
	helpers.Go(func() { g.reportSlots(ctx, table, host) })
	helpers.Go(func() { m.serveProbation(ctx, leadership, host) })
	g.setTable(table)

	running := task.Start(ctx, "the member's work", work, func() bool { return false })
	for done := running.Done(); ; {
		select {
		case err := <-stuck: // The table stays, so that nothing gives up the slot.
			return err
		case <-done:
			done = nil
			cancel(errReturned)
			table.Close(context.Cause(ctx))
		case <-drained:
		}
		if busy, _ := table.Busy(); done == nil && busy.Len() == 0 {
			break
		}
	}
	g.setTable(nil)
	helpers.Wait() // The end of one probation must not overwrite the next.
	m.judge(context.Cause(term), table.Grants().Latest > 0)
	_, err := running.Wait(host.StopTimeout, host.Log)
	return err
}

func (g *Group) setTable(table *slots.Table) {
	g.member.update(func() { g.member.table, g.member.movedUnder = table, nil })
	close(g.current.Swap(&membership{table, make(chan struct{})}).replaced)
}

// reportSlots calls the hook for each change, and closes the table when ctx ends.
func (g *Group) reportSlots(ctx context.Context, table *slots.Table, host joint.Host) {
	for last := new(slots.Grants); ; {
		over := ctx.Err() != nil
		if over {
			table.Close(context.Cause(ctx))
		}
		now := table.Grants()
		gained := now.After(last.Latest)
		lost := last.Running.Minus(now.Running.Minus(gained))
		if hook := g.cfg.Hooks.SlotsChanged; hook != nil && gained.Len()+lost.Len() > 0 {
			host.Notify(func() { hook(SlotChange{Slots: list(now.Running), Gained: gained.Len(), Lost: lost.Len()}) })
		}
		if last = now; over {
			return
		}
		select {
		case <-now.Changed:
		case <-ctx.Done():
		}
	}
}

func list(set slots.Set) (all []int) {
	for slot := range set.All() {
		all = append(all, int(slot))
	}
	return all
}
