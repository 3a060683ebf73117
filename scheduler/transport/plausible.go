package transport

import (
	"errors"
	"fmt"
	"slices"

	"github.com/llmsched/llmsched/internal/wire"
	"github.com/llmsched/llmsched/spendcap"
)

// Counts above these are taken to be errors. Real counts can pass a request's own limit,
// through reasoning or tools, so the bounds are far above any real use.
const (
	maxExtraOutput = 4_000_000 // for each choice
	maxExtraInput  = 100_000_000
	maxItems       = 100_000
	maxDuration    = 1000 * 3600 * 1000 // milliseconds
	maxCost        = 10_000 * spendcap.Dollar
)

// dropImpossibleCounts removes from r the counts that no request could have, and returns
// an error that names them.
func (x *exchange) dropImpossibleCounts(r *wire.Result) (doubt error) {
	tooMuchInput := func(u wire.Usage) bool { return u.Input+u.CacheRead+u.CacheWrite-x.input > maxExtraInput }
	tooMuchOutput := func(u wire.Usage) bool {
		return u.Output-x.maxOutput > times(max(x.request.Choices, 1), maxExtraOutput)
	}
	note := func(format string, args ...any) {
		doubt = errors.Join(doubt, fmt.Errorf("transport: the reply states "+format, args...))
	}
	if r.Garbled && !r.Final {
		note("a count that is negative, too large or no whole number")
	}
	if u := r.Usage; tooMuchInput(u) {
		note("%d input tokens, where %d were reserved", u.Input+u.CacheRead+u.CacheWrite, x.input)
		r.Usage, r.HasInput = wire.Usage{Output: u.Output}, false
	}
	if tooMuchOutput(r.Usage) {
		note("%d output tokens, where %d were reserved", r.Usage.Output, x.maxOutput)
		r.Usage.Output, r.HasOutput, r.Final = 0, false, false
	}
	if impossible := func(p wire.Pass) bool { return tooMuchInput(p.Usage) || tooMuchOutput(p.Usage) }; slices.ContainsFunc(r.Passes, impossible) {
		note("a pass with more tokens than a model can take")
		r.Passes = slices.DeleteFunc(slices.Clone(r.Passes), impossible)
	}
	if i := slices.IndexFunc(r.Counts, isImpossible); i >= 0 {
		note("%d %s", r.Counts[i].N, r.Counts[i].Unit)
		r.Counts = slices.DeleteFunc(slices.Clone(r.Counts), isImpossible)
	}
	if r.Cost > maxCost {
		note("a cost of %v", r.Cost)
		r.HasCost = false
	}
	return doubt
}

func isImpossible(c spendcap.Count) bool {
	switch {
	case c.Unit == spendcap.Milliseconds:
		return c.N > maxDuration
	case isTokens(c):
		return c.N > maxExtraInput
	}
	return c.N > maxItems
}

// plausible says which of the reply's counts make sense beside the rest of it. Output
// needs input, and text needs tokens, unless a guardrail wrote it.
func plausible(r *wire.Result) (input, output bool) {
	u, written := r.Usage, r.LeastOutput
	if wire.CountOf(r.Counts, spendcap.OtherFees) > 0 {
		written = 0
	}
	return r.HasInput && (u != wire.Usage{Output: u.Output} || u.Output+written == 0), r.HasOutput && (u.Output > 0 || written == 0)
}
