package transport

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"

	"github.com/llmsched/llmsched/scheduler"
)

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

// useKeyRoutes puts a call and its fallbacks on the routes of its own key.
func (x *exchange) useKeyRoutes(call *scheduler.Call) {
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
