package tenant_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/breaker"
	"github.com/llmsched/llmsched/internal/gate"
	"github.com/llmsched/llmsched/internal/task"
	"github.com/llmsched/llmsched/internal/tenant"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/internal/timer"
	"github.com/llmsched/llmsched/spendcap"
)

// loop is a clock that wakes nobody, so a test decides when alarms ring.
type loop struct{ *clock.Mock }

func (loop) WakeAfter(time.Duration, func()) {}

// rig is a Table with one tenant, whose every token costs a dollar.
type rig struct {
	*tenant.Tenant
	t     *testing.T
	table *tenant.Table
	clock loop
	timer *timer.Timer
	woken int
	lapse int
}

func newRig(t *testing.T, plan tenant.Plan) *rig {
	t.Helper()
	r := &rig{t: t, clock: loop{clock.NewMock()}}
	r.timer = timer.New(r.clock)
	var err error
	r.table, err = tenant.NewTable(tenant.Config{
		Timer: r.timer, Tasks: task.New(true, func() {}), PlanTTL: time.Minute, PlanTimeout: time.Second, MaxTenants: 1, MaxWaiting: 100,
		Breaker: breaker.TenantConfig{Clock: r.clock}, Ceilings: admission.Config{Clock: r.clock},
		Ledger: spendcap.Config{Clock: r.clock, Prices: spendcap.Prices{"m": {Input: 1e6 * spendcap.Dollar}}},
		Plan:   func(context.Context, string) (*tenant.Plan, error) { return &plan, nil },
	})
	require.NoError(t, err)
	r.Tenant, err = r.table.Begin("a", 0)
	require.NoError(t, err)
	_, err = r.AwaitPlan(t.Context(), 0)
	require.NoError(t, err)
	return r
}

func (r *rig) Wake(string)            { r.woken++ }
func (r *rig) Lapse(timeline.Instant) { r.lapse++ }
func (r *rig) User() string           { return "" }
func (r *rig) IsBatch() bool          { return true }
func (r *rig) Reweigh()               {}

func (r *rig) admit(tokens int64) (*tenant.Hold, *tenant.Refusal) {
	hold := new(tenant.Hold)
	err := r.Admit(r.t.Context(), &tenant.Claim{Model: "m", Batch: true, Estimate: spendcap.Usage{Input: tokens}}, hold)
	refusal, ok := errors.AsType[*tenant.Refusal](err)
	require.Equal(r.t, err != nil, ok, err)
	return hold, refusal
}

func (r *rig) wait() *tenant.Waiter {
	w := new(tenant.Waiter)
	require.NoError(r.t, r.Join(w, r))
	r.Queue(0)
	return w
}

func TestHoldIsTakenWholeOrNotAtAll(t *testing.T) {
	r := newRig(t, tenant.Plan{Limits: admission.Limits{RequestsPerMinute: 1}, Budgets: []spendcap.Budget{{Cap: spendcap.Dollar}}})
	_, no := r.admit(2)
	assert.Equal(t, tenant.Budget, no.Reason)
	hold, no := r.admit(1)
	require.Nil(t, no, "the refused call kept its request")
	_, no = r.admit(1)
	assert.Equal(t, tenant.RateLimited, no.Reason)
	hold.Cancel(t.Context())
	_, no = r.admit(1)
	assert.Nil(t, no)
}

func TestReleaseWakesATenantThatWasHeldBack(t *testing.T) {
	r := newRig(t, tenant.Plan{Limits: admission.Limits{InFlight: 1}})
	w := r.wait()
	running, _ := r.admit(1)
	_, no := r.admit(1)
	assert.True(t, r.HoldBack(w, no, 0))
	assert.Equal(t, gate.Shut, r.Gate().Ask(r))
	running.Cancel(t.Context())
	assert.Equal(t, 1, r.woken)
	assert.Equal(t, gate.Open, r.Gate().Ask(r))
}

func TestReleaseBetweenARefusalAndTheParkIsNotLost(t *testing.T) {
	r := newRig(t, tenant.Plan{Limits: admission.Limits{InFlight: 1}})
	w := r.wait()
	running, _ := r.admit(1)
	_, no := r.admit(1)
	running.Cancel(t.Context())
	assert.False(t, r.HoldBack(w, no, 0))
	assert.Equal(t, gate.Open, r.Gate().Ask(r))
}

func TestTenantWithOneSlotHasOneJobCheckedAtATime(t *testing.T) {
	r := newRig(t, tenant.Plan{Limits: admission.Limits{InFlight: 1}})
	r.wait()
	r.Gate().Enter()
	assert.Equal(t, gate.Busy, r.Gate().Ask(r))
}

func TestLeaseLapsesUnlessItHasEnded(t *testing.T) {
	r := newRig(t, tenant.Plan{})
	var ended, left tenant.Lease
	r.StartLease(&ended, r, timeline.Instant(time.Second))
	r.StartLease(&left, r, timeline.Instant(time.Minute))
	r.EndLease(&ended)
	for want, step := range []time.Duration{59 * time.Second, time.Second} {
		r.clock.Add(step)
		r.timer.Drain()
		assert.Equal(t, want, r.lapse)
	}
}

func TestOnlyAnIdleTenantMakesRoomForANewOne(t *testing.T) {
	r, later := newRig(t, tenant.Plan{}), timeline.Instant(time.Hour)
	_, err := r.table.Begin("b", later)
	require.Error(t, err)
	r.End(0)
	_, err = r.table.Begin("b", later)
	require.NoError(t, err)
	assert.Nil(t, r.table.Get("a"))
}
