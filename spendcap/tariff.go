package spendcap

import (
	"math"
	"math/bits"
	"slices"
)

// tariff is an entry of Prices, ready for use. It is never changed.
type tariff struct {
	name  string // empty for the fallback price
	price Price
	rates []ExtraRate // all of them, those of the Price's own fields too
	// own marks an entry that is not as LoadLiteLLM read it.
	own bool
	// byTokens is false if the entry bills by something else, so that its token
	// prices of 0 do not mean free.
	byTokens bool
	// plain says that four counts are all that an ordinary call pays for.
	plain bool
}

func newTariff(name string, p Price) *tariff {
	_, loaded := p.loadedFor(name)
	t := &tariff{name: name, price: p, own: !loaded, byTokens: p.billsTokens(), rates: p.allRates()}
	t.plain = t.byTokens && !t.has(Requests)
	return t
}

func (p *Price) billsTokens() bool {
	if p.Input > 0 || p.Output > 0 {
		return true
	}
	return !slices.ContainsFunc(p.Extra.List(), func(r ExtraRate) bool { return r.Unit.info().kind == measure || r.Unit.info().entry != "" })
}

func (p *Price) allRates() []ExtraRate {
	rates := p.Extra.List()
	if !p.billsTokens() {
		return rates
	}
	free := [...]bool{true, p.FreeCacheRead, p.FreeCacheWrite, true}
	for i, price := range [...]Money{p.Input, p.CacheRead, p.CacheWrite, p.Output} {
		if price > 0 || free[i] {
			rates = append(rates, ExtraRate{Unit: totals[i], Price: price})
		}
	}
	for _, t := range p.Tiers {
		for i, price := range [...]Money{t.Input, t.CacheRead, t.CacheWrite, t.Output} {
			if price > 0 {
				rates = append(rates, ExtraRate{Unit: totals[i], Price: price, Above: t.Above})
			}
		}
	}
	return rates
}

func (t *tariff) has(unit Unit) bool {
	return slices.ContainsFunc(t.rates, func(r ExtraRate) bool { return r.Unit == unit })
}

func (t *tariff) hasTier(tier ServiceTier) bool {
	return slices.ContainsFunc(t.rates, func(r ExtraRate) bool { return r.ServiceTier == tier })
}

func (t *tariff) hasRegion(region string) bool {
	return slices.ContainsFunc(t.rates, func(r ExtraRate) bool { return r.Region == region })
}

// terms are what a request's rates depend on.
type terms struct {
	tier   ServiceTier
	region string
	prompt int64
}

// find returns the unit's rate in exactly that tier, or nil. A rate for the region
// comes before one for anywhere, and then the one for the longest prompt.
func (t *tariff) find(unit Unit, on terms) *ExtraRate {
	var best *ExtraRate
	for i := range t.rates {
		r := &t.rates[i]
		if r.Unit != unit || r.ServiceTier != on.tier || r.Region != "" && r.Region != on.region || r.Above > 0 && on.prompt <= r.Above {
			continue
		}
		if best == nil || r.Region > best.Region || r.Region == best.Region && r.Above > best.Above {
			best = r
		}
	}
	return best
}

// certainty says how well a tariff knows a rate.
type certainty uint8

const (
	missing certainty = iota
	guessed
	known
)

// rate returns what a unit costs on these terms.
func (t *tariff) rate(unit Unit, on terms) (Money, certainty) {
	u, usual := unit.info(), terms{region: on.region, prompt: on.prompt}
	if on.tier == ServiceTierBatch && u.isToken() && !t.hasTier(ServiceTierBatch) {
		// Providers state one discount for all models, and most entries leave it out.
		price, sure := t.rate(unit, usual)
		return price - price/2, sure
	}
	standard := t.find(unit, usual)
	if on.tier != "" {
		if price, sure := t.tierRate(unit, on, standard); sure != missing {
			return price, sure
		}
	}
	if u.like != "" && (standard == nil || t.follows(u, standard)) {
		price, sure := t.rate(u.like, on)
		if standard == nil && u.distinct {
			sure = min(sure, guessed)
		}
		return price, sure
	}
	if standard == nil {
		return 0, missing
	}
	if u.kind == tokenShare {
		// A long prompt raises the whole, and the list does not say what it does to this part.
		if whole := t.find(u.like, usual); whole != nil && whole.Above > standard.Above {
			return max(standard.Price, whole.Price), guessed
		}
	}
	if on.tier != "" && u.isToken() {
		return standard.Price, guessed
	}
	return standard.Price, known
}

func (t *tariff) tierRate(unit Unit, on terms, standard *ExtraRate) (Money, certainty) {
	r := t.find(unit, on)
	switch {
	case r == nil:
		return 0, missing
	case standard == nil || standard.Above <= r.Above:
		return r.Price, known
	}
	// The tier has no rate for so long a prompt, so it rises as the standard one does.
	below := t.find(unit, terms{region: on.region, prompt: r.Above + 1})
	if below == nil || below.Price == 0 {
		return max(r.Price, standard.Price), guessed
	}
	return scaled(r.Price, int64(standard.Price), int64(below.Price)), guessed
}

// follows reports whether a part's rate only repeats that of its whole. It then
// changes with the whole's, by tier and by the prompt's length.
func (t *tariff) follows(u *unitInfo, standard *ExtraRate) bool {
	if u.kind != tokenShare || standard.Above > 0 {
		return false
	}
	whole := t.find(u.like, terms{region: standard.Region})
	return whole != nil && whole.Price == standard.Price
}

// scaled returns m times up over down, to the nearest billionth or the largest amount.
func scaled(m Money, up, down int64) Money {
	sum := wide{lo: uint64(down / 2)}.plus(up, m)
	if sum.hi >= uint64(down) {
		return math.MaxInt64
	}
	quotient, _ := bits.Div64(sum.hi, sum.lo, uint64(down))
	return Money(min(quotient, math.MaxInt64))
}
