package tenant

import (
	"math"

	"github.com/llmsched/llmsched/internal/peruser"
	"github.com/llmsched/llmsched/internal/timeline"
)

// defaultMaxQueued bounds a tenant's waiting calls of one priority.
const defaultMaxQueued = 10_000

// Call is an accepted call that is not running.
type Call interface {
	// IsBatch and User are called under the tenant's lock.
	IsBatch() bool
	User() string
	// Reweigh says that its tenant's weight has changed. No lock is held.
	Reweigh()
}

// Waiter is a Call's place among its tenant's others. The tenant's lock guards it.
type Waiter struct {
	call         Call
	older, newer *Waiter // nil unless it is waiting
}

func (w *Waiter) priority() int { return priorityOf(w.call) }

func priorityOf(call Call) int {
	if call.IsBatch() {
		return 1
	}
	return 0
}

// Join counts a new call as waiting, until Leave. If too many are, it returns a
// *Refusal and, unless Config.Force is set, does not count it.
func (t *Tenant) Join(w *Waiter, call Call) (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	w.call = call
	if t.fullLocked(w) {
		if err = (&Refusal{Reason: QueueFull, RetryAfter: retryHint}); !t.shard.table.cfg.Force {
			return err
		}
	}
	t.joinLocked(w)
	return err
}

// Rejoin is Join for a call's next attempt, which no bound refuses.
func (t *Tenant) Rejoin(w *Waiter, call Call) {
	t.mu.Lock()
	defer t.mu.Unlock()
	w.call = call
	t.joinLocked(w)
}

func (t *Tenant) fullLocked(w *Waiter) bool {
	tb := t.shard.table
	total, all := tb.cfg.MaxWaiting, int(tb.waiting.Load())
	own, bound := int(t.waiting[w.priority()]), defaultMaxQueued
	if limit := t.Plan().MaxQueued; w.call.IsBatch() && limit > 0 {
		bound = limit
	}
	colleagues := own - t.waitingOfUserLocked(w)
	if w.call.User() != "" || colleagues > 0 {
		if peruser.Full(own-colleagues, own, bound) {
			return true
		}
		bound = min(bound, math.MaxInt/3) * 3
	}
	full := func(own, all int) bool {
		return own >= bound || all/2 >= total || all >= total && own >= max(total/max(int(tb.backlogged.Load()), 1), 1)
	}
	// Ended calls whose hooks have yet to run count too, but against twice the bounds, so that
	// a queue that has just expired has room at once.
	return full(own, all) || full((own+int(t.unreported[w.priority()]))/2, (all+int(tb.unreported.Load()))/2)
}

// Report wraps the hooks of a call that are to run in the background. Until they
// have run they keep the call in memory, so they count against the bounds of Join.
func (t *Tenant) Report(call Call, hooks func()) func() {
	t.countUnreported(call, +1)
	return func() {
		defer t.countUnreported(call, -1)
		hooks()
	}
}

func (t *Tenant) countUnreported(call Call, n int32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unreported[priorityOf(call)] += n
	t.shard.table.unreported.Add(int64(n))
}

func (t *Tenant) joinLocked(w *Waiter) {
	tb := t.shard.table
	if t.oldest == nil {
		t.oldest, w.older, w.newer = w, w, w
		tb.backlogged.Add(1)
	} else {
		w.older, w.newer = t.oldest.older, t.oldest
		w.older.newer, w.newer.older = w, w
	}
	t.waiting[w.priority()]++
	t.countUserLocked(w, +1)
	tb.waiting.Add(1)
}

// Exit is the way in which a call stops waiting.
type Exit uint8

// The ways.
const (
	Started Exit = iota
	Expired
	Ended // for any other reason
)

// Leave ends a call's wait.
func (t *Tenant) Leave(w *Waiter, how Exit, now timeline.Instant) {
	if t.leave(w, how, now) {
		t.Retry() // the job that did not fit is gone, and the next may
	}
}

func (t *Tenant) leave(w *Waiter, how Exit, now timeline.Instant) (wasInTheWay bool) {
	tb := t.shard.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if w.newer == w {
		t.oldest = nil
		tb.backlogged.Add(-1)
	} else if w.older.newer, w.newer.older = w.newer, w.older; t.oldest == w {
		t.oldest = w.newer
	}
	w.older, w.newer = nil, nil
	t.waiting[w.priority()]--
	t.countUserLocked(w, -1)
	tb.waiting.Add(-1)
	if w.call.IsBatch() && how == Expired {
		t.expired++
	}

	b := t.backlog.Load()
	switch {
	case b == nil:
		return false
	case t.oldest == nil:
		t.closeBacklogLocked(b)
		return false
	case w.call.IsBatch() && how == Started:
		b.started.Add(now, 1)
		b.reported = None
	}
	return b.heldFor == w
}

// Waiters returns the tenant's waiting calls, oldest first.
func (t *Tenant) Waiters() []Call {
	t.mu.Lock()
	defer t.mu.Unlock()
	calls := make([]Call, t.waiting[0]+t.waiting[1])
	for i, w := 0, t.oldest; i < len(calls); i, w = i+1, w.newer {
		calls[i] = w.call
	}
	return calls
}
