// Package testserver starts real servers on loopback, for tests and demos.
//
// Each server has a free port and a temporary directory of its own, and Close
// removes both. On Linux a server also ends with the program that started it,
// however that ends.
package testserver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"testing"
)

// ErrMissing is matched by the error of a server that is not installed.
var ErrMissing = errors.New("server is not installed")

// Require ends the test if starting a server gave an error. A server that is
// not installed skips the test, unless the CI variable is "true".
func Require(tb testing.TB, err error) {
	tb.Helper()
	switch {
	case err == nil:
	case errors.Is(err, ErrMissing) && os.Getenv("CI") != "true":
		tb.Skipf("skipped: %v", err)
	default:
		tb.Fatal(err)
	}
}

// FreePort returns a loopback port that was free a moment ago. Another program
// may take it first, so a failed start is worth trying again.
func FreePort() (int, error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return 0, fmt.Errorf("find a free port: %w", err)
	}
	port := int(netip.MustParseAddrPort(listener.Addr().String()).Port())
	return port, listener.Close()
}
