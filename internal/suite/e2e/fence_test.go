package e2e

import (
	"context"
	"encoding/pem"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/net/websocket"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/httpstream"
	serverspdy "k8s.io/apimachinery/pkg/util/httpstream/spdy"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/transport/spdy"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/leadertest"
)

// A streamServer accepts WebSocket and SPDY upgrades, and keeps each open until its
// client closes it. It stands in for a kubelet, which the control plane lacks.
type streamServer struct {
	config *rest.Config
	url    *url.URL

	noWebSocket bool          // refuse it, as an old server does
	stall       chan struct{} // if set, upgrades wait until it is closed

	requests, opened, closed atomic.Int32
}

func (s *streamServer) start(t *testing.T, fence func(http.RoundTripper) http.RoundTripper) {
	t.Helper()
	server := httptest.NewTLSServer(s)
	t.Cleanup(server.Close)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	s.config = &rest.Config{Host: server.URL, BearerToken: "token", TLSClientConfig: rest.TLSClientConfig{CAData: ca}}
	s.config.Wrap(fence)
	s.url = &url.URL{Scheme: "https", Host: server.Listener.Addr().String(), Path: "/stream"}
}

func (s *streamServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.requests.Add(1)
	isWebSocket := r.Header.Get("Upgrade") == "websocket"
	if isWebSocket && s.noWebSocket {
		http.Error(w, "no WebSocket here", http.StatusBadRequest)
		return
	}
	if s.stall != nil {
		<-s.stall
	}
	defer s.closed.Add(1)
	if isWebSocket {
		websocket.Server{Handler: func(conn *websocket.Conn) {
			if !strings.Contains(r.Header.Get("Sec-Websocket-Protocol"), "portforward") {
				_ = websocket.Message.Send(conn, []byte("\x01output")) // The first byte names stdout.
			}
			_, _ = io.Copy(io.Discard, conn)
		}}.ServeHTTP(w, r)
		return
	}
	w.Header().Set(httpstream.HeaderProtocolVersion, r.Header.Get(httpstream.HeaderProtocolVersion))
	conn := serverspdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
		if stream.Headers().Get(corev1.StreamType) == corev1.StreamTypeStdout {
			go func() {
				<-replied
				_, _ = stream.Write([]byte("output"))
			}()
		}
		return nil
	})
	if conn != nil {
		defer func() { _ = conn.Close() }()
		<-conn.CloseChan()
	}
}

// Write is the stdout of a client's command. Output shows that the stream works.
func (s *streamServer) Write(p []byte) (int, error) {
	s.opened.Store(1)
	return len(p), nil
}

func (s *streamServer) webSocketExecutor() (remotecommand.Executor, error) {
	return remotecommand.NewWebSocketExecutor(s.config, http.MethodGet, s.url.String())
}

func (s *streamServer) spdyExecutor() (remotecommand.Executor, error) {
	return remotecommand.NewSPDYExecutor(s.config, http.MethodPost, s.url)
}

// onAnyError falls back even from the fence's refusal, which must not get round it.
func onAnyError(error) bool { return true }

func (s *streamServer) fallbackExecutor() (remotecommand.Executor, error) {
	first, err := s.webSocketExecutor()
	second, secondErr := s.spdyExecutor()
	if err = errors.Join(err, secondErr); err != nil {
		return nil, err
	}
	return remotecommand.NewFallbackExecutor(first, second, onAnyError)
}

func (s *streamServer) webSocketDialer() (httpstream.Dialer, error) {
	return portforward.NewSPDYOverWebsocketDialer(s.url, s.config)
}

func (s *streamServer) spdyDialer() (httpstream.Dialer, error) {
	transport, upgrader, err := spdy.RoundTripperFor(s.config)
	return spdy.NewDialer(upgrader, &http.Client{Transport: transport}, http.MethodPost, s.url), err
}

func (s *streamServer) fallbackDialer() (httpstream.Dialer, error) {
	first, err := s.webSocketDialer()
	second, secondErr := s.spdyDialer()
	return portforward.NewFallbackDialer(first, second, onAnyError), errors.Join(err, secondErr)
}

// A streamClient opens a stream, and returns when that has ended. Its context is no term's.
type streamClient func(context.Context, *streamServer) error

func execWith(newExecutor func(*streamServer) (remotecommand.Executor, error)) streamClient {
	return func(ctx context.Context, s *streamServer) error {
		executor, err := newExecutor(s)
		if err != nil {
			return err
		}
		return executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: s})
	}
}

func forwardWith(newDialer func(*streamServer) (httpstream.Dialer, error)) streamClient {
	return func(ctx context.Context, s *streamServer) error {
		dialer, err := newDialer(s)
		if err != nil {
			return err
		}
		conn, _, err := dialer.Dial(portforward.PortForwardProtocolV1Name)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		s.opened.Store(1)
		select {
		case <-conn.CloseChan():
		case <-ctx.Done():
		}
		return nil
	}
}

func eachStreamClient(t *testing.T, test func(*testing.T, *streamServer, func() *testenv.Call)) {
	t.Helper()
	for name, kind := range map[string]struct {
		client      streamClient
		noWebSocket bool
	}{
		"exec by WebSocket":          {client: execWith((*streamServer).webSocketExecutor)},
		"exec by SPDY":               {client: execWith((*streamServer).spdyExecutor)},
		"exec that could fall back":  {client: execWith((*streamServer).fallbackExecutor)},
		"exec that falls back":       {client: execWith((*streamServer).fallbackExecutor), noWebSocket: true},
		"forwarding by WebSocket":    {client: forwardWith((*streamServer).webSocketDialer)},
		"forwarding by SPDY":         {client: forwardWith((*streamServer).spdyDialer)},
		"forwarding that falls back": {client: forwardWith((*streamServer).fallbackDialer), noWebSocket: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := &streamServer{noWebSocket: kind.noWebSocket}
			test(t, s, func() *testenv.Call {
				return testenv.Go(t, func(ctx context.Context) error { return kind.client(ctx, s) })
			})
		})
	}
}

// inMemoryElector returns an elector that needs no control plane, and is not running.
func inMemoryElector(t *testing.T, log *slog.Logger) *leader.Elector {
	t.Helper()
	elector, err := leader.New(leader.Config{
		Client: leadertest.NewServer().Client(), Namespace: "ns", Name: leaseName, SkipCreateHold: true, Logger: log,
	})
	if err != nil {
		t.Fatal(err)
	}
	return elector
}

// beginTerm returns a term whose work goes on draining until finish is called.
func beginTerm(t *testing.T, elector *leader.Elector) (term context.Context, finish func()) {
	t.Helper()
	terms, drained := make(chan context.Context, 1), make(chan struct{})
	run := testenv.Go(t, elector.Guard(func(ctx context.Context) error {
		terms <- ctx
		<-drained
		return nil
	}))
	finish = sync.OnceFunc(func() {
		run.Cancel()
		close(drained)
	})
	t.Cleanup(finish)
	return testenv.Receive(t, "a term", terms), finish
}

func TestFenceRefusesAStandbysStreams(t *testing.T) {
	t.Parallel()
	eachStreamClient(t, func(t *testing.T, s *streamServer, open func() *testenv.Call) {
		s.start(t, inMemoryElector(t, testenv.Quiet).Fence)
		client := open()
		testenv.Eventually(t, "the client returns", client.Returned)
		// client-go's SPDY client keeps only the text of a transport's error.
		if err := client.Wait(); !mentions(err, leader.ErrNotLeader.Error()) || s.requests.Load() > 0 {
			t.Errorf("after %d requests: %v", s.requests.Load(), err)
		}
	})
}

func TestFenceClosesStreamsWhenTheTermEnds(t *testing.T) {
	t.Parallel()
	eachStreamClient(t, func(t *testing.T, s *streamServer, open func() *testenv.Call) {
		elector := inMemoryElector(t, testenv.Quiet)
		s.start(t, elector.Fence)
		term, _ := beginTerm(t, elector)
		client := open()
		testenv.Eventually(t, "the stream works", func() bool { return s.opened.Load() > 0 })
		if client.Returned() || s.closed.Load() > 0 {
			t.Fatal("the stream ended within the term")
		}
		leader.StepDown(term, nil)
		testenv.Eventually(t, "both ends see the stream close", func() bool { return client.Returned() && s.closed.Load() == 1 })
	})
}

// client-go's transports wait for the server's reply whatever their context says.
func TestFenceAbortsAnUpgradeInFlight(t *testing.T) {
	t.Parallel()
	eachStreamClient(t, func(t *testing.T, s *streamServer, open func() *testenv.Call) {
		elector := inMemoryElector(t, testenv.Quiet)
		s.stall = make(chan struct{})
		s.start(t, elector.Fence)
		reply := sync.OnceFunc(func() { close(s.stall) })
		defer reply()
		term, _ := beginTerm(t, elector)
		client := open()
		testenv.Eventually(t, "the upgrade arrives", func() bool { return s.requests.Load() == 2 || s.requests.Load() == 1 && !s.noWebSocket })
		leader.StepDown(term, nil)
		testenv.Eventually(t, "the client returns", client.Returned)
		if err := client.Wait(); !mentions(err, leader.ErrSteppedDown.Error()) {
			t.Errorf("got %v", err)
		}
		reply()
		testenv.Eventually(t, "the late stream is closed", func() bool { return s.closed.Load() == 1 })
	})
}

func TestFenceWarnsOfAStreamThatItCannotReach(t *testing.T) {
	t.Parallel()
	var log testenv.Log
	elector, s := inMemoryElector(t, log.Logger()), new(streamServer)
	s.start(t, func(next http.RoundTripper) http.RoundTripper { return elector.Fence(roundTripper(next.RoundTrip)) })
	beginTerm(t, elector)
	testenv.Go(t, func(ctx context.Context) error { return execWith((*streamServer).spdyExecutor)(ctx, s) })
	testenv.Eventually(t, "the stream works", func() bool { return s.opened.Load() > 0 })
	if log.Count("cannot reach this stream") != 1 {
		t.Errorf("logged %s", &log)
	}
}

func TestFenceThroughDrainClosesStreamsAfterTheDrain(t *testing.T) {
	t.Parallel()
	eachStreamClient(t, func(t *testing.T, s *streamServer, open func() *testenv.Call) {
		elector := inMemoryElector(t, testenv.Quiet)
		s.start(t, elector.FenceThroughDrain)
		term, finish := beginTerm(t, elector)
		leader.StepDown(term, nil)
		client := open()
		testenv.Eventually(t, "the stream works", func() bool { return s.opened.Load() > 0 })
		finish()
		testenv.Eventually(t, "both ends see the stream close", func() bool { return client.Returned() && s.closed.Load() == 1 })
	})
}

func TestOnlyFenceThroughDrainLetsALastWriteReachTheServer(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	e.timings = standard
	a := e.keelson(skipHold)
	term, finish := beginTerm(t, a.Elector)
	write := func(fence func(http.RoundTripper) http.RoundTripper) error {
		fenced := rest.CopyConfig(e.plane.Admin)
		fenced.Wrap(fence)
		_, err := kubernetes.NewForConfigOrDie(fenced).CoreV1().ConfigMaps(e.namespace).Create(context.WithoutCancel(term),
			&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "progress-"}}, metav1.CreateOptions{})
		return err
	}
	b := e.keelson().start().follows(a.Status().Identity)

	leader.StepDown(term, nil)
	if err := write(a.Fence); !errors.Is(err, leader.ErrSteppedDown) {
		t.Errorf("Fence, in the drain: %v", err)
	}
	if err := write(a.FenceThroughDrain); err != nil || e.holder() != a.Status().Identity {
		t.Errorf("FenceThroughDrain, in the drain: %v; the holder is %q", err, e.holder())
	}
	finish()
	b.leads()
	if err := write(a.FenceThroughDrain); !errors.Is(err, leader.ErrNotLeader) {
		t.Errorf("FenceThroughDrain, after the drain: %v", err)
	}
	if list, err := e.plane.Client.CoreV1().ConfigMaps(e.namespace).List(t.Context(), metav1.ListOptions{}); err != nil || len(list.Items) != 1 {
		t.Errorf("listed %v, %v", list, err)
	}
}
