package spendcap

import (
	"math"
	"math/bits"
)

const minMarkup, maxMarkup = 0.001, 1000

// markup is the multiple of the provider's cost that a call pays, in millionths.
type markup uint32

const atCost markup = million

func markupOf(in *Call) markup {
	switch {
	case in.Free:
		return 0
	case in.Markup == 0:
		return atCost
	}
	return markup(math.Round(in.Markup * million))
}

// apply rounds up, so that only a free call is free, and stops at the largest amount.
func (m markup) apply(cost Money) Money {
	if m == atCost {
		return cost
	}
	high, low := bits.Mul64(uint64(cost), uint64(m))
	if high >= million {
		return math.MaxInt64
	}
	whole, rest := bits.Div64(high, low, million)
	return clampedAdd(Money(min(whole, math.MaxInt64)), Money(min(rest, 1)))
}

// markUp turns the provider's cost into the tenant's.
func (c *call) markUp(ch *charge) {
	if c.markup != atCost {
		ch.providerCost, ch.cost = ch.cost, c.markup.apply(ch.cost)
	}
}
