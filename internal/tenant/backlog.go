package tenant

import (
	"cmp"
	"container/list"
	"time"

	"github.com/llmsched/llmsched/internal/gate"
	"github.com/llmsched/llmsched/internal/tally"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/internal/timer"
)

// backlog is what a tenant needs only while it has calls in a queue. The tenant's
// lock guards it.
type backlog struct {
	tenant  *Tenant
	place   *list.Element // in Table.backlogs
	since   timeline.Instant
	started tally.Minute // batch jobs
	planDue planAlarm

	gate gate.Gate
	// generation counts whatever may have freed the tenant. A refusal from an
	// earlier one is out of date, and to shut the gate on it would lose a wake-up.
	generation uint64
	heldBy     Reason  // why the gate was last shut
	heldFor    *Waiter // the job that did not fit, while it is shut
	heldUntil  timeline.Instant
	reopen     timer.Alarm
	reported   Reason // since a job last started

	lines map[scope]*line
	lined uint64 // numbers lines and their calls
}

// Queue must be called before one of the tenant's waiting calls joins a queue or
// sleeps. Until the last of them leaves, the tenant then has a Gate, its plan is
// kept fresh and it is among Table.Backlogged.
func (t *Tenant) Queue(now timeline.Instant) {
	if t.backlog.Load() != nil {
		return // and it stays, since the caller is waiting
	}
	tb := t.shard.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.backlog.Load() != nil {
		return
	}
	b := &backlog{tenant: t, since: now, planDue: planAlarm{tenant: t}}
	tb.backlogsMu.Lock()
	b.place = tb.backlogs.PushBack(t)
	tb.backlogsMu.Unlock()
	t.boundGateLocked(b)
	t.backlog.Store(b)
	t.watchPlanLocked(now)
}

// boundGateLocked limits concurrent checks to the tenant's InFlight, so that a tenant with
// one slot starts its jobs in order. With a store, checks are slow, so the limit starts at
// 1 and grows.
func (t *Tenant) boundGateLocked(b *backlog) {
	const unbounded = 1 << 30
	most := int(min(cmp.Or(t.Plan().Limits.InFlight, unbounded), unbounded))
	if t.shard.table.HasStore() {
		b.gate.SetBounds(1, most)
	} else {
		b.gate.SetBounds(most, most)
	}
}

func (t *Tenant) closeBacklogLocked(b *backlog) {
	tb := t.shard.table
	t.backlog.Store(nil)
	tb.cfg.Timer.Clear(&b.planDue.alarm)
	tb.cfg.Timer.Clear(&b.reopen)
	tb.backlogsMu.Lock()
	defer tb.backlogsMu.Unlock()
	tb.backlogs.Remove(b.place)
}

// Backlogged returns the tenants that have called Queue, in order of arrival.
func (tb *Table) Backlogged() []*Tenant {
	tb.backlogsMu.Lock()
	defer tb.backlogsMu.Unlock()
	tenants := make([]*Tenant, 0, tb.backlogs.Len())
	for e := tb.backlogs.Front(); e != nil; e = e.Next() {
		tenants = append(tenants, e.Value.(*Tenant))
	}
	return tenants
}

// Gate returns the gate of a tenant that has a call in a queue.
func (t *Tenant) Gate() *gate.Gate { return &t.backlog.Load().gate }

// beginCheck returns the generation in which a batch job is checked, and refuses
// it if the tenant is paused or, given its claim, if a line is ahead of it.
func (t *Tenant) beginCheck(c *Claim) (generation uint64, _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	b := t.backlog.Load()
	if b != nil {
		generation = b.generation
	}
	if t.paused {
		return generation, &Refusal{Reason: Paused, generation: generation}
	}
	if c != nil && b != nil && len(b.lines) > 0 {
		if why := b.lineAheadLocked(c); why != nil {
			return generation, why
		}
	}
	return generation, nil
}

// CheckPaused returns a *Refusal if the tenant's batch jobs are paused.
func (t *Tenant) CheckPaused() error {
	_, err := t.beginCheck(nil)
	return err
}

// HoldBack shuts the gate after Admit has refused a batch job that goes on waiting.
// It reports whether the reason is news. The gate must be woken afterwards.
func (t *Tenant) HoldBack(w *Waiter, why *Refusal, now timeline.Instant) (news bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	b := t.backlog.Load()
	if why.generation != b.generation && (why.Reason != Paused || !t.paused) {
		return false
	}
	b.gate.SetShut(true)
	b.heldBy, b.heldFor, b.heldUntil = why.Reason, w, why.until(now)
	t.shard.table.cfg.Timer.Set(&b.reopen, b.heldUntil, b)
	news, b.reported = b.reported != why.Reason, why.Reason
	return news
}

// Retry gives the tenant's batch jobs another try, after whatever may have freed it.
func (t *Tenant) Retry() {
	if b := t.backlog.Load(); b != nil {
		b.open(0)
	}
}

// Ring ends the wait that a refusal asked for. It implements timer.Handler.
func (b *backlog) Ring(now timeline.Instant) { b.open(now) }

// open keeps heldUntil if it has come, so that a job which expires at that very
// moment is still told what it waited for.
func (b *backlog) open(now timeline.Instant) {
	t := b.tenant
	t.mu.Lock()
	b.generation++
	opens := b.heldFor != nil && (b.heldBy != Paused || !t.paused)
	if opens {
		b.gate.SetShut(false)
		b.heldFor, b.heldUntil = nil, min(b.heldUntil, now)
		t.shard.table.cfg.Timer.Clear(&b.reopen)
	}
	t.mu.Unlock()
	if opens {
		b.gate.Wake(t.name)
	}
}

// RetryOverBudget is Retry for all but the tenants that something else holds back.
func (tb *Table) RetryOverBudget() {
	for _, t := range tb.Backlogged() {
		if reason, _ := t.HeldBy(tb.cfg.Timer.Now()); reason == None || reason == Budget {
			t.Retry()
			t.retryLines()
		}
	}
}

// HeldBy says what of the tenant's own keeps its batch jobs waiting and, if that is
// known, for how much longer.
func (t *Tenant) HeldBy(now timeline.Instant) (Reason, time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	b := t.backlog.Load()
	switch {
	case t.paused && !t.shard.table.cfg.Force:
		return Paused, 0
	case b == nil || b.heldFor == nil && b.heldUntil < now:
		return None, 0
	case b.heldUntil == timeline.Never:
		return b.heldBy, 0
	}
	return b.heldBy, max(b.heldUntil.Sub(now), 0)
}
