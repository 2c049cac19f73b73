package chaos

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// replaceKey creates a key for an operator, and deletes its oldest if it has enough.
func (r *runner) replaceKey(ctx context.Context, d *deployment) error {
	defer r.lockStorage()() // No backup or restore may come between a write and its record.
	d.keysMade++
	key, sent := fmt.Sprint("key-", d.keysMade), time.Now()
	err := waitFor(ctx, "a key to be created", func() bool { return r.environment.createKey(ctx, d.Operator, key) == nil })
	if err != nil {
		return err
	}
	d.want(key, sent)
	wanted := d.wantedKeys()
	if len(wanted) <= keys {
		return nil
	}
	sent = time.Now()
	err = waitFor(ctx, "a key to be deleted", func() bool { return r.environment.deleteKey(ctx, d.Operator, wanted[0]) == nil })
	if err == nil {
		d.drop(wanted[0], sent)
	}
	return err
}

func (r *runner) replaceKeys(ctx context.Context) error {
	return r.eachDeployment(func(d *deployment) error { return r.replaceKey(ctx, d) })
}

// want records that the cluster has a key, which it did not have before sent.
func (r *recorder) want(key string, sent time.Time) {
	r.update(func(h *History) {
		h.Wants = append(h.Wants, Want{Span: Span{From: sent}, Key: key, Stored: time.Now()})
	})
}

// drop records that the cluster has lost a key, which it had until sent.
func (r *recorder) drop(key string, sent time.Time) {
	r.update(func(h *History) {
		i := slices.IndexFunc(h.Wants, func(w Want) bool { return w.Key == key && w.To.IsZero() })
		h.Wants[i].To, h.Wants[i].Gone = sent, time.Now()
	})
}

// wantedKeys returns the keys that the cluster has, oldest first.
func (r *recorder) wantedKeys() (wanted []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, w := range r.Wants {
		if w.To.IsZero() {
			wanted = append(wanted, w.Key)
		}
	}
	return wanted
}
