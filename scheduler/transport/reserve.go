package transport

import (
	"cmp"
	"fmt"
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
		part = x.work(x.input, false)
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

// The pace of speech, and the sizes of recordings and videos that do not state theirs.
const (
	charactersPerSecond  = 14
	spokenTokensInSecond = 21
	heardTokensInSecond  = 17
	wordTokensInSecond   = 8
	leastBytesPerSecond  = 4000 // 32 kbit/s
	likelyBytesPerSecond = 12_000
	videoMilliseconds    = 8000
	usualVideoPixels     = 1280 * 720
	documentsPerQuery    = 100
	tokensPerDocument    = 500 // a longer one is ranked in pieces
	queryTokens          = 32
)

// work describes a request that is not for text, in every measure that a model may be
// priced by. With likely it gives the best guess, and otherwise one that errs high.
func (x *exchange) work(input int64, likely bool) spendcap.Part {
	r, w := &x.request, &x.request.Work
	p := spendcap.Part{Usage: spendcap.Usage{Input: input}, Estimated: true}
	switch x.billing.kind {
	case wire.Embedding:
		if x.endpoint.Generic {
			guess(&p, spendcap.InputImages, r.Media)
		}
	case wire.Cache:
		guess(&p, spendcap.OtherFees, 1)
	case wire.Rerank:
		p.Usage.Input += times(w.Documents, queryTokens)
		guess(&p, spendcap.Queries, 1+(max(w.Documents, input/tokensPerDocument, 1)-1)/documentsPerQuery)
	case wire.Image:
		x.addImages(&p, spendcap.Count{N: r.Choices, Estimated: true}, "standard")
		p.Usage.Output = times(r.Choices, imageTokens(w))
		guess(&p, spendcap.ImageOutputTokens, p.Usage.Output)
		guess(&p, spendcap.ImageInputTokens, min(input, times(r.Media, x.transport.options.mediaTokens)))
	case wire.Video:
		guess(&p, spendcap.Milliseconds, times(r.Choices, cmp.Or(w.Milliseconds, videoMilliseconds)))
		if w.Width*w.Height > usualVideoPixels {
			p.Variant = "high-res"
		}
	case wire.Speech:
		p.Counts = []spendcap.Count{{Unit: spendcap.Characters, N: w.Characters}}
		p.Usage.Output = 1 + w.Characters*spokenTokensInSecond/charactersPerSecond
		guess(&p, spendcap.AudioOutputTokens, p.Usage.Output)
		guess(&p, spendcap.Milliseconds, w.Characters*1000/charactersPerSecond)
	case wire.Transcription:
		rate := int64(leastBytesPerSecond)
		if likely {
			rate = likelyBytesPerSecond
		}
		seconds := 1 + w.Milliseconds/1000 + w.SoundBytes/rate
		p.Usage = spendcap.Usage{Input: input + seconds*heardTokensInSecond, Output: seconds * wordTokensInSecond}
		guess(&p, spendcap.AudioInputTokens, seconds*heardTokensInSecond)
		guess(&p, spendcap.Milliseconds, seconds*1000)
	case wire.OCR:
		guess(&p, x.pageUnit(), max(cmp.Or(w.Pages, x.transport.options.allowance.Pages), 1))
	default:
	}
	return p
}

func (x *exchange) pageUnit() spendcap.Unit {
	if x.request.Work.Annotated {
		return spendcap.AnnotatedPages
	}
	return spendcap.Pages
}

const usualSide = 1024

// addImages counts images and their pixels, and names their variant as the price file does.
func (x *exchange) addImages(p *spendcap.Part, images spendcap.Count, usualQuality string) {
	w := &x.request.Work
	width, height := cmp.Or(w.Width, usualSide), cmp.Or(w.Height, usualSide)
	size := fmt.Sprintf("%d-x-%d", width, height)
	switch {
	case w.Steps > 50:
		p.Variant = size + "/max-steps"
	case w.Steps > 0 || x.endpoint.Generic:
		p.Variant = size + "/50-steps"
	case w.Quality == "" || w.Quality == "auto":
		p.Variant = usualQuality + "/" + size
	default:
		p.Variant = w.Quality + "/" + size
	}
	p.Counts = append(p.Counts,
		spendcap.Count{Unit: spendcap.Images, N: images.N, Estimated: images.Estimated},
		spendcap.Count{Unit: spendcap.Pixels, N: times(images.N, width*height), Estimated: images.Estimated})
}

// imageTokens returns the most that an image takes, of a model that is billed by the token.
func imageTokens(w *wire.Work) int64 {
	const square = usualSide * usualSide
	perSquare := int64(7100)
	switch w.Quality {
	case "low":
		perSquare = 280
	case "medium":
		perSquare = 1800
	}
	return perSquare * max(w.Width*w.Height, square) / square
}

// toolImages returns the part for images that a text model's tool draws, which an
// image model bills. The reply does not give their tokens, so they are guessed, for a
// model that has no price for an image.
func (x *exchange) toolImages(provider string, n int64) spendcap.Part {
	p := spendcap.Part{Provider: provider, Model: "gpt-image-1", Estimated: true}
	if i := slices.IndexFunc(x.request.Tools.Models, isImageModel); i >= 0 {
		p.Model = x.request.Tools.Models[i]
	}
	x.addImages(&p, spendcap.Count{N: n, Estimated: true}, "high")
	p.Usage.Output = times(n, imageTokens(&x.request.Work))
	guess(&p, spendcap.ImageOutputTokens, p.Usage.Output)
	return p
}
