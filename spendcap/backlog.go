package spendcap

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
)

const (
	// maxRefusalRows bounds the tenants whose refusals wait for a flush.
	maxRefusalRows = 100_000
	// refusalsPerBatch keeps one write well inside the store timeout.
	refusalsPerBatch = 500
)

// backlog holds what the Store has yet to be told. Charges and cancellations
// are bounded apart, so that a flood of refused calls pushes out no charge.
type backlog struct {
	limit    int
	flushing chan struct{} // a lock that can be given up on; guards batch
	batch    RefusalBatch  // sent and not acknowledged, so its ID must not change
	inFlight atomic.Int64  // writes that Flush has taken and not yet resolved
	unacked  atomic.Bool   // batch is not empty

	mu               sync.Mutex
	charges, cancels []write
	refusals         map[refusalKey]int64
}

type refusalKey struct {
	tenant string
	date   Date
}

// push reports whether there was room. A write that pop gave out always has it.
func (b *backlog) push(w write) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	queue := &b.charges
	if w.charge == nil {
		queue = &b.cancels
	}
	if len(*queue) >= b.limit && !w.queued {
		return false
	}
	w.queued = true
	*queue = append(*queue, w)
	return true
}

func (b *backlog) pop(queue *[]write) write {
	b.mu.Lock()
	defer b.mu.Unlock()
	w := (*queue)[0]
	(*queue)[0] = write{}
	if *queue = (*queue)[1:]; len(*queue) == 0 {
		*queue = nil
	}
	b.inFlight.Add(1)
	return w
}

func (b *backlog) countRefusal(tenant string, date Date) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.refusals == nil {
		b.refusals = make(map[refusalKey]int64)
	}
	key := refusalKey{tenant, date}
	if len(b.refusals) >= maxRefusalRows && b.refusals[key] == 0 {
		key.tenant = Other
	}
	b.refusals[key]++
}

func (b *backlog) takeRefusals() []RefusalCount {
	b.mu.Lock()
	defer b.mu.Unlock()
	var counts []RefusalCount
	for key, count := range b.refusals {
		if len(counts) == refusalsPerBatch {
			break
		}
		counts = append(counts, RefusalCount{key.tenant, key.date, count})
		delete(b.refusals, key)
	}
	if len(b.refusals) == 0 {
		b.refusals = nil
	}
	b.unacked.Store(len(counts) > 0)
	return counts
}

// Backlog returns how many charges and cancellations wait for the Store.
func (l *Ledger) Backlog() int {
	if l.remote == nil {
		return 0
	}
	b := &l.remote.backlog
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.charges) + len(b.cancels) + int(b.inFlight.Load())
}

// Pending reports whether Flush has work: a backlog, or refusal counts.
func (l *Ledger) Pending() bool {
	if l.remote == nil {
		return false
	}
	b := &l.remote.backlog
	b.mu.Lock()
	counted := len(b.refusals) > 0 || b.unacked.Load()
	b.mu.Unlock()
	return counted || l.Backlog() > 0
}

// Flush writes the waiting charges, cancellations and refusal counts to the Store. For
// each of the three it stops at the first failure, and its error gives the number and
// the sum of the charges that are left.
//
// If the Ledger has a Store, call Flush about once a second while [Ledger.Pending] is
// true, and once before the program exits. A hook must not call it.
func (l *Ledger) Flush(ctx context.Context) error {
	if l.remote == nil {
		return nil
	}
	err := l.flush(ctx)
	if err == nil {
		return nil
	}
	if count, sum := l.remote.backlog.owed(); count > 0 {
		return fmt.Errorf("spendcap: %d charges of %v in all are not stored: %w", count, sum, err)
	}
	return err
}

// owed sums the charges that wait.
func (b *backlog) owed() (count int, sum Money) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, w := range b.charges {
		sum = clampedAdd(sum, w.charge.cost)
	}
	return len(b.charges), sum
}

func (l *Ledger) flush(ctx context.Context) error {
	b := &l.remote.backlog
	select {
	case b.flushing <- struct{}{}:
		defer func() { <-b.flushing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	b.mu.Lock()
	charges, cancels, refusals := len(b.charges), len(b.cancels), len(b.refusals)
	b.mu.Unlock()
	return errors.Join(
		l.flushWrites(ctx, &b.charges, charges),
		l.flushWrites(ctx, &b.cancels, cancels),
		l.flushRefusals(ctx, refusals),
	)
}

// flushWrites sends n writes. One that fails goes to the back, so that a write
// which the Store keeps rejecting blocks no other for good.
func (l *Ledger) flushWrites(ctx context.Context, queue *[]write, n int) error {
	b := &l.remote.backlog
	sendNext := func() error {
		defer b.inFlight.Add(-1)
		return l.send(ctx, b.pop(queue))
	}
	for range n {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := sendNext(); err != nil {
			return err
		}
	}
	return nil
}

func (l *Ledger) flushRefusals(ctx context.Context, rows int) error {
	r, b := l.remote, &l.remote.backlog
	for rows > 0 || b.unacked.Load() {
		if !b.unacked.Load() {
			b.batch = RefusalBatch{ID: l.identity(l.serial.Add(1)), Counts: b.takeRefusals()}
			rows -= refusalsPerBatch
		}
		bounded, cancel := context.WithTimeout(ctx, r.timeout)
		err := r.store.CountRefusals(bounded, b.batch)
		cancel()
		if err != nil {
			return fmt.Errorf("spendcap: %w", r.failed(ctx, "count refusals", err))
		}
		b.batch = RefusalBatch{}
		b.unacked.Store(false)
	}
	return nil
}
