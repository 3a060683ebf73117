package transport

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/llmsched/llmsched/scheduler"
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

func staleAfter(waited time.Duration) error {
	return fmt.Errorf("%w for %v", ErrCredentialsExpired, waited.Round(time.Second))
}

// wentStale reports whether a refusal is that of a token which has expired in the queue.
func (x *exchange) wentStale(status int, said string) bool {
	if status != http.StatusUnauthorized && status != http.StatusForbidden || x.credentialsWaited() < tokenMargin {
		return false
	}
	said, token := strings.ToLower(said), strings.TrimPrefix(x.req.Header.Get("Authorization"), "Bearer ")
	shortLived := strings.HasPrefix(token, "ya29.") || strings.HasPrefix(token, "eyJ") // Google's, and a JWT
	return shortLived && status == http.StatusUnauthorized || strings.Contains(said, "expired") && !strings.Contains(said, "key")
}

// OwnKeys is for services whose tenants bring their own API keys. Each host and key gets
// its own route for each model, so that one key's rate limits, billing errors and
// failures affect no other key. The routes are named by a hash, never by the key.
//
// A request that carries a key then ignores [WithRoute], Plan.Route, the [Route] option
// and fallbacks that name a route. A request with no key is routed as usual.
//
// Every key on a request is taken to be the tenant's own, and Plan.OwnKeyFree makes such
// calls free. Put your service's key in an [Endpoint], or use a second Transport for it.
func OwnKeys() Option {
	return func(o *options) { o.ownKeys = true }
}

// keyRoutes returns how the names of the routes for the request's key begin, or "" if
// it has no key.
func keyRoutes(req *http.Request) string {
	h := req.Header
	authorization := h.Get("Authorization")
	if isSigned(req) {
		// Of "AWS4-… Credential=ID/date/region/…", only the ID stays the same.
		authorization, _, _ = strings.Cut(authorization, "/")
	}
	keys := []string{
		authorization, h.Get("X-Api-Key"), h.Get("Api-Key"), h.Get("X-Goog-Api-Key"), req.URL.Query().Get("key"), req.URL.User.String(),
	}
	if strings.Join(keys, "") == "" {
		return ""
	}
	host := strings.ToLower(req.URL.Host)
	sum := sha256.Sum256(fmt.Appendf(nil, "llmsched route %q %q", host, keys))
	return fmt.Sprintf("own-key/%.100s/%x/", host, sum[:10])
}

// keepToKey puts a call and its fallbacks on the routes of its own key.
func (x *exchange) keepToKey(call *scheduler.Call) {
	given := x.fallbacks
	x.first, x.fallbacks = scheduler.Target{Model: x.model, Route: x.keyRoutes + x.model}, nil
	call.Model, call.Route = x.transport.options.pricedAs(x.model), x.first.Route
	for _, target := range given {
		if target.Route == "" && target.Model != "" && !x.shadow {
			target.Route, target.OwnKey = x.keyRoutes+target.Model, true
			x.fallbacks, call.Fallbacks = append(x.fallbacks, target), append(call.Fallbacks, x.resolve(target))
		}
	}
}
