package controlplane

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/keelson/keelson/internal/testing/testenv"
)

// StartDurable starts a plane of the caller's own from the binaries in bin. Its
// etcd syncs to disk, so that it may be restarted. The caller must Stop it.
func StartDurable(bin string) (*Plane, error) { return start(bin, "etcd", true) }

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

// Backup copies etcd's data, for which it restarts etcd. The function that it returns, which
// works once, stops both servers, puts that data back and starts them again, as an
// administrator does who does not raise the revision. The plane must be durable.
func (p *Plane) Backup() (restore func() error, err error) {
	backup, err := os.MkdirTemp(p.dir, "backup-")
	if err != nil {
		return nil, err
	}
	data := p.path("etcd")
	p.etcd.Kill()
	if err := errors.Join(os.CopyFS(backup, os.DirFS(data)), p.RestartEtcd(0)); err != nil {
		return nil, err
	}
	return func() error {
		p.server.Kill()
		p.etcd.Kill()
		if err := errors.Join(os.RemoveAll(data), os.Rename(backup, data)); err != nil {
			return err
		}
		if err := p.startEtcd(); err != nil {
			return err
		}
		return p.startServer()
	}, nil
}
