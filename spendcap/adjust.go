package spendcap

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/llmsched/llmsched/internal/idle"
)

// ErrAdjustmentConflict matches the error for an [Adjustment] whose ID has already been
// used with another amount.
var ErrAdjustmentConflict = errors.New("the ID has been used with another amount")

// Adjustment is a charge or credit that you make by hand, such as a refund. It counts on
// today's date, as a call does.
type Adjustment struct {
	Tenant string
	// Amount is a charge if positive and a credit if negative.
	Amount Money
	// Budgets lists the budgets that the amount counts in, and whose alerts it may fire.
	// It always counts in the tenant's own spend.
	Budgets []Budget
	Tags    map[string]string
	// Note gives the reason, for the record.
	Note string
	// ID makes the adjustment safe to repeat. For at least 60 days, a repeat with the
	// same Tenant and ID changes nothing. If its Amount differs, the error matches
	// [ErrAdjustmentConflict].
	ID string
}

// Adjust charges or credits a tenant, whatever its caps, and makes a record with the
// outcome Adjusted. If the error matches [ErrStore], the adjustment normally waits in
// the backlog and is written later, as [Hold] describes. Repeat it then only if it has
// an ID.
func (l *Ledger) Adjust(ctx context.Context, a Adjustment) error {
	in := Call{Tenant: a.Tenant, Budgets: a.Budgets, Tags: a.Tags}
	err := cmp.Or(l.validate(&in), tooLong("Note", a.Note, MaxName), storable("Note", a.Note), tooLong("ID", a.ID, MaxName))
	if err == nil && a.Amount == 0 {
		err = badField("Amount", "is 0")
	}
	if err != nil {
		return fmt.Errorf("spendcap: Adjustment.%w", err)
	}
	if err = l.remote.checkBudgets(a.Budgets); err == nil && a.ID != "" {
		err = l.remote.require(FeatureOnce)
	}
	if err != nil {
		return fmt.Errorf("spendcap: %w", err)
	}
	var id string
	if a.ID != "" {
		id = fmt.Sprintf("adjustment-%.16x", sha256.Sum256([]byte(privateName(a.Tenant, a.ID))))
	}
	var n hookCalls
	defer l.publish(ctx, &n)
	now, s := l.advance(&n), l.shardOf(in.Tenant)
	l.lock(s)
	if earlier := l.rememberLocked(s, id, a.Amount); earlier != 0 {
		s.mu.Unlock()
		return conflict(a.Tenant, a.Amount, earlier)
	}
	c := l.beginLocked(s, &in, now)
	c.id = id
	c.price, c.reserved, c.unpriced, c.held = &noPrice, nil, false, 0
	if l.remote != nil {
		c.prepareForStore(false)
	}
	return l.finishAndUnlock(ctx, c, &charge{Result: Result{Outcome: Adjusted}, cost: a.Amount, note: a.Note, once: id != ""})
}

// adjustment is one with an ID that a Ledger with no Store has counted.
type adjustment struct {
	amount Money
	date   Date
}

func (l *Ledger) isForgotten(a adjustment) bool {
	return a.date <= l.calendar.Load().today-wholeDays(defaultRetention)
}

// rememberLocked returns the amount that the ID has had, or 0 if it is new or a Store's business.
func (l *Ledger) rememberLocked(s *shard, id string, amount Money) (earlier Money) {
	if id == "" || l.remote != nil {
		return 0
	}
	if s.adjusted == nil {
		s.adjusted = new(idle.Map[string, adjustment])
	}
	if earlier = s.adjusted.Get(id).amount; earlier == 0 {
		s.adjusted.Put(id, adjustment{amount, l.calendar.Load().today}, l.isForgotten)
	}
	return earlier
}

func conflict(tenant string, amount, earlier Money) error {
	if earlier == 0 || earlier == amount {
		return nil
	}
	return fmt.Errorf("spendcap: Adjustment.ID of tenant %q: %w: %v, not %v", tenant, ErrAdjustmentConflict, earlier, amount)
}

// adjusted follows the Store's answer to an adjustment with an ID. One from the backlog
// may be its own repeat, so its record is given out even if that makes twice.
func (l *Ledger) adjusted(ctx context.Context, w write, reply Reply) error {
	err := conflict(w.call.tenant, w.charge.cost, reply.Earlier)
	switch {
	case err != nil && w.queued:
		l.remote.report(ctx, err) // its caller has gone
		return nil
	case err != nil || reply.Earlier != 0 && !w.queued:
		return err
	}
	n := l.alertsOf(w.call, reply)
	if l.onRecord != nil {
		n.records = []Record{w.call.record(w.charge)}
	}
	l.publish(ctx, n)
	return nil
}
