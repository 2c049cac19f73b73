package main

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/examples/internal/cli"
)

// parse goes no further than the flags.
func parse(t *testing.T, args ...string) (o *options, status int, output string) {
	var out strings.Builder
	cmd := cli.New("ip-operator", "AP", usage, slog.LevelInfo)
	cmd.Stdout, cmd.Stderr, o = &out, &out, defineFlags(cmd)
	status = cmd.Execute(t.Context(), args, func(_ context.Context, words []string) error { return o.validate(words) })
	return o, status, out.String()
}

func TestBothGenerationsOfTheCommandLine(t *testing.T) {
	for words, port := range map[string]uint16{
		"": 8080, "provider-services operator ip": 8080, "operator ip --rest-port 81": 81,
		"provider-services ip-operator": 8086, "ip-operator --rest-port=82": 82,
	} {
		o, status, output := parse(t, append(strings.Fields(words), "--provider", " "+strings.ToUpper(provider))...)
		if status != 0 || o.restPort != port || o.provider != provider {
			t.Errorf("%q: status %d, port %d, provider %q: %s", words, status, o.restPort, o.provider, output)
		}
	}
}

func TestInheritedFlagsAreAccepted(t *testing.T) {
	logs := func(o *options) string {
		return o.flags.Lookup("log-level").Value.String() + " " + o.flags.Lookup("log-format").Value.String()
	}
	for flags, want := range map[string]string{
		"--log_level=TRACE --log_format json --log_color --log_timestamp=rfc3339 --grpc-port 8081 --node http://localhost:26657": "debug json",
		"--log_level=x/market:debug,*:info --log_format=plain --log_color=false":                                                 "info text",
		"--log-level=warn --log_level=debug": "warn text",
	} {
		if o, status, output := parse(t, append(strings.Fields(flags), "--provider", provider)...); status != 0 || logs(o) != want {
			t.Errorf("%s: status %d, and the logs are %s: %s", flags, status, logs(o), output)
		}
	}
	t.Setenv("AP_LOG_LEVEL", "error")
	t.Setenv("AKASH_LOG_FORMAT", "plain")
	if o, status, output := parse(t, "--provider", provider); status != 0 || logs(o) != "error text" {
		t.Errorf("status %d, and the logs are %s: %s", status, logs(o), output)
	}
}

func TestVariablesHaveTwoPrefixes(t *testing.T) {
	for name, value := range map[string]string{
		"AKASH_PROVIDER": provider, "AKASH_RETRY_DELAY": "9s", "AP_RETRY_DELAY": "7s", "AP_METAL_LB_POOL": "", "AKASH_LISTEN": "127.0.0.1:1",
		"AP_LIST_AGE_LIMIT": "2613600s", "AKASH_VERSION": "v0.38.0", "AP_DNS_SERVER": "127.0.0.1",
	} {
		t.Setenv(name, value)
	}
	o, status, output := parse(t)
	if status != 0 || o.provider != provider || *o.retryDelay != 7*time.Second || o.pool != "default" || o.listen != "127.0.0.1:1" || o.dnsServer != "127.0.0.1:53" {
		t.Errorf("status %d, %+v: %s", status, o, output)
	}
}

func TestBadUsageNamesItsCause(t *testing.T) {
	for arg, want := range map[string]string{
		"--provider=akash1typo": "--provider", "hostname-operator": "unexpected words", "--k8s-manifest-ns=": "--k8s-manifest-ns",
		"--metal-lb-pool=a/b": "--metal-lb-pool", "--metal-lb-endpoint=metallb": "--metal-lb-endpoint", "--metal-lb-endpoint=https://a:1": "--metal-lb-endpoint",
		"--dns-server=dns": "--dns-server", "--listen=8086": "--listen", "--rest-port=65536": "--rest-port", "--retry-delay=0": "--retry-delay",
		"--rest-address=127.0.0.1:80": "--rest-address", "--rest-address=127.0.0.256": "--rest-address",
		"--event-failure-limit=-1": "--event-failure-limit",
	} {
		if _, status, output := parse(t, "--provider="+provider, arg); status != 2 || !strings.Contains(output, want) {
			t.Errorf("%s: status %d: %s", arg, status, output)
		}
	}
	if _, status, output := parse(t); status != 2 || !strings.Contains(output, "AP_PROVIDER") {
		t.Errorf("without a provider: status %d: %s", status, output)
	}
	if _, status, output := parse(t, "--help"); status != 0 || !strings.Contains(output, "Examples:") {
		t.Errorf("--help: status %d: %s", status, output)
	}
}

func TestThePortIsReadFromThePod(t *testing.T) {
	w := newIdleWorld(t, stockAccount)
	r := w.prepare()
	port := netip.MustParseAddrPort(r.api).Port()
	pod, err := w.Client.CoreV1().Pods("akash-services").Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "operator-ip-"},
		Spec: corev1.PodSpec{Containers: []corev1.Container{
			{Name: "operator-ip", Image: "ip-operator", Ports: []corev1.ContainerPort{{Name: "rest", ContainerPort: int32(port)}}},
		}},
	}, metav1.CreateOptions{})
	must(t, err)
	r.cmd.Env = append(r.cmd.Env, fmt.Sprint("AP_POD_NAME=", pod.Name), "AP_POD_NAMESPACE=akash-services")
	r.launch(w.account, "provider-services", "operator", "ip")
	r.awaitStatus(r.api+"/health", http.StatusOK)
}

func TestAPodThatCannotBeReadIsNotTakenForTheDefaultPort(t *testing.T) {
	r := newIdleWorld(t, stockAccount).prepare()
	r.cutOff.Store(true)
	r.launch(r.proxied(), "--pod-name=operator-ip", "--pod-namespace=akash-services")
	if r.Wait() != 1 || !strings.Contains(r.Output(), "read this pod's port") {
		t.Errorf("it exited with %d", r.ExitCode())
	}
}
