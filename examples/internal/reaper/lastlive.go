package reaper

import (
	"maps"
	"sync"
	"time"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/examples/internal/chain"
)

// liveMemory is how long a live answer outweighs a closed one that contradicts it.
// It is not for ever, because the live answer may have been the wrong one.
const liveMemory = time.Hour

// sightings are the latest answers that leases were live. A closed lease never
// reopens, so one that was live after the block at which it is said to have closed
// shows that some backend behind the node's address is on another chain.
type sightings struct {
	mu   sync.Mutex
	live map[akash.LeaseID]sighting
}

type sighting struct {
	height int64
	at     time.Time
}

func (s *sightings) note(leases ...chain.Lease) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.live == nil {
		s.live = map[akash.LeaseID]sighting{}
	}
	for _, lease := range leases {
		s.live[lease.ID] = sighting{lease.Height, time.Now()}
	}
}

// liveAt returns the block at which the lease was last seen live, or 0.
func (s *sightings) liveAt(id akash.LeaseID) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.live[id].height
}

func (s *sightings) expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.live, func(_ akash.LeaseID, seen sighting) bool { return time.Since(seen.at) >= liveMemory })
}
