package transport

import (
	"cmp"
	"fmt"
	"net/http"

	"github.com/llmsched/llmsched/internal/rescue"
	"github.com/llmsched/llmsched/internal/wire"
	"github.com/llmsched/llmsched/spendcap"
)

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

// callMeter calls one of a Meter's functions, and turns a panic or a bad result into an error.
func callMeter(read func() (spendcap.Part, error)) (part spendcap.Part, err error) {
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

// meterCharge asks a Meter what the reply used, or else estimates it.
func (x *exchange) meterCharge(r *wire.Result) charge {
	c, b := charge{RequestID: r.RequestID}, &x.billing
	p := spendcap.Part{Usage: spendcap.Usage{Input: b.likelyInput, Output: x.maxOutput}}
	if b.reserved != nil {
		p = *b.reserved
	}
	p.Model, p.Estimated = "", true
	if r.Body != nil {
		if used, err := callMeter(func() (spendcap.Part, error) { return b.meter.Charge(x.resp.Header, r.Body) }); err == nil {
			p = used
		} else {
			c.Doubt = fmt.Errorf("transport: Meter.Charge: %w", err)
		}
	}
	p.Provider, p.Model = cmp.Or(p.Provider, b.provider), cmp.Or(p.Model, b.model)
	c.Parts = []spendcap.Part{p}
	return c
}
