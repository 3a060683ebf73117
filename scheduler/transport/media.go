package transport

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/llmsched/llmsched/internal/wire"
	"github.com/llmsched/llmsched/spendcap"
)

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

// estimateMedia describes a request that is not for text, in every measure that a model may be
// priced by. With likely it gives the best guess, and otherwise one that errs high.
func (x *exchange) estimateMedia(input int64, likely bool) spendcap.Part {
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

// usedMedia replaces the guesses about a request that is not for text with what the reply reported.
func (x *exchange) usedMedia(r *wire.Result) spendcap.Part {
	p, kind := x.estimateMedia(x.billing.likelyInput, true), x.billing.kind
	if r.HasInput && r.Final {
		p.Usage, p.Estimated = spendcap.Usage(r.Usage), false
		// A reply that does not split its tokens has only the endpoint's own kind.
		p.Counts = slices.DeleteFunc(p.Counts, isTokens)
		switch kind {
		case wire.Image:
			p.Counts = append(p.Counts, spendcap.Count{Unit: spendcap.ImageOutputTokens, N: p.Usage.Output})
		case wire.Speech:
			p.Counts = append(p.Counts, spendcap.Count{Unit: spendcap.AudioOutputTokens, N: p.Usage.Output})
		case wire.Transcription:
			p.Counts = append(p.Counts, spendcap.Count{Unit: spendcap.AudioInputTokens, N: p.Usage.Input})
		default:
		}
	}
	for _, c := range r.Counts {
		switch {
		case c.Unit == spendcap.Images && kind == wire.Image:
			p.Counts = slices.DeleteFunc(p.Counts, func(c spendcap.Count) bool { return c.Unit == spendcap.Images || c.Unit == spendcap.Pixels })
			x.addImages(&p, c, "standard")
			continue
		case c.Unit == spendcap.Pages:
			c.Unit = x.pageUnit()
		}
		p.Counts = append(slices.DeleteFunc(p.Counts, func(have spendcap.Count) bool { return have.Unit == c.Unit }), c)
	}
	return p
}

func isTokens(c spendcap.Count) bool { return strings.HasSuffix(string(c.Unit), "_tokens") }
