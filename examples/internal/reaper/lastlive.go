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
		s.live[lease.ID] = liveAnswer{lease.Height, time.Now()}
	}
}

// liveAt returns the block at which the lease was last seen live, or 0.
func (s *lastLive) liveAt(id akash.LeaseID) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.live[id].height
}

func (s *lastLive) expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.live, func(_ akash.LeaseID, seen liveAnswer) bool { return time.Since(seen.at) >= liveAnswerTTL })
}
