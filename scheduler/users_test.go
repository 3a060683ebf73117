package scheduler_test

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

func by(user string, c scheduler.Call) scheduler.Call {
	c.User = user
	return c
}

func within(amount spendcap.Money, c scheduler.Call) scheduler.Call {
	c.Budgets = []spendcap.Budget{{Cap: amount, Period: spendcap.Lifetime, Shared: "run-1", ForgetAfter: time.Hour}}
	return c
}

// addAs queues jobs whose value is their user.
func (q *jobs) addAs(n int, c scheduler.Call) {
	q.t.Helper()
	for range n {
		require.NoError(q.t, q.Enqueue(q.t.Context(), c, c.User))
	}
}

func withAndWithoutStore(t *testing.T, test func(*testing.T, *rig)) {
	t.Run("memory", func(t *testing.T) { inBubble(t, scheduler.Config{}, test) })
	t.Run("store", func(t *testing.T) {
		inBubble(t, scheduler.Config{Stores: scheduler.Stores{Budgets: spendcap.NewMemoryStore(nil)}}, test)
	})
}

func TestTenantsShareByWeightWhateverTheirUsers(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	r.plans["firm"] = scheduler.Plan{Weight: 10}
	q := r.newJobs()
	for i := range 50 {
		q.add(10, by(fmt.Sprint(i), call("free")))
	}
	q.add(500, by("boss", call("firm")))
	assert.InDelta(t, 20, count(q.run(220))["free"], 1)
}

func TestFiveJobsPassAColleaguesImportOnAnyNumberOfRoutes(t *testing.T) {
	for _, routes := range []int{1, 40} {
		r := onMock(t, scheduler.Config{})
		r.plans["a"] = scheduler.Plan{MaxQueued: 200}
		q := r.newJobs()
		for i := range routes {
			c := by("ann", call("a"))
			c.Route = fmt.Sprint(i)
			q.addAs(200/routes, c)
		}
		require.ErrorIs(t, q.Enqueue(t.Context(), by("ann", call("a")), ""), scheduler.ErrQueueFull)
		bob := by("bob", call("a"))
		bob.Route = "0"
		q.addAs(5, bob)
		assert.Equal(t, 5, count(q.run(11))["bob"], "%d routes", routes)
		assert.NotEmpty(t, r.lastRecord().User)
		q.addAs(200, bob)
	}
}

func TestUsersLimitHoldsBackNoColleague(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, r *rig) {
		r.plans["a"] = scheduler.Plan{UserLimits: admission.Limits{RequestsPerMinute: 6}}
		q := r.newJobs()
		q.addAs(300, by("ann", call("a")))
		assert.Len(t, q.run(300), 6)
		q.addAs(3, by("bob", call("a")))
		q.addAs(20, call("a"))
		assert.Equal(t, map[string]int{"bob": 3, "": 20}, count(q.run(300)))
		assert.Equal(t, scheduler.ReasonTenantLimit, r.tenant("a").WaitingFor)

		no := r.refused(by("ann", call("a")), scheduler.ErrTenantLimit)
		assert.Contains(t, no.Error(), `user "ann"`)
		r.complete(by("ann", call("b")))
		for range 12 {
			pass(10 * time.Second)
			assert.Len(t, q.run(300), 1)
		}
		assert.Len(t, r.heard(scheduler.EventDelayed), 1)

		r.setPlan("a", scheduler.Plan{})
		pass(time.Millisecond)
		assert.Len(t, q.run(100), 100)
		r.setPlan("a", scheduler.Plan{UserLimits: admission.Limits{RequestsPerMinute: 1}})
		q.run(300)
		pass(time.Hour)
		require.NotEmpty(t, q.drops())
		assert.Zero(t, r.tenant("a").Queued)
	})
}

func TestTenantsRefusalReturnsTheUsersAllowance(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	r.plans["a"] = scheduler.Plan{Limits: admission.Limits{InFlight: 1}, UserLimits: admission.Limits{RequestsPerMinute: 1}}
	p := r.acquire(call("a"))
	r.refused(by("ann", call("a")), admission.ErrInFlight)
	p.Cancel()
	r.complete(by("ann", call("a")))
	r.plans["\x1fuser:1:a/ann"] = scheduler.Plan{Limits: admission.Limits{RequestsPerMinute: 1}}
	r.complete(call("\x1fuser:1:a/ann"))
}

func TestUsersSlotIsHandedOnAtOnceAndInOrder(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, r *rig) {
		r.plans["a"] = scheduler.Plan{UserLimits: admission.Limits{InFlight: 1}}
		p, began := r.acquire(by("ann", batch("a"))), time.Now()
		ctx, cancel := context.WithCancel(t.Context())
		leaver := r.begin(ctx, by("ann", batch("a")))
		var waiting []<-chan outcome
		for range 5 {
			waiting = append(waiting, r.begin(t.Context(), by("ann", batch("a"))))
		}
		cancel()
		require.ErrorIs(t, (<-leaver).err, context.Canceled)
		for _, w := range waiting {
			pass(time.Millisecond)
			require.NoError(t, p.Done(nil))
			next := <-w
			require.NoError(t, next.err)
			p = next.permit
		}
		p.Cancel()
		assert.Equal(t, 5*time.Millisecond, time.Since(began))
	})
}

func TestRunsBudgetHoldsUnderRacingCallsAndStopsNoOtherWork(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, r *rig) {
		var wg sync.WaitGroup
		for i := range 40 {
			wg.Go(func() {
				err := r.Do(t.Context(), within(5*dime, call([]string{"a", "b"}[i%2])), func(context.Context, *scheduler.Permit) error { return nil })
				assert.True(t, err == nil || errors.Is(err, scheduler.ErrBudgetExceeded), err)
			})
		}
		wg.Wait()
		assert.Equal(t, [2]spendcap.Money{5 * dime, 5 * dime}, [2]spendcap.Money{r.spent("a"), r.spent("b")})
		balances, err := r.Balances(t.Context(), "a", within(5*dime, call("a")).Budgets...)
		require.NoError(t, err)
		assert.Equal(t, 5*dime, balances[0].Spent)

		q := r.newJobs()
		daily := by("daily", call("c"))
		daily.Budgets, daily.MaxWait = []spendcap.Budget{{Cap: dime, Shared: "ann"}}, 25*time.Hour
		q.addAs(2, daily)
		q.addAs(4, by("run", within(2*dime, call("c"))))
		q.addAs(6, by("other", call("c")))
		assert.Equal(t, map[string]int{"daily": 1, "run": 2, "other": 6}, count(q.run(20)))
		pass(24 * time.Hour)
		assert.Equal(t, []string{"daily"}, q.run(20))
		require.Len(t, q.drops(), 2)
		require.ErrorIs(t, q.drops()[0], scheduler.ErrBudgetExceeded)

		unpriced := within(dime, call("d"))
		unpriced.Model = "unknown"
		r.refused(unpriced, scheduler.ErrUnpriced)
	})
}

func TestJobsWaitForATopUpOfCredit(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, r *rig) {
		credit := func(amount spendcap.Money) scheduler.Plan {
			return scheduler.Plan{Markup: 1.2, Budgets: []spendcap.Budget{{Cap: amount, Period: spendcap.Lifetime, Shared: "credit/a"}}}
		}
		r.plans["a"] = credit(3 * dime)
		q := r.newJobs()
		q.add(5, call("a"))
		assert.Len(t, q.run(5), 2)
		assert.Equal(t, [2]spendcap.Money{12 * spendcap.Cent, dime}, [2]spendcap.Money{r.lastRecord().Cost, r.lastRecord().ProviderCost})
		r.setPlan("a", credit(6*dime))
		assert.Len(t, q.run(5), 3)
	})
}

func TestOnlyACallOnTheTenantsOwnKeyIsFree(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	r.plans["a"] = scheduler.Plan{OwnKeyFree: true, Budgets: []spendcap.Budget{{Cap: dime}}}
	own := call("a")
	own.OwnKey, own.Fallbacks = true, []scheduler.Target{{Route: "ours"}}
	require.NoError(t, r.Do(t.Context(), own, func(_ context.Context, p *scheduler.Permit) error {
		if p.Route() != "ours" {
			return &scheduler.Failure{Status: 402}
		}
		return nil
	}))
	assert.Equal(t, dime, r.lastRecord().Cost)
	own.Route, own.Fallbacks = "theirs", nil
	r.complete(own)
	assert.Equal(t, [2]spendcap.Money{0, dime}, [2]spendcap.Money{r.lastRecord().Cost, r.lastRecord().ProviderCost})
}

func TestStoreThatLacksLifetimesAdmitsNothingUncapped(t *testing.T) {
	r := onMock(t, scheduler.Config{Stores: scheduler.Stores{FailOpen: true, Budgets: struct{ spendcap.Store }{spendcap.NewMemoryStore(nil)}}})
	no := r.refused(within(dime, call("a")), errors.ErrUnsupported)
	assert.Contains(t, no.Error(), "lifetime budgets")
	require.ErrorContains(t, r.Adjust(t.Context(), spendcap.Adjustment{Tenant: "a", Amount: 1, ID: "x"}), "adjustments with an ID")
	_, err := r.Totals(t.Context(), spendcap.Query{Tenant: "a", User: "ann"})
	require.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestInteractiveCallWaitsForItsRateLimitAheadOfBatchWork(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, r *rig) {
		r.plans["a"] = scheduler.Plan{Limits: admission.Limits{TokensPerMinute: 6000}}
		for range 6 {
			r.complete(call("a"))
		}
		assert.Equal(t, 10*time.Millisecond, r.tenant("a").LimitedFor)
		q, small := r.newJobs(), call("a")
		small.Input = 0
		q.add(500, small)
		go func() { _ = q.Work(t.Context(), func(context.Context, string, *scheduler.Permit) error { return nil }) }()

		patient, began := call("a"), time.Now()
		patient.WaitForLimit = true
		r.refused(patient, scheduler.ErrTenantLimit)
		patient.MaxWait = 15 * time.Second
		r.complete(patient)
		assert.Equal(t, 10*time.Second, time.Since(began))
		pass(5 * time.Second)
		assert.Equal(t, 495, r.tenant("a").Queued)
	})
}

func TestReplySaysWhatRefused(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	r.plans["a"] = scheduler.Plan{UserLimits: admission.Limits{RequestsPerMinute: 1}}
	r.plans["b"] = scheduler.Plan{Budgets: []spendcap.Budget{{Cap: 1, Shared: "secret"}}}
	r.complete(by("ann", call("a")))
	for want, c := range map[string]scheduler.Call{
		`"limit":{"name":"requests_per_minute","scope":"user","value":1}`:             by("ann", call("a")),
		`"message":"user's rate limit reached"`:                                       by("ann", call("a")),
		`"budget":{"name":"run-1","scope":"tenant","period":"lifetime","cap":"0.01"}`: within(spendcap.Cent, call("a")),
		`"budget":{"scope":"shared","period":"day"}`:                                  call("b"),
	} {
		_, err := r.Acquire(t.Context(), c)
		w := httptest.NewRecorder()
		require.True(t, scheduler.WriteRefusal(w, err))
		assert.Contains(t, w.Body.String(), want)
	}
}

func TestBadUserOrBudgetNamesTheField(t *testing.T) {
	for want, c := range map[string]scheduler.Call{
		"Call.User is 257":   {User: strings.Repeat("u", 257)},
		"Budgets[0].Shared":  {Budgets: []spendcap.Budget{{Cap: 1}}},
		"Budgets has 9":      {Budgets: make([]spendcap.Budget, 9)},
		"Budget.StartDay":    {Budgets: []spendcap.Budget{{Shared: "x", StartDay: 5}}},
		"Budget.ForgetAfter": {Budgets: []spendcap.Budget{{Shared: "x", ForgetAfter: 5}}},
	} {
		c.Tenant = "a"
		assert.ErrorContains(t, c.Validate(), want)
	}
}

func TestSlotTimeIsSharedEquallyByACostFunction(t *testing.T) {
	cfg := scheduler.Config{MaxInFlight: 10, Reserve: scheduler.NoReserve, TurnCost: func(turn scheduler.Turn) int64 { return int64(turn.Duration) }}
	for name, workers := range map[string]int{"slots are scarce": 20, "workers are scarce": 8} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, cfg, func(t *testing.T, r *rig) {
				lasts := map[string]time.Duration{"slow": time.Minute, "quick": time.Second}
				q := r.newJobs()
				q.add(200, call("slow"))
				q.add(7000, call("quick"))
				ctx, cancel := context.WithTimeout(t.Context(), 20*time.Minute)
				defer cancel()
				var wg sync.WaitGroup
				for range workers {
					wg.Go(func() {
						_ = q.Work(ctx, func(_ context.Context, tenant string, _ *scheduler.Permit) error {
							<-time.After(lasts[tenant])
							return nil
						})
					})
				}
				wg.Wait()
				used := map[string]float64{}
				for _, record := range r.records {
					used[record.Tenant] += record.Duration.Seconds()
				}
				share := used["slow"] / (used["slow"] + used["quick"])
				t.Logf("the slow tenant had %.3f", share)
				assert.InDelta(t, 0.5, share, 0.025)
			})
		})
	}
}

func TestBrokenCostFunctionFallsBackToTokens(t *testing.T) {
	for _, broken := range []func(scheduler.Turn) int64{
		func(scheduler.Turn) int64 { panic("oops") }, func(turn scheduler.Turn) int64 { return -int64(turn.Cost) },
	} {
		r := onMock(t, scheduler.Config{TurnCost: broken})
		q, small := r.newJobs(), call("small")
		small.Input = 0
		q.add(200, small)
		q.add(200, call("large"))
		assert.InDelta(t, 10, count(q.run(110))["large"], 1)
		assert.Len(t, r.heard(scheduler.EventTurnCostFailed), 110)
	}
}

func TestRunawayLoopNeverGetsAFreshBudget(t *testing.T) {
	for _, c := range []scheduler.Call{within(dime, call("a")), within(dime, batch("a"))} {
		withAndWithoutStore(t, func(t *testing.T, r *rig) {
			r.complete(c)
			for range 200 {
				pass(40 * time.Minute)
				r.refused(c, scheduler.ErrBudgetExceeded)
			}
			assert.Len(t, r.records, 1)
		})
	}
}
