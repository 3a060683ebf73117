package spendcap

import "cmp"

// Target is a model and route that a call may run on.
type Target struct {
	// Model is the call's own if it is empty.
	Model, Route string
}

// reserveCostliest holds what the costliest of a call's targets would cost.
func (c *call) reserveCostliest(in *Call, force bool) error {
	c.prices = c.ledger.prices.Load()
	if len(in.Targets) == 0 {
		return c.reserve(force)
	}
	reserveAt := func(t Target) error {
		c.model, c.route, c.estimate = cmp.Or(t.Model, in.Model), t.Route, in.Estimate
		return c.reserve(force)
	}
	costliest, most := Target{}, Money(-1)
	for _, t := range in.Targets {
		if err := reserveAt(t); err != nil {
			return err
		}
		if c.held > most {
			costliest, most = t, c.held
		}
	}
	return reserveAt(costliest)
}

// Choose says which of Call.Targets the call runs on. The call is then priced and
// recorded under that model and route, and the amount held does not change. t.Model must
// not be empty.
func (h Hold) Choose(t Target) {
	c := h.lock()
	if c == nil {
		return
	}
	defer c.shard.mu.Unlock()
	if held, expected := c.held, c.expected; c.state != provisional {
		c.model, c.route = t.Model, t.Route
		if c.reserve(true) != nil {
			c.expected = expected
		}
		c.held = held
	}
}
