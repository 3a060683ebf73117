package spendcap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
)

// This file is the Ledger's path when it has a Store.

// write is a Settle or Cancel on its way to the Store.
type write struct {
	call   *call
	charge *charge // nil cancels
	queued bool    // it has had a place in the backlog
}

func (c *call) write(ch *charge) write {
	if ch == nil {
		return write{call: c}
	}
	return write{call: c, charge: new(*ch)}
}

func (c *call) prepareForStore(force bool) {
	c.identity()
	c.limits = make([]Limit, len(c.budgets))
	for i := range c.budgets {
		b := &c.budgets[i]
		c.limits[i] = Limit{Span: c.span(i), Cap: b.Cap, Enforced: !b.AlertOnly && !force}
		// A Ledger that cannot pass an alert on must not claim it for the fleet.
		if c.ledger.onAlert != nil {
			b.AlertAt = slices.Clone(b.AlertAt) // the reply is matched to it after Admit has returned
			c.limits[i].AlertAbove = b.appendThresholds(nil)
		}
	}
}

// entry describes ch, or the estimate if ch is nil.
func (c *call) entry(ch *charge) *Entry {
	if ch == nil {
		ch = new(c.atEstimate())
	}
	return &Entry{Record: c.record(ch), Limits: c.limits, Claimant: c.id, Once: ch.once}
}

func (l *Ledger) beginRemote(ctx context.Context, in *Call) (*call, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := l.remote.checkBudgets(in.Budgets); err != nil {
		if !in.Force {
			return nil, &Refusal{Tenant: in.Tenant, Model: in.Model, cause: err}
		}
		in.Budgets = slices.DeleteFunc(slices.Clone(in.Budgets), isLifetime)
	}
	now, s := l.turnDate(), l.shardOf(in.Tenant)
	l.lock(s)
	defer s.mu.Unlock()
	c := l.beginLocked(s, in, now)
	return c, c.reserveCostliest(in, in.Force)
}

func (l *Ledger) admitRemote(ctx context.Context, in *Call) (Hold, error) {
	c, err := l.beginRemote(ctx, in)
	if err != nil {
		return Hold{}, err
	}
	c.prepareForStore(in.Force)
	entry := c.entry(nil)
	entry.Lease = cmp.Or(in.Lease, fullDay)
	reply, err := l.remote.step(ctx, l.remote.store.Reserve, entry)
	if err != nil {
		return l.admitUnanswered(ctx, c, in.Force, err)
	}
	hold := Hold{call: c}
	if reply.Refused {
		hold = Hold{}
		if err = c.refusal(reply.Standings); err == nil {
			err = &Refusal{Tenant: c.tenant, Model: c.model, Cost: c.held, RetryAfter: soon}
		}
	}
	l.publishOrCancel(ctx, l.alertsOf(c, reply), hold)
	return hold, err
}

// admitUnanswered decides a call whose Reserve failed. That Reserve may have
// landed all the same, so a call that does not go ahead has its cancel queued.
func (l *Ledger) admitUnanswered(ctx context.Context, c *call, force bool, cause error) (hold Hold, err error) {
	defer func() {
		if hold.call == nil {
			_ = l.remote.postpone(ctx, c.write(nil)) // a loss is reported
		}
	}()
	if err = l.remote.failed(ctx, "reserve", cause); !errors.Is(err, ErrStore) {
		return Hold{}, err
	}
	if !force {
		if err = l.applyPolicy(c, err); err != nil {
			return Hold{}, err
		}
	}
	return Hold{call: c}, nil
}

// applyPolicy decides without the Store. A call that can never fit is refused either way.
func (l *Ledger) applyPolicy(c *call, cause error) error {
	if err := c.refusal(make([]Standing, len(c.budgets))); err != nil || l.remote.failOpen {
		return err
	}
	return &Refusal{Tenant: c.tenant, Model: c.model, Cost: c.held, RetryAfter: soon, cause: cause}
}

func (l *Ledger) checkRemote(ctx context.Context, in *Call) error {
	c, err := l.beginRemote(ctx, in)
	if err != nil {
		return err
	}
	standings, err := l.remote.standings(ctx, c.standingQuery())
	if errors.Is(err, ErrStore) {
		return l.applyPolicy(c, err)
	}
	if err != nil {
		return err
	}
	for i := range standings {
		standings[i].Held = 0
	}
	return c.refusal(standings)
}

// alertsOf leaves out the crossings that an earlier step of the call was told of.
func (l *Ledger) alertsOf(c *call, reply Reply) *hookCalls {
	var n hookCalls
	if len(reply.Crossings) == 0 {
		return &n
	}
	c.shard.mu.Lock()
	defer c.shard.mu.Unlock()
	for _, x := range reply.Crossings {
		same := func(told Crossing) bool {
			return told.Above == x.Above && c.limits[told.Limit].Span == c.limits[x.Limit].Span
		}
		if !slices.ContainsFunc(c.told, same) {
			c.told = append(c.told, x)
			n.alerts = append(n.alerts, c.budgets[x.Limit].alert(c.tenant, x.Above, reply.Standings[x.Limit].Spent, c.calendar))
		}
	}
	return &n
}

// deliver sends a write whatever has become of the caller's context.
func (l *Ledger) deliver(ctx context.Context, w write) error {
	return l.send(context.WithoutCancel(ctx), w)
}

// send tries a write once, and leaves it in the backlog if it may work later.
func (l *Ledger) send(ctx context.Context, w write) error {
	r := l.remote
	method, action := r.store.Settle, "settle "
	if w.charge == nil {
		method, action = r.store.Cancel, "cancel "
	}
	reply, err := r.step(ctx, method, w.call.entry(w.charge))
	if err == nil && w.charge != nil && w.charge.once {
		return l.adjusted(ctx, w, reply)
	}
	if err == nil {
		l.publish(ctx, l.alertsOf(w.call, reply))
		return nil
	}
	err = fmt.Errorf("spendcap: %w", storeError(action+w.call.id, err))
	if !errors.Is(err, ErrOverflow) {
		if lost := r.postpone(ctx, w); lost != nil {
			return fmt.Errorf("%w; %w", err, lost)
		}
	}
	if ctx.Err() == nil {
		r.report(ctx, err)
	}
	return err
}

// postpone queues a write, or reports it as lost with enough to enter it by hand.
func (r *remote) postpone(ctx context.Context, w write) error {
	if r.backlog.push(w) {
		return nil
	}
	what := fmt.Sprintf("the cancellation of %v", w.call.held)
	if w.charge != nil {
		what = fmt.Sprintf("a charge of %v", w.charge.cost)
	}
	err := fmt.Errorf("spendcap: %w: %w: lost %s for tenant %q, call %s", ErrStore, ErrBacklogFull, what, w.call.tenant, w.call.id)
	r.report(ctx, err)
	return err
}
