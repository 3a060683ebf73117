package scheduler_test

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

func TestParallelCallsCannotPassACap(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	r.setPlan("a", capped(spendcap.Dollar))
	var ran atomic.Int64
	var wg sync.WaitGroup
	for range 50 {
		wg.Go(func() {
			err := r.Do(t.Context(), call("a"), func(_ context.Context, p *scheduler.Permit) error {
				ran.Add(1)
				p.Report(standardUsage)
				return nil
			})
			if err != nil {
				assert.ErrorIs(t, err, scheduler.ErrBudgetExceeded)
			}
		})
	}
	wg.Wait()
	assert.EqualValues(t, 10, ran.Load())
	assert.Equal(t, spendcap.Dollar, r.spent("a"))
}

func TestCapAlertsOnceThenBlocksUntilMidnight(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	r.setPlan("a", capped(2*spendcap.Dollar))
	for range 20 {
		r.complete(call("a"))
	}
	require.Len(t, r.heard(scheduler.EventBudgetAlert), 1)

	refusal := r.refused(call("a"), scheduler.ErrBudgetExceeded)
	assert.Equal(t, "a", refusal.Tenant)
	assert.Equal(t, 12*time.Hour, refusal.RetryAfter)
	assert.EqualError(t, &refusal, `scheduler: tenant "a": quota exceeded; retry after 12h0m0s `+
		`(day budget of 2.00 has 2.00 spent and 0.00 held, and the call needs 0.10)`)
	var details *spendcap.Refusal
	require.ErrorAs(t, &refusal, &details)
	assert.Equal(t, 2*spendcap.Dollar, details.Spent)
	r.refused(batch("a"), scheduler.ErrBudgetExceeded)

	r.mock.Add(12 * time.Hour)
	r.complete(call("a"))
	assert.Equal(t, dime, r.spent("a"))
}

func TestWhatAnAttemptIsCharged(t *testing.T) {
	report := func(u spendcap.Usage) func(*scheduler.Permit) {
		return func(p *scheduler.Permit) { p.Report(u) }
	}
	observe := func(status int) func(*scheduler.Permit) {
		return func(p *scheduler.Permit) { p.Observe(status, nil) }
	}
	for name, test := range map[string]struct {
		during    func(*scheduler.Permit)
		err       error
		cost      spendcap.Money
		estimated bool
		outcome   spendcap.Outcome
	}{
		"reported":      {during: report(spendcap.Usage{Input: 100}), cost: spendcap.Cent, outcome: spendcap.Succeeded},
		"reported zero": {during: report(spendcap.Usage{}), outcome: spendcap.Succeeded},
		"unreported":    {cost: dime, estimated: true, outcome: spendcap.Succeeded},
		"last report stands": {during: func(p *scheduler.Permit) {
			p.Report(spendcap.Usage{Input: 5000})
			p.Report(spendcap.Usage{Input: 200})
		}, cost: 2 * spendcap.Cent, outcome: spendcap.Succeeded},
		"added up": {during: func(p *scheduler.Permit) {
			p.Add(spendcap.Usage{Input: 100}, true)
			p.Add(spendcap.Usage{Output: 200}, false)
		}, cost: 3 * spendcap.Cent, estimated: true, outcome: spendcap.Succeeded},
		"refused by the provider":  {err: &scheduler.Failure{Status: 400}, outcome: spendcap.Rejected},
		"refusal only observed":    {during: observe(500), err: errors.New("sdk"), outcome: spendcap.Rejected},
		"refusal with a nil error": {during: observe(400), outcome: spendcap.Rejected},
		"failed inside a 200":      {during: observe(200), err: &scheduler.Failure{Status: 529}, cost: dime, estimated: true, outcome: spendcap.Failed},
		"never connected":          {err: &net.OpError{Op: "dial", Err: errors.New("refused")}, outcome: spendcap.Failed},
		"cut off":                  {err: &net.OpError{Op: "read", Err: errors.New("reset")}, cost: dime, estimated: true, outcome: spendcap.Failed},
		"cancelled":                {err: context.Canceled, cost: dime, estimated: true, outcome: spendcap.Cancelled},
	} {
		t.Run(name, func(t *testing.T) {
			r := onMock(t, scheduler.Config{})
			p := r.acquire(call("a"))
			if test.during != nil {
				test.during(p)
			}
			require.NoError(t, p.Done(test.err))
			assert.Equal(t, test.cost, r.spent("a"))
			assert.Equal(t, test.estimated, r.lastRecord().Estimated)
			assert.Equal(t, test.outcome, r.lastRecord().Outcome)
		})
	}
}

func TestFirstOfDoneAndCancelWins(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	r.setPlan("a", capped(spendcap.Dollar))
	for range 100 {
		p := r.acquire(call("a"))
		p.Cancel()
		require.NoError(t, p.Done(nil))
	}
	p := r.acquire(call("a"))
	require.NoError(t, p.Done(nil))
	require.NoError(t, p.Done(nil))
	p.Cancel()

	balance := r.tenant("a").Budgets[0]
	assert.Equal(t, dime, balance.Spent)
	assert.Zero(t, balance.Held)
}

func TestNegativeUsageIsAnErrorAndChargesTheEstimate(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	p := r.acquire(call("a"))
	p.Report(spendcap.Usage{Output: -1})
	err := p.Done(nil)
	assert.ErrorIs(t, err, scheduler.ErrInvalidUsage)
	assert.ErrorContains(t, err, "Usage.Output")
	assert.Equal(t, dime, r.spent("a"))
}

func TestUnpricedModelIsNotFreeForACappedTenant(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	r.setPlan("a", capped(spendcap.Dollar))
	c := call("a")
	c.Model = "new"
	r.refused(c, scheduler.ErrUnpriced)

	require.NoError(t, r.SetPrices(spendcap.Prices{"new": prices["m"]}))
	r.complete(c)
	assert.Equal(t, dime, r.spent("a"))
}

func TestRefusalByALaterStepUndoesTheEarlierOnes(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	limits := admission.Limits{RequestsPerMinute: 2, InFlight: 1}
	r.setPlan("a", scheduler.Plan{Limits: limits, Budgets: []spendcap.Budget{{Cap: 0}}})
	for range 5 {
		r.refused(call("a"), scheduler.ErrBudgetExceeded)
	}
	r.setPlan("a", scheduler.Plan{Limits: limits, Budgets: []spendcap.Budget{{Cap: spendcap.Dollar}}})
	r.pause(5)
	for range 5 {
		r.refused(call("a"), scheduler.ErrRoutePaused)
	}
	assert.Zero(t, r.tenant("a").Budgets[0].Held)

	spare := call("a")
	spare.Model = "spare"
	r.complete(spare)
	r.complete(spare)
	assert.Equal(t, 30*time.Second, r.refused(spare, scheduler.ErrTenantLimit).RetryAfter)
}

func TestRealUsageCorrectsTheCeiling(t *testing.T) {
	for _, free := range []bool{false, true} {
		r := onMock(t, scheduler.Config{Routes: map[string]scheduler.Route{"m": {FreeCacheReads: free}}})
		r.setPlan("a", scheduler.Plan{Limits: admission.Limits{TokensPerMinute: 2000}})
		p := r.acquire(call("a"))
		p.Report(spendcap.Usage{Input: 10, CacheRead: 1500})
		require.NoError(t, p.Done(nil))
		if free {
			r.complete(call("a"))
		} else {
			r.refused(call("a"), scheduler.ErrTenantLimit)
		}
	}
}

func TestCreditFreesParkedJobs(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	r.setPlan("a", capped(2*dime))
	q := r.newJobs()
	q.add(3, batch("a"))
	require.Len(t, q.run(3), 2)

	require.NoError(t, r.Adjust(t.Context(), spendcap.Adjustment{Tenant: "a", Amount: -dime}))
	assert.Len(t, q.run(3), 1)
}

func TestTotalsByTagCountRefusalsWithoutRecords(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	r.setPlan("a", capped(dime))
	c := call("a")
	c.Tags = map[string]string{"feature": "search"}
	r.complete(c)
	r.refused(c, scheduler.ErrBudgetExceeded)

	totals, err := r.Totals(t.Context(), spendcap.Query{Tenant: "a"})
	require.NoError(t, err)
	assert.Equal(t, []spendcap.Total{{Calls: 1, Refused: 1, Usage: standardUsage, Cost: dime}}, totals)
	assert.Equal(t, c.Tags, r.lastRecord().Tags)
	assert.Len(t, r.records, 1)
}

func TestDeferredCancelChargesACallThatWasSent(t *testing.T) {
	used := spendcap.Usage{Input: 100, Output: 100}
	for name, c := range map[string]struct {
		before func(*scheduler.Permit)
		want   spendcap.Money
	}{
		"nothing":            {func(*scheduler.Permit) {}, 0},
		"a refusal":          {func(p *scheduler.Permit) { p.Observe(400, nil) }, 0},
		"a success":          {func(p *scheduler.Permit) { p.Observe(200, nil) }, dime},
		"a success's usage":  {func(p *scheduler.Permit) { p.Observe(200, nil); p.Report(used) }, 2 * spendcap.Cent},
		"usage and no reply": {func(p *scheduler.Permit) { p.Add(used, false) }, 2 * spendcap.Cent},
	} {
		r := onMock(t, scheduler.Config{MaxInFlight: 1})
		p := r.acquire(call("a"))
		c.before(p)
		p.Cancel()
		assert.Equal(t, c.want, r.spent("a"), name)
		r.complete(call("b"))
	}
}
