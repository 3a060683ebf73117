package transport

import (
	"cmp"
	"net/http"

	"github.com/llmsched/llmsched/internal/usage"
	"github.com/llmsched/llmsched/internal/wire"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// A charge is what one request used.
type charge struct {
	usage     spendcap.Usage
	estimated bool
	model     string
}

// billing is where the current attempt went.
type billing struct{ model string }

// billTo notes whose prices apply to the attempt that is about to be sent.
func (x *exchange) billTo(_ *http.Request, permit *scheduler.Permit) {
	o, name := &x.transport.options, x.nameFor(permit)
	if to := o.routes[permit.Route()]; to != nil && !x.shadow {
		name = cmp.Or(to.model, name)
	}
	x.billing.model = o.pricedAs(name)
}

// unbilled is the charge for a request that the provider refused.
func (x *exchange) unbilled() charge { return charge{} }

// charge takes what the reply reported, and estimates the rest.
func (x *exchange) charge(r wire.Result) charge {
	c := charge{usage: spendcap.Usage(r.Usage), estimated: true, model: x.billing.model}
	if !r.HasInput {
		c.usage.Input = x.input
	}
	switch {
	case r.Final && (r.HasOutput || x.maxOutput == 0):
		c.estimated = !r.HasInput
	case (r.Stream || x.endpoint.Stream) && isLegible(r) && !x.request.Background:
		seen := r.SeenOutput
		if x.request.HasLimit {
			// The limit trims a high estimate, but the server may have ignored it.
			seen = max(min(seen, x.maxOutput), r.LeastOutput)
		}
		c.usage.Output = max(c.usage.Output, seen)
	case r.Error != nil && !r.HasInput && r.SeenOutput == 0:
		return charge{} // a refusal, though its status was 200
	default:
		// A plain or background reply is written in full, however little of it is read.
		c.usage.Output = max(c.usage.Output, x.maxOutput, r.LeastOutput)
	}
	return c
}

// isLegible reports whether the text seen in a stream is all that it held. One
// that ran to its end with none is in a form that is not known.
func isLegible(r wire.Result) bool {
	return !r.Unreadable && (!r.Ended || r.SeenOutput > 0 || r.Error != nil)
}

// unanswered is the charge for a request that was sent and has no reply.
func (x *exchange) unanswered() charge { return x.charge(wire.Result{Stream: x.request.Stream}) }

func (c charge) reportTo(permit *scheduler.Permit) {
	permit.Report(c.usage)
	if c.estimated {
		permit.Add(spendcap.Usage{}, true)
	}
}

// An account takes the cost of one attempt. Exactly one of unsent, failed and
// settle is called.
type account interface {
	// progress says what the attempt would cost if it ended now.
	progress(charge)
	// unsent ends an attempt that was not made.
	unsent()
	// failed ends an attempt whose error goes back to whoever asked for it.
	failed(charge)
	// settle ends an attempt whose reply the caller has.
	settle(charge, error) error
}

// ownPermit is the account of a permit that the transport acquired.
type ownPermit struct{ permit *scheduler.Permit }

func (ownPermit) progress(charge)   {}
func (o ownPermit) unsent()         { o.permit.Cancel() }
func (o ownPermit) failed(c charge) { c.reportTo(o.permit) }

func (o ownPermit) settle(c charge, err error) error {
	c.reportTo(o.permit)
	return o.permit.Done(err)
}

// sharedPermit is the account of one request under a permit that the caller holds.
// The permit always has the request's cost so far, since its holder may call Done
// at any moment.
type sharedPermit struct {
	permit *scheduler.Permit
	part   *usage.Request
}

func (s sharedPermit) progress(c charge) {
	if c.usage == (spendcap.Usage{}) {
		s.part.Set(usage.Charge{Unknown: c.estimated})
		return
	}
	s.part.Set(usage.Charge{Parts: []spendcap.Part{{Model: c.model, Usage: c.usage, Estimated: c.estimated}}})
}

func (s sharedPermit) unsent()         { s.progress(charge{}) }
func (s sharedPermit) failed(c charge) { s.progress(c) }

func (s sharedPermit) settle(c charge, _ error) error {
	s.progress(c)
	return nil
}
