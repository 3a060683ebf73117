package scheduler_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

var errDatabase = errors.New("database is down")

func TestPlanIsLoadedOnceForManyCallers(t *testing.T) {
	var loads atomic.Int64
	cfg := scheduler.Config{Plan: func(context.Context, string) (scheduler.Plan, error) {
		loads.Add(1)
		<-time.After(time.Second)
		return scheduler.Plan{}, nil
	}}
	inBubble(t, cfg, func(t *testing.T, r *rig) {
		quitter, quit := context.WithCancel(t.Context())
		first := r.begin(quitter, call("a"))
		var others []<-chan outcome
		for range 20 {
			others = append(others, r.begin(t.Context(), call("a")))
		}
		quit()
		assert.ErrorIs(t, (<-first).err, context.Canceled)
		for _, other := range others {
			require.NoError(t, (<-other).err)
		}
		r.complete(call("a"))
		assert.EqualValues(t, 1, loads.Load())
	})
}

func TestFailedLoadNeverMeansUncapped(t *testing.T) {
	for name, broken := range map[string]func(context.Context) (scheduler.Plan, error){
		"error":   func(context.Context) (scheduler.Plan, error) { return scheduler.Plan{}, errDatabase },
		"panic":   func(context.Context) (scheduler.Plan, error) { panic("boom") },
		"invalid": func(context.Context) (scheduler.Plan, error) { return scheduler.Plan{Timeout: -1}, nil },
		"hang":    func(ctx context.Context) (scheduler.Plan, error) { <-ctx.Done(); return scheduler.Plan{}, ctx.Err() },
	} {
		t.Run(name, func(t *testing.T) {
			var down atomic.Bool
			cfg := scheduler.Config{Plan: func(ctx context.Context, _ string) (scheduler.Plan, error) {
				if down.Load() {
					return broken(ctx)
				}
				return capped(2 * dime), nil
			}}
			inBubble(t, cfg, func(t *testing.T, r *rig) {
				r.complete(call("known"))
				down.Store(true)
				pass(time.Hour)

				start := time.Now()
				r.complete(call("known"))
				r.refused(call("known"), scheduler.ErrBudgetExceeded)
				assert.Less(t, time.Since(start), 300*time.Millisecond)
				r.refused(call("new"), scheduler.ErrNoPlan)
				synctest.Wait()
				assert.Len(t, r.heard(scheduler.EventPlanFailed), 2)
				assert.Error(t, r.Reload(t.Context(), "known"))

				down.Store(false)
				r.complete(call("new"))
			})
		})
	}
}

func TestSlowPlanHoldsUpNoOtherTenant(t *testing.T) {
	cfg := scheduler.Config{Plan: func(ctx context.Context, tenant string) (scheduler.Plan, error) {
		if tenant == "slow" {
			<-ctx.Done()
		}
		return scheduler.Plan{}, ctx.Err()
	}}
	inBubble(t, cfg, func(t *testing.T, r *rig) {
		start := time.Now()
		slow := r.begin(t.Context(), call("slow"))
		r.complete(call("quick"))
		assert.Zero(t, time.Since(start))
		requireRefusal(t, (<-slow).err, scheduler.ErrNoPlan)
	})
}

func TestChangedPlanTakesEffectWithinItsTTL(t *testing.T) {
	var limit atomic.Int64
	cfg := scheduler.Config{Plan: func(context.Context, string) (scheduler.Plan, error) {
		return capped(spendcap.Money(limit.Load()) * dime), nil
	}}
	inBubble(t, cfg, func(t *testing.T, r *rig) {
		limit.Store(3)
		q := r.newJobs()
		q.add(4, batch("waiting"))
		require.Len(t, q.run(4), 3)
		for range 3 {
			r.complete(call("calling"))
		}

		limit.Store(4)
		r.refused(call("calling"), scheduler.ErrBudgetExceeded)
		pass(time.Minute)
		assert.Len(t, q.run(4), 1)
		r.complete(call("calling"))

		limit.Store(5)
		r.ReloadAll()
		r.complete(call("calling"))
		r.refused(call("calling"), scheduler.ErrBudgetExceeded)
	})
}

func TestReloadDoesNotTrustALoadThatBeganEarlier(t *testing.T) {
	var weight atomic.Int64
	cfg := scheduler.Config{Plan: func(context.Context, string) (scheduler.Plan, error) {
		plan := scheduler.Plan{Weight: float64(weight.Load())}
		<-time.After(time.Second)
		return plan, nil
	}}
	inBubble(t, cfg, func(t *testing.T, r *rig) {
		r.begin(t.Context(), call("a"))
		weight.Store(7)
		require.NoError(t, r.Reload(t.Context(), "a"))
		assert.InDelta(t, 7, r.tenant("a").Weight, 0)
	})
}

func TestPlanInJSON(t *testing.T) {
	const text = `{"weight":2,"limits":{"requests_per_minute":60},"budgets":[{"cap":"12.50","period":"month"}],"timeout":"1m30s"}`
	want := scheduler.Plan{
		Weight: 2, Limits: admission.Limits{RequestsPerMinute: 60}, Timeout: 90 * time.Second,
		Budgets: []spendcap.Budget{{Cap: 1250 * spendcap.Cent, Period: spendcap.Month}},
	}
	var plan scheduler.Plan
	require.NoError(t, json.Unmarshal([]byte(text), &plan))
	assert.Equal(t, want, plan)
	written, err := json.Marshal(plan)
	require.NoError(t, err)
	assert.JSONEq(t, text, string(written))

	for bad, named := range map[string]string{
		`{"wieght":2}`:                       "wieght",
		`{"limits":{"rpm":2}}`:               "rpm",
		`{"budgets":[{"cap":"1","per":""}]}`: "per",
		`{"budgets":[{"cap":"-1"}]}`:         "Budgets[0]",
		`{"timeout":"soon"}`:                 "timeout",
		`{"max_wait":60}`:                    "max_wait",
		`null`:                               "null",
	} {
		assert.ErrorContains(t, json.Unmarshal([]byte(bad), &plan), named)
		assert.Equal(t, want, plan)
	}
}

func TestEditingOneTenantsPlanLeavesAnEqualOneAlone(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	tier := func() scheduler.Plan {
		return scheduler.Plan{Budgets: []spendcap.Budget{{Cap: dime, AlertAt: []float64{0.5}}}}
	}
	r.setPlan("a", tier())
	r.setPlan("b", tier())
	r.complete(call("b"))

	raised, err := r.Plan(t.Context(), "a")
	require.NoError(t, err)
	raised.Budgets[0].Cap, raised.Budgets[0].AlertAt[0] = spendcap.Dollar, 0.9
	r.setPlan("a", raised)

	r.refused(call("b"), scheduler.ErrBudgetExceeded)
	other, err := r.Plan(t.Context(), "b")
	require.NoError(t, err)
	assert.Equal(t, tier(), other)
}

func TestHungPlanFunctionFailsAtItsTimeoutAndIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hangs atomic.Bool
		var weight atomic.Int64
		release := make(chan struct{})
		defer close(release)
		r := newRig(t, scheduler.Config{Plan: func(context.Context, string) (scheduler.Plan, error) {
			if hangs.Swap(false) {
				<-release
			}
			return scheduler.Plan{Weight: float64(weight.Add(1))}, nil
		}})

		hangs.Store(true)
		start := time.Now()
		r.refused(call("a"), scheduler.ErrNoPlan)
		assert.Equal(t, 5*time.Second, time.Since(start))
		synctest.Wait()
		require.Len(t, r.heard(scheduler.EventPlanFailed), 1)
		require.ErrorIs(t, r.heard(scheduler.EventPlanFailed)[0].Err, context.DeadlineExceeded)
		r.complete(call("a"))

		// A plan that has been loaded goes stale no longer than that either.
		hangs.Store(true)
		pass(time.Minute)
		r.complete(call("a"))
		pass(time.Minute)
		assert.Len(t, r.heard(scheduler.EventPlanFailed), 2)
		assert.InDelta(t, 2, r.tenant("a").Weight, 0)
	})
}

func TestHungPlanLoadsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hung atomic.Int64
		release := make(chan struct{})
		defer close(release)
		r := newRig(t, scheduler.Config{Plan: func(_ context.Context, tenant string) (scheduler.Plan, error) {
			if tenant == "stuck" {
				hung.Add(1)
				<-release
			}
			return scheduler.Plan{}, nil
		}})
		for start := time.Now(); time.Since(start) < time.Hour; pass(time.Second) {
			r.refused(call("stuck"), scheduler.ErrNoPlan)
		}
		assert.InDelta(t, 13, hung.Load(), 3)
		r.complete(call("other"))
	})
}

func TestReloadAllLeavesTheDatabaseToThoseWhoWait(t *testing.T) {
	const backlogged, query = 3000, 50 * time.Millisecond
	synctest.Test(t, func(t *testing.T) {
		var slow atomic.Bool
		var reloaded atomic.Int64
		connections := make(chan struct{}, 20)
		r := newRig(t, scheduler.Config{PlanTTL: time.Hour, Plan: func(ctx context.Context, _ string) (scheduler.Plan, error) {
			if !slow.Load() {
				return scheduler.Plan{}, nil
			}
			select {
			case connections <- struct{}{}:
			case <-ctx.Done():
				return scheduler.Plan{}, ctx.Err()
			}
			<-time.After(query)
			<-connections
			reloaded.Add(1)
			return scheduler.Plan{Weight: 2}, nil
		}})
		q := r.newJobs()
		for i := range backlogged {
			q.add(1, batch(fmt.Sprint("tenant-", i)))
		}
		slow.Store(true)
		r.ReloadAll()
		synctest.Wait()

		for _, tenant := range []string{"new", fmt.Sprint("tenant-", backlogged-1)} {
			start := time.Now()
			plan, err := r.Plan(t.Context(), tenant)
			require.NoError(t, err)
			assert.InDelta(t, 2, plan.Weight, 0)
			assert.LessOrEqual(t, time.Since(start), query)
		}
		pass(time.Minute)
		assert.EqualValues(t, backlogged+1, reloaded.Load())
		assert.Empty(t, r.heard(scheduler.EventPlanFailed))
	})
}

func TestHungPlanLoadsOfOthersRefuseNoHealthyTenant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		r := newRig(t, scheduler.Config{Plan: func(_ context.Context, tenant string) (scheduler.Plan, error) {
			if tenant != "healthy" {
				<-release
			}
			return scheduler.Plan{}, nil
		}})
		for i := range 512 {
			r.begin(t.Context(), call(fmt.Sprint("stuck-", i)))
		}
		pass(time.Hour)

		r.begin(t.Context(), call("stuck-0"))
		r.begin(t.Context(), call("stuck-1"))
		r.complete(call("healthy"))
	})
}

func TestSlowRefreshesOfOthersDelayNoPlanPastItsTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var changed atomic.Bool
		var limit atomic.Int64
		r := newRig(t, scheduler.Config{Plan: func(ctx context.Context, tenant string) (scheduler.Plan, error) {
			switch {
			case !changed.Load() || tenant == "new":
				return scheduler.Plan{}, nil
			case tenant == "healthy":
				return capped(spendcap.Money(limit.Load()) * dime), nil
			}
			<-ctx.Done()
			return scheduler.Plan{}, ctx.Err()
		}})
		slow, q := r.newJobs(), r.newJobs()
		for i := range 1000 {
			slow.add(1, batch(fmt.Sprint("slow-", i)))
		}
		pass(time.Second)
		q.add(10, batch("healthy"))
		changed.Store(true)
		// Until they have failed once, nothing tells the slow tenants from this one.
		pass(time.Minute + 10*time.Second)
		assert.Empty(t, q.run(1))
		r.complete(call("new"))

		for range 5 {
			limit.Add(1)
			pass(time.Minute)
			assert.Len(t, q.run(10), 1)
		}
	})
}

func TestCloseWaitsForTheReportOfAFailedPlan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		defer pass(time.Minute)
		var heard atomic.Bool
		r := newRig(t, scheduler.Config{
			Plan: func(context.Context, string) (scheduler.Plan, error) { return scheduler.Plan{}, errors.New("no row") },
			OnEvent: func(_ context.Context, e scheduler.Event) {
				if e.Kind == scheduler.EventPlanFailed {
					<-time.After(time.Millisecond)
					heard.Store(true)
				}
			},
		})
		r.refused(call("a"), scheduler.ErrNoPlan)
		require.NoError(t, r.Close(t.Context()))
		assert.True(t, heard.Load())
	})
}
