package spendcap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

// Reservation is a hold that outlives its process, for work such as a provider's batch.
// It needs a Store. Save it somewhere durable before you call [Ledger.Reserve]. Any
// Ledger on the same Store can then reserve it again or settle it.
//
// If Reserve or Settle fails with [ErrStore], nothing waits in the backlog, and the
// Store may or may not have the write. Call the method again.
type Reservation struct {
	// ID identifies the reservation and becomes the ID of its record. Do not reuse the
	// ID of one that has ended: Reserve would succeed and hold nothing.
	ID string
	// Time sets the date that it counts on.
	Time time.Time
	// Call must have the same Tenant, User and Budgets each time that the Reservation is
	// used.
	Call Call
}

// Reserve holds the estimate of a Reservation, as Admit does for a call. A repeat with
// the same ID holds nothing more. Config.FailOpen does not apply. Without a Store, the
// error matches errors.ErrUnsupported.
func (l *Ledger) Reserve(ctx context.Context, r Reservation) error {
	c, err := l.restore(&r, r.Call.Force)
	if err != nil {
		return err
	}
	entry := c.entry(nil)
	entry.Lease = cmp.Or(r.Call.Lease, fullDay)
	reply, err := l.step(ctx, c, "reserve ", l.remote.store.Reserve, entry)
	if err != nil || !reply.Refused {
		return err
	}
	return cmp.Or[error](c.refusal(reply.Standings), &Refusal{Tenant: c.tenant, Model: c.model, Cost: c.held, RetryAfter: soon})
}

// Settle ends a Reservation and charges its real cost, at the current prices. A nil
// result cancels it, and an invalid result is charged the estimate. Only the first
// Settle of a Reservation counts in the Store, but OnRecord is called for every one that
// charges.
func (l *Ledger) Settle(ctx context.Context, r Reservation, result *Result) error {
	c, err := l.restore(&r, true)
	if err != nil {
		return err
	}
	if result == nil {
		_, err = l.step(ctx, c, "cancel ", l.remote.store.Cancel, c.entry(nil))
		return err
	}
	ch, _ := c.charge(result) // the record is then marked as estimated
	entry := c.entry(&ch)
	entry.Once = true // a repeat can come after a long outage
	if _, err = l.step(ctx, c, "settle ", l.remote.store.Settle, entry); err == nil && l.onRecord != nil {
		l.onRecord(ctx, c.record(&ch))
	}
	return err
}

// restore returns the call that a Reservation stands for. No other goroutine sees it.
func (l *Ledger) restore(r *Reservation, force bool) (*call, error) {
	switch {
	case l.remote == nil:
		return nil, fmt.Errorf("spendcap: a Reservation needs a Store: %w", errors.ErrUnsupported)
	case r.ID == "" || r.Time.IsZero():
		return nil, errors.New("spendcap: a Reservation needs an ID and a Time")
	case len(r.ID) > MaxTagValue || cleanText(r.ID) != r.ID:
		return nil, fmt.Errorf("spendcap: Reservation.ID must be UTF-8 without NUL, of at most %d bytes", MaxTagValue)
	}
	if err := l.validate(&r.Call); err != nil {
		return nil, fmt.Errorf("spendcap: Reservation.Call.%w", err)
	}
	if err := l.remote.checkBudgets(r.Call.Budgets); err != nil && !force {
		return nil, &Refusal{Tenant: r.Call.Tenant, Model: r.Call.Model, cause: err}
	}
	c := &call{ledger: l, shard: l.shardOf(r.Call.Tenant), admitted: r.Time}
	l.turnDate()
	if c.calendar = l.calendar.Load(); c.calendar.today != DateOf(r.Time.In(l.zone)) {
		c.calendar = newCalendar(r.Time, l.zone)
	}
	c.describe(&r.Call)
	c.id, c.date = r.ID, c.calendar.today
	if err := c.reserveCostliest(&r.Call, force); err != nil {
		return nil, err
	}
	c.prepareForStore(r.Call.Force)
	return c, nil
}

func (l *Ledger) step(ctx context.Context, c *call, action string, method func(context.Context, Entry) (Reply, error), e *Entry) (Reply, error) {
	reply, err := l.remote.step(ctx, method, e)
	if err != nil {
		return reply, fmt.Errorf("spendcap: %w", l.remote.failed(ctx, action+c.id, err))
	}
	l.publish(ctx, l.alertsOf(c, reply))
	return reply, nil
}
