package ctrlruntime

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/shard"
	"github.com/keelson/keelson/metrics"
)

// checkOptions refuses what cannot be honoured. parity_test.go goes through every field.
func checkOptions(options manager.Options, cfg Config) error {
	switch {
	case cfg.Pod != "" && cfg.Elector != nil:
		return errors.New("Config.Pod has no effect on Config.Elector; set Pod in that elector's own Config")
	case cfg.Group != nil && (cfg.Shards || cfg.Elector != nil || cfg.Pod != ""):
		return errors.New("Config.Group excludes Config.Shards, Config.Elector and Config.Pod")
	case cfg.Shards && (cfg.Elector != nil || !options.LeaderElection):
		return errors.New("Config.Shards needs Options.LeaderElection, and no Config.Elector")
	case !options.LeaderElection: // A stock manager then ignores the election's options too.
		return nil
	case options.LeaderElectionResourceLockInterface != nil:
		return errors.New("Options.LeaderElectionResourceLockInterface is not supported; set Config.Elector")
	case cfg.Setup == nil && cfg.Elector == nil && cfg.Group == nil:
		return checkLock(options)
	}
	return nil
}

func checkLock(options manager.Options) error {
	if lock := options.LeaderElectionResourceLock; lock != "" && lock != "leases" {
		return fmt.Errorf(`Options.LeaderElectionResourceLock is %q, and only "leases" is supported`, lock)
	}
	return nil
}

// An election is an elector or a group, as the manager uses it.
type election struct {
	run      func(context.Context, func(context.Context) error) error
	restored func() time.Time
}

func electionOf(elector *leader.Elector) *election {
	return &election{run: elector.Run, restored: func() time.Time { return elector.Status().Restored }}
}

func (m *electedManager) useGroup(group *shard.Group) {
	m.group, m.election = group, &election{run: group.Run, restored: func() time.Time { return group.Status().Restored }}
}

// newElection makes an elector or a group from the options.
func (m *electedManager) newElection(restConfig *rest.Config, options manager.Options, collectors *metrics.Metrics) error {
	namespace, name, labels := options.LeaderElectionNamespace, options.LeaderElectionID, options.LeaderElectionLabels
	lease, renew, retry := ptr.Deref(options.LeaseDuration, 0), ptr.Deref(options.RenewDeadline, 0), ptr.Deref(options.RetryPeriod, 0)
	if m.cfg.Shards {
		group, err := shard.New(shard.Config{
			RESTConfig: restConfig, Namespace: namespace, Name: name, Labels: labels, LeaseDuration: lease, RenewDeadline: renew, RetryPeriod: retry,
			Pod: m.cfg.Pod, StopTimeout: m.stopTimeout, Logger: m.log, Hooks: collectors.Group(name),
		})
		m.useGroup(group)
		return err
	}
	elector, err := leader.New(leader.Config{
		RESTConfig: restConfig, Namespace: namespace, Name: name, Labels: labels, LeaseDuration: lease, RenewDeadline: renew, RetryPeriod: retry,
		Pod: m.cfg.Pod, StopTimeout: m.stopTimeout, Logger: m.log, Hooks: collectors.Elector(name),
	})
	m.election = electionOf(elector)
	return err
}
