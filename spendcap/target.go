package spendcap

import "cmp"

// Target is one of several places where a call may run.
type Target struct {
	// Model is the call's own if it is empty.
	Model, Route string
}

// reserveDearest holds what the dearest of a call's targets would cost.
func (c *call) reserveDearest(in *Call, force bool) error {
	c.prices = c.ledger.prices.Load()
	if len(in.Targets) == 0 {
		return c.reserve(force)
	}
	reserveAt := func(t Target) error {
		c.model, c.route, c.estimate = cmp.Or(t.Model, in.Model), t.Route, in.Estimate
		return c.reserve(force)
	}
	dearest, most := Target{}, Money(-1)
	for _, t := range in.Targets {
		if err := reserveAt(t); err != nil {
			return err
		}
		if c.held > most {
			dearest, most = t, c.held
		}
	}
	return reserveAt(dearest)
}

// Choose says where a call with several Targets is to run, given the Bill that it was
// admitted with. Its record and its charge are then that target's. The model must be named.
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
