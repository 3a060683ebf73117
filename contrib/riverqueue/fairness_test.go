package riverqueue_test

import (
	"context"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/quota"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
	"github.com/llmsched/llmsched/throttle"
)

func TestSmallTenantRunsSecondFourthAndSixth(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigConfig{})
	r.insertMany(500, task{Tenant: "B", Tokens: 1000})
	r.insertMany(3, task{Tenant: "s", Tokens: 1000})
	r.start()
	r.next(8)
	var order strings.Builder
	for _, ran := range r.history()[:8] {
		order.WriteString(ran.Tenant)
	}
	// Both were waiting at the election, so either may be first.
	assert.Contains(t, []string{"BsBsBsBB", "sBsBsBBB"}, order.String())
}

func TestRealTokensFollowWeightsWhateverTheEstimates(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigConfig{workers: 4})
	r.work = func(context.Context, *river.Job[task]) error {
		time.Sleep(10 * time.Millisecond) // the model's latency
		return nil
	}
	r.setPlan("heavy", scheduler.Plan{Weight: 3})
	r.insertMany(1500, task{Tenant: "heavy", Tokens: 1000})
	r.insertMany(1500, task{Tenant: "small", Tokens: 500})
	r.insertMany(1500, task{Tenant: "under", Tokens: 700, Real: 1000})
	r.insertMany(1500, task{Tenant: "over", Tokens: 1400, Real: 1000})
	r.start()
	r.next(300)
	tokens := tokensOf(r.next(1500))
	for _, tenant := range []string{"small", "under", "over"} {
		assert.InEpsilon(t, tokens["heavy"]/3, tokens[tenant], 0.1, tenant)
	}
}

func TestWeightChangesWhileJobsWait(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigConfig{})
	r.setPlan("a", scheduler.Plan{Weight: 1e-6})
	r.insertMany(3000, task{Tenant: "a", Tokens: 100})
	r.insertMany(3000, task{Tenant: "b", Tokens: 100})
	r.start()
	require.LessOrEqual(t, tokensOf(r.next(50))["a"], 100.0)
	r.setPlan("a", scheduler.Plan{Weight: 4})
	r.await("the new weight applies", func() bool { return tokensOf(r.next(10))["a"] > 0 })
	tokens := tokensOf(r.next(300))
	assert.InEpsilon(t, 4*tokens["b"], tokens["a"], 0.1)
}

func TestEveryOneOfManyTenantsIsServedAndThenForgotten(t *testing.T) {
	t.Parallel()
	const tenants = 1100
	r := newRig(t, rigConfig{workers: 50})
	var jobs []river.InsertManyParams
	for i := range tenants {
		jobs = append(jobs, copies(2, task{Tenant: strconv.Itoa(i), Tokens: 10})...)
	}
	_, err := r.client.InsertMany(t.Context(), jobs)
	require.NoError(t, err)
	r.start()
	r.await("all have run", func() bool { return len(r.history()) == 2*tenants })
	assert.Len(t, tokensOf(r.history()), tenants)
	r.await("no row of ours is left", func() bool {
		return r.count(`SELECT (SELECT count(*) FROM llmsched_river_backlog) + (SELECT count(*) FROM llmsched_river_event)`) == 0
	})
}

func TestOnlyAFewJobsAreReleasedAheadOfTheWorkers(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigConfig{})
	r.insertMany(100, chore{}) // these must not be taken for released jobs
	r.insertMany(100, task{Tenant: "a", Tokens: 1})
	r.elect()
	r.awaitState(r.insert(task{Tenant: "b", MaxWait: 500 * time.Millisecond}, nil), rivertype.JobStateCancelled)
	assert.InDelta(t, 4, r.count(`SELECT count(*) FROM river_job WHERE state = 'available' AND kind = 'task'`), 1)
}

func TestChoosingJobsDoesNotScanTheBacklog(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigConfig{scheduler: scheduler.Config{Plan: fleetPlan}})
	r.exec(`ALTER TABLE river_job SET (autovacuum_enabled = false)`)
	r.insertMany(10_000, task{Tenant: "importer", Tokens: 1})
	// A session reports what it has read as it ends.
	rowsRead := func() int {
		r.await("other sessions have ended", func() bool {
			r.pool.Reset()
			return r.count(`SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()`) == 1
		})
		return r.count(`SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname = 'river_job')
			FROM pg_stat_user_tables WHERE relname = 'river_job'`)
	}
	for _, statistics := range []string{"missing", "fresh"} {
		last := r.insert(task{Tenant: statistics, Tokens: 1}, nil)
		before, stop := rowsRead(), r.elect()
		r.awaitState(last, rivertype.JobStateAvailable)
		stop()
		read := rowsRead() - before
		assert.Positive(t, read)
		assert.Less(t, read, 2000, "with %s statistics", statistics)
		r.exec(`DELETE FROM river_job WHERE state = 'available'; ANALYZE`)
	}
}

func TestBlockedTenantUsesNoAttemptAndLeavesTheWorkersToOthers(t *testing.T) {
	t.Parallel()
	slowPool := map[string]scheduler.Route{"slow": {Limits: []throttle.Limit{{Unit: quota.Requests, Max: 2, Per: 10 * time.Minute}}}}
	for name, c := range map[string]struct {
		plan   scheduler.Plan
		paused bool
		reason scheduler.Reason
	}{
		"budget":  {plan: scheduler.Plan{Budgets: []spendcap.Budget{{Cap: 2 * spendcap.Cent}}}, reason: scheduler.ReasonBudget},
		"ceiling": {plan: scheduler.Plan{Limits: admission.Limits{RequestsPerMinute: 1}}, reason: scheduler.ReasonTenantLimit},
		"pool":    {plan: scheduler.Plan{Route: "slow"}, reason: scheduler.ReasonProviderQuota},
		"paused":  {paused: true, reason: scheduler.ReasonTenantPaused},
	} {
		t.Run(name, func(t *testing.T) {
			prices := spendcap.Prices{"model": {Input: 10 * spendcap.Dollar}}
			r := newRig(t, rigConfig{workers: 3, scheduler: scheduler.Config{Prices: prices, Routes: slowPool}})
			r.setPlan("blocked", c.plan)
			if c.paused {
				require.NoError(t, r.scheduler.PauseTenant("blocked"))
			}
			r.insertMany(200, task{Tenant: "blocked", Tokens: 1000})
			r.start()
			r.await("it is blocked", func() bool { return r.backlog("blocked").WaitingFor == c.reason })

			r.insertMany(200, task{Tenant: "free", Tokens: 1000})
			r.await("the other tenant is done", func() bool { return tokensOf(r.history())["free"] == 200_000 })
			assert.LessOrEqual(t, tokensOf(r.history())["blocked"], 3000.0)
			assert.Zero(t, r.count(`SELECT count(*) FROM river_job
				WHERE errors IS NOT NULL OR attempt > (state IN ('running', 'completed'))::int`))
		})
	}
}

func TestRaisedCapLetsWaitingJobsRun(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigConfig{scheduler: scheduler.Config{Prices: spendcap.Prices{"model": {Input: spendcap.Dollar}}}})
	r.setPlan("a", scheduler.Plan{Budgets: []spendcap.Budget{{Cap: 0}}})
	id := r.insert(task{Tenant: "a", Tokens: 1000}, &river.InsertOpts{MaxAttempts: 1})
	r.start()
	r.await("it is blocked", func() bool { return r.backlog("a").WaitingFor == scheduler.ReasonBudget })
	r.setPlan("a", scheduler.Plan{Budgets: []spendcap.Budget{{Cap: spendcap.Dollar}}})
	assert.Equal(t, 1, r.awaitState(id, rivertype.JobStateCompleted).Attempt)
	spent, err := r.scheduler.Spent(t.Context(), "a")
	require.NoError(t, err)
	assert.Equal(t, spendcap.Dollar/1000, spent)
}

func TestSharesHoldWhenQuotaIsScarcerThanWorkers(t *testing.T) {
	t.Parallel()
	limits := []throttle.Limit{{Unit: quota.Requests, Max: 10, Per: 100 * time.Millisecond}}
	r := newRig(t, rigConfig{workers: 400, scheduler: scheduler.Config{Routes: map[string]scheduler.Route{"model": {Limits: limits}}}})
	r.setPlan("heavy", scheduler.Plan{Weight: 3})
	r.insertMany(2000, task{Tenant: "heavy", Tokens: 100})
	r.insertMany(2000, task{Tenant: "light", Tokens: 100})
	r.start()
	r.next(100)
	tokens := tokensOf(r.next(300))
	assert.InEpsilon(t, 3*tokens["light"], tokens["heavy"], 0.1)
}

func TestSlowPlanOfOneTenantDelaysNoOther(t *testing.T) {
	t.Parallel()
	var stuck atomic.Bool
	asked := make(chan struct{}, 1)
	r := newRig(t, rigConfig{workers: 2, scheduler: scheduler.Config{
		PlanTTL: time.Millisecond, PlanTimeout: time.Hour,
		Plan: func(ctx context.Context, tenant string) (scheduler.Plan, error) {
			if tenant == "slow" && stuck.Load() {
				asked <- struct{}{}
				<-ctx.Done()
			}
			return scheduler.Plan{}, nil
		},
	}})
	r.insert(task{Tenant: "slow"}, &river.InsertOpts{ScheduledAt: time.Now().Add(time.Hour)})
	stuck.Store(true)
	r.start()
	<-asked
	r.awaitState(r.insert(task{Tenant: "other"}, nil), rivertype.JobStateCompleted)
}

func TestLockedJobsHoldUpNobodyElse(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigConfig{})
	r.insertMany(20, task{Tenant: "locked", Tokens: 1})
	tx, err := r.pool.Begin(t.Context())
	require.NoError(t, err)
	_, err = tx.Exec(t.Context(), `SELECT FROM river_job FOR UPDATE`)
	require.NoError(t, err)
	r.insertMany(20, task{Tenant: "other", Tokens: 1000})
	r.start()
	r.await("the other tenant is done", func() bool { return len(r.history()) == 20 })
	require.NoError(t, tx.Rollback(t.Context()))
	r.await("all are done", func() bool { return len(r.history()) == 40 })
}

func TestJobsThatExpireOrAreDeletedDoNotPassForTheWorkersPace(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigConfig{})
	r.insertMany(300, task{Tenant: "patient", Tokens: 1})
	r.insertMany(100, task{Tenant: "deleted", Tokens: 1e6})
	r.insertMany(100, task{Tenant: "expired", Tokens: 1e6, MaxWait: 500 * time.Millisecond})
	r.elect()
	r.await("the jobs have expired", func() bool { return r.backlog("expired").Queued == 0 })
	r.exec(`DELETE FROM river_job WHERE args ->> 'Tenant' = 'deleted'`)
	r.await("the elected process has seen it all", func() bool {
		return r.count(`SELECT (SELECT count(*) FROM llmsched_river_event) + count(*) FROM llmsched_river_backlog`) == 1
	})
	assert.LessOrEqual(t, r.count(`SELECT count(*) FROM river_job WHERE state = 'available'`), 4)
}
