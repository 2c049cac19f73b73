package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/keelson/keelson/internal/testing/relay"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/leadertest"
)

// A cluster is where the Lease lives.
type cluster struct {
	description string
	// connect returns a replica's election config, and its network, which a scene can cut.
	connect func() (leader.Config, network, error)
	close   func() error
}

type network interface {
	BlackHole()
	Heal()
}

func inMemory() *cluster {
	server := leadertest.NewServer()
	return &cluster{
		description: "an in-memory Lease API",
		connect: func() (leader.Config, network, error) {
			client := server.Client()
			return leader.Config{Client: client, Namespace: "tour"}, client, nil
		},
		close: func() error { return nil },
	}
}

func realCluster(ctx context.Context, kubeconfig string) (*cluster, error) {
	api, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	api.Timeout = 10 * time.Second
	address, err := nextHop(api)
	if err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	core, err := typedcorev1.NewForConfig(api)
	if err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	// An interrupt must not leave a namespace whose name we never learned.
	ctx = context.WithoutCancel(ctx)
	ns, err := core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "keelson-tour-"}}, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("create a namespace: %w", err)
	}

	var relays []*relay.Relay
	return &cluster{
		description: fmt.Sprintf("%s, in the namespace %s", api.Host, ns.Name),
		connect: func() (leader.Config, network, error) {
			r, err := relay.New(address)
			if err != nil {
				return leader.Config{}, nil, err
			}
			relays = append(relays, r)
			relayed := rest.CopyConfig(api)
			relayed.Dial = r.Dial
			return leader.Config{RESTConfig: relayed, Namespace: ns.Name}, r, nil
		},
		close: func() error {
			for _, r := range relays {
				r.Close()
			}
			if err := core.Namespaces().Delete(ctx, ns.Name, *metav1.NewPreconditionDeleteOptions(string(ns.UID))); err != nil {
				return fmt.Errorf("delete the namespace %s: %w", ns.Name, err)
			}
			return nil
		},
	}, nil
}

// nextHop returns the address that a client dials: the server's, or its proxy's.
func nextHop(api *rest.Config) (string, error) {
	target, _, err := rest.DefaultServerUrlFor(api)
	if err != nil {
		return "", err
	}
	proxyFor := api.Proxy
	if proxyFor == nil {
		proxyFor = http.ProxyFromEnvironment
	}
	proxy, err := proxyFor(&http.Request{URL: target})
	if err != nil {
		return "", err
	}
	target = cmp.Or(proxy, target)
	defaultPorts := map[string]string{"http": "80", "https": "443", "socks5": "1080"}
	return net.JoinHostPort(target.Hostname(), cmp.Or(target.Port(), defaultPorts[target.Scheme])), nil
}
