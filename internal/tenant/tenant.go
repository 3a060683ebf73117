package tenant

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/breaker"
	"github.com/llmsched/llmsched/internal/idle"
	"github.com/llmsched/llmsched/internal/tally"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/spendcap"
)

// Tenant is one tenant's state.
type Tenant struct {
	name  string
	shard *shard

	// These find the tenant in the breakers, the limiter and the ledger, whose locks guard them.
	circuit idle.Ref[breaker.Tenants]
	meters  idle.Ref[admission.Limiter]
	account idle.Ref[spendcap.Ledger]

	// The shard's lock guards these.
	lastSeen timeline.Instant
	pins     int32 // calls, plan loads and a pause, which need this entry to stay
	running  int32

	// These are read without a lock.
	plan        atomic.Pointer[Plan]    // the last good one; changed under mu
	backlog     atomic.Pointer[backlog] // nil while no call is queued; changed under mu
	extras      atomic.Pointer[extras]  // nil for most
	breakerNews atomic.Uint32           // one more than a state that has yet to be reported

	mu         sync.Mutex
	paused     bool
	expired    int32
	tokens     tally.Minute
	loading    loading
	oldest     *Waiter  // in a ring
	waiting    [2]int32 // interactive and batch calls
	unreported [2]int32 // likewise; see Report
}

// Name returns the tenant's name.
func (t *Tenant) Name() string { return t.name }

// Pause keeps the tenant's batch jobs from passing Admit, and reports whether that is news.
func (t *Tenant) Pause() bool {
	t.hold()
	t.mu.Lock()
	was := t.paused
	t.paused = true
	t.mu.Unlock()
	if was {
		t.Unpin()
	}
	return !was
}

// Resume undoes Pause, and reports whether there was one.
func (t *Tenant) Resume() bool {
	t.mu.Lock()
	was := t.paused
	t.paused = false
	t.mu.Unlock()
	if was {
		t.Unpin()
		t.Retry()
	}
	return was
}

// noteBreaker leaves a change for the call that made it, which has the context.
func (tb *Table) noteBreaker(change breaker.Change) {
	if t := tb.Get(change.Tenant); t != nil {
		t.breakerNews.Store(uint32(change.To) + 1)
	} else {
		tb.cfg.OnBreaker(context.Background(), change.Tenant, change.To)
	}
}

func (t *Tenant) reportBreaker(ctx context.Context) {
	if t.breakerNews.Load() == 0 {
		return
	}
	if news := t.breakerNews.Swap(0); news != 0 {
		t.shard.table.cfg.OnBreaker(ctx, t.name, breaker.State(news-1))
	}
}

// ResetBreaker closes a tenant's breaker.
func (tb *Table) ResetBreaker(name string) {
	tb.breakers.Reset(name)
	if t := tb.Get(name); t != nil {
		t.Retry()
		t.reportBreaker(context.Background())
	}
}

// Status is the state of one tenant.
type Status struct {
	Waiting, Running, Expired int
	RecentTokens              int64
	Paused                    bool
	Breaker                   breaker.Status
	// Oldest is the call that has waited longest, or nil.
	Oldest Call
	// DrainsIn is a rough time for the batch jobs to start, or 0 if none has of late.
	DrainsIn time.Duration
}

// Status returns the tenant's state.
func (t *Tenant) Status(now timeline.Instant) Status {
	status := Status{Breaker: t.shard.table.breakers.Status(t.name)}
	t.shard.mu.Lock()
	status.Running = int(t.running)
	t.shard.mu.Unlock()

	t.mu.Lock()
	defer t.mu.Unlock()
	status.Waiting, status.Expired, status.Paused = int(t.waiting[0]+t.waiting[1]), int(t.expired), t.paused
	status.RecentTokens = int64(t.tokens.Total(now))
	if t.oldest != nil {
		status.Oldest = t.oldest.call
	}
	if b := t.backlog.Load(); b != nil && b.started.Total(now) > 0 {
		over := min(now.Sub(b.since), time.Minute)
		status.DrainsIn = time.Duration(min(float64(over)*float64(t.waiting[1])/b.started.Total(now), float64(indefinitely)))
	}
	return status
}
