package riverqueue_test

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivertype"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/contrib/riverqueue"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

func TestBoundRefusesOnlyItsTenantAndFollowsEveryWayOut(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t, rigConfig{}), t.Context()
	r.setPlan("a", scheduler.Plan{MaxQueued: 3})
	r.elect()
	a := task{Tenant: "a"}
	_, err := r.client.InsertManyFast(ctx, copies(4, a))
	require.ErrorIs(t, err, scheduler.ErrQueueFull)
	first, second := r.insert(a, nil), r.insert(a, &river.InsertOpts{Queue: "other"})
	third := r.insert(task{Tenant: "a", MaxWait: time.Millisecond}, &river.InsertOpts{ScheduledAt: time.Now().Add(time.Hour)})

	_, err = r.client.Insert(ctx, a, nil)
	var refusal *scheduler.Refusal
	require.ErrorAs(t, err, &refusal)
	assert.Equal(t, scheduler.Refusal{Tenant: "a", Reason: scheduler.ReasonQueueFull, RetryAfter: time.Second}, *refusal)
	r.insert(task{Tenant: "b"}, nil)
	assert.Equal(t, riverqueue.Backlog{Queued: 3, WaitingFor: scheduler.ReasonWorkers}, r.backlog("a"))

	_, err = r.client.JobCancel(ctx, first)
	require.NoError(t, err)
	_, err = r.client.JobDelete(ctx, second)
	require.NoError(t, err)
	assert.Equal(t, 1, r.backlog("a").Queued)
	r.awaitState(third, rivertype.JobStatePending)
	r.exec(`TRUNCATE river_job`)
	assert.Zero(t, r.backlog("a"))
}

func TestInsertIsPartOfTheCallersTransaction(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t, rigConfig{}), t.Context()
	r.start()
	abandoned, err := r.pool.Begin(ctx)
	require.NoError(t, err)
	_, err = r.client.InsertManyTx(ctx, abandoned, copies(5, task{Tenant: "a", Tokens: 1}))
	require.NoError(t, err)
	slow, err := r.pool.Begin(ctx)
	require.NoError(t, err)
	late, err := r.client.InsertTx(ctx, slow, task{Tenant: "a", Tokens: 2}, nil)
	require.NoError(t, err)

	r.awaitState(r.insert(task{Tenant: "a", Tokens: 3}, nil), rivertype.JobStateCompleted)
	require.NoError(t, errors.Join(abandoned.Rollback(ctx), slow.Commit(ctx)))
	r.awaitState(late.Job.ID, rivertype.JobStateCompleted)
	assert.Equal(t, []task{{Tenant: "a", Tokens: 3}, {Tenant: "a", Tokens: 2}}, r.history())
	assert.Zero(t, r.backlog("a"))
}

func TestRiversOwnOptionsStillWork(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigConfig{schema: "jobs"})
	at := time.Now().Add(700 * time.Millisecond)
	opts := &river.InsertOpts{ScheduledAt: at, Metadata: []byte(`{"trace": 7}`), UniqueOpts: river.UniqueOpts{ByArgs: true}}
	id := r.insert(task{Tenant: "a"}, opts)
	require.Equal(t, id, r.insert(task{Tenant: "a"}, opts))
	require.Equal(t, 1, r.backlog("a").Queued)
	r.start()

	job := r.awaitState(id, rivertype.JobStateCompleted)
	assert.False(t, job.AttemptedAt.Before(at.Truncate(time.Millisecond)))
	assert.Contains(t, string(job.Metadata), `"trace": 7`)
	assert.JSONEq(t, `{}`, string(r.awaitState(r.insert(chore{}, nil), rivertype.JobStateCompleted).Metadata))
}

func TestBadJobIsRefusedAtInsert(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigConfig{})
	for want, args := range map[string]task{
		"Tenant is empty": {}, "Input": {Tenant: "a", Tokens: -1}, "MaxWait": {Tenant: "a", MaxWait: -1},
		"Tenant has a NUL": {Tenant: "a\x00"}, "Route has a NUL or is not UTF-8": {Tenant: "a", Route: "\xff"},
	} {
		_, err := r.client.Insert(t.Context(), args, nil)
		require.ErrorIs(t, err, scheduler.ErrInvalidCall)
		require.ErrorContains(t, err, want)
	}
	_, err := r.client.Insert(t.Context(), task{Tenant: "a"}, &river.InsertOpts{Pending: true})
	require.ErrorContains(t, err, "InsertOpts.Pending")
}

func TestTenantNamesStayText(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigConfig{})
	names := []string{`'; DROP TABLE river_job; --`, `{schema}`, `"a\",{}`, "NULL", "租户 %s"}
	for _, name := range names {
		r.insert(task{Tenant: name, Tokens: 1}, nil)
		require.Equal(t, 1, r.backlog(name).Queued)
	}
	r.start()
	r.await("all have run", func() bool { return len(tokensOf(r.history())) == len(names) })
}

func TestExpiredJobStaysVisibleToItsTenantWithTheReason(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t, rigConfig{scheduler: scheduler.Config{Prices: spendcap.Prices{"model": {Input: 1}}}}), t.Context()
	r.setPlan("a", scheduler.Plan{Budgets: []spendcap.Budget{{Cap: 0}}})
	r.insert(task{Tenant: "a", Tokens: 1}, nil)
	r.start()
	r.await("it is blocked", func() bool { return r.backlog("a").WaitingFor == scheduler.ReasonBudget })
	id := r.insert(task{Tenant: "a", Tokens: 1, MaxWait: 300 * time.Millisecond}, nil)

	job := r.awaitState(id, rivertype.JobStateCancelled)
	require.Len(t, job.Errors, 1)
	assert.Contains(t, job.Errors[0].Error, scheduler.ErrExpired.Error())
	expired, err := r.queue.Expired(ctx, "a", 0, 10)
	require.NoError(t, err)
	require.Len(t, expired, 1)
	assert.WithinDuration(t, *job.FinalizedAt, expired[0].At, 0)
	assert.Equal(t, riverqueue.ExpiredJob{ID: id, Kind: "task", At: expired[0].At, WaitingFor: scheduler.ReasonBudget}, expired[0])
	assert.Empty(t, r.history())
	for tenant, after := range map[string]int64{"b": 0, "a": id} {
		expired, err = r.queue.Expired(ctx, tenant, after, 10)
		require.NoError(t, err)
		assert.Empty(t, expired)
	}
}

func TestWorkerExpiresAnOverdueJobAndRetryGivesItANewDeadline(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t, rigConfig{}), t.Context()
	id := r.insert(task{Tenant: "a"}, nil)
	r.exec(`UPDATE river_job SET state = 'available', metadata = jsonb_set(metadata, '{llmsched,deadline_ms}', '1')`)
	require.NoError(t, r.client.Start(context.Background()))
	defer func() { assert.NoError(t, r.client.Stop(ctx)) }()
	r.awaitState(id, rivertype.JobStateCancelled)
	expired, err := r.queue.Expired(ctx, "a", 0, 10)
	require.NoError(t, err)
	require.Len(t, expired, 1)
	require.Empty(t, r.history())

	_, err = r.client.JobRetry(ctx, id)
	require.NoError(t, err)
	r.awaitState(id, rivertype.JobStatePending)
	r.elect()
	r.awaitState(id, rivertype.JobStateCompleted)
	expired, err = r.queue.Expired(ctx, "a", 0, 10)
	require.NoError(t, err)
	assert.Empty(t, expired)
}

func TestWhichFailuresUseAnAttempt(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		failures int32
		fail     func() error
		attempts int
	}{
		"error":  {2, func() error { return errors.New("bad") }, 3},
		"panic":  {1, func() error { panic("bad") }, 2},
		"snooze": {2, func() error { return river.JobSnooze(time.Millisecond) }, 1},
		"outage": {1, func() error { return &scheduler.Failure{Status: http.StatusBadGateway} }, 1},
		"rate limit": {3, func() error {
			return &scheduler.Failure{Status: http.StatusTooManyRequests, RetryAfter: time.Millisecond}
		}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, rigConfig{scheduler: scheduler.Config{Retry: scheduler.Retry{Attempts: 2, Backoff: time.Millisecond}}})
			var runs atomic.Int32
			r.work = func(context.Context, *river.Job[task]) error {
				if runs.Add(1) <= c.failures {
					return c.fail()
				}
				return nil
			}
			id := r.insert(task{Tenant: "a", Tokens: 10}, nil)
			r.start()
			assert.Equal(t, c.attempts, r.awaitState(id, rivertype.JobStateCompleted).Attempt)
			assert.Equal(t, c.failures+1, runs.Load())
			assert.Zero(t, r.backlog("a"))
		})
	}
}

func TestInvalidUsageIsReportedAndDoesNotRepeatTheJob(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigConfig{})
	reported := make(chan error, 32)
	r.onError = func(err error) { reported <- err }
	id := r.insert(task{Tenant: "a", Tokens: 10}, nil)
	r.exec(`UPDATE river_job SET args = jsonb_set(args, '{Tokens}', '-1')`) // what the worker reports
	r.start()
	assert.Equal(t, 1, r.awaitState(id, rivertype.JobStateCompleted).Attempt)
	require.Len(t, reported, 1)
	assert.ErrorIs(t, <-reported, scheduler.ErrInvalidUsage)
}

func TestRetryDoesNotWaitBehindItsTenantsImport(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigConfig{})
	r.work = func(_ context.Context, job *river.Job[task]) error {
		if job.ID == 1 && job.Attempt == 1 {
			return errors.New("bad")
		}
		return nil
	}
	r.insertMany(5000, task{Tenant: "a"})
	r.start()
	require.Equal(t, 2, r.awaitState(1, rivertype.JobStateCompleted).Attempt)
	assert.Greater(t, r.backlog("a").Queued, 2000)
}

func TestJobThatCanNeverRunIsCancelledAndTheNextRuns(t *testing.T) {
	t.Parallel()
	for want, plan := range map[error]scheduler.Plan{
		scheduler.ErrTooLarge:       {Limits: admission.Limits{TokensPerMinute: 100}},
		scheduler.ErrBudgetExceeded: {Budgets: []spendcap.Budget{{Cap: spendcap.Cent}}},
	} {
		r := newRig(t, rigConfig{scheduler: scheduler.Config{Prices: spendcap.Prices{"model": {Input: spendcap.Dollar}}}})
		r.setPlan("a", plan)
		huge, small := r.insert(task{Tenant: "a", Tokens: 1e6}, nil), r.insert(task{Tenant: "a", Tokens: 10}, nil)
		r.start()
		assert.Contains(t, r.awaitState(huge, rivertype.JobStateCancelled).Errors[0].Error, want.Error())
		r.awaitState(small, rivertype.JobStateCompleted)
	}
}

func TestJobThatCompletesItselfIsStillChargedItsRealCost(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigConfig{workers: 4})
	r.work = func(ctx context.Context, job *river.Job[task]) error {
		time.Sleep(10 * time.Millisecond) // the model's latency
		return pgx.BeginFunc(ctx, r.pool, func(tx pgx.Tx) error {
			_, err := river.JobCompleteTx[*riverpgxv5.Driver](ctx, tx, job)
			return err
		})
	}
	r.insertMany(800, task{Tenant: "honest", Tokens: 1000})
	r.insertMany(800, task{Tenant: "under", Tokens: 500, Real: 1000})
	r.start()
	r.next(200)
	tokens := tokensOf(r.next(600))
	assert.InEpsilon(t, tokens["honest"], tokens["under"], 0.2)
}

func TestExampleChargesItsTenant(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigConfig{scheduler: scheduler.Config{Prices: spendcap.Prices{"gpt-4o": {Input: spendcap.Dollar, Output: spendcap.Dollar}}}})
	require.NoError(t, summarizeOne(t.Context(), r.pool, r.scheduler))
	spent, err := r.scheduler.Spent(t.Context(), "acme")
	require.NoError(t, err)
	assert.Equal(t, 3120*spendcap.Dollar/1e6, spent)
}
