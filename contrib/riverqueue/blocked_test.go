package riverqueue_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/contrib/riverqueue"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

var (
	priced = scheduler.Config{Prices: spendcap.Prices{"model": {Input: 10 * spendcap.Dollar}}} // a cent for 1,000 tokens
	broke  = scheduler.Plan{Budgets: []spendcap.Budget{{Cap: 0}}}
)

// blocker stops and frees tenants in one of the ways that last.
type blocker struct {
	tenants     int
	reason      scheduler.Reason
	block, free func(r *rig, tenant string)
}

var blockers = map[string]blocker{
	"paused": {
		200, scheduler.ReasonTenantPaused,
		func(r *rig, tenant string) { require.NoError(r.tb, r.scheduler.PauseTenant(tenant)) },
		func(r *rig, tenant string) { r.scheduler.ResumeTenant(tenant) },
	},
	"budget": {
		5000, scheduler.ReasonBudget,
		func(r *rig, tenant string) { r.setPlan(tenant, broke) },
		func(r *rig, tenant string) { r.setPlan(tenant, scheduler.Plan{}) },
	},
}

// fill gives each of n blocked tenants a job, and returns their last.
func (b blocker) fill(r *rig, n int) (tenant string) {
	jobs := make([]river.InsertManyParams, n)
	for i := range jobs {
		tenant = "blocked-" + strconv.Itoa(i)
		b.block(r, tenant)
		jobs[i].Args = task{Tenant: tenant, Tokens: 1000}
	}
	_, err := r.client.InsertManyFast(r.tb.Context(), jobs)
	require.NoError(r.tb, err)
	return tenant
}

func (r *rig) awaitLeases(n int, reason scheduler.Reason) {
	r.tb.Helper()
	r.await("the tenants are watched", func() bool {
		return n == r.count(`SELECT count(*) FROM llmsched_river_backlog
			WHERE waiting_for = $1 AND blocked_until > now() + interval '4 seconds'`, reason.String())
	})
}

// freePromptly fails if the tenant's next job runs only once its lease has run out.
func (r *rig) freePromptly(tenant string, free func()) {
	r.tb.Helper()
	var leaseEnds time.Time
	require.NoError(r.tb, r.pool.QueryRow(r.tb.Context(),
		`SELECT blocked_until FROM llmsched_river_backlog WHERE tenant = $1`, tenant).Scan(&leaseEnds))
	before := len(r.history())
	free()
	r.await("the freed tenant runs", func() bool { return len(r.history()) > before })
	assert.Equal(r.tb, tenant, r.history()[before].Tenant)
	assert.Less(r.tb, time.Now(), leaseEnds)
}

func TestBlockedTenantsCostNoWorkerUntilTheyAreFreed(t *testing.T) {
	for name, b := range blockers {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, rigConfig{workers: 20, scheduler: priced})
			last := b.fill(r, b.tenants)
			r.insertMany(300, task{Tenant: "healthy", Tokens: 1000})
			r.start()
			r.await("the healthy tenant is done", func() bool { return len(r.history()) == 300 })
			r.awaitLeases(b.tenants, b.reason)
			assert.EqualValues(t, 300, r.visits.Load())
			assert.Equal(t, riverqueue.Backlog{Queued: 1, WaitingFor: b.reason}, r.backlog(last))

			r.freePromptly(last, func() { b.free(r, last) })
			assert.EqualValues(t, 301, r.visits.Load())
		})
	}
}

func TestBlockThatOnlyAWorkersProcessKnowsCostsOneVisit(t *testing.T) {
	t.Parallel()
	url, b := riverDatabase(t, nil, ""), blockers["paused"]
	elected, worker := newRig(t, rigConfig{url: url}), newRig(t, rigConfig{url: url, workers: 20})
	elected.elect()
	elected.await("it is elected", func() bool {
		return elected.count(`SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'
			AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`) == 1
	})
	last := b.fill(worker, 20)
	worker.start()
	worker.awaitLeases(20, b.reason)
	worker.insertMany(100, task{Tenant: "healthy", Tokens: 1000})
	worker.await("the healthy tenant is done", func() bool { return len(worker.history()) == 100 })
	assert.EqualValues(t, 120, worker.visits.Load())
	worker.freePromptly(last, func() { b.free(worker, last) })
}

func TestRaisedRateLimitEndsALongWait(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigConfig{workers: 3})
	r.setPlan("a", scheduler.Plan{Limits: admission.Limits{RequestsPerMinute: 1}})
	r.insertMany(2, task{Tenant: "a", Tokens: 1})
	r.start()
	r.awaitLeases(1, scheduler.ReasonTenantLimit)
	r.freePromptly("a", func() { r.setPlan("a", scheduler.Plan{}) })
}

func TestRemovingTheJobThatDoesNotFitFreesTheNext(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigConfig{scheduler: priced})
	r.setPlan("a", scheduler.Plan{Budgets: []spendcap.Budget{{Cap: 10 * spendcap.Cent}}})
	r.start()
	r.awaitState(r.insert(task{Tenant: "a", Tokens: 6000}, nil), rivertype.JobStateCompleted)
	dear := r.insert(task{Tenant: "a", Bill: spendcap.FixedCost(6 * spendcap.Cent)}, nil)
	r.awaitLeases(1, scheduler.ReasonBudget)
	r.insert(task{Tenant: "a", Tokens: 1000}, nil)
	r.freePromptly("a", func() {
		_, err := r.client.JobCancel(t.Context(), dear)
		require.NoError(t, err)
	})
}

func TestRiversTimeoutIsNamedAndTheCallIsNotRepeatedInItsAttempt(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigConfig{timeout: 50 * time.Millisecond})
	var calls atomic.Int64
	r.work = func(ctx context.Context, _ *river.Job[task]) error {
		calls.Add(1)
		<-ctx.Done()
		return ctx.Err()
	}
	told := make(chan error, 10)
	r.onError = func(err error) { told <- err }
	r.start()
	job := r.awaitState(r.insert(task{Tenant: "a"}, &river.InsertOpts{MaxAttempts: 1}), rivertype.JobStateDiscarded)
	assert.Contains(t, job.Errors[0].Error, "raise river.Config.JobTimeout")
	require.ErrorIs(t, <-told, riverqueue.ErrJobTimeout)
	assert.EqualValues(t, 1, calls.Load())
}

// BenchmarkBlocked reports a healthy tenant's rate beside blocked ones, over its rate alone.
// It counts from the start, so it includes finding out who is blocked.
func BenchmarkBlocked(b *testing.B) {
	const jobs = 2000
	rate := func(b *testing.B, prepare func(*rig)) float64 {
		r := newRig(b, rigConfig{workers: 20, cooldown: 20 * time.Millisecond, scheduler: priced})
		r.work = func(context.Context, *river.Job[task]) error { time.Sleep(50 * time.Millisecond); return nil }
		prepare(r)
		r.insertMany(jobs, task{Tenant: "healthy", Tokens: 1000})
		start := time.Now()
		r.start()
		r.await("the healthy tenant is done", func() bool { return len(r.history()) == jobs })
		return jobs / time.Since(start).Seconds()
	}
	for name, blocker := range blockers {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				alone := rate(b, func(*rig) {})
				b.ReportMetric(alone, "jobs/s-alone")
				b.ReportMetric(rate(b, func(r *rig) { blocker.fill(r, blocker.tenants) })/alone, "of-alone")
			}
		})
	}
}
