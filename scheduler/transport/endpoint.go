package transport

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/llmsched/llmsched/internal/wire"
)

// An Endpoint says where a route's calls go. It must speak the same API as the requests
// that are sent to it.
//
// The request's credentials are not sent to an Endpoint that has another scheme, host or
// port than the request, or a Header or Transport of its own. Such an Endpoint gets only
// the headers and query parameters that are known to hold no credentials.
type Endpoint struct {
	// BaseURL replaces the request's scheme and host. If it has a path, that path
	// replaces everything before /chat/completions, /responses, /embeddings, /messages,
	// /models/…, /model/… and the like, so it must include the API's version. Its query
	// is added to the request's. Empty keeps the request's URL.
	BaseURL string
	// Model replaces the model or deployment that the request names. The call is priced
	// as this model too, unless it reached the route through its own model's name or
	// through a fallback that names a model. For a member of a pool, also set
	// scheduler.Member.Model, so that the right amount is reserved.
	Model string
	// Header is set on each request, and normally holds the route's key. It needs
	// a BaseURL, so that the key goes to that host and no other.
	Header http.Header
	// Transport, if set, sends the route's requests in place of the base transport. Use
	// it for credentials that are computed, such as OAuth tokens or signatures. Always
	// set it if the base transport adds credentials, or they would be sent to this
	// endpoint too.
	Transport http.RoundTripper
}

// A destination is an Endpoint that has been checked and copied.
type destination struct {
	base      *url.URL // nil keeps the request's
	model     string
	header    http.Header
	transport http.RoundTripper
}

func newDestination(e Endpoint) (*destination, error) {
	d := &destination{model: e.Model, header: http.Header{}, transport: e.Transport}
	for name, values := range e.Header {
		d.header[http.CanonicalHeaderKey(name)] = slices.Clone(values)
	}
	if e.BaseURL == "" {
		if len(e.Header) > 0 {
			return nil, errors.New("an Endpoint with a Header needs a BaseURL, the one host that may see it")
		}
		return d, nil
	}
	// The errors do not quote the URL, which may hold a key.
	base, err := url.Parse(e.BaseURL)
	switch {
	case err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https":
		return nil, errors.New("BaseURL is not an absolute http or https URL")
	case base.User != nil:
		return nil, errors.New("BaseURL holds a user name; put credentials in Header")
	}
	d.base = base
	return d, nil
}

// destinations holds the routes' endpoints. It is read without a lock.
type destinations struct {
	mu        sync.Mutex
	byName    atomic.Pointer[map[string]*destination]
	providers atomic.Pointer[map[string]string] // who bills each route that has a host of its own
	rename    atomic.Bool                       // one has, or has had, a model of its own
}

func (ds *destinations) all() map[string]*destination {
	if byName := ds.byName.Load(); byName != nil {
		return *byName
	}
	return nil
}

func (ds *destinations) get(route string) *destination { return ds.all()[route] }

func (ds *destinations) change(edit func(map[string]*destination)) {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	byName := map[string]*destination{}
	maps.Copy(byName, ds.all())
	edit(byName)
	ds.byName.Store(&byName)
}

// findProviders follows a change, once all options are known.
func (ds *destinations) findProviders(o *options) {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	byRoute := make(map[string]string)
	for name, d := range ds.all() {
		if d.base != nil {
			byRoute[name] = o.providerAt(d.base)
		}
	}
	ds.providers.Store(&byRoute)
}

func (ds *destinations) set(route string, to Endpoint) error {
	d, err := newDestination(to)
	if route == "" {
		err = errors.New("the name is empty")
	}
	if err != nil {
		return fmt.Errorf("Route %q: %w", route, err)
	}
	if d.model != "" {
		ds.rename.Store(true)
	}
	ds.change(func(byName map[string]*destination) { byName[route] = d })
	return nil
}

// SetRoute adds or replaces a route's Endpoint, as the [Route] option does. It applies
// to every later attempt. Give a new member its Endpoint before you add it to a pool.
func (t *Transport) SetRoute(name string, to Endpoint) error {
	if err := t.options.routes.set(name, to); err != nil {
		return fmt.Errorf("transport: %w", err)
	}
	t.options.routes.findProviders(&t.options)
	return nil
}

// RemoveRoute removes a route's Endpoint. The route's calls then go to the URL in their
// request, so remove a member from its pool first.
func (t *Transport) RemoveRoute(name string) {
	t.options.routes.change(func(byName map[string]*destination) { delete(byName, name) })
	t.options.routes.findProviders(&t.options)
}

// These say what a request is, not who makes it.
var (
	harmlessHeaders = []string{
		"Accept", "Accept-Encoding", "Content-Type", "Content-Encoding", "User-Agent",
		"Anthropic-Version", "Anthropic-Beta", "Openai-Beta", "X-Amzn-Bedrock-Accept", "Traceparent",
		"Connection", "Upgrade", "Sec-Websocket-Key", "Sec-Websocket-Version",
	}
	harmlessParameters = []string{"alt", "api-version", "beta", "model"}
)

// isForeign reports whether the request's credentials are not meant for d.
func (d *destination) isForeign(u *url.URL) bool {
	return len(d.header) > 0 || d.transport != nil ||
		d.base != nil && (d.base.Scheme != u.Scheme || !strings.EqualFold(d.base.Host, u.Host))
}

// redirect points out, a shallow copy of the caller's request, at d and at
// another model if one is given.
func (d *destination) redirect(out *http.Request, endpoint wire.Endpoint, model string) {
	u := *out.URL
	query, prefix := u.Query(), ""
	if d.isForeign(&u) {
		header := http.Header{}
		for name, values := range out.Header {
			if slices.Contains(harmlessHeaders, http.CanonicalHeaderKey(name)) {
				header[name] = slices.Clone(values)
			}
		}
		for name, values := range d.header {
			header[name] = slices.Clone(values)
		}
		for name := range query {
			if !slices.Contains(harmlessParameters, name) {
				delete(query, name)
			}
		}
		out.Header, out.Trailer, u.User, u.RawQuery = header, nil, nil, query.Encode()
	}
	if d.base != nil {
		u.Scheme, u.Host, out.Host = d.base.Scheme, d.base.Host, ""
		prefix = strings.TrimRight(d.base.EscapedPath(), "/")
		maps.Copy(query, d.base.Query())
		u.RawQuery = query.Encode()
	}
	if endpoint.Kind != wire.Unmetered {
		u.RawPath = endpoint.Path(prefix, model)
		path, _ := url.PathUnescape(u.RawPath) // its parts were escaped by package url
		u.Path = cmp.Or(path, u.Path)
	}
	out.URL = &u
}

// dropHostHeaders removes the headers of a reply that the client would wrongly apply to
// the host that it asked.
func dropHostHeaders(resp *http.Response, asked, answered *url.URL) {
	if resp.StatusCode >= http.StatusMultipleChoices {
		resp.Header.Del("Location") // it would be followed with the first request's credentials
	}
	if !strings.EqualFold(asked.Host, answered.Host) {
		resp.Header.Del("Set-Cookie") // a jar would send it to the first host
	}
}
