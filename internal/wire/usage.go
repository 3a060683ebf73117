package wire

import (
	"cmp"
	"slices"

	"github.com/llmsched/llmsched/spendcap"
)

// Usage holds disjoint token counts.
type Usage struct{ Input, CacheRead, CacheWrite, Output int64 }

// A counter is one of the numbers that providers report, under whatever name.
type counter uint8

const (
	prompt counter = iota // includes every kind of cached token
	input                 // includes only the cached tokens given as details

	// Always part of prompt or input.
	detailRead
	detailWrite

	// Part of prompt, but additional to input.
	cacheRead
	cacheWrite
	briefCacheWrite // the part of cacheWrite that lasts for minutes

	extraInput // additional to all others
	output
	thoughts // additional output
	total

	// These are all that is billed, whatever the others say.
	billedInput
	billedOutput

	// In billionths of a dollar.
	statedCost
	upstreamCost // paid to another provider, if ownKey is set
	ownKey

	counters
)

// counts holds the last value reported for each counter.
type counts struct {
	value [counters]int64
	known uint32
}

func (c *counts) set(k counter, n int64) { c.value[k], c.known = n, c.known|1<<k }
func (c *counts) has(k counter) bool     { return c.known&(1<<k) != 0 }

func (c *counts) hasInput() bool { return c.has(prompt) || c.has(input) || c.has(billedInput) }

func (c *counts) hasOutput() bool {
	return c.has(output) || c.has(billedOutput) || c.has(thoughts) || c.has(total) && c.hasInput()
}

// lacksUpstream reports whether the stated cost is only a gateway's fee.
func (c *counts) lacksUpstream() bool { return c.has(ownKey) && !c.has(upstreamCost) }

func (c *counts) cost() spendcap.Money {
	return spendcap.Money(c.value[statedCost] + c.value[ownKey]*c.value[upstreamCost])
}

// usage makes the counts disjoint, and reports whether they fitted together.
func (c *counts) usage(units []spendcap.Count) (u Usage, consistent bool) {
	v := &c.value
	u = Usage{CacheRead: max(v[detailRead], v[cacheRead]), CacheWrite: max(v[detailWrite], v[cacheWrite]), Output: v[output] + v[thoughts]}
	consistent = true
	switch {
	case c.has(billedInput):
		u = Usage{Input: v[billedInput]}
	case c.has(prompt):
		whole := v[prompt]
		if sound := CountOf(units, spendcap.AudioInputTokens); sound > whole {
			whole += sound // Mistral counts sound apart
		}
		u.Input, consistent = uncached(whole, &u.CacheRead, &u.CacheWrite)
		// Some servers leave reasoning out of the output but not out of the total.
		u.Output = max(u.Output, v[total]-u.Input-u.CacheRead-u.CacheWrite-v[extraInput])
	case c.has(input):
		read, write := v[detailRead], v[detailWrite]
		u.Input, consistent = uncached(v[input], &read, &write)
		u.CacheWrite = max(write, v[cacheWrite])
	default:
		u.Input = max(v[total]-u.Output, 0)
	}
	if c.has(billedOutput) {
		u.Output = v[billedOutput] + v[thoughts]
	}
	u.Input, u.Output = min(u.Input+v[extraInput], MaxTokens), min(u.Output, MaxTokens)
	return u, consistent
}

// uncached returns the rest of a prompt, and whether the cached tokens fitted into it.
// If not, they were counted as both read and written, or on top of the prompt.
func uncached(prompt int64, read, write *int64) (int64, bool) {
	switch {
	case *read+*write <= prompt:
		return prompt - *read - *write, true
	case *read == *write && *read <= prompt:
		*write = 0
		return prompt - *read, false
	}
	return prompt, false
}

// CountOf returns the amount of a unit in a list.
func CountOf(units []spendcap.Count, unit spendcap.Unit) int64 {
	for _, c := range units {
		if c.Unit == unit {
			return c.N
		}
	}
	return 0
}

// raised returns a list that has at least n of a unit. It never changes units.
func raised(units []spendcap.Count, unit spendcap.Unit, n int64) []spendcap.Count {
	if n <= CountOf(units, unit) {
		return units
	}
	return withCount(slices.Clone(units), unit, n)
}

func withCount(units []spendcap.Count, unit spendcap.Unit, n int64) []spendcap.Count {
	i := slices.IndexFunc(units, func(c spendcap.Count) bool { return c.Unit == unit })
	if i < 0 {
		return append(units, spendcap.Count{Unit: unit, N: n})
	}
	units[i].N = n
	return units
}

// disjointUnits returns the units, with cached sound taken out of the sound in the prompt.
func (t *tally) disjointUnits() []spendcap.Count {
	units := raised(t.units, spendcap.WebSearches, cmp.Or(CountOf(t.units, spendcap.WebSearches), t.searches))
	if cached := CountOf(units, spendcap.AudioCacheReadTokens); cached > 0 {
		units = withCount(slices.Clone(units), spendcap.AudioInputTokens, max(CountOf(units, spendcap.AudioInputTokens)-cached, 0))
	}
	return units
}
