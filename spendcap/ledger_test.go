package spendcap_test

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/llmsched/llmsched/spendcap"
)

func TestDailyCapRunsAlertsBlocksAndResets(t *testing.T) {
	bothWays(t, func(r *rig) {
		budget := spendcap.Budget{Cap: 50 * dollar}
		for tenant, spent := range map[string]spendcap.Money{"low": 1250 * cent, "near": 4890 * cent, "over": 5210 * cent} {
			r.settle(r.admit(callOf(tenant, cent, budget)), spent)
		}
		r.spend(callOf("low", cent, budget))
		r.spend(callOf("near", cent, budget))
		refusal := r.overCap(callOf("over", cent, budget))
		r.EqualError(&refusal, `spendcap: tenant "over": quota exceeded: day budget of 50.00 has 52.10 spent and 0.00 held, and the call needs 0.01`)
		r.Equal(12*time.Hour, refusal.RetryAfter)
		midnight := wednesday.Add(12 * time.Hour)
		r.ElementsMatch([]spendcap.Alert{
			{Tenant: "near", Budget: budget, Threshold: 0.9, Spent: 4890 * cent, Resets: midnight},
			{Tenant: "over", Budget: budget, Threshold: 0.9, Spent: 5210 * cent, Resets: midnight},
		}, r.alerts)

		r.pass(12*time.Hour - 1)
		r.overCap(callOf("over", cent, budget))
		r.pass(1)
		r.spend(callOf("over", 45*dollar, budget))
		r.Len(r.alerts, 2, "exactly 90% is not above it")
		r.spend(callOf("over", cent, budget))
		r.Len(r.alerts, 3)
	})
}

func TestParallelCallsCannotOvershootACap(t *testing.T) {
	for calls, allowed := range map[int]spendcap.Money{50: 10, 1000: 100} {
		bothWays(t, func(r *rig) {
			var ran atomic.Int64
			var wg sync.WaitGroup
			for range calls {
				wg.Go(func() {
					if hold, err := r.Admit(r.ctx, callOf("a", 10*cent, spendcap.Budget{Cap: allowed * 10 * cent})); err == nil {
						cost, _ := hold.Settle(r.ctx, spendcap.Result{Usage: worth(10 * cent)})
						ran.Add(int64(cost / (10 * cent)))
					}
				})
			}
			wg.Wait()
			r.EqualValues(allowed, ran.Load())
			r.stands("a", allowed*10*cent, 0)
			r.Len(r.alerts, 1)
		})
	}
}

func TestNoPhantomHoldOrDoubleSettle(t *testing.T) {
	bothWays(t, func(r *rig) {
		var stale []spendcap.Hold
		for range 100 {
			hold := r.admit(callOf("a", dollar))
			r.NoError(hold.Cancel(r.ctx))
			stale = append(stale, hold)
		}
		hold := r.admit(callOf("a", dollar))
		for _, old := range append(stale, spendcap.Hold{}) {
			r.settle(old, dollar)
			r.NoError(old.Expire(r.ctx))
			r.NoError(old.Cancel(r.ctx))
		}
		r.stands("a", 0, dollar)
		r.settle(hold, 60*cent)
		r.settle(hold, 60*cent)
		r.NoError(hold.Cancel(r.ctx))
		r.stands("a", 60*cent, 0)
		r.Len(r.records, 1)
	})
}

func TestCallCrossesMidnight(t *testing.T) {
	bothWays(t, func(r *rig) {
		budget := spendcap.Budget{Cap: 10 * dollar}
		r.pass(12*time.Hour - 2*time.Second)
		hold := r.admit(callOf("a", 4*dollar, budget))
		r.pass(5 * time.Second)
		r.admit(callOf("a", 10*dollar, budget))
		r.settle(hold, dollar)
		r.Equal([]spendcap.Total{{Date: spendcap.DateOf(wednesday), Calls: 1, Usage: worth(dollar), Cost: dollar}},
			r.totals(spendcap.Query{Tenant: "a", By: spendcap.Grouping{Date: true}}))
		r.stands("a", 0, 10*dollar)
	})
}

func TestCapChangedInMidPeriod(t *testing.T) {
	bothWays(t, func(r *rig) {
		r.spend(callOf("a", 30*dollar))
		r.overCap(callOf("a", cent, spendcap.Budget{Cap: 20 * dollar}))
		r.Len(r.alerts, 1, "a new cap that is already passed alerts")
		r.Equal(30*dollar, r.balance("a", spendcap.Budget{Cap: 60 * dollar}).Left())
		r.spend(callOf("a", 30*dollar, spendcap.Budget{Cap: 60 * dollar}))
		r.Len(r.alerts, 2, "a raised cap alerts again")
	})
}

func TestNewWeekAndMonthCapsSeeTheirPeriodAndNoOther(t *testing.T) {
	bothWays(t, func(r *rig) {
		for range 26 { // 11 March to Sunday 5 April
			r.spend(callOf("a", dollar))
			r.pass(day)
		}
		r.spend(callOf("a", cent))
		r.Equal(cent, r.balance("a", spendcap.Budget{Period: spendcap.Week}).Spent)
		refusal := r.overCap(callOf("a", dollar, spendcap.Budget{Cap: 6 * dollar, Period: spendcap.Month}))
		r.Equal(5*dollar+cent, refusal.Spent)
		r.Equal(24*day+12*time.Hour, refusal.RetryAfter)
	}, func(c *spendcap.Config) { c.Retention = time.Hour })
}

func TestSharedBudgetCountsTheCallsThatNamedIt(t *testing.T) {
	bothWays(t, func(r *rig) {
		org, own := spendcap.Budget{Cap: 10 * dollar, Shared: "a"}, spendcap.Budget{Cap: 100 * dollar}
		r.spend(callOf("a", 50*dollar))
		r.spend(callOf("a", 6*dollar, own, org))
		refusal := r.overCap(callOf("b", 5*dollar, own, org))
		r.Equal(org, refusal.Budget)
		r.ErrorContains(&refusal, `shared day budget "a"`)
		r.stands("b", 0, 0)
		r.pass(day)
		r.Equal(6*dollar, r.balance("b", spendcap.Budget{Shared: "a", Period: spendcap.Week}).Spent)
	})
}

func TestRefusalSaysWhenToComeBack(t *testing.T) {
	bothWays(t, func(r *rig) {
		daily, weekly := spendcap.Budget{Cap: 10 * dollar}, spendcap.Budget{Cap: 11 * dollar, Period: spendcap.Week}
		r.spend(callOf("a", 4*dollar))
		r.admit(callOf("a", 5*dollar))
		refusal := r.overCap(callOf("a", 2*dollar, daily))
		r.Equal([]spendcap.Money{4 * dollar, 5 * dollar}, []spendcap.Money{refusal.Spent, refusal.Held})
		r.Equal(time.Second, refusal.RetryAfter)
		r.Equal(12*time.Hour, r.overCap(callOf("a", 7*dollar, weekly, daily)).RetryAfter)
		r.Equal(4*day+12*time.Hour, r.overCap(callOf("a", 8*dollar, daily, weekly)).RetryAfter)
		r.Zero(r.overCap(callOf("a", 11*dollar, daily, weekly)).RetryAfter)
		r.Zero(r.overCap(callOf("a", 11*dollar, weekly, daily)).RetryAfter)
		r.Zero(r.overCap(callOf("b", 0, spendcap.Budget{})).RetryAfter)
	})
}

func TestCheckIgnoresHoldsAndTakesNothing(t *testing.T) {
	bothWays(t, func(r *rig) {
		budget := spendcap.Budget{Cap: 10 * dollar}
		hold := r.admit(callOf("a", 10*dollar, budget))
		r.NoError(r.Check(r.ctx, callOf("a", 10*dollar, budget)))
		r.settle(hold, 9*dollar)
		r.ErrorIs(r.Check(r.ctx, callOf("a", 2*dollar, budget)), spendcap.ErrBudgetExceeded)
		r.ErrorIs(r.Check(r.ctx, spendcap.Call{Tenant: "a", Model: "new", Budgets: []spendcap.Budget{budget}}), spendcap.ErrUnpriced)
		r.NoError(r.Check(r.ctx, spendcap.Call{Tenant: "a", Model: "new"}))
		r.stands("a", 9*dollar, 0)
	})
}

func TestAlertOnlyBudgetFiresEachThresholdOnce(t *testing.T) {
	bothWays(t, func(r *rig) {
		watch := spendcap.Budget{Cap: 10 * dollar, AlertOnly: true, AlertAt: []float64{1.5, 0.29, 1, 0.29}}
		silent := spendcap.Budget{Cap: dollar, AlertOnly: true, AlertAt: []float64{}}
		r.spend(callOf("a", 290*cent, watch, silent))
		r.Empty(r.alerts)
		for range 5 {
			r.spend(callOf("a", 4*dollar, watch, watch, silent))
		}
		r.Len(r.alerts, 3)
		r.Equal([]float64{0.29, 1, 1.5}, []float64{r.alerts[0].Threshold, r.alerts[1].Threshold, r.alerts[2].Threshold})
	})
}

func TestUnpricedModelIsNeverSilentlyFree(t *testing.T) {
	call := callOf("a", dollar, spendcap.Budget{Cap: 10 * dollar})
	call.Model = "new"
	bothWays(t, func(r *rig) {
		r.Zero(r.refuse(call, spendcap.ErrUnpriced).RetryAfter)
		uncapped, forced := call, call
		uncapped.Budgets, forced.Force = nil, true
		r.spend(uncapped)
		r.spend(forced)
		r.True(r.records[0].Unpriced)
		r.Equal([]spendcap.Total{{Calls: 2, Unpriced: 2, Usage: worth(2 * dollar)}}, r.totals(spendcap.Query{Tenant: "a"}))
	})
	bothWays(t, func(r *rig) {
		r.spend(call)
		r.stands("a", 3*dollar, 0)
	}, func(c *spendcap.Config) { c.FallbackPrice = &spendcap.Price{Input: 3 * dollar} })
}

func TestMissingUsageIsNotReadAsZero(t *testing.T) {
	bothWays(t, func(r *rig) {
		cost, err := r.admit(callOf("a", dollar)).Settle(r.ctx, spendcap.Result{Estimated: true})
		r.NoError(err)
		r.Equal(dollar, cost)
		r.settle(r.admit(callOf("a", dollar)), 0)
		r.Equal([]spendcap.Total{{Calls: 2, Estimated: 1, Usage: worth(dollar), Cost: dollar}}, r.totals(spendcap.Query{Tenant: "a"}))
	})
}

func TestNonsenseUsageIsChargedTheEstimate(t *testing.T) {
	bothWays(t, func(r *rig) {
		_, err := r.admit(callOf("a", dollar)).Settle(r.ctx, spendcap.Result{Usage: spendcap.Usage{Output: -1}})
		r.ErrorContains(err, "Result.Usage.Output is negative")
		_, err = r.admit(callOf("a", dollar)).Settle(r.ctx, spendcap.Result{Usage: spendcap.Usage{Output: math.MaxInt64}})
		r.ErrorIs(err, spendcap.ErrOverflow)
		_, err = r.admit(callOf("a", dollar)).Settle(r.ctx, spendcap.Result{Usage: worth(cent), Outcome: spendcap.Adjusted})
		r.ErrorContains(err, "Result.Outcome")
		r.stands("a", 2*dollar+cent, 0)
	})
}

func TestOverflowOfATotalIsNoticed(t *testing.T) {
	bothWays(t, func(r *rig) {
		const huge = 5e9 * dollar
		hold := r.admit(callOf("a", huge))
		_, err := r.Admit(r.ctx, callOf("a", huge))
		r.ErrorIs(err, spendcap.ErrOverflow)
		r.settle(hold, huge)
		r.spend(callOf("b", huge))
		_, err = r.Totals(r.ctx, spendcap.Query{AllTenants: true})
		r.ErrorIs(err, spendcap.ErrOverflow)
		r.ErrorIs(r.Adjust(r.ctx, spendcap.Adjustment{Tenant: "a", Amount: huge}), spendcap.ErrOverflow)
		r.overCap(callOf("a", cent, spendcap.Budget{Cap: math.MaxInt64}))
	})
}

func TestExpiredHoldIsChargedUntilItEnds(t *testing.T) {
	bothWays(t, func(r *rig) {
		leased := callOf("a", 4*dollar)
		leased.Lease = time.Minute
		first, second := r.admit(leased), r.admit(callOf("a", 2*dollar))
		r.NoError(second.Expire(r.ctx))
		r.NoError(second.Expire(r.ctx))
		r.pass(time.Minute - 1)
		r.stands("a", 2*dollar, 4*dollar)
		r.pass(1)
		r.stands("a", 6*dollar, 0)
		r.settle(first, dollar)
		r.NoError(second.Cancel(r.ctx))
		r.Equal([]spendcap.Total{{Calls: 1, Usage: worth(dollar), Cost: dollar}}, r.totals(spendcap.Query{Tenant: "a"}))

		standing := map[string]spendcap.Money{}
		for _, record := range r.records {
			standing[record.ID] = record.Cost
		}
		r.True(r.records[0].Provisional)
		r.Equal(map[string]spendcap.Money{r.records[0].ID: 0, r.records[len(r.records)-2].ID: dollar}, standing)
	})
}

func TestRecordDescribesTheCallAsAdmitted(t *testing.T) {
	bothWays(t, func(r *rig) {
		call := callOf("a", dollar, spendcap.Budget{Cap: dollar, Shared: "org"})
		call.Route, call.Batch, call.Tags = "pool", true, map[string]string{"job": "import"}
		hold := r.admit(call)
		call.Tags["job"], call.Budgets[0].Shared = "changed", "changed"
		r.NoError(r.SetPrices(spendcap.Prices{"m": {Input: 9 * dollar}}))
		r.pass(time.Minute)
		usage := spendcap.Usage{Input: 1000, CacheRead: 2000, Output: 500}
		_, err := hold.Settle(r.ctx, spendcap.Result{Usage: usage, Wait: time.Second, Duration: time.Minute})
		r.NoError(err)
		r.Equal(spendcap.Record{
			ID: r.records[0].ID, Time: wednesday, Date: r.Today(), Tenant: "a", Model: "m", Route: "pool", Batch: true,
			Usage: usage, Rates: spendcap.Rates{Input: dollar, CacheRead: dollar, CacheWrite: dollar, Output: 2 * dollar},
			Cost: 4 * dollar / 1000, Wait: time.Second, Duration: time.Minute, Outcome: spendcap.Succeeded,
			Shared: []string{"org"}, Tags: map[string]string{"job": "import"},
		}, r.records[0])
		r.spend(callOf("b", dollar))
		r.stands("b", 9*dollar, 0)
		r.NotEqual(r.records[0].ID, r.records[1].ID)
	})
}

func TestOperatorCreditsAndCharges(t *testing.T) {
	bothWays(t, func(r *rig) {
		org := spendcap.Budget{Cap: 10 * dollar, Shared: "org"}
		r.NoError(r.Adjust(r.ctx, spendcap.Adjustment{Tenant: "a", Amount: 12 * dollar, Budgets: []spendcap.Budget{org}, Note: "images"}))
		r.Len(r.alerts, 1)
		r.overCap(callOf("b", cent, org))
		r.NoError(r.Adjust(r.ctx, spendcap.Adjustment{Tenant: "a", Amount: -5 * dollar, Budgets: []spendcap.Budget{org}}))
		r.spend(callOf("b", 3*dollar, org))
		r.Equal([]spendcap.Total{{Cost: 7 * dollar}}, r.totals(spendcap.Query{Tenant: "a"}))
		r.Equal("images", r.records[0].Note)
		r.ErrorContains(r.Adjust(r.ctx, spendcap.Adjustment{Tenant: "a"}), "Adjustment.Amount")
	})
}

func TestHookMayCallBackOrPanic(t *testing.T) {
	for _, stored := range []bool{false, true} {
		var r *rig
		r = newRig(t, stored, func(c *spendcap.Config) {
			c.OnAlert = func(ctx context.Context, a spendcap.Alert) {
				spent, _ := r.Spent(ctx, a.Tenant)
				panic(spent.String())
			}
		})
		r.spend(callOf("a", 95*cent))
		r.PanicsWithValue("0.95", func() { r.admit(callOf("a", cent, spendcap.Budget{Cap: dollar})) })
		r.stands("a", 95*cent, 0)
		r.PanicsWithValue("1.95", func() { r.spend(callOf("a", dollar, spendcap.Budget{Cap: 2 * dollar})) })
		r.stands("a", 195*cent, 0)
	}
}
