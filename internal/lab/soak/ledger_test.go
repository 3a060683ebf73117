package soak

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// ledger is the callers' own account of what happened.
type ledger struct {
	t      *testing.T
	clock  *jumpyClock
	shadow bool
	slots  int

	begun, ended, faults atomic.Int64
	events               [256]atomic.Int64 // by kind
	bills                []bill            // by tenant
	pausedUntil          [len(models)]atomic.Int64
	onRoute              [len(models)]occupants
	ofTenant             [regulars]occupants

	mu          sync.Mutex
	replaceable map[string]spendcap.Money // by ID, the records that may come again
}

type bill struct {
	cost, estimated atomic.Int64
	recorded        atomic.Int64 // the cost, by the last record of each ID
}

func newLedger(t *testing.T, sc scenario, clock *jumpyClock) *ledger {
	t.Helper()
	return &ledger{
		t: t, clock: clock, shadow: sc.shadow, slots: sc.slots(),
		bills: make([]bill, regulars+sc.tenants), replaceable: map[string]spendcap.Money{},
	}
}

func (l *ledger) faultf(format string, args ...any) {
	if l.faults.Add(1) <= 10 {
		l.t.Errorf(format, args...)
	}
}

func (l *ledger) open() int64 { return l.begun.Load() - l.ended.Load() }

func (l *ledger) begin(c *call) {
	l.begun.Add(1)
	for i := range c.notBefore {
		c.notBefore[i] = l.pausedUntil[i].Load()
	}
}

// end notes the one end of a call, with the error that the caller was given.
func (l *ledger) end(c *call, err error) {
	if c.ended.Swap(true) {
		l.faultf("a call ended twice, the second time with %v", err)
		return
	}
	l.ended.Add(1)
	refusal, refused := errors.AsType[*scheduler.Refusal](err)
	switch {
	case !refused && c.attempts.Load() == 0 && !errors.Is(err, context.Canceled) && !errors.Is(err, context.DeadlineExceeded):
		l.faultf("a call that never ran ended with %v", err)
	case !refused:
	case refusal.Tenant != c.Tenant:
		l.faultf("%s was given another's refusal: %v", c.Tenant, err)
	case l.shadow && refusal.Reason != scheduler.ReasonClosed && refusal.Reason != scheduler.ReasonCancelled &&
		!errors.Is(err, scheduler.ErrTimeout):
		l.faultf("shadow mode refused a call: %v", err)
	}
}

// attempt checks that a call may be at the provider now.
func (l *ledger) attempt(c *call, model int) {
	if c.ended.Load() {
		l.faultf("a call ran after it had ended")
	}
	if n := int(c.attempts.Add(1)); n > attemptsPerRoute*(1+len(c.Fallbacks))+len(members)-1 {
		l.faultf("a call with %d fallbacks had %d attempts", len(c.Fallbacks), n)
	}
	if early := time.Duration(c.notBefore[model] - l.clock.latest()); early > 0 && !l.shadow && models[model] != pooled {
		l.faultf("a call left %v before the end of a pause", early)
	}
}

// pause notes that the scheduler was told at the given time to wait for d.
func (l *ledger) pause(model int, told time.Time, d time.Duration) {
	l.pausedUntil[model].Store(told.Add(d).UnixNano())
}

// occupy counts a permit against its route's slots and its tenant's, until leave.
func (l *ledger) occupy(ctx context.Context, c *call, model int) (leave func()) {
	if l.shadow {
		return func() {}
	}
	slots := quotas(models[model]) * l.slots
	if n := l.onRoute[model].enter(ctx, slots); n > slots {
		l.faultf("%d calls are in %d slots", n, slots)
	}
	own := new(occupants)
	if c.tenant < regulars && c.tenant.limited() {
		own = &l.ofTenant[c.tenant]
	}
	if n := own.enter(ctx, inFlight); n > inFlight {
		l.faultf("%s has %d calls in flight", c.Tenant, n)
	}
	return func() {
		l.onRoute[model].leave(ctx)
		own.leave(ctx)
	}
}

// occupants are the contexts of the permits that hold some slots.
type occupants struct {
	mu       sync.Mutex
	contexts map[context.Context]struct{}
}

// enter returns how many there are, if that is above limit. One whose context has
// ended may have lost its slot, and is not counted.
func (o *occupants) enter(ctx context.Context, limit int) int {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.contexts == nil {
		o.contexts = map[context.Context]struct{}{}
	}
	if o.contexts[ctx] = struct{}{}; len(o.contexts) > limit {
		for other := range o.contexts {
			if other.Err() != nil {
				delete(o.contexts, other)
			}
		}
	}
	return len(o.contexts)
}

func (o *occupants) leave(ctx context.Context) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.contexts, ctx)
}

func (l *ledger) charge(c *call, model int, usage spendcap.Usage) {
	l.chargeCost(c, int64(model+1)*perToken*(usage.Input+2*usage.Output))
}

func (l *ledger) chargeCost(c *call, providerCost int64) {
	if markup, ownKeyFree := c.tenant.terms(l.shadow); !ownKeyFree || !c.OwnKey {
		l.bills[c.tenant].cost.Add(markup * providerCost)
	}
}

func (l *ledger) chargeEstimate(c *call, model int) {
	l.charge(c, model, spendcap.Usage{Input: c.Input, Output: c.MaxOutput})
	l.bills[c.tenant].estimated.Add(1)
}

// recorded follows OnRecord as a consumer does that keeps the last record of each ID.
func (l *ledger) recorded(r spendcap.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.bills[tenantNamed(r.Tenant)].recorded.Add(int64(r.Cost - l.replaceable[r.ID]))
	if delete(l.replaceable, r.ID); r.Provisional || r.Outcome == spendcap.Adjusted {
		l.replaceable[r.ID] = r.Cost
	}
}

// audit compares the scheduler's books with the ledger, tenant by tenant.
func (l *ledger) audit(s *scheduler.Scheduler, sc scenario) {
	totals, err := s.Totals(l.t.Context(), spendcap.Query{AllTenants: true, By: spendcap.Grouping{Tenant: true, Date: true}})
	require.NoError(l.t, err)
	require.NotEmpty(l.t, totals)
	books := make([]struct{ cost, estimated int64 }, len(l.bills))
	for _, total := range totals {
		id := tenantNamed(total.Tenant)
		books[id].cost += int64(total.Cost)
		books[id].estimated += total.Estimated
		if id.capped() && total.Cost > id.dailyCap() && !sc.shadow {
			l.faultf("%s spent %v on %v, over its cap of %v", total.Tenant, total.Cost, total.Date, id.dailyCap())
		}
	}
	for id, book := range books {
		b := &l.bills[id]
		if book.cost != b.cost.Load() || book.estimated != b.estimated.Load() || book.cost != b.recorded.Load() {
			l.faultf("t%d owes %d with %d estimates; the books say %+v, and its records %d",
				id, b.cost.Load(), b.estimated.Load(), book, b.recorded.Load())
		}
	}
	l.replaceable = nil
}

// requireVariety fails a storm that was too mild to prove anything.
func (l *ledger) requireVariety(sc scenario) {
	kinds := []scheduler.EventKind{
		scheduler.EventDelayed, scheduler.EventFinished, scheduler.EventTimedOut, scheduler.EventCancelled,
		scheduler.EventRefused, scheduler.EventRetrying, scheduler.EventRoutePaused, scheduler.EventPlanFailed,
	}
	if !sc.shadow {
		kinds = append(kinds, scheduler.EventQueued, scheduler.EventRerouted, scheduler.EventProviderBreaker)
	}
	if sc.timeShared {
		kinds = append(kinds, scheduler.EventTurnCostFailed)
	}
	if sc.remote {
		kinds = append(kinds, scheduler.EventStoreFailed)
	}
	for _, kind := range kinds {
		assert.Positive(l.t, l.events[kind].Load(), "events of kind %v", kind)
	}
	var counts []string
	for kind := range l.events {
		if n := l.events[kind].Load(); n > 0 {
			counts = append(counts, fmt.Sprint(scheduler.EventKind(kind), " ", n))
		}
	}
	l.t.Logf("events: %q", counts)
}
