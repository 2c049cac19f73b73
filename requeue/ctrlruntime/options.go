package ctrlruntime

import (
	"errors"
	"fmt"

	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/metrics"
)

// checkOptions refuses what cannot be honoured. parity_test.go goes through every field.
func checkOptions(options manager.Options, cfg Config) error {
	switch {
	case cfg.Pod != "" && cfg.Elector != nil:
		return errors.New("Config.Pod has no effect on Config.Elector; set Pod in that elector's own Config")
	case !options.LeaderElection: // A stock manager then ignores the election's options too.
		return nil
	case options.LeaderElectionResourceLockInterface != nil:
		return errors.New("Options.LeaderElectionResourceLockInterface is not supported; set Config.Elector")
	case cfg.Setup == nil && cfg.Elector == nil:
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

func (m *electedManager) newElector(restConfig *rest.Config, options manager.Options, collectors *metrics.Metrics) (*leader.Elector, error) {
	return leader.New(leader.Config{
		RESTConfig: restConfig, Namespace: options.LeaderElectionNamespace, Name: options.LeaderElectionID, Labels: options.LeaderElectionLabels,
		LeaseDuration: ptr.Deref(options.LeaseDuration, 0), RenewDeadline: ptr.Deref(options.RenewDeadline, 0), RetryPeriod: ptr.Deref(options.RetryPeriod, 0),
		Pod: m.cfg.Pod, StopTimeout: m.stopTimeout, Logger: m.log, Hooks: collectors.Elector(options.LeaderElectionID),
	})
}
