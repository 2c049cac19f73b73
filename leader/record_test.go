package leader

import (
	"testing"
	"time"
)

// A coarse clock gives two writes one time. If they looked alike, a standby
// would count its wait from the first, and the leader its term from the second.
func TestRenewalsInOneMicrosecondDifferAndAreStamped(t *testing.T) {
	now := time.Now()
	first := recordOf(created("ns", "lease", "holder", 15, now))
	if second := recordOf(first.renewed(15, now)); second.same(first) || second.foreign() {
		t.Errorf("%v was renewed as %v", first.lease, second.lease)
	}
}
