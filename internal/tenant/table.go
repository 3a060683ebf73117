// Package tenant owns the tenants: each one's plan, breaker, rate limits, budgets,
// leases and waiting calls.
//
// A call finds its [Tenant] once, with [Table.Begin]. [Tenant.Admit] then takes a
// [Hold] on the breaker, the rate limits and the budgets, all or none, by the same
// steps with a store as without.
//
// A shard's lock guards its part of the map and its leases; a tenant's own guards
// its plan and its waiting calls. They are never held together, nor while a store,
// a plan function or a hook runs.
package tenant

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/breaker"
	"github.com/llmsched/llmsched/internal/agenda"
	"github.com/llmsched/llmsched/internal/idle"
	"github.com/llmsched/llmsched/internal/task"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/internal/timer"
	"github.com/llmsched/llmsched/spendcap"
)

// retention is how long an idle tenant's last good plan is kept. Its spend, debt
// and breaker are kept by their own packages, by their own rules.
const retention = 24 * time.Hour

// Config configures a Table. Every field is required, but for Plan and the hooks.
type Config struct {
	Timer *timer.Timer
	Tasks *task.Runner

	Breaker  breaker.TenantConfig
	Ceilings admission.Config
	Ledger   spendcap.Config

	// Plan loads a valid plan, which it must not change afterwards.
	Plan                 func(ctx context.Context, tenant string) (*Plan, error)
	PlanTTL, PlanTimeout time.Duration

	MaxTenants, MaxWaiting int
	// Force makes Admit hold what it can even as it refuses.
	Force bool

	// OnBreaker is given the context of the call that changed a breaker.
	OnBreaker    func(ctx context.Context, tenant string, state breaker.State)
	OnPlanFailed func(ctx context.Context, tenant string, err error)
}

// Table holds the tenants.
type Table struct {
	cfg      Config
	breakers *breaker.Tenants
	ceilings *admission.Limiter
	// Ledger has every tenant's spend.
	Ledger *spendcap.Ledger
	loader *loader
	closed atomic.Bool

	shards [idle.ShardCount]shard

	turnCost   mean
	tenants    atomic.Int64
	charging   atomic.Int64 // see Charging
	waiting    atomic.Int64 // calls
	unreported atomic.Int64 // see Tenant.Report
	backlogged atomic.Int64 // tenants with a waiting call

	backlogsMu sync.Mutex
	backlogs   list.List // of *backlog, in order of arrival so that a walk repeats
}

type shard struct {
	table *Table

	mu      sync.Mutex
	tenants idle.Map[string, *Tenant]
	calls   int // between Begin and End
	leases  agenda.Agenda[*Lease]
	alarm   timer.Alarm
	alarmAt timeline.Instant // moved earlier but never later, so most leases leave it alone
}

// NewTable returns a Table with no tenant.
func NewTable(cfg Config) (tb *Table, err error) {
	tb = &Table{cfg: cfg}
	tb.loader = newLoader(tb)
	for i := range tb.shards {
		tb.shards[i].table, tb.shards[i].alarmAt = tb, timeline.Never
	}
	cfg.Breaker.OnChange = tb.noteBreaker
	if tb.breakers, err = breaker.NewTenants(cfg.Breaker); err != nil {
		return nil, fmt.Errorf("in Config.TenantBreaker: %w", err)
	}
	if tb.ceilings, err = admission.New(cfg.Ceilings); err != nil {
		return nil, err
	}
	tb.Ledger, err = spendcap.New(cfg.Ledger)
	return tb, err
}

// HasStore reports whether a Hold can take a trip to a store.
func (tb *Table) HasStore() bool { return tb.cfg.Ceilings.Store != nil || tb.cfg.Ledger.Store != nil }

// Get returns the named tenant, or nil. It may be forgotten at any moment.
func (tb *Table) Get(name string) *Tenant {
	s := &tb.shards[idle.ShardOf(name)]
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tenants.Get(name)
}

// Begin returns the tenant of a new call, which stays until End. The error is a *Refusal.
func (tb *Table) Begin(name string, now timeline.Instant) (*Tenant, error) {
	return tb.pin(name, 1, now)
}

// End follows Begin.
func (t *Tenant) End(now timeline.Instant) { t.unpin(1, now) }

// Pin is Begin for what is not a call, and works after Close.
func (tb *Table) Pin(name string, now timeline.Instant) (*Tenant, error) { return tb.pin(name, 0, now) }

// Unpin follows Pin.
func (t *Tenant) Unpin() { t.unpin(0, 0) }

func (tb *Table) pin(name string, calls int, now timeline.Instant) (*Tenant, error) {
	s := &tb.shards[idle.ShardOf(name)]
	for {
		t, err := s.pin(name, calls, now)
		if t != nil || err != nil {
			return t, err
		}
		if !tb.evict(now) {
			cause := fmt.Errorf("there are %d active tenants", tb.Len())
			return nil, &Refusal{Reason: Capacity, RetryAfter: tb.cfg.PlanTTL, Cause: cause}
		}
	}
}

// pin returns nil if the tenant is new and the table is full.
func (s *shard) pin(name string, calls int, now timeline.Instant) (*Tenant, error) {
	tb := s.table
	s.mu.Lock()
	defer s.mu.Unlock()
	if calls > 0 && tb.closed.Load() {
		return nil, &Refusal{Reason: Closed}
	}
	t := s.tenants.Get(name)
	if t == nil {
		if tb.tenants.Add(1) > int64(tb.cfg.MaxTenants) {
			tb.tenants.Add(-1)
			return nil, nil
		}
		// The name may be a slice of something large, such as a request.
		t = &Tenant{name: strings.Clone(name), shard: s}
		s.tenants.Put(t.name, t, func(other *Tenant) bool { return tb.forgetLocked(other, retention, now) })
	}
	s.calls += calls
	t.pins++
	t.lastSeen = now
	return t, nil
}

// hold pins a tenant that is known to be pinned already.
func (t *Tenant) hold() {
	t.shard.mu.Lock()
	defer t.shard.mu.Unlock()
	t.pins++
}

func (t *Tenant) unpin(calls int, now timeline.Instant) {
	t.shard.mu.Lock()
	defer t.shard.mu.Unlock()
	t.shard.calls -= calls
	t.pins--
	t.lastSeen = max(t.lastSeen, now)
}

// forgetLocked reports whether t has been idle for d, and if so counts it as gone.
func (tb *Table) forgetLocked(t *Tenant, d time.Duration, now timeline.Instant) bool {
	idle := t.pins == 0 && now.Sub(t.lastSeen) >= d
	if idle {
		tb.tenants.Add(-1)
	}
	return idle
}

// evict makes room by dropping a tenant whose plan is due to be loaded again
// anyway. It looks at a sample, so that a refusal is quick.
func (tb *Table) evict(now timeline.Instant) bool {
	sample, first := 64, rand.IntN(len(tb.shards))
	for i := 0; i < len(tb.shards) && sample > 0; i++ {
		if tb.shards[(first+i)%len(tb.shards)].evict(&sample, now) {
			return true
		}
	}
	return false
}

func (s *shard) evict(sample *int, now timeline.Instant) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, t := range s.tenants.All() {
		if s.table.forgetLocked(t, s.table.cfg.PlanTTL, now) {
			s.tenants.Delete(name)
			return true
		}
		if *sample--; *sample == 0 {
			break
		}
	}
	return false
}

// Len returns the number of tenants that are remembered.
func (tb *Table) Len() int { return int(tb.tenants.Load()) }

// Waiting returns the number of waiting calls, and of tenants that have one.
func (tb *Table) Waiting() (calls, tenants int) {
	return int(tb.waiting.Load()), int(tb.backlogged.Load())
}

// Calls returns the number of calls that have begun and not ended.
func (tb *Table) Calls() (n int) {
	for i := range tb.shards {
		s := &tb.shards[i]
		s.mu.Lock()
		n += s.calls
		s.mu.Unlock()
	}
	return n
}

// All yields every tenant, with no lock held.
func (tb *Table) All() iter.Seq[*Tenant] {
	return func(yield func(*Tenant) bool) {
		var tenants []*Tenant
		for i := range tb.shards {
			s := &tb.shards[i]
			s.mu.Lock()
			tenants = tenants[:0]
			for _, t := range s.tenants.All() {
				tenants = append(tenants, t)
			}
			s.mu.Unlock()
			for _, t := range tenants {
				if !yield(t) {
					return
				}
			}
		}
	}
}

// Sweep forgets what has gone idle.
func (tb *Table) Sweep(now timeline.Instant) {
	tb.breakers.Sweep()
	tb.ceilings.Sweep()
	tb.Ledger.Sweep()
	for i := range tb.shards {
		s := &tb.shards[i]
		s.mu.Lock()
		s.tenants.Sweep(&s.mu, func(t *Tenant) bool { return tb.forgetLocked(t, retention, now) })
		s.mu.Unlock()
	}
}

// Flush writes what the stores have missed.
func (tb *Table) Flush(ctx context.Context) (err error) {
	if tb.Ledger.Pending() {
		err = tb.Ledger.Flush(ctx)
	}
	if tb.ceilings.Pending() {
		err = errors.Join(err, tb.ceilings.Flush(ctx))
	}
	return err
}

// Charging reports whether a charge is on its first way to the store. It is not yet
// in the ledger's backlog, so Flush knows nothing of it.
func (tb *Table) Charging() bool { return tb.charging.Load() > 0 }

func (tb *Table) countCharge(n int64) {
	if tb.cfg.Ledger.Store != nil {
		tb.charging.Add(n)
	}
}

// Close makes Begin refuse. Once it has returned, Calls can only fall.
func (tb *Table) Close() { tb.closed.Store(true) }

// StopLoading cancels the contexts of plan loads, now and to come.
func (tb *Table) StopLoading() { tb.loader.stop() }
