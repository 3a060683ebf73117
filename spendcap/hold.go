package spendcap

import (
	"cmp"
	"context"
	"fmt"
)

// Hold is money reserved for one call. The first Settle or Cancel wins, through any copy
// of the Hold, and later ones do nothing. The zero Hold does nothing.
//
// With a Store, its methods finish their write even if ctx ends, within
// Config.StoreTimeout. If they return an error that matches [ErrStore], the write waits
// in the backlog for [Ledger.Flush]. The write is lost only if the error also matches
// [ErrBacklogFull] or [ErrOverflow].
type Hold struct {
	call       *call
	generation uint64
}

// Settle replaces the hold with the real cost, and returns that cost. It uses the prices
// and the date of the moment when the call was admitted. If the result is invalid, such
// as a negative Usage, it charges the estimate and returns an error.
func (h Hold) Settle(ctx context.Context, r Result) (Money, error) {
	c := h.lock()
	if c == nil {
		return 0, nil
	}
	ch, invalid := c.charge(&r)
	err := c.ledger.finishAndUnlock(ctx, c, &ch)
	if invalid != nil && err != nil {
		return ch.cost, fmt.Errorf("%w; %w", invalid, err)
	}
	return ch.cost, cmp.Or(invalid, err)
}

// Quote prices a result as Settle would, and changes nothing. It returns the provider's
// cost, without any markup, and whether the record would be marked as estimated. Once
// the hold has ended, it returns 0 and false.
func (h Hold) Quote(r Result) (cost Money, estimated bool) {
	c := h.lock()
	if c == nil {
		return 0, false
	}
	defer c.shard.mu.Unlock()
	ch, _ := c.charge(&r) // Settle reports a bad result
	return cmp.Or(ch.providerCost, ch.cost), ch.Estimated
}

// Cancel frees the hold of a call that was never sent. It costs 0 and leaves no record.
func (h Hold) Cancel(ctx context.Context) error {
	c := h.lock()
	if c == nil {
		return nil
	}
	return c.ledger.finishAndUnlock(ctx, c, nil)
}

// Expire ends the lease now: the estimate is charged provisionally. A later
// Settle replaces that charge, and a later Cancel removes it.
func (h Hold) Expire(ctx context.Context) error {
	c := h.lock()
	if c == nil {
		return nil
	}
	if c.state == provisional {
		c.shard.mu.Unlock()
		return nil
	}
	ch := c.atEstimate()
	return c.ledger.finishAndUnlock(ctx, c, &ch)
}

// lock returns the call with its shard locked, or nil if the hold has ended.
func (h Hold) lock() *call {
	c := h.call
	if c == nil {
		return nil
	}
	c.ledger.lock(c.shard)
	if c.generation != h.generation {
		c.shard.mu.Unlock()
		return nil
	}
	return c
}

// finishAndUnlock charges c, or cancels it if ch is nil.
func (l *Ledger) finishAndUnlock(ctx context.Context, c *call, ch *charge) error {
	var n hookCalls
	if l.remote == nil {
		err := l.postLocked(c, ch, &n)
		c.shard.mu.Unlock()
		l.publish(ctx, &n)
		return err
	}
	l.concludeLocked(c, ch, &n)
	c.shard.mu.Unlock()
	defer l.publish(ctx, &n) // last, so that a hook that panics loses no charge
	return l.deliver(ctx, c.write(ch))
}

// concludeLocked moves c to its next state and notes the record, if there is one.
func (l *Ledger) concludeLocked(c *call, ch *charge, n *hookCalls) {
	// Only the Store knows whether an adjustment with an ID is a repeat.
	if l.onRecord != nil && (l.remote == nil || ch == nil || !ch.once) {
		if ch != nil {
			n.records = append(n.records, c.record(ch))
		} else if c.state == provisional {
			n.records = append(n.records, c.record(&charge{Result: Result{Outcome: Cancelled}, unpriced: c.unpriced}))
		}
	}
	if ch != nil && ch.provisional {
		c.state = provisional
		return
	}
	c.state = ended
	c.generation++
}
