package process_test

import (
	"net"
	"slices"
	"testing"

	"github.com/keelson/keelson/internal/testing/process"
)

// The kernel picks among some 7,000 ports, so without a reservation dozens of these would collide.
func TestAFreePortGoesToNobodyButItsServer(t *testing.T) {
	listen := func(port int) int {
		l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = l.Close() }()
		addr, _ := l.Addr().(*net.TCPAddr)
		return addr.Port
	}
	ports, err := process.FreePorts(100)
	if err != nil {
		t.Fatal(err)
	}
	for _, port := range ports {
		listen(port)
		listen(port) // as after a restart
	}
	for range 3000 {
		if port := listen(0); slices.Contains(ports, port) {
			t.Fatalf("port %d was given away", port)
		}
	}
}
