package chaos

import (
	"context"
	"io"
	"log"
	"net/rpc"

	"github.com/keelson/keelson/fipalloc"
)

// A remote is a link as its process sees it, through a socket.
type remote struct{ client *rpc.Client }

func call[Reply, Request any](ctx context.Context, r remote, method string, req Request) (none Reply, _ error) {
	if err := ctx.Err(); err != nil {
		return none, err
	}
	var reply Reply
	select {
	case <-ctx.Done():
		return none, ctx.Err()
	case done := <-r.client.Go("link."+method, req, &reply, nil).Done:
		if done.Error != nil && done.Error.Error() == fipalloc.ErrNotFound.Error() {
			return none, fipalloc.ErrNotFound // Only an error's text crosses the socket.
		}
		return reply, done.Error
	}
}

func (r remote) report(m Message) {
	if _, err := call[bool](context.Background(), r, "Report", m); err != nil {
		log.Fatalf("the history would be incomplete: %v", err)
	}
}

func (r remote) sourceFaults() SourceFaults {
	faults, err := call[SourceFaults](context.Background(), r, "SourceFaults", true)
	if err != nil {
		log.Fatalf("a fault would be missed: %v", err)
	}
	return faults
}

func (r remote) ping(ctx context.Context) error {
	_, err := call[bool](ctx, r, "Ping", true)
	return err
}

func (r remote) write(ctx context.Context, w Write) error {
	_, err := call[bool](ctx, r, "Write", w)
	return err
}

func (r remote) List(ctx context.Context, filter fipalloc.Filter) ([]fipalloc.IP, error) {
	return call[[]fipalloc.IP](ctx, r, "List", filter)
}

func (r remote) Get(ctx context.Context, id string) (fipalloc.IP, error) {
	return call[fipalloc.IP](ctx, r, "Get", id)
}

func (r remote) Create(ctx context.Context, req fipalloc.CreateRequest) (fipalloc.IP, error) {
	return call[fipalloc.IP](ctx, r, "Create", req)
}

func (r remote) Attach(ctx context.Context, id, target string) error {
	_, err := call[bool](ctx, r, "Attach", fipalloc.IP{ID: id, Target: target})
	return err
}

func (r remote) Delete(ctx context.Context, ip fipalloc.IP) error {
	_, err := call[bool](ctx, r, "Delete", ip)
	return err
}

// serve answers a remote until its process has gone, and every call is done.
func (l *link) serve(conn io.ReadWriteCloser) {
	server := rpc.NewServer()
	if err := server.RegisterName("link", service{l}); err != nil {
		panic(err) // The methods below have the wrong shape.
	}
	server.ServeConn(conn)
}

// A service gives a link's methods the shape that net/rpc needs.
type service struct{ link *link }

func (s service) Report(m Message, _ *bool) error {
	s.link.report(m)
	return nil
}

func (s service) SourceFaults(_ bool, faults *SourceFaults) error {
	*faults = s.link.sourceFaults()
	return nil
}

func (s service) Ping(bool, *bool) error { return s.link.ping(context.Background()) }

func (s service) Write(w Write, _ *bool) error { return s.link.write(context.Background(), w) }

func (s service) List(filter fipalloc.Filter, ips *[]fipalloc.IP) (err error) {
	*ips, err = s.link.List(context.Background(), filter)
	return err
}

func (s service) Get(id string, ip *fipalloc.IP) (err error) {
	*ip, err = s.link.Get(context.Background(), id)
	return err
}

func (s service) Create(req fipalloc.CreateRequest, ip *fipalloc.IP) (err error) {
	*ip, err = s.link.Create(context.Background(), req)
	return err
}

func (s service) Attach(ip fipalloc.IP, _ *bool) error {
	return s.link.Attach(context.Background(), ip.ID, ip.Target)
}

func (s service) Delete(ip fipalloc.IP, _ *bool) error {
	return s.link.Delete(context.Background(), ip)
}
