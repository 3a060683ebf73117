package transport

import (
	"cmp"
	"slices"
	"strings"

	"github.com/llmsched/llmsched/internal/wire"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// An Allowance says how much usage to reserve money for when a request sets no limit of
// its own. It does not count against rate limits or quotas. The counts in the reply
// replace it.
type Allowance struct {
	// Tokens is the input that the provider may add to the request, such as the results
	// of its own tools or a stored conversation. 0 means 40,000.
	Tokens int64
	// Searches is the number of web searches. 0 means 5.
	Searches int64
	// Pages is the length of a document for OCR. 0 means 100.
	Pages int64
}

var defaultAllowance = Allowance{Tokens: 40_000, Searches: 5, Pages: 100}

// DefaultAllowance sets the Allowance. A negative field reserves nothing.
func DefaultAllowance(a Allowance) Option {
	pick := func(n, usual int64) int64 { return min(max(cmp.Or(n, usual), 0), wire.MaxTokens) }
	return func(o *options) {
		d := defaultAllowance
		o.allowance = Allowance{pick(a.Tokens, d.Tokens), pick(a.Searches, d.Searches), pick(a.Pages, d.Pages)}
	}
}

// reservation returns the money to hold, or nil if the call's tokens say it all.
func (x *exchange) reservation() *spendcap.Bill {
	t, r := x.transport, &x.request
	x.billing.ownCall = true
	provider := x.billing.hostProvider
	var part spendcap.Part
	switch {
	case x.billing.reserved != nil:
		part = *x.billing.reserved
		part.Model = "" // it is the call's, which a fallback changes
	case x.billing.kind.Writes():
		part = x.reservedText(provider)
	default:
		part = x.estimateMedia(x.input, false)
	}
	part.Provider, part.AnyProvider = cmp.Or(part.Provider, provider), x.hasMappedTarget()
	routeProviders := *t.options.routes.providers.Load()
	if part.Provider == "" && len(routeProviders) == 0 && x.billing.reserved == nil && part.ServiceTier == "" && part.Region == "" &&
		part.Counts == nil && r.Tools.Models == nil && part.Usage == (spendcap.Usage{Input: x.input, Output: x.maxOutput}) {
		return nil
	}
	bill := &spendcap.Bill{Parts: []spendcap.Part{part}}
	if !x.shadow {
		bill.RouteProviders = routeProviders
	}
	for _, model := range r.Tools.Models {
		if !r.Tools.Draws || !isImageModel(model) {
			// An advisor or a fallback reads the same prompt.
			bill.Parts = append(bill.Parts, spendcap.Part{
				Provider: provider, Model: model, Region: r.Region, Usage: spendcap.Usage{Input: x.input, Output: x.maxOutput},
			})
		}
	}
	if r.Tools.Draws {
		bill.Parts = append(bill.Parts, x.toolImages(provider, 1))
	}
	return bill
}

// hasMappedTarget reports whether the call may go to a name in Deployments.
func (x *exchange) hasMappedTarget() bool {
	isMapped := func(t scheduler.Target) bool { return x.transport.options.deployments[x.nameAt(t)] != "" }
	return isMapped(x.first) || slices.ContainsFunc(x.fallbacks, isMapped)
}

func (x *exchange) reservedText(provider string) spendcap.Part {
	o, r := &x.transport.options, &x.request
	p := spendcap.Part{Usage: spendcap.Usage{Input: x.input, Output: x.maxOutput}, Region: r.Region}
	p.ServiceTier, _ = serviceTier(r, &wire.Terms{})
	if provider != "" {
		p.Usage.Input += chatTemplate
	}
	if r.WritesCache {
		p.Usage.Input, p.Usage.CacheWrite = 0, p.Usage.Input
		if r.HourCache {
			guess(&p, spendcap.HourCacheWriteTokens, p.Usage.CacheWrite)
		}
	}
	if r.Tools.Hosted || r.Stored {
		p.Usage.Input += o.allowance.Tokens
	}
	guess(&p, spendcap.AudioInputTokens, times(r.Sounds, o.mediaTokens))
	if r.Speaks {
		guess(&p, spendcap.AudioOutputTokens, p.Usage.Output)
	}
	if r.Draws || isImageModel(o.pricedAs(x.model)) {
		p.Usage.Output += times(r.Choices, drawnImage)
		guess(&p, spendcap.ImageOutputTokens, times(r.Choices, drawnImage))
	}
	if r.Tools.Search {
		guess(&p, x.searchUnit(), cmp.Or(r.Tools.MaxSearches, o.allowance.Searches))
	} else if x.alwaysSearches(provider) {
		guess(&p, x.searchUnit(), 1)
	}
	if r.Tools.Code && !r.Tools.Container {
		guess(&p, spendcap.CodeSessions, 1)
	}
	return p
}

func isImageModel(model string) bool { return strings.Contains(model, "-image") }

// guess adds a count that the provider has not reported.
func guess(p *spendcap.Part, unit spendcap.Unit, n int64) {
	if n > 0 {
		p.Counts = append(p.Counts, spendcap.Count{Unit: unit, N: n, Estimated: true})
	}
}

func (x *exchange) searchUnit() spendcap.Unit {
	return cmp.Or(x.request.Tools.SearchUnit, spendcap.WebSearches)
}

// alwaysSearches reports whether each request pays for a search, which its reply may not show.
func (x *exchange) alwaysSearches(provider string) bool {
	model := x.transport.options.pricedAs(x.model)
	return x.request.Tools.AlwaysSearches || provider == "perplexity" && x.endpoint.Kind == wire.Chat ||
		strings.Contains(model, "-search-preview") || strings.Contains(model, "-search-api") || strings.HasSuffix(model, ":online")
}
