package process

import (
	"fmt"
	"syscall"
)

// FreePorts returns n distinct loopback ports, and keeps them until this process
// ends. A server can listen on each, and again after a restart, while the kernel
// gives them to no connection and to no listener that asks for any port.
func FreePorts(n int) (ports []int, err error) {
	ports = make([]int, n)
	for i := range ports {
		if ports[i], err = reserve(); err != nil {
			return nil, fmt.Errorf("reserve a port: %w", err)
		}
	}
	return ports, nil
}

// reserve binds a socket that never listens. Linux lets it share its port with a
// listener if both have SO_REUSEADDR, which servers set as a matter of course.
func reserve() (port int, err error) {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer func() {
		if err != nil {
			_ = syscall.Close(fd)
		}
	}()
	if err := syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1); err != nil {
		return 0, err
	}
	if err := syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}); err != nil {
		return 0, err
	}
	name, err := syscall.Getsockname(fd)
	if err != nil {
		return 0, err
	}
	addr, _ := name.(*syscall.SockaddrInet4)
	return addr.Port, nil
}
