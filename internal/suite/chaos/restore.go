package chaos

import (
	"context"
	"slices"
	"time"
)

// serverDown is how a restore looks to a replica. After a refused connection, unlike a
// reset one, an informer does not list again: it watches on from a version that was erased.
const serverDown Kind = "server down"

// A backup is a copy of the cluster's storage, and the keys that are in it.
type backup struct {
	restore func() error
	keys    map[*deployment][]string
}

// restoreEtcd takes a backup, changes the keys, and restores it when the fault's time is up.
func (r *runner) restoreEtcd(ctx context.Context, fault Fault) error {
	r.restoring <- struct{}{} // Otherwise a restore could bring back what another had erased.
	defer func() { <-r.restoring }()
	defer r.recordForAll(fault.Kind, time.Now())
	b, err := r.takeBackup()
	if err != nil {
		return err
	}
	if err := r.replaceKeys(ctx); err != nil {
		return err
	}
	sleep(ctx, fault.For)
	return r.restoreBackup(ctx, b)
}

func (r *runner) takeBackup() (b backup, err error) {
	defer r.lockStorage()()
	b.keys = map[*deployment][]string{}
	for _, d := range r.deployments {
		b.keys[d] = d.wantedKeys()
	}
	b.restore, err = r.environment.backup()
	return b, err
}

// restoreBackup keeps the replicas from the server until every term has ended. Only then
// can a receiver forget its highest token, which one more write would bring back.
func (r *runner) restoreBackup(ctx context.Context, b backup) error {
	defer r.lockStorage()()
	for _, d := range r.deployments {
		for _, replica := range d.replicas {
			defer replica.impair(Fault{Kind: serverDown})()
		}
	}
	began := time.Now()
	if err := b.restore(); err != nil {
		return err
	}
	sleep(ctx, leaseDuration-time.Since(began))
	return r.eachDeployment(func(d *deployment) error {
		if err := waitFor(ctx, "every term to end", d.idle); err != nil {
			return err
		}
		d.forgetTokens()
		d.revertKeys(b.keys[d])
		return nil
	})
}

// revertKeys records that the cluster has the keys of a backup, and no others.
func (r *recorder) revertKeys(restored []string) {
	before := r.wantedKeys()
	for _, key := range before {
		if !slices.Contains(restored, key) {
			r.drop(key, time.Now())
		}
	}
	for _, key := range restored {
		if !slices.Contains(before, key) {
			r.want(key, time.Now())
		}
	}
}
