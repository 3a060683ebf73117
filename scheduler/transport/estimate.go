package transport

import (
	"cmp"
	"strings"

	"github.com/llmsched/llmsched/internal/wire"
)

// What providers add to a prompt, in tokens. Each errs high.
const (
	toolsPreamble  = 600  // instructions for the use of tools
	builtInTool    = 1200 // the definition of one of the provider's own
	chatTemplate   = 200  // a system prompt of the host's own
	lowDetailImage = 700
	likelyLowImage = 85
	drawnImage     = 2000 // output, of a text model that draws
)

// estimate sets the tokens that a metered request may take from a quota.
func (x *exchange) estimate() {
	x.billing.hostProvider = x.transport.options.providerAt(x.req.URL)
	if !x.metered {
		return
	}
	o, r, b := &x.transport.options, &x.request, &x.billing
	x.model = cmp.Or(x.endpoint.Model, r.Model, r.Agent, r.DefaultModel)
	if part := b.reserved; part != nil {
		u := part.Usage
		x.model, r.Text = cmp.Or(part.Model, x.model), nil
		x.input = min(min(u.Input, wire.MaxTokens)+min(u.CacheRead, wire.MaxTokens)+min(u.CacheWrite, wire.MaxTokens), wire.MaxTokens)
		b.kind, b.likelyInput, x.maxOutput = wire.Generation, x.input, min(u.Output, wire.MaxTokens)
		return
	}
	if b.kind = x.endpoint.KindFor(o.pricedAs(x.model)); b.kind == wire.Cache {
		x.model = x.model[strings.LastIndexByte(x.model, '/')+1:] // it is a resource's path here
	}
	text, likely := r.TextTokens, r.LikelyTokens
	if o.tokenizer != nil {
		if counted := o.tokenizer(o.pricedAs(x.model), string(r.Text)); counted >= 0 {
			text = min(counted, wire.MaxTokens) + r.Framing
			likely = text
		}
		r.Text = nil // a waiting call needs no second copy of its prompt
	}
	if r.Tools.Any {
		text += toolsPreamble + times(r.Tools.BuiltIn, builtInTool)
	}
	full := r.Media - r.LowDetail
	x.input = min(text+times(full, o.mediaTokens)+times(r.LowDetail, min(o.mediaTokens, lowDetailImage)), wire.MaxTokens)
	b.likelyInput = min(likely+times(full, o.likelyMedia)+times(r.LowDetail, min(o.likelyMedia, likelyLowImage)), wire.MaxTokens)
	switch {
	case !b.kind.Writes():
	case r.HasLimit:
		x.maxOutput = times(r.MaxOutput, r.Choices)
	default:
		x.maxOutput = times(x.transport.scheduler.DefaultMaxOutput(), r.Choices)
	}
}

// times multiplies counts, stopping at the most that a call may carry.
func times(a, b int64) int64 {
	return int64(min(float64(a)*float64(b), wire.MaxTokens))
}
