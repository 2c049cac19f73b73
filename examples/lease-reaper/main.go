// Command lease-reaper removes what closed Akash leases have left in a provider's
// cluster, and nothing else.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/keelson/keelson/examples/internal/cli"
	"github.com/keelson/keelson/examples/internal/reaper"
)

const usage = `Usage: lease-reaper --provider ADDRESS --chain-id ID --node URL [flags]

Finds the namespaces, Manifests, ProviderHosts and ProviderLeasedIPs of leases that the chain
says are closed. It deletes nothing without --apply. Without --once it keeps running.

FLAGS

Examples:
  lease-reaper --provider akash1... --chain-id akashnet-2 --node http://akash-node-1:26657 --once
  lease-reaper --provider akash1... --chain-id akashnet-2 --node http://akash-node-1:26657 --once --apply
  lease-reaper --provider akash1... --chain-id akashnet-2 --node http://akash-node-1:26657 --apply --leader-elect
`

func main() {
	cmd := cli.New("lease-reaper", "LEASE_REAPER", usage, slog.LevelInfo)
	o := defineFlags(cmd)
	cmd.Main(func(ctx context.Context, args []string) error { return run(ctx, cmd, o, args) })
}

func run(ctx context.Context, cmd *cli.Command, o *options, args []string) error {
	if len(args) > 0 { // Such as the "false" of "--apply false".
		if strings.Contains(args[0], "://") { // It may hold an access key.
			return cli.Usagef("a URL needs --node or --rest before it")
		}
		return cli.Usagef("unexpected argument %q", args[0])
	}
	r, err := o.reaper(cmd)
	if err != nil {
		return err
	}
	op, err := o.operator.New()
	if err != nil {
		return err
	}
	if r.Cluster, err = newCluster(op, o.namespace); err != nil {
		return err
	}
	if o.once {
		return once(ctx, cmd, r, *o.output)
	}
	return control(ctx, op, r, *o.interval, *o.timeout)
}

func once(ctx context.Context, cmd *cli.Command, r *reaper.Reaper, format string) error {
	line := newProgress(cmd.Stderr)
	r.Progress, r.Log = line.show, slog.New(clearing{r.Log.Handler(), line})
	report, err := r.Pass(ctx)
	line.clear()
	if err != nil {
		return fmt.Errorf("%w\nnothing was deleted", err)
	}
	if err = report.Err(); err != nil && report.DryRun { // On a terminal, this comes last.
		err = fmt.Errorf("%w\nthis was a dry run: nothing was deleted", err)
	}
	if format == "json" {
		return errors.Join(printJSON(cmd.Stdout, report), err)
	}
	return errors.Join(printTable(cmd.Stdout, report), err)
}
