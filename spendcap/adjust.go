package spendcap

import (
	"cmp"
	"context"
	"fmt"
)

// Adjustment is an operator's charge or credit. It counts today, like a call.
type Adjustment struct {
	Tenant string
	// Amount is a charge if positive and a credit if negative.
	Amount Money
	// Budgets names the shared budgets that it counts in, and the ones that may
	// alert. The tenant's own spend changes with or without them.
	Budgets []Budget
	Tags    map[string]string
	// Note gives the reason, for the record.
	Note string
}

// Adjust charges or credits a tenant, past any cap, and makes a record with the
// outcome Adjusted. After an error matching ErrStore, as for a [Hold], the
// adjustment waits in the backlog: do not repeat it.
func (l *Ledger) Adjust(ctx context.Context, a Adjustment) error {
	in := Call{Tenant: a.Tenant, Budgets: a.Budgets, Tags: a.Tags}
	err := cmp.Or(l.validate(&in), tooLong("Note", a.Note, MaxName), storable("Note", a.Note))
	if err == nil && a.Amount == 0 {
		err = badField("Amount", "is 0")
	}
	if err != nil {
		return fmt.Errorf("spendcap: Adjustment.%w", err)
	}
	var n news
	defer l.publish(ctx, &n)
	now, s := l.advance(&n), l.shardOf(in.Tenant)
	l.lock(s)
	c := l.beginLocked(s, &in, now)
	c.price, c.reserved, c.unpriced, c.held = &noPrice, nil, false, 0
	if l.remote != nil {
		c.prepareForStore(false)
	}
	return l.finishAndUnlock(ctx, c, &charge{Result: Result{Outcome: Adjusted}, cost: a.Amount, note: a.Note})
}
