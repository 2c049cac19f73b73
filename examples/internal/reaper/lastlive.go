package reaper

import (
	"maps"
	"sync"
	"time"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/examples/internal/chain"
)

// liveAnswerTTL is how long a live answer outweighs a closed one that contradicts it.
// It is not forever, because the live answer may have been the wrong one.
const liveAnswerTTL = time.Hour

// lastLive remembers the latest block at which each lease was live. A closed lease
// never reopens. So if a lease was live after the block at which it is said to have
// closed, some backend behind the node's address is on another chain.
type lastLive struct {
	mu   sync.Mutex
	live map[akash.LeaseID]liveAnswer
	// inPass has the leases that any reply of this pass has called live, whatever its
	// height. A backend that lags may be the one that is right.
	inPass map[akash.LeaseID]bool
}

type liveAnswer struct {
	height int64
	at     time.Time
}

func (s *lastLive) record(leases ...chain.Lease) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.live == nil {
		s.live = map[akash.LeaseID]liveAnswer{}
	}
	for _, lease := range leases {
		s.live[lease.ID] = liveAnswer{max(lease.Height, s.live[lease.ID].height), time.Now()}
	}
}

// liveAt returns the block at which the lease was last seen live, or 0.
func (s *lastLive) liveAt(id akash.LeaseID) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.live[id].height
}

// liveInPass reports whether one of the nodes, which may be nil, has called the lease live.
func (s *lastLive) liveInPass(id akash.LeaseID, nodes ...*chain.Client) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, node := range nodes {
		if node != nil {
			maps.Copy(s.inPass, node.TakeSightings())
		}
	}
	return s.inPass[id]
}

func (s *lastLive) beginPass(nodes ...*chain.Client) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, node := range nodes {
		if node != nil {
			node.TakeSightings()
		}
	}
	s.inPass = map[akash.LeaseID]bool{}
	maps.DeleteFunc(s.live, func(_ akash.LeaseID, seen liveAnswer) bool { return time.Since(seen.at) >= liveAnswerTTL })
}
