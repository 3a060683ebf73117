package spendcap

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// call is the state behind a Hold. Its shard's lock guards it. In memory it is
// reused, and generation tells a stale Hold from the current one. With a Store
// it is not, and only state and told change after Admit.
type call struct {
	posting

	ledger     *Ledger
	shard      *shard
	generation uint64
	serial     uint64
	route      string
	batch      bool
	markup     markup
	budgets    []Budget
	names      []string   // of their accounts
	bill       *Bill      // that it was admitted with
	prices     *priceList // as at admission
	price      *Price     // of a call that pays for four counts alone
	reserved   *heldBill  // of any other
	expected   Money      // the provider's cost of the estimate, at the chosen target
	admitted   time.Time
	calendar   *calendar

	limits []Limit
	told   []Crossing
}

// describe fills in a new or reused call, without allocating for a reused one.
func (c *call) describe(in *Call) {
	c.tenant, c.model, c.route, c.batch = in.Tenant, in.Model, in.Route, in.Batch
	c.estimate, c.state, c.id = in.Estimate, unknown, ""
	c.budgets = append(c.budgets[:0], in.Budgets...)
	c.user, c.markup, c.bill = in.User, markupOf(in), in.Bill
	c.names, c.sharedNames, c.lifetimes, c.tags = c.names[:0], c.sharedNames[:0], c.lifetimes[:0], c.tags[:0]
	for i := range in.Budgets {
		b := &in.Budgets[i]
		name := b.account(in.Tenant)
		if c.names = append(c.names, name); b.Period == Lifetime {
			c.addLifetime(LifetimeAccount{Name: name, ForgetAfter: b.ForgetAfter})
		} else if name != "" && !slices.Contains(c.sharedNames, name) {
			c.sharedNames = append(c.sharedNames, name)
		}
	}
	if len(in.Tags) > 0 {
		c.tags = appendTags(c.tags, in.Tags)
	}
}

func (c *call) addLifetime(a LifetimeAccount) {
	switch i := c.lifetimeIndex(a.Name); {
	case i < 0:
		c.lifetimes = append(c.lifetimes, a)
	case a.keep() > c.lifetimes[i].keep():
		c.lifetimes[i] = a
	}
}

// span returns the days that the call's ith budget covers.
func (c *call) span(i int) Span { return c.calendar.span(c.names[i], &c.budgets[i]) }

func appendTags(list []tag, tags map[string]string) []tag {
	for key, value := range tags {
		list = append(list, tag{key, value})
	}
	return list
}

func (c *call) identity() string {
	if c.id == "" {
		c.id = c.ledger.identity(c.serial)
	}
	return c.id
}

func (l *Ledger) identity(serial uint64) string { return fmt.Sprintf("%s-%012x", l.name, serial) }

func (c *call) record(ch *charge) Record {
	r := Record{
		ID: c.identity(), Time: c.admitted.UTC().Truncate(time.Microsecond), Date: c.date,
		Tenant: c.tenant, Model: c.model, Route: c.route, Batch: c.batch,
		Usage: ch.Usage, Rates: c.price.rates(ch.Usage), Cost: ch.cost,
		Estimated: ch.Estimated, Unpriced: ch.unpriced, Provisional: ch.provisional,
		Wait: ch.Wait, Duration: ch.Duration, Outcome: ch.Outcome, Note: ch.note,
		Shared: append([]string(nil), c.sharedNames...), Lifetimes: append([]LifetimeAccount(nil), c.lifetimes...),
		User: c.user, ProviderCost: ch.providerCost,
	}
	if ch.Bill != nil {
		r.RequestID = cleanText(ch.Bill.RequestID)
	}
	if inv := ch.invoice; inv != nil {
		r.Rates, r.ServiceTier, r.Items = inv.rates, inv.tier, inv.itemized()
		if inv.pricedAs != c.model {
			r.PricedAs = cleanText(inv.pricedAs)
		}
	}
	if len(c.tags) > 0 {
		r.Tags = make(map[string]string, len(c.tags))
		for _, t := range c.tags {
			r.Tags[t.key] = t.value
		}
	}
	return r
}

// hookCalls holds what to pass to the hooks once the lock is released.
type hookCalls struct {
	records []Record
	alerts  []Alert
}

func (l *Ledger) publish(ctx context.Context, n *hookCalls) {
	for i := range n.records {
		l.onRecord(ctx, n.records[i])
	}
	if l.onAlert != nil {
		for i := range n.alerts {
			l.onAlert(ctx, n.alerts[i])
		}
	}
}
