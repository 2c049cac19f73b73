package main

import (
	"strings"
	"testing"
	"time"

	"k8s.io/utils/ptr"
)

// FuzzNodeURL checks that neither a refusal nor a node's name repeats the password in a URL.
func FuzzNodeURL(f *testing.F) {
	f.Add("TCP://", "node:26657/path")
	f.Add("https://", "[::1")
	f.Add("", "node")
	f.Fuzz(func(t *testing.T, before, after string) {
		const password = "pAsSwOrD"
		if strings.Contains(before+after, password) {
			return
		}
		o := options{maxBlockAge: ptr.To(time.Minute), timeout: ptr.To(time.Second)}
		client, err := o.client("--", before+"user:"+password+"@"+after, "")
		if err != nil {
			if strings.Contains(err.Error(), password) || !strings.HasPrefix(err.Error(), "--node: ") {
				t.Error(err)
			}
		} else if host := client.Host(); host == "" || strings.Contains(host, password) {
			t.Errorf("the node is called %q", host)
		}
	})
}
