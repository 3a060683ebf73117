package transport

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/llmsched/llmsched/internal/rescue"
	"github.com/llmsched/llmsched/internal/wire"
	"github.com/llmsched/llmsched/spendcap"
)

// Providers says who bills the requests to hosts that the transport does not know, such
// as a proxy in front of one provider. It maps a host, without its port, to the
// provider's name in LiteLLM's file. An empty name makes the transport treat a known
// host as unknown.
func Providers(byHost map[string]string) Option {
	return func(o *options) {
		for host, provider := range byHost {
			if o.providers[strings.ToLower(host)] = provider; len(provider) > spendcap.MaxName {
				o.reject("Providers[%q] has %d bytes; the limit is %d", host, len(provider), spendcap.MaxName)
			}
		}
	}
}

func (o *options) providerAt(u *url.URL) string { return o.providerOf(u.Hostname()) }

func (o *options) providerOf(host string) string {
	if len(o.providers) > 0 {
		if provider, ok := o.providers[strings.ToLower(host)]; ok {
			return provider
		}
	}
	return wire.ProviderAt(host)
}

// A Meter tells the transport what requests cost at an endpoint that it does not know.
// Add one with [MeterEndpoint]. Its functions must be safe for concurrent use, and must
// not keep or change a body.
type Meter struct {
	// Match reports whether the Meter applies to a request, by its method, URL and
	// headers.
	Match func(*http.Request) bool
	// Reserve returns the most that a request may use: a model with its tokens or other
	// counts, or a Cost. If it returns an error, the request fails and is not sent. If
	// Reserve is nil, the body is read like that of a chat request.
	Reserve func(req *http.Request, body []byte) (spendcap.Part, error)
	// Charge returns what a successful reply used, given its whole body. If it returns
	// an error, or the body is cut short or larger than 1 MiB, what was reserved is
	// charged as an estimate. If Charge is nil, the reply is read like that of a chat
	// request.
	Charge func(header http.Header, body []byte) (spendcap.Part, error)
}

const maxMeterBody = 1 << 20

// MeterEndpoint adds a [Meter]. The first Meter that matches a request is used, even if
// the transport knows the endpoint.
func MeterEndpoint(m Meter) Option {
	return func(o *options) {
		if m.Match == nil {
			o.reject("MeterEndpoint: Match is nil")
			return
		}
		o.meters = append(o.meters, &m)
	}
}

// identify says what a request is for, and which Meter reads it, if any.
func (o *options) identify(req *http.Request) (wire.Endpoint, *Meter) {
	for _, m := range o.meters {
		if m.Match(req) {
			return wire.Custom(req), m
		}
	}
	endpoint := wire.Identify(req, o.providerOf)
	if endpoint.Kind != wire.Free && o.isFree != nil && o.isFree(req) {
		endpoint.Kind = wire.Free
	}
	return endpoint, nil
}

// billing is what an exchange knows of its price, besides what the request says.
type billing struct {
	kind        wire.Kind
	likelyInput int64 // the best guess, where exchange.input errs high
	ownCall     bool  // the permit is for this request, and not one for any model that its holder shares

	hostProvider string // who bills at the request's own URL

	meter    *Meter
	reserved *spendcap.Part // by the meter

	// These are of the current attempt. An empty model is the call's.
	provider, model    string
	deployment, mapped bool
}

// parse reads a metered request's body.
func (x *exchange) parse(body []byte) (err error) {
	x.request, err = x.endpoint.ParseRequest(x.req.Header, body, x.transport.options.tokenizer != nil)
	x.metered = err == nil
	m := x.billing.meter
	if m == nil || m.Reserve == nil {
		return nil
	}
	part, err := checked(func() (spendcap.Part, error) { return m.Reserve(x.req, body) })
	if x.metered = err == nil; x.metered {
		x.billing.reserved = &part
	} else if !x.shadow {
		return fmt.Errorf("transport: Meter.Reserve: %w", err)
	}
	return nil
}

// checked calls one of a Meter's functions.
func checked(read func() (spendcap.Part, error)) (part spendcap.Part, err error) {
	defer rescue.AsError(&err)
	if part, err = read(); err != nil {
		return part, err
	}
	return part, (&spendcap.Bill{Parts: []spendcap.Part{part}}).Validate()
}

func (x *exchange) newReply(h http.Header) *wire.Reply {
	reply := wire.NewReply(h)
	if m := x.billing.meter; m != nil && m.Charge != nil {
		reply.KeepBody(maxMeterBody)
	}
	return reply
}

// billTo notes whose prices apply to the attempt that is about to be sent.
func (x *exchange) billTo(out *http.Request, route, name string) {
	o, b := &x.transport.options, &x.billing
	if to := o.routes.get(route); to != nil && !x.shadow && x.keyRoutes == "" {
		name = cmp.Or(to.model, name)
	}
	if b.provider, b.model = b.hostProvider, ""; out.URL != x.req.URL {
		b.provider = o.providerAt(out.URL)
	}
	b.mapped = o.deployments[name] != ""
	b.deployment = x.endpoint.Deployment && !b.mapped
	if !b.ownCall && len(name) <= spendcap.MaxName {
		b.model = o.pricedAs(name)
	}
}
