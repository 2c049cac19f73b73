package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/keelson/keelson/internal/testing/testenv"
)

const (
	poolCIDR = "192.0.2.0/28"
	poolSize = 16
)

// allocate stands for MetalLB's allocator: a Service keeps its address unless it
// asks for another, and else gets the first on offer that is free or shareable.
func allocate(s *corev1.Service, all []*corev1.Service, offer func() []string) string {
	usable := func(ip string) bool {
		return !slices.ContainsFunc(all, func(other *corev1.Service) bool {
			if address(other) != ip || other.Namespace == s.Namespace && other.Name == s.Name {
				return false
			}
			ours, theirs := s.Spec.Ports[0], other.Spec.Ports[0]
			return sharingKey(s) == "" || sharingKey(s) != sharingKey(other) || ours.Port == theirs.Port && ours.Protocol == theirs.Protocol
		})
	}
	candidates := addresses(s)
	if asked := s.Annotations["metallb.universe.tf/loadBalancerIPs"]; asked != "" {
		candidates = []string{asked}
	} else if !slices.ContainsFunc(candidates, usable) {
		candidates = offer()
	}
	if i := slices.IndexFunc(candidates, usable); i >= 0 {
		return candidates[i]
	}
	return ""
}

func wholePool() (ips []string) {
	for i := range poolSize {
		ips = append(ips, fmt.Sprint("192.0.2.", i))
	}
	return ips
}

func assign(s *corev1.Service, ip string) {
	if s.Status.LoadBalancer.Ingress = nil; ip != "" {
		s.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: ip}}
	}
}

// A metalLB is a fake controller, with real HTTP and DNS servers on loopback.
type metalLB struct {
	endpoint, dns string
	offer         func() []string

	paused, dnsDown, dnsSilent, noGauges atomic.Bool
	inUse, queries                       atomic.Int64
	port                                 atomic.Int32 // what the SRV record says
	server                               *httptest.Server
}

func newMetalLB(tb testing.TB) *metalLB {
	m := &metalLB{offer: wholePool}
	m.move(tb)
	conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(tb, err)
	m.dns = conn.LocalAddr().String()
	var serving sync.WaitGroup
	serving.Go(func() { m.serveDNS(conn) })
	tb.Cleanup(func() {
		_ = conn.Close()
		serving.Wait()
	})
	return m
}

// move puts the metrics on a new port, and closes the old one.
func (m *metalLB) move(tb testing.TB) {
	old := m.server
	m.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "# TYPE %[1]s gauge\n%[1]s{pool=\"other\"} 99\n", gaugeTotal)
		if !m.noGauges.Load() && r.URL.Path == "/metrics" {
			fmt.Fprintf(w, "%s{pool=\"default\"} %d\n%s{pool=\"default\"} %d\n", gaugeTotal, poolSize, gaugeInUse, m.inUse.Load())
		}
	}))
	tb.Cleanup(m.server.Close)
	m.endpoint = m.server.Listener.Addr().String()
	m.port.Store(int32(netip.MustParseAddrPort(m.endpoint).Port()))
	if old != nil {
		old.Close()
	}
}

func (m *metalLB) serveDNS(conn *net.UDPConn) {
	const controller = "controller.metallb-system.svc.cluster.local."
	buffer := make([]byte, 1500)
	for {
		n, from, err := conn.ReadFromUDP(buffer)
		if err != nil {
			return
		}
		var query dnsmessage.Message
		if m.queries.Add(1); query.Unpack(buffer[:n]) != nil || len(query.Questions) != 1 || m.dnsSilent.Load() {
			continue
		}
		q := query.Questions[0]
		answer := dnsmessage.Message{Header: dnsmessage.Header{ID: query.ID, Response: true, Authoritative: true}, Questions: query.Questions}
		header := dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}
		switch name := strings.ToLower(q.Name.String()); {
		case m.dnsDown.Load():
			answer.RCode = dnsmessage.RCodeServerFailure
		case name == "_monitoring._tcp."+controller && q.Type == dnsmessage.TypeSRV:
			answer.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.SRVResource{Port: uint16(m.port.Load()), Target: dnsmessage.MustNewName(controller)}}}
		case name == controller && q.Type == dnsmessage.TypeA:
			answer.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}}}}
		case name != controller:
			answer.RCode = dnsmessage.RCodeNameError
		}
		if packed, err := answer.Pack(); err == nil {
			_, _ = conn.WriteToUDP(packed, from)
		}
	}
}

// run allocates addresses until the test ends.
func (m *metalLB) run(tb testing.TB, client kubernetes.Interface) {
	testenv.Go(tb, func(ctx context.Context) error {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			m.round(ctx, client)
		}
		return nil
	})
}

func (m *metalLB) round(ctx context.Context, client kubernetes.Interface) {
	list, err := client.CoreV1().Services("").List(context.WithoutCancel(ctx), metav1.ListOptions{}) // Or client-go would log.
	if err != nil || m.paused.Load() {
		return
	}
	var all []*corev1.Service
	for i, s := range list.Items {
		if s.Spec.Type == corev1.ServiceTypeLoadBalancer {
			all = append(all, &list.Items[i])
		}
	}
	used := map[string]bool{}
	for _, s := range all {
		if ip := allocate(s, all, m.offer); ip != address(s) {
			assign(s, ip)
			_, _ = client.CoreV1().Services(s.Namespace).UpdateStatus(ctx, s, metav1.UpdateOptions{}) // The next round sees to a conflict.
		}
		used[address(s)] = true
	}
	delete(used, "")
	m.inUse.Store(int64(len(used)))
}
