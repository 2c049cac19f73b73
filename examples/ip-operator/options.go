package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/examples/internal/cli"
	"github.com/keelson/keelson/examples/internal/operator"
)

const defaultPool = "default"

type options struct {
	flags  *pflag.FlagSet
	shared *operator.Flags

	provider, manifestNamespace         string
	pool, metalLBNamespace              string
	endpoint, dnsServer, clusterDomain  string
	listen, restAddress                 string
	restPort                            uint16
	podName, podNamespace               string
	failureLimit, entryLimit            int
	maxDeletions                        int
	dryRun                              bool
	retryDelay, refreshInterval, resync *time.Duration
	maxClosed                           *time.Duration
}

func defineFlags(cmd *cli.Command) *options {
	o, f := &options{flags: cmd.Flags, shared: operator.DefineFlags(cmd)}, cmd.Flags
	cmd.Func("provider", "address", "the provider's account (required)", func(text string) (err error) {
		o.provider, err = akash.ParseAddress(text)
		return err
	})
	f.StringVar(&o.manifestNamespace, "k8s-manifest-ns", akash.ManifestNamespace, "the namespace of the ProviderLeasedIPs")
	f.StringVar(&o.pool, "metal-lb-pool", defaultPool, "the pool to count, and to take addresses from")
	f.StringVar(&o.metalLBNamespace, "metal-lb-namespace", "metallb-system", "the namespace of the pool and of MetalLB's controller")
	f.StringVar(&o.endpoint, "metal-lb-endpoint", "", "host:port of MetalLB's metrics; by default an SRV look-up finds them")
	f.StringVar(&o.dnsServer, "dns-server", "", "ip:port of the DNS server that finds MetalLB; by default the system's")
	f.StringVar(&o.clusterDomain, "cluster-domain", "cluster.local", "the cluster's DNS domain")
	f.StringVar(&o.restAddress, "rest-address", "0.0.0.0", "where to serve the provider")
	f.Uint16Var(&o.restPort, "rest-port", 8080, "the port for the provider; 8086 after the word ip-operator")
	f.StringVar(&o.listen, "listen", "", "host:port, instead of --rest-address and --rest-port")
	f.StringVar(&o.podName, "pod-name", "", `this pod, whose port named "rest" is the default for --rest-port`)
	f.StringVar(&o.podNamespace, "pod-namespace", "", "this pod's namespace")
	o.retryDelay = cmd.Duration("retry-delay", 3*time.Second, 10*time.Millisecond, "how often the dependencies are checked")
	o.refreshInterval = cmd.Duration("web-refresh-interval", 5*time.Second, 10*time.Millisecond, "check this often instead, if it is shorter")
	o.resync = cmd.Duration("prune-interval", 10*time.Minute, 10*time.Millisecond, "how often every Service is checked, even without a change")
	o.maxClosed = cmd.Duration("max-closed", 0, 0, "fail /healthz once the barrier has been closed for this long; 0 for never")
	f.BoolVar(&o.dryRun, "dry-run", false, "print each Service that would be created, changed or deleted, write nothing, and exit")
	f.IntVar(&o.maxDeletions, "max-deletions", 3, "the most leases that lose Services within a minute while their namespaces stay; 0 for no limit")
	f.IntVar(&o.failureLimit, "event-failure-limit", 3, "how many failures in a row put a lease in /ignored-leases")
	f.IntVar(&o.entryLimit, "ignore-list-entry-limit", 131072, "the most leases that /ignored-leases shows")
	cmd.Duration("ignore-list-age-limit", 726*time.Hour, 0, "no effect: a lease is listed for exactly as long as it fails")

	f.VisitAll(func(flag *pflag.Flag) {
		variables := []string{"AKASH_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))}
		switch flag.Name {
		case "version": // AKASH_VERSION names a release of the chain's software.
			return
		case "ignore-list-age-limit":
			variables = append(variables, "AP_LIST_AGE_LIMIT") // As the older chart spells it.
		}
		cmd.Env(flag.Name, variables...)
	})
	defineInheritedFlags(cmd)
	return o
}

func (o *options) validate(words []string) error {
	command := words
	if len(command) > 0 && command[0] == "provider-services" {
		command = command[1:]
	}
	switch {
	case len(command) == 0, slices.Equal(command, []string{"operator", "ip"}):
	case slices.Equal(command, []string{"ip-operator"}):
		if !o.flags.Changed("rest-port") {
			o.restPort = 8086
		}
	default:
		return cli.Usagef(`unexpected words %q: only "provider-services operator ip" and "provider-services ip-operator" are accepted`, words)
	}
	if o.provider == "" {
		return cli.Usagef("--provider or AP_PROVIDER is required")
	}

	o.pool, o.clusterDomain = cmp.Or(o.pool, defaultPool), strings.Trim(o.clusterDomain, ".")
	for _, name := range []struct {
		flag  string
		value *string
		check func(string) []string
	}{
		{"--k8s-manifest-ns", &o.manifestNamespace, validation.IsDNS1123Label},
		{"--metal-lb-namespace", &o.metalLBNamespace, validation.IsDNS1123Label},
		{"--metal-lb-pool", &o.pool, validation.IsDNS1123Subdomain},
		{"--cluster-domain", &o.clusterDomain, validation.IsDNS1123Subdomain},
	} {
		*name.value = strings.ToLower(*name.value)
		if len(name.check(*name.value)) > 0 {
			return cli.Usagef("%s: %q is not a name of letters, digits and hyphens", name.flag, *name.value)
		}
	}

	o.endpoint = strings.TrimRight(strings.TrimPrefix(strings.ToLower(o.endpoint), "http://"), "/")
	if u, err := cli.ParseURL("http://" + o.endpoint); o.endpoint != "" && (err != nil || u.Host != o.endpoint || !hasPort(o.endpoint)) {
		return cli.Usagef("--metal-lb-endpoint: it must be a host and port that serve plain HTTP, such as 10.0.0.7:7472")
	}
	if ip, err := netip.ParseAddr(o.dnsServer); err == nil {
		o.dnsServer = netip.AddrPortFrom(ip, 53).String()
	}
	if _, err := netip.ParseAddrPort(o.dnsServer); o.dnsServer != "" && (err != nil || !hasPort(o.dnsServer)) {
		return cli.Usagef("--dns-server: %q is not an address such as 10.96.0.10:53", o.dnsServer)
	}
	if o.failureLimit < 0 || o.entryLimit < 0 {
		return cli.Usagef("--event-failure-limit and --ignore-list-entry-limit cannot be negative")
	}
	if o.maxDeletions < 0 {
		return cli.Usagef("--max-deletions cannot be negative")
	}
	host := strings.ToLower(strings.TrimSpace(o.restAddress))
	if ip, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil && !strings.ContainsAny(ip.Zone(), "[]") {
		host = ip.String()
	} else if host != "" && (len(validation.IsDNS1123Subdomain(host)) > 0 || strings.Trim(host, "0123456789.") == "") {
		return cli.Usagef("--rest-address: %q is not an IP address or a host name; the port goes in --rest-port", o.restAddress)
	}
	o.restAddress = host
	return operator.CheckAddress("--listen", o.listen)
}

// hasPort reports whether address ends in a port that can be dialled.
func hasPort(address string) bool {
	_, text, splitErr := net.SplitHostPort(address)
	port, err := strconv.ParseUint(text, 10, 16)
	return splitErr == nil && err == nil && port != 0
}

// listenAddress returns where to serve the provider, and the flag that changes it.
func (a *app) listenAddress(ctx context.Context) (flag, address string, err error) {
	if a.listen != "" {
		return "--listen", a.listen, nil
	}
	port := int(a.restPort)
	if !a.flags.Changed("rest-port") && a.podName != "" && a.podNamespace != "" {
		named, err := a.podPort(ctx)
		if err != nil {
			return "", "", err
		}
		port = cmp.Or(named, port)
	}
	return "--rest-address or --rest-port", net.JoinHostPort(a.restAddress, strconv.Itoa(port)), nil
}

// podPort returns the port that the chart gave this pod, or 0.
func (a *app) podPort(ctx context.Context) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	pod, err := a.kube.CoreV1().Pods(a.podNamespace).Get(ctx, a.podName, metav1.GetOptions{})
	switch {
	case err == nil:
	case apierrors.IsForbidden(err):
		a.op.Denied(err, operator.Rule{Resource: "pods", Verbs: "get"}, "the default port is used")
		return 0, nil
	case apierrors.IsNotFound(err):
		a.log.WarnContext(ctx, "cannot read this pod, so the default port is used", "err", err)
		return 0, nil
	default: // A guess would last as long as the process.
		return 0, fmt.Errorf("read this pod's port, since --rest-port is not set: %w", err)
	}
	for _, container := range pod.Spec.Containers {
		for _, port := range container.Ports {
			if container.Name == "operator-ip" && port.Name == "rest" {
				return int(port.ContainerPort), nil
			}
		}
	}
	return 0, nil
}
