package tenant

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/internal/timer"
	"github.com/llmsched/llmsched/spendcap"
)

// grace is how long callers wait for the successor of an outdated plan. It lets
// a healthy source apply a change on time without letting a slow one stall calls.
const grace = 250 * time.Millisecond

// Plan is scheduler.Plan.
type Plan struct {
	Weight    float64
	Limits    admission.Limits
	Budgets   []spendcap.Budget
	Timeout   time.Duration
	Route     string
	MaxQueued int
	MaxWait   time.Duration
	// Rare is nil if it would be zero, which keeps most tenants' plans small.
	Rare *Terms
}

// Terms are the rest of scheduler.Plan.
type Terms struct {
	UserLimits admission.Limits
	Markup     float64
	OwnKeyFree bool
}

var noTerms Terms

// Terms returns the plan's terms, which must not be changed.
func (p *Plan) Terms() *Terms { return cmp.Or(p.Rare, &noTerms) }

// Lease returns how long a permit lasts.
func (p *Plan) Lease() time.Duration { return cmp.Or(p.Timeout, 10*time.Minute) }

// BatchWait returns the deadline of a batch call that sets none.
func (p *Plan) BatchWait() time.Duration { return cmp.Or(p.MaxWait, time.Hour) }

var noPlan Plan

// Plan returns the last good plan, or the zero Plan if there is none. It must not be changed.
func (t *Tenant) Plan() *Plan { return cmp.Or(t.plan.Load(), &noPlan) }

// Weight returns the weight as the fair queues read it.
func (t *Tenant) Weight() float64 {
	if weight := t.Plan().Weight; weight > 0 && !math.IsInf(weight, 1) {
		return weight
	}
	return 1
}

// loading says when a tenant's plan is next loaded. A plan is outdated at its TTL,
// and is loaded ahead in the last quarter of that.
type loading struct {
	load      *load // under way, or waiting for its turn
	refreshAt timeline.Instant
	epoch     uint32 // the loader's, when the last load began
	failed    bool   // that load did
}

// outdatedAtLocked is when a load that has been put off must be put off no longer.
func (t *Tenant) outdatedAtLocked() timeline.Instant {
	return t.loading.refreshAt.Add(t.shard.table.cfg.PlanTTL / 4)
}

// refresh asks for a load that no call waits for. A tenant whose loads fail stays a
// step behind the others, since each of its loads may take a whole timeout.
func (t *Tenant) refresh(ctx context.Context, now timeline.Instant) (outdated bool) {
	need := ahead
	t.mu.Lock()
	if t.loading.failed {
		need = retried
	}
	if outdated = now >= t.outdatedAtLocked(); outdated {
		need++
	}
	t.mu.Unlock()
	t.requestPlan(ctx, need, now)
	return outdated
}

// refreshAtLocked is 0 if no plan can be trusted.
func (t *Tenant) refreshAtLocked() timeline.Instant {
	if t.plan.Load() == nil || t.loading.epoch != t.shard.table.loader.epoch.Load() {
		return 0
	}
	return t.loading.refreshAt
}

// AwaitPlan makes sure that the tenant has a plan, as fresh as can be had in time,
// and reports whether that took a wait. The error is the context's or a *Refusal.
func (t *Tenant) AwaitPlan(ctx context.Context, now timeline.Instant) (waited bool, _ error) {
	cfg := &t.shard.table.cfg
	if cfg.Plan == nil {
		return false, nil
	}
	t.mu.Lock()
	due := t.refreshAtLocked()
	t.mu.Unlock()
	if now < due {
		return false, nil
	}
	need, patience := awaited, min(grace, cfg.PlanTimeout)
	switch {
	case t.plan.Load() == nil && !cfg.Force:
		need, patience = required, cfg.PlanTimeout
	case due != 0 && now < due.Add(cfg.PlanTTL/4):
		t.refresh(ctx, now)
		return false, nil
	}
	err := t.requestPlan(ctx, need, now).wait(ctx, patience)
	switch {
	case ctx.Err() != nil:
		return true, ctx.Err()
	case t.plan.Load() != nil:
		return true, nil
	}
	return true, &Refusal{Reason: NoPlan, RetryAfter: retryHint, Cause: err}
}

// Reload loads the plan of a pinned tenant now.
func (t *Tenant) Reload(ctx context.Context) error {
	tb := t.shard.table
	if tb.cfg.Plan == nil {
		return nil
	}
	t.mu.Lock()
	earlier := t.loading.load
	t.mu.Unlock()
	// A load that has begun may have read the plan before it was changed.
	if earlier != nil && tb.loader.hasBegun(earlier) {
		select {
		case <-earlier.done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return t.requestPlan(ctx, awaited, timeline.Never).wait(ctx, tb.cfg.PlanTimeout)
}

// ReloadAll outdates every plan. Those of tenants with queued calls are loaded in
// the background.
func (tb *Table) ReloadAll(now timeline.Instant) {
	tb.loader.epoch.Add(1)
	for _, t := range tb.Backlogged() {
		t.mu.Lock()
		t.watchPlanLocked(now)
		t.mu.Unlock()
	}
}

// requestPlan returns the tenant's load, and asks for one if there is none. It
// returns nil if another has just brought a plan that is fresh at now.
func (t *Tenant) requestPlan(ctx context.Context, need urgency, now timeline.Instant) *load {
	t.mu.Lock()
	l, isNew := t.loading.load, false
	if l == nil && now >= t.refreshAtLocked() {
		l, isNew = newLoad(ctx, t), true
		t.loading.load = l
	}
	t.mu.Unlock()
	if isNew {
		t.hold()
	}
	if l != nil {
		t.shard.table.loader.request(l, need)
	}
	return l
}

// finishLoad applies the result of a load. After a failure the last good plan stands.
func (t *Tenant) finishLoad(l *load, plan *Plan, err error) {
	cfg := &t.shard.table.cfg
	// What fails once loading has been stopped is no news, and nobody would wait for it.
	report := err != nil && t.shard.table.loader.life.Err() == nil
	if report {
		cfg.Tasks.Begin() // before the load's waiters can end
		defer cfg.Tasks.End()
	}
	now, weight := cfg.Timer.Now(), t.Weight()
	t.mu.Lock()
	t.loading = loading{refreshAt: now.Add(cfg.PlanTTL / 4), epoch: l.epoch, failed: err != nil}
	if err == nil {
		t.plan.Store(plan)
		t.loading.refreshAt = now.Add(cfg.PlanTTL - cfg.PlanTTL/4)
	}
	t.watchPlanLocked(now)
	b := t.backlog.Load()
	if b != nil {
		t.boundGateLocked(b)
	}
	t.mu.Unlock()

	if t.Weight() != weight {
		for _, call := range t.Waiters() {
			call.Reweigh()
		}
	}
	if t.Retry(); b != nil {
		b.gate.Wake(t.name)
		t.retryLines()
	}
	t.Unpin()
	l.err = err
	close(l.done)
	if report {
		cfg.OnPlanFailed(l.ctx, t.name, err)
	}
}

// planAlarm keeps the plan of a tenant with queued calls fresh, since no new call
// may come to do so.
type planAlarm struct {
	alarm  timer.Alarm
	tenant *Tenant
}

func (t *Tenant) watchPlanLocked(now timeline.Instant) {
	cfg, b := &t.shard.table.cfg, t.backlog.Load()
	if b == nil || cfg.Plan == nil {
		return
	}
	at := max(t.refreshAtLocked(), now)
	if t.loading.load != nil {
		at = max(t.outdatedAtLocked(), now) // to move it up, should it still be waiting
	} else if t.plan.Load() == nil {
		at = now.Add(retryHint) // Force has let in a tenant whose loads fail
	}
	cfg.Timer.Set(&b.planDue.alarm, at, &b.planDue)
}

// Ring implements timer.Handler.
func (a *planAlarm) Ring(now timeline.Instant) {
	t := a.tenant
	if outdated := t.refresh(context.Background(), now); !outdated {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.watchPlanLocked(now)
	}
}
