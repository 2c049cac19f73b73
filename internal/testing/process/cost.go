package process

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

// A Cost is what a process has used. Other load on the machine moves it far less
// than it moves elapsed time. Measuring it needs Linux.
type Cost struct {
	CPU  time.Duration
	Peak int64 // resident bytes
}

// Cost returns what a running process has used so far.
func (p *TestProcess) Cost() Cost {
	p.tb.Helper()
	peak, err := peakOf(p.pid())
	must(p.tb, err)
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.pid()))
	must(p.tb, err)
	// Counting from the end of the command's name, which may hold spaces.
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	var user, system int64
	_, err = fmt.Sscan(fields[11]+" "+fields[12], &user, &system)
	must(p.tb, err)
	const tick = 10 * time.Millisecond
	return Cost{time.Duration(user+system) * tick, peak}
}

func peakOf(pid int) (bytes int64, err error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(rest, &bytes)
	return bytes << 10, err
}

// Report adds a cost and a count of requests to a benchmark's results, with a
// prefix on each unit. It also logs them, since a missed target voids the results.
func (c Cost) Report(b *testing.B, prefix string, requests int) {
	b.Helper()
	mib := float64(c.Peak) / (1 << 20)
	b.ReportMetric(c.CPU.Seconds(), prefix+"cpu-s")
	b.ReportMetric(mib, prefix+"peak-MiB")
	b.ReportMetric(float64(requests), prefix+"requests")
	b.Logf("%scost: %v of CPU, %.1f MiB, %d requests", prefix, c.CPU, mib, requests)
}
