package main

import (
	"math"
	"os"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/examples/internal/chain"
	"github.com/keelson/keelson/examples/internal/cli"
	"github.com/keelson/keelson/examples/internal/operator"
	"github.com/keelson/keelson/examples/internal/reaper"
)

type options struct {
	provider, chainID, namespace string
	// The URLs are parsed late, because a flag's own error would repeat a password.
	node, rest, witnessNode, witnessREST string

	once, apply, skipLiveList             bool
	maxDeletions                          int
	rate                                  float64
	grace, interval, maxBlockAge, timeout *time.Duration
	output                                *string
	operator                              *operator.Flags
}

func defineFlags(cmd *cli.Command) *options {
	o, f := &options{operator: operator.DefineFlags(cmd)}, cmd.Flags
	f.StringVar(&o.provider, "provider", "", "the provider's `address` (required)")
	f.StringVar(&o.chainID, "chain-id", "", "the `network` that the node must be on, such as akashnet-2 (required)")
	f.StringVar(&o.node, "node", "", "the `URL` of a node's RPC API; by default AKASH_NODE")
	f.StringVar(&o.rest, "rest", "", "the `URL` of a node's REST API, instead of --node; the node's chart leaves that off unless akash_node.api_enable is set")
	f.StringVar(&o.witnessNode, "witness-node", "", "the RPC `URL` of a second node, which must agree to every removal")
	f.StringVar(&o.witnessREST, "witness-rest", "", "the REST `URL` of a second node, instead of --witness-node")
	f.StringVar(&o.namespace, "manifest-namespace", akash.ManifestNamespace, "the `namespace` of the provider's custom resources")
	f.BoolVar(&o.once, "once", false, "make one pass, print a report and exit")
	f.BoolVar(&o.apply, "apply", false, "really delete; without it, only report")
	f.BoolVar(&o.skipLiveList, "skip-live-list", false, "ask about each lease, and do not list the live ones, for which a node v2 reads the provider's whole history")
	f.IntVar(&o.maxDeletions, "max-deletions", 20, "the most leases that one pass removes")
	f.Float64Var(&o.rate, "rate", 20, "the most lease `queries` a second to each node; 0 lifts the limit")
	o.grace = cmd.DurationWithUnit("grace", 10*time.Minute, 0, "how long after its close a lease is left alone, counting 5s a block")
	o.interval = cmd.DurationWithUnit("interval", 5*time.Minute, time.Second, "the time between passes; --once ignores it")
	o.maxBlockAge = cmd.DurationWithUnit("max-block-age", 2*time.Minute, 10*time.Second, "distrust a node whose latest block is older")
	o.timeout = cmd.DurationWithUnit("node-timeout", 10*time.Second, time.Second, "the limit on each request to a node")
	o.output = cmd.Choice("output", "the report of --once", "table", "json")
	return o
}

// reaper checks the flags, and returns a reaper that still lacks its cluster.
func (o *options) reaper(cmd *cli.Command) (r *reaper.Reaper, err error) {
	if o.node == "" && o.rest == "" { // Not an alias of --node, which would then clash with --rest.
		o.node = strings.TrimSpace(os.Getenv("AKASH_NODE"))
	}
	given := func(flag string) bool { f := cmd.Flags.Lookup(flag); return f.Value.String() != f.DefValue }
	switch {
	case o.provider == "":
		return nil, cli.Usagef("--provider is required")
	case o.chainID == "":
		return nil, cli.Usagef("--chain-id is required; the main network's is akashnet-2")
	case o.node == "" && o.rest == "":
		return nil, cli.Usagef("one of --node and --rest is required, or AKASH_NODE")
	case (cmd.Flags.Changed("witness-node") || cmd.Flags.Changed("witness-rest")) && o.witnessNode+o.witnessREST == "":
		return nil, cli.Usagef("--witness-node or --witness-rest is empty; leave it out to do without a witness")
	case len(validation.IsDNS1123Label(o.namespace)) > 0:
		return nil, cli.Usagef("--manifest-namespace: %q is not the name of a namespace", o.namespace)
	case o.maxDeletions < 1:
		return nil, cli.Usagef("--max-deletions must be at least 1; to delete nothing, leave out --apply")
	case o.rate != 0 && o.rate < 0.1, math.IsNaN(o.rate), math.IsInf(o.rate, 0):
		return nil, cli.Usagef("--rate must be at least 0.1, or 0 for no limit")
	case o.once && (given("leader-elect") || given("metrics-address")):
		return nil, cli.Usagef("--once goes with neither --leader-elect nor --metrics-address")
	case !o.once && given("output"):
		return nil, cli.Usagef("--output needs --once; for logs, see --log-format")
	}

	r = &reaper.Reaper{Apply: o.apply, Grace: *o.grace, MaxDeletions: o.maxDeletions, SkipLiveList: o.skipLiveList, Log: cmd.Log}
	if r.Provider, err = akash.ParseAddress(o.provider); err != nil {
		return nil, cli.Usagef("--provider: %w", err)
	}
	if r.Node, err = o.client("--", o.node, o.rest); err != nil {
		return nil, err
	}
	if o.witnessNode == "" && o.witnessREST == "" {
		return r, nil
	}
	if r.Witness, err = o.client("--witness-", o.witnessNode, o.witnessREST); err != nil {
		return nil, err
	}
	if r.Witness.SameAddress(r.Node) {
		return nil, cli.Usagef("--witness-node or --witness-rest must name another node")
	}
	return r, nil
}

func (o *options) client(prefix, rpc, rest string) (*chain.Client, error) {
	flag, address := prefix+"node", rpc
	switch {
	case rpc != "" && rest != "":
		return nil, cli.Usagef("give only one of %snode and %srest", prefix, prefix)
	case rest != "":
		flag, address = prefix+"rest", rest
	case strings.HasPrefix(strings.ToLower(rpc), "tcp://"): // As Akash's own programs take it.
		address = "http" + rpc[len("tcp"):]
	}
	u, err := cli.ParseURL(address)
	if err != nil {
		return nil, cli.Usagef("%s: %w", flag, err)
	}
	return chain.New(chain.Config{
		URL: u, REST: rest != "", ChainID: o.chainID, MaxBlockAge: *o.maxBlockAge, Timeout: *o.timeout, Rate: o.rate,
	}), nil
}
