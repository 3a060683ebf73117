package transport

import (
	"errors"
	"net/http"

	"github.com/llmsched/llmsched/internal/wire"
	"github.com/llmsched/llmsched/scheduler"
)

// Transport is an http.RoundTripper that schedules and meters model calls. Make
// one with New.
type Transport struct {
	scheduler *scheduler.Scheduler
	base      http.RoundTripper
	options   options

	sharedModels map[string]bool // those with several deployments
	repeats      repeats
}

// New returns a transport that sends requests through base, or through
// http.DefaultTransport if base is nil. Check [Transport.Err] if you pass options.
func New(s *scheduler.Scheduler, base http.RoundTripper, opts ...Option) *Transport {
	if base == nil {
		base = http.DefaultTransport
	}
	t := &Transport{scheduler: s, base: base, sharedModels: map[string]bool{}, options: options{
		maxBody:     defaultMaxBody,
		mediaTokens: defaultMediaTokens,
		likelyMedia: defaultLikelyMedia,
		allowance:   defaultAllowance,
		providers:   map[string]string{},
		deployments: map[string]string{},
		fallbacks:   map[string][]scheduler.Target{},
		routes:      new(destinations),
	}}
	for _, apply := range opts {
		if apply != nil {
			apply(&t.options)
		}
	}
	t.options.routes.findProviders(&t.options)
	for _, model := range t.options.deployments {
		_, seen := t.sharedModels[model]
		t.sharedModels[model] = seen
	}
	return t
}

// Err returns an error that names each bad argument of New, or nil. A transport with
// an error fails every request with it, so check it once at start-up.
func (t *Transport) Err() error {
	if t.scheduler == nil {
		return errors.New("transport: the scheduler is nil")
	}
	return t.options.err
}

// Client returns a new client that uses the transport. It has no timeout of its
// own: the tenant's applies.
func (t *Transport) Client() *http.Client { return &http.Client{Transport: t} }

// RoundTrip makes the call, with the scheduler's retries and fallbacks.
//
// If the provider refuses the last attempt, RoundTrip returns the provider's reply. If
// the scheduler refuses the call, the error wraps a *scheduler.Refusal.
//
// Some SDKs retry every error from a transport. They get a 402 or 424 reply instead,
// whose body fails with the error when it is read. The SDK returns that error, so
// errors.As finds the refusal in either case.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := t.Err(); err != nil {
		closeBody(req)
		return stop(req, err)
	}
	if req.URL == nil {
		closeBody(req)
		return nil, errors.New("transport: the request has no URL")
	}
	endpoint, meter := t.options.identify(req)
	if endpoint.Kind == wire.Free {
		return t.base.RoundTrip(req)
	}
	if resp := t.repeats.replay(req); resp != nil {
		closeBody(req)
		return resp, nil
	}
	x := &exchange{transport: t, req: req, endpoint: endpoint, shadow: t.scheduler.Shadow(), unsent: req.Body}
	x.billing.meter = meter
	defer x.releaseRequest()
	resp, err := x.run()
	if settingsFrom(req.Context()).lastError.keep(err); err != nil && !x.shadow {
		return stop(req, err)
	}
	return resp, err
}

// CloseIdleConnections closes the idle connections of the base transport and of each
// Endpoint's.
func (t *Transport) CloseIdleConnections() {
	closeIdle := func(rt http.RoundTripper) {
		if closer, ok := rt.(interface{ CloseIdleConnections() }); ok {
			closer.CloseIdleConnections()
		}
	}
	closeIdle(t.base)
	for _, d := range t.options.routes.all() {
		closeIdle(d.transport)
	}
}

func closeBody(req *http.Request) {
	if req.Body != nil {
		_ = req.Body.Close() // there is nobody to tell
	}
}
