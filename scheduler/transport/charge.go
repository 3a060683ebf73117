package transport

import (
	"cmp"

	"github.com/llmsched/llmsched/internal/wire"
	"github.com/llmsched/llmsched/spendcap"
)

// unbilled is the charge for a request that the provider refused.
func (x *exchange) unbilled() charge { return charge{RequestID: wire.RequestID(x.resp.Header)} }

// unanswered is the charge for a request that was sent and has no reply.
func (x *exchange) unanswered() charge {
	c := x.charge(wire.Result{Stream: x.request.Stream})
	if x.billing.kind == wire.Speech {
		c.Parts[0].Counts[0].Estimated = true // the characters are known, but not whether they were spoken
	}
	return c
}

// charge takes what the reply reported, and estimates the rest.
func (x *exchange) charge(r wire.Result) charge {
	c, b := charge{RequestID: r.RequestID}, &x.billing
	if x.request.Background && r.Usage == (wire.Usage{}) && r.Cost == 0 {
		r.HasInput, r.HasOutput, r.HasCost, r.Final = false, false, false, false // the work has yet to be done
	}
	switch {
	case r.Body != nil:
		return x.meterCharge(&r) // only the meter knows what an error in its reply means
	case r.Error != nil && !r.HasInput && !r.HasCost && r.SeenOutput == 0 && r.Counts == nil:
		return c // a refusal, though its status was 200
	case !x.metered && !r.HasInput && r.SeenOutput == 0:
		c.Unknown = true
		return c
	case b.meter != nil && b.meter.Charge != nil, b.reserved != nil && !r.HasInput:
		return x.meterCharge(&r)
	}

	c.Doubt = x.dropImpossibleCounts(&r)
	var p spendcap.Part
	if b.kind.Writes() || !x.metered {
		p = x.usedText(&r)
	} else {
		p = x.usedMedia(&r)
	}
	p.Provider, p.Model, p.ServedModel, p.Deployment = b.provider, cmp.Or(r.Fallback, b.model), r.Model, b.deployment
	p.Region, p.AnyProvider = r.Region, b.mapped
	if !r.HasInput {
		p.Region = cmp.Or(r.Region, x.request.Region)
	}
	var stated bool
	p.ServiceTier, stated = serviceTier(&x.request, &r.Terms)
	p.Estimated = p.Estimated || !stated || r.Uncertain || c.Doubt != nil
	if r.HasCost && (r.Final || r.Error != nil) && wire.StatesCost(b.provider) {
		p.ReportedCost = new(r.Cost)
	}
	c.Parts = x.withPasses(p, &r)
	return c
}

// withPasses returns the main part, and one for each other model's work.
func (x *exchange) withPasses(main spendcap.Part, r *wire.Result) []spendcap.Part {
	parts := []spendcap.Part{main}
	for _, pass := range r.Passes {
		p := spendcap.Part{Provider: main.Provider, Model: pass.Model, Region: main.Region}
		if pass.Model == "" || pass.Model == r.Model {
			p = main
		}
		p.Usage, p.Counts = spendcap.Usage(pass.Usage), pass.Counts
		parts = append(parts, p)
	}
	if n := x.drawnByTool(r); n > 0 {
		parts = append(parts, x.toolImages(main.Provider, n))
	}
	for i := 1; i < len(parts) && main.ReportedCost != nil; i++ {
		parts[i].ReportedCost = new(spendcap.Money) // the first covers them all
	}
	return parts
}

// drawnByTool returns the images that a text model's tool drew, or may yet draw unseen.
func (x *exchange) drawnByTool(r *wire.Result) int64 {
	asked, n := &x.request, wire.CountOf(r.Counts, spendcap.Images)
	switch {
	case !x.billing.kind.Writes(), !asked.Tools.Draws && !asked.Stored: // a stored prompt has tools of its own
		return 0
	case asked.Tools.Draws && !r.Final && (asked.Background || !r.Stream && !r.Ended):
		return max(n, 1)
	}
	return n
}

// serviceTier returns the tier to pay for, and false if it is only the one asked for.
func serviceTier(asked *wire.Request, served *wire.Terms) (tier spendcap.ServiceTier, stated bool) {
	for _, t := range [...]struct{ served, asked spendcap.ServiceTier }{{served.Speed, asked.Speed}, {served.ServiceTier, asked.ServiceTier}} {
		if tier = cmp.Or(t.served, t.asked, wire.Standard); tier != wire.Standard {
			return tier, t.served != ""
		}
	}
	return "", true
}

func (x *exchange) usedText(r *wire.Result) spendcap.Part {
	asked := &x.request
	p := spendcap.Part{Usage: spendcap.Usage(r.Usage), Estimated: true}
	searched := x.addFees(&p, r)
	streamed := (r.Stream || x.endpoint.Stream) && wasReadable(r) && !asked.Background
	hasInput, hasOutput := plausible(r)
	switch {
	case r.Final && (hasOutput || x.maxOutput == 0 && r.LeastOutput == 0):
		p.Estimated = !hasInput
	case streamed:
		seen := r.SeenOutput
		if asked.HasLimit {
			// The limit trims a high estimate, but the server may have ignored it.
			seen = max(min(seen, x.maxOutput), r.LeastOutput)
		}
		p.Usage.Output = max(p.Usage.Output, seen)
	default:
		// A plain or background reply is written in full, however little of it is read.
		p.Usage.Output = max(p.Usage.Output, x.maxOutput, r.LeastOutput)
		if asked.Tools.Search && !searched {
			guess(&p, x.searchUnit(), 1)
		}
	}
	if !hasInput {
		if p.Usage.Input = x.input; streamed || r.Final {
			p.Usage.Input = x.billing.likelyInput
		}
		if asked.Stored || asked.Tools.Hosted && (searched || !streamed) {
			p.Usage.Input += x.transport.options.allowance.Tokens / 4 // it is meant to err high
		}
	}
	if asked.HourCache && !r.HasCacheTTL {
		guess(&p, spendcap.HourCacheWriteTokens, p.Usage.CacheWrite)
	}
	return p
}

// addFees gives a part of text the reply's kinds of token and its fees, and reports
// whether it searched the web.
func (x *exchange) addFees(p *spendcap.Part, r *wire.Result) (searched bool) {
	for _, c := range r.Counts {
		switch c.Unit {
		case spendcap.WebSearches:
			c.Unit, searched = x.searchUnit(), true
		case spendcap.LowWebSearches, spendcap.HighWebSearches:
			searched = true
		case spendcap.CodeSessions:
			if c.Estimated = true; x.request.Tools.Container {
				continue // it was paid for when it was made
			}
		case spendcap.Images, spendcap.Milliseconds, spendcap.Pages, spendcap.Queries:
			continue // text is measured in tokens
		}
		p.Counts = append(p.Counts, c)
	}
	if !searched && x.alwaysSearches(x.billing.provider) {
		p.Counts = append(p.Counts, spendcap.Count{Unit: x.searchUnit(), N: 1})
	}
	return searched
}

// wasReadable reports whether the text seen in a stream is all that it held. One
// that ran to its end with none is in a form that is not known.
func wasReadable(r *wire.Result) bool {
	return !r.Unreadable && (!r.Ended || r.SeenOutput > 0 || r.Error != nil)
}
