package controlplane

import (
	"context"
	"time"

	"github.com/keelson/keelson/internal/testing/testenv"
)

// StartDurable starts a plane of the caller's own from the binaries in bin. Its
// etcd syncs to disk, so that it may be restarted. The caller must Stop it.
func StartDurable(bin string) (*Plane, error) { return start(bin, true) }

// RestartServer kills the API server, starts it again after down, and waits
// until it is ready. Restarts must not be concurrent.
func (p *Plane) RestartServer(down time.Duration) error {
	p.server.Kill()
	time.Sleep(down)
	return p.startServer()
}

// RestartEtcd is RestartServer for etcd.
func (p *Plane) RestartEtcd(down time.Duration) error {
	p.etcd.Kill()
	time.Sleep(down)
	if err := p.startEtcd(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Timeout)
	defer cancel()
	return p.server.Await(ctx, p.serverReady)
}
