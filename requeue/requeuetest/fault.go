package requeuetest

import (
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
)

// A fault is what happens to one write. The empty one is none.
type fault string

const (
	refused        fault = "refused"
	conflict       fault = "conflict"
	replyLost      fault = "reply lost"
	appliedLate    fault = "applied late"
	termEndsBefore fault = "term ends before"
	termEndsAfter  fault = "term ends after"
)

var faults = []fault{refused, conflict, replyLost, appliedLate, termEndsBefore, termEndsAfter}

// A plan has the faults of one run, by the number of the write. The first is 1.
type plan map[int]fault

func (p plan) String() string {
	if len(p) == 0 {
		return "with no fault"
	}
	var parts []string
	for _, n := range slices.Sorted(maps.Keys(p)) {
		parts = append(parts, fmt.Sprintf("write %d, %s", n, p[n]))
	}
	return strings.Join(parts, "; ")
}

// These have the types that a real connection's errors have, since clients decide by those what to retry.
var (
	errReset   = &net.OpError{Op: "read", Net: "tcp", Err: os.NewSyscallError("read", syscall.ECONNRESET)}
	errTimeout = &net.OpError{Op: "read", Net: "tcp", Err: os.ErrDeadlineExceeded}
)

// refusal is at once a Status of Kubernetes and an error of Hetzner. gophercloud reads only the code.
func refusal(req *http.Request, f fault) *http.Response {
	status, reason, code := http.StatusServiceUnavailable, "ServiceUnavailable", "service_error"
	if f == conflict {
		status, reason, code = http.StatusConflict, "Conflict", "conflict"
	}
	body := fmt.Sprintf(`{"kind":"Status","apiVersion":"v1","status":"Failure","code":%d,"reason":%q,"message":%[4]q,"error":{"code":%[3]q,"message":%[4]q}}`,
		status, reason, code, fmt.Sprintf("%d from requeuetest", status))
	return &http.Response{
		Request: req, StatusCode: status, Status: statusText(status), Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(body)), ContentLength: int64(len(body)),
	}
}

func statusText(status int) string { return fmt.Sprint(status, " ", http.StatusText(status)) }
