package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/llmsched/llmsched/internal/failure"
	"github.com/llmsched/llmsched/internal/progress"
	"github.com/llmsched/llmsched/internal/usage"
	"github.com/llmsched/llmsched/internal/wire"
	"github.com/llmsched/llmsched/scheduler"
)

var (
	errNoTenant = errors.New("use transport.WithTenant or transport.DefaultTenant")
	errSigned   = errors.New("transport: a signed request cannot change its model; give the route an Endpoint with credentials of its own")
)

// An exchange is one request on its way through its attempts.
type exchange struct {
	transport      *Transport
	req            *http.Request // the caller's, never changed
	endpoint       wire.Endpoint
	shadow         bool
	ownCredentials bool // the current attempt carries the request's, not an Endpoint's
	arrived        time.Time
	keyRoutes      string // how its routes' names begin, if it has a tenant's own key

	unsent  io.ReadCloser // the caller's body, until it is closed or passed on
	body    []byte        // nil unless the body is held in memory
	request wire.Request
	metered bool // the endpoint and the body are understood

	model            string // as the request names it
	input, maxOutput int64
	first            scheduler.Target
	fallbacks        []scheduler.Target
	billing          billing

	// The last attempt's outcome. With both set, the provider refused it.
	resp *http.Response
	err  error
}

func (x *exchange) run() (*http.Response, error) {
	ctx := x.req.Context()
	if ctx.Err() != nil {
		return nil, contextError(ctx)
	}
	s := settingsFrom(ctx)
	if x.arrived = x.transport.scheduler.Clock().Now(); x.transport.options.ownKeys {
		x.keyRoutes = keyRoutes(x.req)
	}
	s.tenant = cmp.Or(s.tenant, x.transport.options.defaultTenant)
	permit := x.transport.scheduler.PermitFrom(ctx)
	switch {
	case permit != nil && len(s.budgets) > 0 && !x.shadow:
		return nil, errBudgetsUnderPermit
	case permit != nil:
		s.tenant = permit.Tenant()
	case s.tenant == "":
		if err := x.refuse("", scheduler.ReasonNoTenant, errNoTenant); err != nil {
			return nil, err
		}
		return x.passThrough()
	}

	if err := x.readRequest(); err != nil {
		if errors.Is(err, errBodyTooLarge) {
			err = x.refuse(s.tenant, scheduler.ReasonTooLarge, fmt.Errorf("%w (%d bytes)", err, x.transport.options.maxBody))
		}
		if err != nil {
			return nil, err
		}
	}
	x.estimate()
	if permit != nil {
		x.send(ctx, permit, sharedPermit{permit, usage.From(ctx).NewRequest()})
		return x.outcome(x.err)
	}
	call, err := x.describe(ctx, s)
	if err != nil {
		return nil, err
	}
	return x.outcome(x.transport.scheduler.Do(ctx, call, x.attempt))
}

func (x *exchange) attempt(ctx context.Context, permit *scheduler.Permit) error {
	final := x.send(ctx, permit, ownPermit{permit})
	if x.err == nil {
		permit.Keep()
	}
	if final || x.shadow || !x.canResend() {
		return scheduler.NoRetry(x.err)
	}
	return x.err
}

// outcome returns what the caller gets, given how the scheduler ended the call.
func (x *exchange) outcome(err error) (*http.Response, error) {
	switch {
	case x.shadow && x.resp == nil && x.err == nil:
		// The scheduler would not take the call: it is closed, or a name is too long.
		return x.passThrough()
	case x.shadow && x.resp != nil:
		return x.resp, nil
	case x.shadow:
		if broken, ok := errors.AsType[connectionError](x.err); ok {
			return nil, broken.error
		}
		return nil, x.err
	case x.resp != nil && (err == nil || errors.Is(err, x.err) && x.req.Context().Err() == nil):
		x.transport.repeats.prevent(x.req, x.resp)
		return x.resp, nil
	case x.resp != nil:
		_ = x.resp.Body.Close() // err says more
	}
	return nil, err
}

func (x *exchange) passThrough() (*http.Response, error) {
	out := *x.req
	if err := x.attachBody(&out, x.body); err != nil {
		return nil, err
	}
	return x.transport.base.RoundTrip(&out)
}

// send makes one attempt and leaves its outcome in x. It reports whether no
// other attempt may follow.
func (x *exchange) send(ctx context.Context, permit *scheduler.Permit, bill account) (final bool) {
	x.resp = nil
	var connection connectionWatch
	name := x.nameFor(permit)
	out, via, err := x.outgoing(connection.attach(ctx), permit.Route(), name)
	if x.err = err; err != nil {
		bill.unsent()
		return true
	}
	x.billTo(out, permit.Route(), name)
	if shared, ok := bill.(sharedPermit); ok {
		shared.progress(x.unanswered())
	}
	watch, stream := progress.From(ctx), x.request.Stream || x.endpoint.Stream
	watch.Sending(stream, x.keyRoutes != "")
	resp, err := via.RoundTrip(out)
	if err != nil {
		x.err = sendError(ctx, err)
		if connection.neverMade() || failure.NeverSent(err) {
			bill.failed(charge{})
			return false
		}
		bill.failed(x.unanswered())
		return x.creates()
	}

	if resp.Header == nil {
		resp.Header = http.Header{}
	}
	if resp.Body == nil {
		resp.Body = http.NoBody
	}
	if out.URL != x.req.URL {
		dropHostHeaders(resp, x.req.URL, out.URL)
	}
	resp.Request, x.resp = x.req, resp
	if resp.StatusCode >= http.StatusMultipleChoices {
		watch.Waiting(false)
		return x.readRefusal(ctx, permit, bill)
	}
	permit.Observe(resp.StatusCode, resp.Header)
	if resp.StatusCode == http.StatusSwitchingProtocols {
		// The body is now the connection, and must keep its Write method.
		watch.Output()
		_ = bill.settle(x.unanswered(), nil) // the scheduler reports a store's failure
		return true
	}
	if stream {
		body := &watchedBody{ReadCloser: resp.Body, watch: watch}
		resp.Body = body
		if _, own := bill.(ownPermit); !own || x.shadow {
			watch.Waiting(false)
		} else if x.failsAtStart(ctx, body, permit, bill) {
			return x.creates()
		}
	}
	resp.Body = x.meter(ctx, resp, bill, nil)
	return true
}

// creates reports whether the request may make something lasting, such as a batch. It is
// then repeated only if it surely did not arrive, or was turned away.
func (x *exchange) creates() bool {
	return x.endpoint.Creates || x.request.Background || x.endpoint.Kind == wire.Unmetered && x.req.Method == http.MethodPost
}

// outgoing builds the request for a route and a model.
func (x *exchange) outgoing(ctx context.Context, route, model string) (*http.Request, http.RoundTripper, error) {
	if ctx.Err() != nil {
		return nil, nil, contextError(ctx)
	}
	o := &x.transport.options
	out, via := x.req.WithContext(ctx), x.transport.base
	if x.shadow {
		return out, via, x.attachBody(out, x.body)
	}

	to := o.routes.get(route)
	if x.keyRoutes != "" {
		to = nil
	}
	if to != nil {
		model, via = cmp.Or(to.model, model), cmp.Or(to.transport, via)
	}
	if model == x.model || !x.metered {
		model = ""
	}
	if to == nil && model != "" && x.endpoint.Model != "" {
		to = &destination{}
	}
	x.ownCredentials = to == nil || !to.isForeign(out.URL)
	if to != nil {
		to.redirect(out, x.endpoint, model)
	}
	if waited := x.credentialsWaited(); waited > signatureLife && isSigned(out) {
		return nil, nil, expiredAfter(waited)
	}
	body, err := x.editedBody(out, model)
	if err != nil {
		return nil, nil, err
	}
	return out, via, x.attachBody(out, body)
}

// editedBody returns the body to send for another model, if one is given, or nil
// for the caller's own.
func (x *exchange) editedBody(out *http.Request, model string) ([]byte, error) {
	if model != "" && isSigned(out) {
		return nil, errSigned
	}
	askUsage := x.transport.options.streamUsage && x.request.Stream && x.endpoint.Kind == wire.Chat && !isSigned(out)
	if model == "" && !askUsage {
		return x.body, nil
	}
	body, err := x.bodyBytes()
	if err != nil {
		return nil, fmt.Errorf("transport: reading the request's body again: %w", err)
	}
	if model != "" {
		body = x.request.WithModel(body, model)
	}
	if askUsage {
		body = wire.WithStreamUsage(body)
	}
	return body, nil
}
