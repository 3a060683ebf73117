package spendcap

import (
	"fmt"

	"github.com/llmsched/llmsched/internal/idle"
	"github.com/llmsched/llmsched/internal/timeline"
)

// This file is the Ledger's path when it has no Store.

// holdLocked holds c's estimate in all of its accounts or in none.
func (l *Ledger) holdLocked(c *call, ref *idle.Ref[Ledger], leaseEnds timeline.Instant, force bool, n *hookCalls) error {
	c.lockShared()
	defer c.unlockShared()
	c.shard.book.open(&c.posting, ref)
	admitted := l.reviewLocked(c, n)
	if !admitted && !force {
		c.shard.book.close(&c.posting)
		return c.refusal(c.shard.book.standings(c.standingQuery()))
	}
	if !c.shard.book.hold(&c.posting, leaseEnds) {
		c.shard.book.close(&c.posting)
		return fmt.Errorf("spendcap: holds of tenant %q: %w", c.tenant, ErrOverflow)
	}
	return nil
}

// reviewLocked fires the alerts that are due, and reports whether c's estimate
// fits all of its budgets.
func (l *Ledger) reviewLocked(c *call, n *hookCalls) bool {
	admitted := true
	for i := range c.budgets {
		b := &c.budgets[i]
		a, p := c.account(Span{Shared: c.names[i], Lifetime: b.Period == Lifetime}), c.calendar.period(b)
		s := a.standing(p.from, p.to)
		admitted = admitted && (b.AlertOnly || fits(b.Cap, s, c.held))
		if l.onAlert != nil && b.nearAlert(s.Spent) {
			c.raiseAlerts(i, a, s.Spent, n)
		}
	}
	return admitted
}

func (c *call) raiseAlerts(i int, a *account, spent Money, n *hookCalls) {
	b := &c.budgets[i]
	var buffer [maxAlerts]Money
	for _, above := range b.appendThresholds(buffer[:0]) {
		if spent <= above {
			return
		}
		if _, fresh := a.claim(c.span(i), above, ""); fresh {
			n.alerts = append(n.alerts, b.alert(c.tenant, above, spent, c.calendar))
		}
	}
}

// postLocked replaces what c counts with ch, or with nothing if ch is nil.
func (l *Ledger) postLocked(c *call, ch *charge, n *hookCalls) (err error) {
	c.lockShared()
	c.shard.book.withdraw(&c.posting)
	if ch != nil {
		t := tallyOf(ch.Usage, ch.cost, ch.Outcome, ch.Estimated, ch.unpriced)
		if !c.shard.book.charge(&c.posting, &t) {
			err = fmt.Errorf("spendcap: spend of tenant %q: %w", c.tenant, ErrOverflow)
		}
		if ch.provisional {
			c.held = ch.cost // what a later step takes out, which at a cheaper target is less
		}
		if l.onAlert != nil {
			l.reviewLocked(c, n)
		}
	}
	c.shard.book.close(&c.posting)
	c.unlockShared()
	l.concludeLocked(c, ch, n)
	if c.state == ended {
		c.shard.recycleLocked(c)
	}
	return err
}
