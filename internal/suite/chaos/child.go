//go:build unix

package chaos

import (
	"context"
	"encoding/json"
	"log"
	"log/slog"
	"net/rpc"
	"os"
	"os/signal"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/leader"
)

const configVariable = "KEELSON_CHAOS_REPLICA"

// A childConfig tells a child process which operator to run, and against which server.
type childConfig struct {
	Operator          Operator
	Name, Host, Token string
	CA                []byte
}

// RunIfChild returns at once, unless [Run] started this process. Then it runs
// an operator, and exits.
func RunIfChild() {
	text, ok := os.LookupEnv(configVariable)
	if !ok {
		return
	}
	log.SetFlags(log.Ltime | log.Lmicroseconds)
	if err := runChild(text); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

func runChild(text string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	var cfg childConfig
	if err := json.Unmarshal([]byte(text), &cfg); err != nil {
		return err
	}
	w := remote{rpc.NewClient(os.NewFile(3, "link"))}
	go reportStalls(w)

	api := &rest.Config{Host: cfg.Host, BearerToken: cfg.Token, TLSClientConfig: rest.TLSClientConfig{CAData: cfg.CA}}
	unlimited := rest.CopyConfig(api)
	unlimited.QPS = -1 // As in controller-runtime.
	core, err := typedcorev1.NewForConfig(unlimited)
	if err != nil {
		return err
	}
	src := newSource(&corev1.ConfigMap{}, core.ConfigMaps(string(cfg.Operator)), w)
	if !cfg.Operator.Ours() {
		return runClientGo(ctx, w, src, api, cfg.Operator, cfg.Name)
	}
	return runKeelson(ctx, w, src, leader.Config{RESTConfig: api, Namespace: namespace, Name: string(cfg.Operator), Identity: cfg.Name, Logger: slog.Default()})
}

// reportStalls reports when the process was given no CPU for half of the time that
// its work has to stop. A busy host can pause it just as SIGSTOP does.
func reportStalls(w backend) {
	for last := time.Now(); ; {
		time.Sleep(stopAllowance / 10)
		now := time.Now()
		if now.Sub(last) > stopAllowance/2 {
			w.report(Message{Event: stalled, Since: last, At: now})
		}
		last = now
	}
}
