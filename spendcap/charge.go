package spendcap

import (
	"cmp"
	"fmt"
	"slices"
)

// This file prices a call, when it is admitted and when it ends. One that pays for
// four counts alone needs no invoice, and allocates nothing.

// charge is what a call is to pay.
type charge struct {
	Result

	cost         Money
	providerCost Money    // set if there is a markup
	invoice      *invoice // nil if the call's own price gives the cost
	unpriced     bool
	provisional  bool
	note         string
	once         bool // it is an adjustment with an ID
}

// heldBill is what a call with a Bill holds.
type heldBill struct {
	invoice
	// like has the terms for tokens that are reported without a Bill.
	like      Part
	providers map[string]string
}

var noPrice Price

func (b *Bill) hasParts() bool { return b != nil && len(b.Parts) > 0 }

func (c *call) pricer() pricer {
	return pricer{list: c.prices, fallback: c.ledger.fallback, model: c.model, route: c.route}
}

// reserve works out what the call is to hold.
func (c *call) reserve(force bool) (err error) {
	c.price, c.reserved = &noPrice, nil
	found := c.prices.find("", c.model)
	c.model = found.name
	t := cmp.Or(found.tariff, c.ledger.fallback)
	if t != nil && !t.byTokens {
		t = c.ledger.fallback // tokens say nothing of what this model bills
	}
	switch {
	case c.bill.hasParts():
		err = c.reserveBill(c.bill)
	case t != nil && !t.plain:
		err = c.reserveBill(&Bill{Parts: []Part{{Usage: c.estimate}}})
	default:
		if c.unpriced = t == nil; t != nil {
			c.price = &t.price
		}
		c.held, err = c.price.cost(c.estimate, "Call.Estimate")
	}
	c.expected, c.held = c.held, c.markup.apply(c.held)
	if err == nil && c.unpriced && !force && capped(c.budgets) {
		return &Refusal{Tenant: c.tenant, Model: c.model, cause: ErrUnpriced}
	}
	return err
}

func (c *call) reserveBill(b *Bill) error {
	if err := c.estimate.validate("Call.Estimate"); err != nil {
		return err
	}
	first := &b.Parts[0]
	r := &heldBill{providers: b.RouteProviders, like: Part{
		Provider: first.Provider, Model: first.Model, ServiceTier: first.ServiceTier, Region: first.Region,
	}}
	pr := c.pricer()
	if pr.reserving = true; !pr.price(b, &r.invoice) {
		return fmt.Errorf("spendcap: cost of Call.Bill: %w", ErrOverflow)
	}
	c.reserved, c.held, c.estimate, c.unpriced = r, r.cost, r.usage, r.unpriced
	return nil
}

func (c *call) atEstimate() charge {
	ch := charge{Result: Result{Outcome: TimedOut}, provisional: true}
	c.chargeEstimate(&ch)
	c.markUp(&ch)
	return ch
}

func (c *call) chargeEstimate(ch *charge) {
	ch.Usage, ch.Estimated, ch.cost, ch.unpriced, ch.invoice = c.estimate, true, c.expected, c.unpriced, nil
	if c.reserved != nil {
		ch.invoice = &c.reserved.invoice
	}
}

// charge prices a result. One that makes no sense is charged the estimate, since
// the call was sent, and is reported.
func (c *call) charge(r *Result) (ch charge, _ error) {
	ch = charge{Result: *r, unpriced: c.unpriced}
	defer c.markUp(&ch)
	ch.Outcome = cmp.Or(r.Outcome, Succeeded)
	badOutcome := r.validate()
	if badOutcome != nil {
		ch.Outcome = Failed
	}
	var err error
	switch {
	case r.Bill.hasParts():
		err = c.chargeBill(r.Bill, &ch)
	case r.Usage == Usage{}:
		if r.Estimated {
			c.chargeEstimate(&ch)
		}
	case c.reserved == nil:
		ch.cost, err = c.price.cost(r.Usage, "Result.Usage")
	default:
		err = c.chargeTokens(&ch)
	}
	if err != nil {
		c.chargeEstimate(&ch)
		return ch, err
	}
	return ch, badOutcome
}

// chargeTokens prices four counts for a call that reserved a Bill. If that held
// money for more than tokens, they cannot replace it.
func (c *call) chargeTokens(ch *charge) error {
	if err := ch.Usage.validate("Result.Usage"); err != nil {
		return err
	}
	r := c.reserved
	if slices.ContainsFunc(r.items, func(item Item) bool { return item.Unit != Requests && !item.Unit.info().isToken() }) {
		c.chargeEstimate(ch)
		return nil
	}
	part := r.like
	part.Usage = ch.Usage
	return c.chargeBill(&Bill{Parts: []Part{part}, RouteProviders: r.providers}, ch)
}

func (c *call) chargeBill(b *Bill, ch *charge) error {
	if err := b.Validate(); err != nil {
		return fmt.Errorf("spendcap: Result.%w", err)
	}
	inv, pr := new(invoice), c.pricer()
	if !pr.price(b, inv) {
		return fmt.Errorf("spendcap: cost of Result.Bill: %w", ErrOverflow)
	}
	unpriced := inv.unpriced && inv.cost == 0
	if unpriced && c.expected > 0 {
		c.chargeEstimate(ch) // what was admitted at a price does not turn out free
		return nil
	}
	ch.Usage, ch.cost, ch.invoice, ch.unpriced = inv.usage, inv.cost, inv, unpriced
	ch.Estimated = ch.Estimated || inv.estimated || inv.unpriced && !unpriced
	return nil
}
