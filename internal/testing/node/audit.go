package node

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// A Request is one that a pod has made, as the API server's audit log has it.
type Request struct {
	At                       time.Time // when the server received it
	Pod, Verb, Resource, URI string
	Status                   int
}

// Requests returns those of a namespace's pods so far, in the order of their arrival.
func Requests(tb testing.TB, namespace string) (requests []Request) {
	tb.Helper()
	log, err := os.ReadFile(filepath.Join(os.Getenv("NODE_DIR"), "audit.log"))
	if err != nil {
		tb.Fatal(err)
	}
	seen := map[string]bool{} // A watch is logged when it starts, and again when it ends.
	for line := range bytes.Lines(log[:bytes.LastIndexByte(log, '\n')+1]) {
		var event struct {
			AuditID, Verb, RequestURI string
			RequestReceivedTimestamp  time.Time
			ObjectRef                 struct{ Resource string }
			ResponseStatus            struct{ Code int }
			User                      struct {
				Username string
				Extra    map[string][]string
			}
		}
		if err := json.Unmarshal(line, &event); err != nil {
			tb.Fatal(err)
		}
		if seen[event.AuditID] || !strings.HasPrefix(event.User.Username, "system:serviceaccount:"+namespace+":") {
			continue
		}
		seen[event.AuditID] = true
		requests = append(requests, Request{
			At: event.RequestReceivedTimestamp, Pod: strings.Join(event.User.Extra["authentication.kubernetes.io/pod-name"], ","),
			Verb: event.Verb, Resource: event.ObjectRef.Resource, URI: event.RequestURI, Status: event.ResponseStatus.Code,
		})
	}
	slices.SortStableFunc(requests, func(a, b Request) int { return a.At.Compare(b.At) })
	return requests
}
