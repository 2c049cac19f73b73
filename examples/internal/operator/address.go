package operator

import (
	"net"
	"strconv"

	"github.com/keelson/keelson/examples/internal/cli"
)

// CheckAddress refuses a flag that is neither empty nor an address to listen on.
func CheckAddress(flag, address string) error {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if address != "" && err != nil {
		return cli.Usagef("%s: %q is not an address such as :8080 or 127.0.0.1:8080", flag, address)
	}
	return nil
}
