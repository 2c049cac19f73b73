package main

import (
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keelson/keelson/examples/internal/cli"
	"github.com/keelson/keelson/examples/internal/operator"
)

const (
	defaultServiceSelector = "hcloud-ip-floater.cstl.dev/ignore!=true"
	maxToken               = 1024
	maxTimeout             = time.Hour
)

type options struct {
	frame                      *operator.Flags
	token, tokenFile, endpoint string
	services, floating, nodes  selector
	nodeSelector               labels.Selector
	metalLBNamespace           string
	placement                  *string
	syncInterval, timeout      *time.Duration
	requestsPerHour            int
	dryRun                     bool
}

// A selector is a flag whose repeats must all match, and replace its default.
type selector struct {
	text string
	set  bool
}

func (s *selector) Type() string   { return "string" } // So an empty variable counts as set.
func (s *selector) String() string { return s.text }

func (s *selector) Set(text string) error {
	if s.set {
		text = strings.Trim(s.text+","+text, ",")
	}
	s.text, s.set = text, true
	return nil
}

func defineFlags(cmd *cli.Command) *options {
	o := &options{frame: operator.DefineFlags(cmd), services: selector{text: defaultServiceSelector}}
	f := cmd.Flags
	f.StringVar(&o.token, "hcloud-token", "", "a Hetzner Cloud API token that may read and write")
	f.StringVar(&o.tokenFile, "hcloud-token-file", "", "a file that holds the token, instead of --hcloud-token")
	f.StringVar(&o.endpoint, "hcloud-endpoint", "", "the API's base URL, also read from HCLOUD_ENDPOINT; by default Hetzner's")
	cmd.Env("hcloud-endpoint", "HCLOUD_ENDPOINT")
	o.timeout = cmd.Duration("hcloud-timeout", 10*time.Second, 100*time.Millisecond, "the limit on each request to Hetzner, and on each wait for an action")
	f.IntVar(&o.requestsPerHour, "hcloud-requests-per-hour", 3600, "how much of the project's rate limit this replica may use")
	f.Var(&o.services, "service-label-selector", "which Services to serve")
	f.Var(&o.floating, "floating-label-selector", "which floating IPs may be moved, in Hetzner's syntax; by default all")
	f.Var(&o.nodes, "node-selector", "which nodes may be given an address; needs permission to read Nodes")
	o.placement = cmd.Choice("placement", "follow MetalLB, or keep the hash of hcloud-ip-floater", "metallb", "legacy")
	o.syncInterval = cmd.Duration("sync-interval", 5*time.Minute, time.Second, "how often to look for addresses that someone else has moved")
	f.StringVar(&o.metalLBNamespace, "metallb-namespace", "", "where MetalLB's speakers and statuses are; by default anywhere")
	f.String("metallb-config-name", "", "ignored, as it was by hcloud-ip-floater")
	f.BoolVar(&o.dryRun, "dry-run", false, "print the moves instead of making them, and take no Lease")
	return o
}

// complete refuses what is wrong, and reads the token's file.
func (o *options) complete(args []string) (err error) {
	if len(args) > 0 { // Not repeated, since it may be a token that lost its flag.
		return cli.Usagef("it takes only flags, and got %d other words", len(args))
	}
	if _, err := labels.Parse(o.services.text); err != nil {
		return cli.Usagef("--service-label-selector: %w", err)
	}
	if o.nodeSelector, err = labels.Parse(o.nodes.text); err != nil {
		return cli.Usagef("--node-selector: %w", err)
	}
	if o.metalLBNamespace = strings.ToLower(o.metalLBNamespace); o.metalLBNamespace != "" && validation.IsDNS1123Label(o.metalLBNamespace) != nil {
		return cli.Usagef("--metallb-namespace: %.100q is not the name of a namespace", o.metalLBNamespace)
	}
	if *o.timeout > maxTimeout {
		return cli.Usagef("--hcloud-timeout must be at most 1h")
	}
	if o.dryRun { // As the leader, it would keep the real replicas from working.
		o.frame.LeaderElect = false
	}
	if o.requestsPerHour < 60 {
		return cli.Usagef("--hcloud-requests-per-hour must be at least 60")
	}
	switch {
	case o.token != "" && o.tokenFile != "":
		return cli.Usagef("give --hcloud-token or --hcloud-token-file, not both")
	case o.tokenFile != "":
		if o.token, err = readToken(o.tokenFile); err != nil {
			return cli.Usagef("--hcloud-token-file: %w", err)
		}
	case o.token == "":
		return cli.Usagef("no Hetzner token: set HCLOUD_IP_FLOATER_HCLOUD_TOKEN, or give --hcloud-token or --hcloud-token-file")
	}
	return nil
}

func readToken(path string) (string, error) {
	file, err := os.Open(path)
	var text []byte
	if err == nil {
		text, err = io.ReadAll(io.LimitReader(file, maxToken+1))
		_ = file.Close() // It was only read.
	}
	var pathErr *os.PathError
	if errors.As(err, &pathErr) {
		return "", pathErr.Err // The path may be the token itself, given by mistake.
	}
	token := strings.TrimSpace(string(text))
	if token == "" || len(text) > maxToken {
		return "", errors.New("it must hold one token, of up to 1,024 bytes")
	}
	return token, nil
}

func (o *options) legacy() bool { return *o.placement == "legacy" }
