package scheduler_test

import (
	"context"
	"math"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

func TestSmallTenantDoesNotWaitForAnImport(t *testing.T) {
	q := onMock(t, scheduler.Config{}).newJobs()
	q.add(500, batch("big"))
	q.add(3, batch("small"))
	assert.Equal(t, []string{"big", "small", "big", "small", "big", "small", "big", "big"}, q.run(8))
}

func TestSharesFollowWeightsAndTokens(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	r.setPlan("gold", scheduler.Plan{Weight: 3})
	r.setPlan("odd", scheduler.Plan{Weight: math.NaN()})
	q := r.newJobs()
	q.add(1000, batch("gold"))
	q.add(1000, batch("odd"))
	q.add(2000, scheduler.Call{Tenant: "short", Model: "m", Input: 90, MaxOutput: 10})

	ran := count(q.run(1400))
	assert.InDelta(t, 300, ran["gold"], 2)
	assert.InDelta(t, 100, ran["odd"], 2)
	assert.InDelta(t, 1000, ran["short"], 10)
}

func TestWrongEstimatesBuyNothing(t *testing.T) {
	q := onMock(t, scheduler.Config{}).newJobs()
	for tenant, estimate := range map[string]int64{"low": 10, "right": 1000, "high": 20_000} {
		q.add(200, scheduler.Call{Tenant: tenant, Model: "m", Input: estimate, NoOutput: true})
	}
	ran := make(map[string]int)
	for range 300 {
		tenant, p, err := q.TryNext(t.Context())
		require.NoError(t, err)
		p.Report(standardUsage)
		require.NoError(t, p.Done(nil))
		ran[tenant]++
	}
	for tenant, n := range ran {
		assert.InDelta(t, 100, n, 2, tenant)
	}
}

func TestWeightChangesWhileJobsWait(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	q := r.newJobs()
	q.add(500, batch("a"))
	q.add(500, batch("b"))
	assert.Equal(t, 50, count(q.run(100))["a"])
	r.setPlan("a", scheduler.Plan{Weight: 4})
	assert.InDelta(t, 80, count(q.run(100))["a"], 2)
}

// Each call takes a second, and there is one slot.
func TestQueuesAndAcquireShareTurns(t *testing.T) {
	inBubble(t, scheduler.Config{MaxInFlight: 1}, func(t *testing.T, r *rig) {
		ctx, stop := context.WithCancel(t.Context())
		var wg sync.WaitGroup
		work := func(context.Context, *scheduler.Permit) error { <-time.After(time.Second); return nil }
		keepCalling := func(tenant string) {
			for range 4 {
				wg.Go(func() {
					for ctx.Err() == nil {
						_ = r.Do(ctx, batch(tenant), work)
					}
				})
			}
		}
		q := r.newJobs()
		q.add(500, batch("queued"))
		q.add(500, batch("both"))
		for range 3 {
			wg.Go(func() {
				_ = q.Work(ctx, func(ctx context.Context, _ string, p *scheduler.Permit) error { return work(ctx, p) })
			})
		}
		keepCalling("blocking")
		keepCalling("both")

		pass(300 * time.Second)
		stop()
		wg.Wait()
		for _, tenant := range []string{"queued", "blocking", "both"} {
			assert.InDelta(t, 100, int(r.spent(tenant)/dime), 3, tenant)
		}
	})
}

func TestContendingInteractiveTenantsGetEqualShares(t *testing.T) {
	inBubble(t, scheduler.Config{MaxInFlight: 1}, func(t *testing.T, r *rig) {
		ctx, stop := context.WithTimeout(t.Context(), 3*time.Second)
		defer stop()
		var wg sync.WaitGroup
		for tenant, callers := range map[string]int{"a": 2, "b": 5, "c": 20} {
			for range callers {
				wg.Go(func() {
					for ctx.Err() == nil {
						_ = r.Do(context.WithoutCancel(ctx), call(tenant), func(context.Context, *scheduler.Permit) error {
							<-time.After(10 * time.Millisecond)
							return nil
						})
					}
				})
			}
		}
		<-ctx.Done()
		for _, tenant := range []string{"a", "b", "c"} {
			assert.InDelta(t, 100, int(r.spent(tenant)/dime), 3, tenant)
		}
		wg.Wait()
	})
}

func TestBatchLeavesTheReservedSlotsAndNeverGoesFirst(t *testing.T) {
	inBubble(t, scheduler.Config{MaxInFlight: 10}, func(t *testing.T, r *rig) {
		var held []*scheduler.Permit
		for range 8 {
			held = append(held, r.acquire(batch("import")))
		}
		ninth := r.begin(t.Context(), batch("import"))
		assert.Empty(t, ninth)
		r.acquire(call("user"))
		r.acquire(call("user"))

		third := r.begin(t.Context(), call("user"))
		require.NoError(t, held[0].Done(nil))
		require.NoError(t, (<-third).err)
		assert.Empty(t, ninth)
	})
}

func TestQuickTenantGetsTheNextFreeSlot(t *testing.T) {
	inBubble(t, scheduler.Config{MaxInFlight: 10, Reserve: scheduler.NoReserve}, func(t *testing.T, r *rig) {
		var held []*scheduler.Permit
		for range 10 {
			held = append(held, r.acquire(batch("slow")))
		}
		for range 20 {
			r.begin(t.Context(), batch("slow"))
		}
		quick := r.begin(t.Context(), batch("quick"))
		pass(time.Minute)
		require.NoError(t, held[0].Done(nil))
		require.NoError(t, (<-quick).err)
	})
}

func TestBlockedTenantIsParkedAndBanksNoCredit(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	r.setPlan("limited", scheduler.Plan{Limits: admission.Limits{RequestsPerMinute: 2}})
	q := r.newJobs()
	q.add(50, batch("limited"))
	q.add(200, batch("free"))
	assert.Equal(t, map[string]int{"limited": 2, "free": 98}, count(q.run(100)))

	status := r.tenant("limited")
	assert.Equal(t, scheduler.ReasonTenantLimit, status.WaitingFor)
	assert.Equal(t, 30*time.Second, status.RetryAfter)
	assert.Len(t, r.heard(scheduler.EventDelayed), 1)

	r.setPlan("limited", scheduler.Plan{})
	assert.InDelta(t, 10, count(q.run(20))["limited"], 1)
}

func TestParkedTenantResumesWhenItsOwnCallEnds(t *testing.T) {
	inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		r.setPlan("a", scheduler.Plan{Limits: admission.Limits{InFlight: 1}})
		first := r.acquire(scheduler.Call{Tenant: "a", Model: "spare"})
		second := r.begin(t.Context(), batch("a"))
		pass(1500 * time.Millisecond)
		assert.Empty(t, second)

		freed := time.Now()
		require.NoError(t, first.Done(nil))
		assert.Equal(t, freed, (<-second).at)
	})
}

func TestJobsOverTheCapWaitForTheReset(t *testing.T) {
	inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		r.setPlan("a", scheduler.Plan{Budgets: []spendcap.Budget{{Cap: dime}}, MaxWait: 48 * time.Hour})
		q := r.newJobs()
		q.add(2, batch("a"))
		require.Len(t, q.run(2), 1)
		requireRefusal(t, q.Enqueue(t.Context(), batch("a"), "a"), scheduler.ErrBudgetExceeded)

		start := time.Now()
		_, p, err := q.Next(t.Context())
		require.NoError(t, err)
		assert.Equal(t, 24*time.Hour, time.Since(start))
		p.Cancel()
	})
}

func TestCapOfZeroSuspendsQueuedJobsWithoutLosingThem(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	q := r.newJobs()
	q.add(3, batch("a"))
	r.setPlan("a", capped(0))
	assert.Empty(t, q.run(3))
	r.setPlan("a", scheduler.Plan{})
	assert.Len(t, q.run(3), 3)
	assert.Empty(t, q.drops())
}

func TestScarceWorkersServeEveryRoute(t *testing.T) {
	q := onMock(t, scheduler.Config{}).newJobs()
	q.add(100, batch("a"))
	q.add(100, scheduler.Call{Tenant: "b", Model: "spare"})
	assert.Equal(t, map[string]int{"a": 10, "b": 10}, count(q.run(20)))
}
