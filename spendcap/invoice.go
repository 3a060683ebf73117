package spendcap

import (
	"cmp"
	"math"
	"slices"
	"strings"
)

// invoice is a Bill with its prices.
type invoice struct {
	usage Usage
	cost  Money
	items []Item

	// These describe the first part that has an entry.
	rates     Rates
	pricedAs  string
	tier      ServiceTier
	described bool

	estimated bool
	unpriced  bool // some part has no price at all

	room [2]Item // for the items of most calls
}

// pricer prices the bills of one call.
type pricer struct {
	list         *priceList
	fallback     *tariff
	model, route string
	// reserving takes the higher of two rates where the reply will decide.
	reserving bool
}

// price returns false if the cost is too large for Money. b must be valid.
func (pr *pricer) price(b *Bill, inv *invoice) bool {
	inv.items = inv.room[:0]
	provider, moved := b.RouteProviders[pr.route]
	for _, p := range b.Parts {
		if moved {
			p.Provider = provider
		}
		pr.addPart(&p, inv)
	}
	return inv.sum()
}

func (pr *pricer) addPart(p *Part, inv *invoice) {
	t, sure := pr.entry(p)
	cost := p.Cost
	if cost == nil && (t == nil || !t.own || t == pr.fallback || !sure) {
		cost = p.ReportedCost
	}
	if cost != nil {
		inv.usage = inv.usage.plus(reportedUsage(p))
		inv.add(Item{Unit: DirectCost, Count: 1, Rate: *cost, Per: 1})
		inv.tier = cmp.Or(inv.tier, p.ServiceTier)
		inv.estimated = inv.estimated || p.Estimated && p.Cost != nil
		return
	}
	if t == nil || !pr.addWork(p, t, !sure || t == pr.fallback, inv) {
		inv.usage = inv.usage.plus(reportedUsage(p))
		inv.unpriced, inv.estimated = true, inv.estimated || p.Estimated
		for _, c := range p.Counts {
			if u := c.Unit.info(); !u.isToken() {
				inv.add(Item{Unit: c.Unit, Count: c.N, Per: u.per, Estimated: true})
			}
		}
		return
	}
	inv.estimated = inv.estimated || !sure
}

// reportedUsage leaves out tokens that are only a guess at work with another measure.
func reportedUsage(p *Part) Usage {
	if p.Estimated && isMeasured(p) {
		return Usage{}
	}
	return p.Usage
}

func isMeasured(p *Part) bool {
	return slices.ContainsFunc(p.Counts, func(c Count) bool { return c.Unit.info().kind == measure })
}

// entry returns the entry that prices a part, if any, and false if it only stands in.
func (pr *pricer) entry(p *Part) (*tariff, bool) {
	asked := pr.list.find(p.Provider, cmp.Or(p.Model, pr.model))
	called := asked
	if p.Model != "" && p.Model != pr.model {
		// The call may name the same model more exactly, as azure/gpt-4o does gpt-4o.
		if called = pr.list.find(p.Provider, pr.model); called.tariff != nil && called.identity == asked.identity && len(called.name) > len(asked.name) {
			asked = called
		}
	}
	t, sure := asked.tariff, true
	if p.ServedModel != "" && p.ServedModel != asked.name {
		served := pr.list.find(p.Provider, p.ServedModel)
		switch {
		case t != nil && t.own:
		case served.tariff == nil:
			sure = t == nil || asked.isLike(served.identity)
		case t == nil || p.Deployment || !asked.isSame(served.identity):
			t = served.tariff
		}
	}
	if p.Variant != "" && (t == nil || !t.own && (!t.byTokens || p.Usage == Usage{} || p.Estimated && p.Usage.prompt() == 0)) {
		t = cmp.Or(pr.list.variant(p.Provider, p.Variant, asked.name), t)
	}
	if t == nil && p.AnyProvider {
		t = pr.list.find("", asked.name).tariff
		sure = t == nil
	}
	if t != nil && !t.byTokens && pr.fallback != nil && len(p.Counts) == 0 {
		t = nil // tokens say nothing of what this model bills
	}
	if t = cmp.Or(t, pr.fallback); t != nil {
		return t, sure
	}
	return called.tariff, false
}

// addWork reports whether the entry has a price for the part's work.
func (pr *pricer) addWork(p *Part, t *tariff, standIn bool, inv *invoice) bool {
	_, hostRegion, _ := strings.Cut(p.Provider, "/")
	on := terms{tier: p.ServiceTier, region: cmp.Or(p.Region, hostRegion), prompt: p.Usage.prompt()}
	if t.plain && len(p.Counts) == 0 && on.tier == "" && on.region == "" && !inv.described && !pr.reserving {
		inv.addPlain(p, t)
		return true
	}
	measured, hasMeasure := t.measure(p, on)
	byTokens := t.byTokens && p.Usage != Usage{}
	switch {
	case !byTokens:
	case hasMeasure:
		byTokens = !p.Estimated || measured.Estimated || pr.reserving && !standIn
	case p.Estimated && standIn && isMeasured(p):
		return false // a price for any text model says nothing of an image or a recording
	}
	if !byTokens && !hasMeasure && !t.paysFeesAlone(p, on) {
		return false
	}
	inv.describe(t, on)
	if hasMeasure && !byTokens {
		inv.usage = inv.usage.plus(reportedUsage(p))
		inv.addCount(t, on, measured)
	} else {
		inv.usage, inv.estimated = inv.usage.plus(p.Usage), inv.estimated || p.Estimated
		pr.addTokens(p, t, on, inv)
	}
	pr.addFees(p, t, on, inv)
	inv.estimated = inv.estimated || p.Region != "" && !t.hasRegion(p.Region)
	return true
}

// addPlain is the short way for a first part of four counts on the standard terms,
// which is what most calls are.
func (inv *invoice) addPlain(p *Part, t *tariff) {
	r := t.price.rates(p.Usage)
	inv.described, inv.pricedAs, inv.tier, inv.rates = true, t.name, "", r
	inv.usage, inv.estimated = inv.usage.plus(p.Usage), inv.estimated || p.Estimated
	counts := p.Usage.counts()
	for i, rate := range [...]Money{r.Input, r.CacheRead, r.CacheWrite, r.Output} {
		if counts[i] > 0 {
			inv.add(Item{Unit: totals[i], Count: counts[i], Rate: rate, Per: million})
		}
	}
}

// measure returns the part's best measure that has a rate: a reported one if it can.
func (t *tariff) measure(p *Part, on terms) (best Count, found bool) {
	for i := range units {
		if units[i].kind != measure {
			continue
		}
		for _, c := range p.Counts {
			if c.Unit != units[i].unit || found && (c.Estimated || !best.Estimated) {
				continue
			}
			if _, sure := t.rate(c.Unit, on); sure != missing {
				best, found = c, true
			}
		}
	}
	return best, found
}

// paysFeesAlone reports whether a part with no priced tokens or measure has a price
// all the same: it used nothing, or something that has a fee.
func (t *tariff) paysFeesAlone(p *Part, on terms) bool {
	if p.Usage != (Usage{}) {
		return false
	}
	if len(p.Counts) == 0 || t.has(Requests) {
		return true
	}
	return slices.ContainsFunc(p.Counts, func(c Count) bool {
		_, sure := t.rate(c.Unit, on)
		return sure != missing
	})
}

// mayBeBilledAs says what each total of a reservation may be billed as instead.
var mayBeBilledAs = [len(totals)]Unit{2: InputTokens, 3: ReasoningTokens}

func (pr *pricer) addTokens(p *Part, t *tariff, on terms, inv *invoice) {
	for i, left := range p.Usage.counts() {
		if left == 0 {
			continue
		}
		unit := totals[i]
		var whole Money
		if len(p.Counts) > 0 || pr.reserving {
			whole, _ = t.rate(unit, on)
		}
		for _, c := range p.Counts {
			if u := c.Unit.info(); u.kind != tokenShare || u.like != unit {
				continue
			}
			// A share that makes no difference stays in its whole.
			if price, sure := t.rate(c.Unit, on); price > whole || !pr.reserving && (price < whole || sure != known && c.Unit.info().distinct) {
				c.N = min(c.N, left)
				left -= c.N
				inv.addCount(t, on, c)
			}
		}
		if other := mayBeBilledAs[i]; pr.reserving && other != "" {
			if price, _ := t.rate(other, on); price > whole {
				unit = other
			}
		}
		inv.addCount(t, on, Count{Unit: unit, N: left})
	}
}

func (pr *pricer) addFees(p *Part, t *tariff, on terms, inv *invoice) {
	if !t.plain && t.has(Requests) {
		inv.addCount(t, on, Count{Unit: Requests, N: 1})
	}
	for _, c := range p.Counts {
		if c.Unit.info().kind != fee || c.Unit == Requests {
			continue
		}
		if c.Unit.isWebSearch() && t.has(SearchingRequests) {
			c.Unit, c.N = SearchingRequests, min(c.N, 1)
		}
		from := t
		if entry := c.Unit.info().entry; entry != "" && !t.has(c.Unit) {
			from = cmp.Or(pr.list.find(p.Provider, entry).tariff, t)
		}
		inv.addCount(from, on, c)
	}
}

func (inv *invoice) describe(t *tariff, on terms) {
	if inv.described {
		return
	}
	inv.described, inv.pricedAs, inv.tier = true, t.name, on.tier
	for i, rate := range [...]*Money{&inv.rates.Input, &inv.rates.CacheRead, &inv.rates.CacheWrite, &inv.rates.Output} {
		*rate, _ = t.rate(totals[i], on)
	}
}

func (inv *invoice) addCount(t *tariff, on terms, c Count) {
	if c.N == 0 {
		return
	}
	price, sure := t.rate(c.Unit, on)
	item := Item{Unit: c.Unit, Count: c.N, Rate: price, Per: c.Unit.info().per, Estimated: sure != known}
	if t.name != inv.pricedAs {
		item.PricedAs = cleanText(t.name)
	}
	inv.estimated = inv.estimated || c.Estimated || item.Estimated
	inv.add(item)
}

// add merges items, so that a record does not grow with the number of requests.
func (inv *invoice) add(item Item) {
	for i := range inv.items {
		have := &inv.items[i]
		switch {
		case have.Unit != item.Unit:
		case item.Unit == DirectCost:
			have.Rate = clampedAdd(have.Rate, item.Rate)
			return
		case have.Rate == item.Rate && have.PricedAs == item.PricedAs && have.Estimated == item.Estimated:
			have.Count = clampedAdd(have.Count, item.Count)
			return
		}
	}
	inv.items = append(inv.items, item)
}

// sum works out the cost, rounding up once, and reports whether Money can hold it.
func (inv *invoice) sum() bool {
	sum := wide{lo: million - 1}
	for _, item := range inv.items {
		scale := million / item.Per
		if item.Rate > 0 && item.Count > math.MaxInt64/scale {
			return false
		}
		if sum = sum.plus(item.Count*scale, item.Rate); sum.overflows() {
			return false
		}
	}
	inv.cost = sum.millionths()
	return true
}

// itemized returns a copy of the items, or nil if usage and rates say as much.
func (inv *invoice) itemized() []Item {
	counts, rates := inv.usage.counts(), [...]Money{inv.rates.Input, inv.rates.CacheRead, inv.rates.CacheWrite, inv.rates.Output}
	for _, item := range inv.items {
		i := slices.Index(totals[:], item.Unit)
		if i < 0 || item != (Item{Unit: item.Unit, Count: counts[i], Rate: rates[i], Per: million}) {
			return slices.Clone(inv.items)
		}
	}
	return nil
}
