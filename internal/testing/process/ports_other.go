//go:build !linux

package process

import "net"

// FreePorts returns n distinct loopback ports that were free a moment ago.
func FreePorts(n int) ([]int, error) {
	ports := make([]int, n)
	for i := range ports {
		l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			return nil, err
		}
		defer func() { _ = l.Close() }() // Held until the end, so that the ports differ.
		addr, _ := l.Addr().(*net.TCPAddr)
		ports[i] = addr.Port
	}
	return ports, nil
}
