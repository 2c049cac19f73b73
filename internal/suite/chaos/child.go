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

	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/leader"
)

const ordersVariable = "KEELSON_CHAOS_REPLICA"

// orders tell a child what to be.
type orders struct {
	Operator          Operator
	Name, Host, Token string
	CA                []byte
}

// BecomeReplica returns at once, unless [Run] started this process. Then it runs
// an operator, and exits.
func BecomeReplica() {
	text, ok := os.LookupEnv(ordersVariable)
	if !ok {
		return
	}
	log.SetFlags(log.Ltime | log.Lmicroseconds)
	if err := obey(text); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

func obey(text string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	var o orders
	if err := json.Unmarshal([]byte(text), &o); err != nil {
		return err
	}
	w := remote{rpc.NewClient(os.NewFile(3, "link"))}
	go noteStalls(w)

	api := &rest.Config{Host: o.Host, BearerToken: o.Token, TLSClientConfig: rest.TLSClientConfig{CAData: o.CA}}
	if o.Operator != Keelson {
		return runClientGo(ctx, w, api, string(o.Operator), o.Name, o.Operator == ClientGoRelease)
	}
	return runKeelson(ctx, w, leader.Config{RESTConfig: api, Namespace: namespace, Name: string(Keelson), Identity: o.Name, Logger: slog.Default()})
}

// noteStalls reports when the process was given no CPU for half of the time that
// its work has to stop. A busy host can pause it as surely as a signal does.
func noteStalls(w world) {
	for last := time.Now(); ; {
		time.Sleep(stopAllowance / 10)
		now := time.Now()
		if now.Sub(last) > stopAllowance/2 {
			w.note(Note{Event: stalled, Since: last, At: now})
		}
		last = now
	}
}
