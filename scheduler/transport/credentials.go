package transport

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"
)

// ErrCredentialsExpired matches the error of a request whose signature or token expired
// while it waited in the queue. It does not count as a failure of the tenant or of the
// route. Make the call again, or give its route an [Endpoint] whose Transport signs each
// request as it is sent.
var ErrCredentialsExpired = errors.New("transport: the request's credentials expired while it waited")

const (
	// signatureLife is how long AWS accepts a signature, less some room for clocks that differ.
	signatureLife = 5*time.Minute - 15*time.Second
	// tokenMargin is the least life with which clients still send a token.
	tokenMargin = 10 * time.Second
)

// isSigned reports whether a signature covers the request's path and body.
func isSigned(req *http.Request) bool {
	return strings.HasPrefix(req.Header.Get("Authorization"), "AWS4-")
}

// credentialsWaited returns how long those of the current attempt have waited here.
func (x *exchange) credentialsWaited() time.Duration {
	if !x.ownCredentials || x.req.Header.Get("Authorization") == "" {
		return 0
	}
	return x.transport.scheduler.Clock().Since(x.arrived)
}

func expiredAfter(waited time.Duration) error {
	return fmt.Errorf("%w for %v", ErrCredentialsExpired, waited.Round(time.Second))
}

// expiredInQueue reports whether a refusal is that of a token which has expired in the queue.
func (x *exchange) expiredInQueue(status int, said string) bool {
	if status != http.StatusUnauthorized && status != http.StatusForbidden || x.credentialsWaited() < tokenMargin {
		return false
	}
	said, token := strings.ToLower(said), strings.TrimPrefix(x.req.Header.Get("Authorization"), "Bearer ")
	shortLived := strings.HasPrefix(token, "ya29.") || strings.HasPrefix(token, "eyJ") // Google's, and a JWT
	return shortLived && status == http.StatusUnauthorized || strings.Contains(said, "expired") && !strings.Contains(said, "key")
}
