// Package controlplane runs a real kube-apiserver and etcd for tests, on
// loopback and with RBAC on.
package controlplane

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/keelson/keelson/internal/testing/process"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// A Plane is one API server and its etcd. It runs no controllers and no nodes.
type Plane struct {
	// Admin may do anything. Copy it before changing it.
	Admin *rest.Config
	// Client uses Admin.
	Client kubernetes.Interface

	bin, etcdName, dir             string
	durable                        bool
	etcdPort, peerPort, serverPort int
	etcd, server                   *process.Process
}

// start starts a plane from the binaries in bin, with the named etcd.
func start(bin, etcdName string, durable bool) (p *Plane, err error) {
	for range 3 { // Another process may take a port before ours does.
		p = &Plane{bin: bin, etcdName: etcdName, durable: durable}
		if err = p.prepare(); err == nil {
			if err = p.startEtcd(); err == nil {
				if err = p.startServer(); err == nil {
					return p, nil
				}
			}
		}
		p.Stop()
	}
	return nil, err
}

// Stop ends the servers, and removes their data.
func (p *Plane) Stop() {
	p.server.Kill()
	p.etcd.Kill()
	_ = os.RemoveAll(p.dir) // It is temporary in any case.
}

func (p *Plane) path(name string) string { return filepath.Join(p.dir, name) }

// prepare picks the ports and writes the credentials.
func (p *Plane) prepare() error {
	ports, err := process.FreePorts(3)
	if err != nil {
		return err
	}
	p.etcdPort, p.peerPort, p.serverPort = ports[0], ports[1], ports[2]
	if p.dir, err = os.MkdirTemp("", "keelson-plane-"); err != nil {
		return err
	}
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	if err != nil {
		return err
	}
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	token := rand.Text()
	if err := errors.Join(
		os.WriteFile(p.path("tls.crt"), certificate, 0o600),
		os.WriteFile(p.path("tls.key"), key, 0o600),
		os.WriteFile(p.path("signing.key"), signingKey, 0o600),
		os.WriteFile(p.path("tokens.csv"), []byte(token+",admin,admin,system:masters\n"), 0o600),
	); err != nil {
		return err
	}
	p.Admin = &rest.Config{
		Host: "https://" + loopback(p.serverPort), BearerToken: token, QPS: -1,
		TLSClientConfig: rest.TLSClientConfig{CAData: certificate},
	}
	p.Client, err = kubernetes.NewForConfig(p.Admin)
	return err
}

func (p *Plane) startEtcd() (err error) {
	client, peer := "http://"+loopback(p.etcdPort), "http://"+loopback(p.peerPort)
	p.etcd, err = p.launch(p.etcdName, func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", loopback(p.etcdPort))
		if err != nil {
			return err
		}
		return conn.Close()
	},
		"--data-dir="+p.path("etcd"),
		"--listen-client-urls="+client, "--advertise-client-urls="+client,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer,
		"--unsafe-no-fsync="+strconv.FormatBool(!p.durable), // A slow disk must not cost a test its Lease.
	)
	return err
}

func (p *Plane) startServer() (err error) {
	p.server, err = p.launch("kube-apiserver", p.serverReady,
		"--etcd-servers=http://"+loopback(p.etcdPort),
		"--bind-address=127.0.0.1", "--secure-port="+strconv.Itoa(p.serverPort),
		"--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
		"--tls-cert-file="+p.path("tls.crt"), "--tls-private-key-file="+p.path("tls.key"),
		"--token-auth-file="+p.path("tokens.csv"), "--authorization-mode=RBAC",
		"--service-account-issuer=https://"+loopback(p.serverPort),
		"--service-account-key-file="+p.path("signing.key"), "--service-account-signing-key-file="+p.path("signing.key"),
		"--service-cluster-ip-range=10.96.0.0/16",
		"--service-node-port-range=20000-32767",      // A LoadBalancer Service takes one, and a benchmark has 10,000.
		"--disable-admission-plugins=ServiceAccount", // No controller creates the default ones.
	)
	return err
}

func (p *Plane) serverReady(ctx context.Context) error {
	return p.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
}

func (p *Plane) launch(name string, ready func(context.Context) error, args ...string) (*process.Process, error) {
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Timeout)
	defer cancel()
	cmd := exec.CommandContext(context.WithoutCancel(ctx), filepath.Join(p.bin, name), args...)
	server, err := process.Start(cmd, p.path(name+".log"))
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", name, err)
	}
	return server, server.Await(ctx, ready)
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
