package spendcap

import (
	"context"
	"sync"

	"github.com/llmsched/llmsched/internal/idle"
	"github.com/llmsched/llmsched/internal/timeline"
)

// shard holds some of a Ledger's tenants and their calls. Locks are taken in this
// order: Ledger.lapseMu, one shard's, Ledger.sharedMu.
type shard struct {
	mu       sync.Mutex
	book     book
	spare    []*call
	adjusted *idle.Map[string, adjustment] // by the ID of its record; nil until there is one
}

// maxSpare bounds the ended calls that a shard keeps for reuse.
const maxSpare = 16

func (l *Ledger) shardOf(tenant string) *shard { return &l.shards[idle.ShardOf(tenant)] }

// lock takes a shard's lock, and tells its book which days to forget.
func (l *Ledger) lock(s *shard) {
	s.mu.Lock()
	s.book.oldest = l.oldestKept(l.calendar.Load())
}

// oldestKept leaves a whole month once any budget has had a StartDay.
func (l *Ledger) oldestKept(cal *calendar) Date {
	if l.hasStartDays.Load() {
		return min(cal.kept, cal.today-maxMonth+1)
	}
	return cal.kept
}

// lockShared guards the shared accounts, if c counts in any.
func (c *call) lockShared() {
	if c.isShared() {
		c.ledger.sharedMu.Lock()
	}
}

func (c *call) unlockShared() {
	if c.isShared() {
		c.ledger.sharedMu.Unlock()
	}
}

func (s *shard) newCallLocked(l *Ledger) *call {
	if last := len(s.spare) - 1; last >= 0 {
		c := s.spare[last]
		s.spare[last], s.spare = nil, s.spare[:last]
		return c
	}
	c := &call{ledger: l, shard: s}
	c.call = c
	return c
}

func (s *shard) recycleLocked(c *call) {
	if len(s.spare) < maxSpare {
		s.spare = append(s.spare, c)
	}
}

// watchLease makes sure that lapse looks at the shards by the given time.
func (l *Ledger) watchLease(ends timeline.Instant) {
	l.lapseMu.Lock()
	defer l.lapseMu.Unlock()
	l.nextLapse.Store(min(l.nextLapse.Load(), int64(ends)))
}

// lapse charges the holds whose leases have ended.
func (l *Ledger) lapse(n *hookCalls) {
	next := timeline.Instant(l.nextLapse.Load())
	if next == timeline.Never || next > l.reader.Now() {
		return
	}
	l.lapseMu.Lock()
	defer l.lapseMu.Unlock()
	now, next := l.reader.Now(), timeline.Never
	for i := range l.shards {
		s := &l.shards[i]
		l.lock(s)
		for p := s.book.lapsed(now); p != nil; p = s.book.lapsed(now) {
			// An overflow leaves the spend at its bound, and the next Settle reports it.
			_ = l.postLocked(p.call, new(p.call.atEstimate()), n)
		}
		next = min(next, s.book.leases.Next())
		s.mu.Unlock()
	}
	l.nextLapse.Store(int64(next))
}

// Sweep frees the memory of tenants and days older than Config.Retention, and of
// Lifetime budgets whose ForgetAfter has passed. Calling it is optional, since the
// Ledger also forgets them as new ones arrive.
func (l *Ledger) Sweep() {
	oldest := l.oldestKept(l.catchUp(context.Background()))
	for i := range l.shards {
		s := &l.shards[i]
		l.lock(s)
		s.spare = nil
		s.book.tenants.Sweep(&s.mu, s.book.isIdle)
		if s.adjusted != nil {
			s.adjusted.Sweep(&s.mu, l.isForgotten)
		}
		s.mu.Unlock()
	}
	l.sharedMu.Lock()
	defer l.sharedMu.Unlock()
	(&book{shared: &l.shared, oldest: oldest}).sweepShared(&l.sharedMu)
}
