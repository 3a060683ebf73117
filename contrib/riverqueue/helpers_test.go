package riverqueue_test

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
	"github.com/riverqueue/river/rivertype"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/llmsched/llmsched/contrib/riverqueue"
	"github.com/llmsched/llmsched/internal/lab/testserver"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// soon bounds a wait for something that takes well under a second when the
// machine is not loaded.
const soon = 30 * time.Second

var (
	postgres    *testserver.Postgres
	postgresErr error
)

func TestMain(m *testing.M) {
	if url := os.Getenv(replicaEnv); url != "" {
		fmt.Fprintln(os.Stderr, runReplica(url))
		os.Exit(1)
	}
	postgres, postgresErr = testserver.StartPostgres(testserver.PostgresConfig{})
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		if postgresErr == nil {
			_ = postgres.Close()
		}
		os.Exit(code)
	}), goleak.IgnoreCurrent())
}

// task is a model call that uses Real tokens, or else its estimate.
type task struct {
	User     string            `json:",omitempty"`
	Budgets  []spendcap.Budget `json:",omitempty"`
	Tenant   string
	Tokens   int64
	Real     int64          `json:",omitempty"`
	MaxWait  time.Duration  `json:",omitempty"`
	Route    string         `json:",omitempty"`
	Affinity string         `json:",omitempty"`
	Bill     *spendcap.Bill `json:",omitempty"`
}

func (task) Kind() string { return "task" }

func (t task) Call() scheduler.Call {
	return scheduler.Call{
		Tenant: t.Tenant, Model: "model", Route: t.Route, Input: t.Tokens, NoOutput: true, MaxWait: t.MaxWait, Affinity: t.Affinity, Bill: t.Bill,
		User: t.User, Budgets: t.Budgets,
	}
}

func (t task) usage() spendcap.Usage {
	if t.Real > 0 {
		return spendcap.Usage{Input: t.Real}
	}
	return spendcap.Usage{Input: t.Tokens}
}

// chore is a job that calls no model.
type chore struct{}

func (chore) Kind() string { return "chore" }

// rig is one process of a service, with a database of its own.
type rig struct {
	tb        testing.TB
	pool      *pgxpool.Pool
	scheduler *scheduler.Scheduler
	queue     *riverqueue.Queue
	client    *river.Client[pgx.Tx]

	// Set these before start.
	work    func(context.Context, *river.Job[task]) error
	onError func(error)

	mu     sync.Mutex
	plans  map[string]scheduler.Plan
	ran    []task
	visits atomic.Int64 // of jobs to workers, whether or not they ran
}

type rigConfig struct {
	server    *testserver.Postgres
	url       string // of a database that has River's tables
	schema    string
	workers   int
	timeout   time.Duration // River's, for a job
	cooldown  time.Duration // between River's fetches
	scheduler scheduler.Config
}

func connect(tb testing.TB, url string) *pgxpool.Pool {
	pool, err := pgxpool.New(context.Background(), url)
	require.NoError(tb, err)
	tb.Cleanup(pool.Close)
	return pool
}

func riverDatabase(tb testing.TB, server *testserver.Postgres, schema string) string {
	if server == nil {
		testserver.Require(tb, postgresErr)
		server = postgres
	}
	url := server.Database(tb)
	pool := connect(tb, url)
	defer pool.Close()
	if schema != "" {
		_, err := pool.Exec(tb.Context(), `CREATE SCHEMA `+schema)
		require.NoError(tb, err)
	}
	migrator, err := rivermigrate.New(riverpgxv5.New(pool), &rivermigrate.Config{Schema: schema, Logger: quiet})
	require.NoError(tb, err)
	_, err = migrator.Migrate(tb.Context(), rivermigrate.DirectionUp, nil)
	require.NoError(tb, err)
	return url
}

var quiet = slog.New(slog.DiscardHandler)

func newRig(tb testing.TB, c rigConfig) *rig {
	if c.url == "" {
		c.url = riverDatabase(tb, c.server, c.schema)
	}
	r := &rig{tb: tb, pool: connect(tb, c.url), plans: map[string]scheduler.Plan{}}
	r.onError = func(err error) { assert.NoError(tb, err) }
	if c.scheduler.Plan == nil {
		c.scheduler.Plan = r.plan
	}
	var err error
	r.scheduler, err = scheduler.New(c.scheduler)
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, r.scheduler.Close(context.Background())) })
	r.queue, err = riverqueue.New(tb.Context(), riverqueue.Config{
		Pool: r.pool, Scheduler: r.scheduler, Schema: c.schema, OnError: func(_ context.Context, err error) { r.onError(err) },
	})
	require.NoError(tb, err)

	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(r.runTask))
	river.AddWorker(workers, river.WorkFunc(func(context.Context, *river.Job[chore]) error { return nil }))
	r.client, err = river.NewClient(riverpgxv5.New(r.pool), &river.Config{
		Plugins: []rivertype.Plugin{river.WorkerMiddlewareFunc(r.countVisit), r.queue}, Workers: workers, Schema: c.schema, Logger: quiet,
		Queues:        map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: max(c.workers, 1)}},
		FetchCooldown: cmp.Or(c.cooldown, 2*time.Millisecond), JobTimeout: c.timeout, RetryPolicy: retryAtOnce{},
	})
	require.NoError(tb, err)
	return r
}

func (r *rig) countVisit(ctx context.Context, _ *rivertype.JobRow, work func(context.Context) error) error {
	r.visits.Add(1)
	return work(ctx)
}

type retryAtOnce struct{}

func (retryAtOnce) NextRetry(*rivertype.JobRow) time.Time {
	return time.Now().Add(200 * time.Millisecond)
}

func (r *rig) plan(_ context.Context, tenant string) (scheduler.Plan, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.plans[tenant], nil
}

func (r *rig) setPlan(tenant string, plan scheduler.Plan) {
	r.mu.Lock()
	r.plans[tenant] = plan
	r.mu.Unlock()
	require.NoError(r.tb, r.scheduler.Reload(r.tb.Context(), tenant))
}

func (r *rig) runTask(ctx context.Context, job *river.Job[task]) error {
	if r.work != nil {
		if err := r.work(ctx, job); err != nil {
			return err
		}
	}
	r.scheduler.PermitFrom(ctx).Report(job.Args.usage())
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ran = append(r.ran, job.Args)
	return nil
}

// elect starts Run, and returns what stops it.
func (r *rig) elect() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(r.tb, r.queue.Run(ctx)) })
	stop = func() { cancel(); running.Wait() }
	r.tb.Cleanup(stop)
	return stop
}

func (r *rig) start() {
	require.NoError(r.tb, r.client.Start(context.Background()))
	r.tb.Cleanup(func() { assert.NoError(r.tb, r.client.StopAndCancel(context.Background())) })
	r.elect()
}

func copies(n int, args river.JobArgs) []river.InsertManyParams {
	jobs := make([]river.InsertManyParams, n)
	for i := range jobs {
		jobs[i].Args = args
	}
	return jobs
}

func (r *rig) insertMany(n int, args river.JobArgs) {
	_, err := r.client.InsertManyFast(r.tb.Context(), copies(n, args))
	require.NoError(r.tb, err)
}

func (r *rig) insert(args river.JobArgs, opts *river.InsertOpts) int64 {
	result, err := r.client.Insert(r.tb.Context(), args, opts)
	require.NoError(r.tb, err)
	return result.Job.ID
}

func (r *rig) await(what string, done func() bool) {
	r.tb.Helper()
	for deadline := time.Now().Add(soon); !done(); time.Sleep(10 * time.Millisecond) {
		require.True(r.tb, time.Now().Before(deadline), "timed out waiting until %s", what)
	}
}

func (r *rig) awaitState(id int64, state rivertype.JobState) (job *rivertype.JobRow) {
	r.tb.Helper()
	r.await("the job is "+string(state), func() bool {
		var err error
		job, err = r.client.JobGet(r.tb.Context(), id)
		return err == nil && job.State == state
	})
	return job
}

// history returns the tasks that have run, in order.
func (r *rig) history() []task {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ran[:len(r.ran):len(r.ran)]
}

// next waits until n more tasks have run, and returns them.
func (r *rig) next(n int) []task {
	r.tb.Helper()
	from := len(r.history())
	r.await("enough jobs have run", func() bool { return len(r.history()) >= from+n })
	return r.history()[from : from+n]
}

func tokensOf(tasks []task) map[string]float64 {
	tokens := map[string]float64{}
	for _, t := range tasks {
		tokens[t.Tenant] += float64(t.usage().Input)
	}
	return tokens
}

func (r *rig) count(query string, args ...any) (n int) {
	require.NoError(r.tb, r.pool.QueryRow(r.tb.Context(), query, args...).Scan(&n))
	return n
}

func (r *rig) exec(query string, args ...any) {
	_, err := r.pool.Exec(r.tb.Context(), query, args...)
	require.NoError(r.tb, err)
}

func (r *rig) backlog(tenant string) riverqueue.Backlog {
	backlog, err := r.queue.Backlog(r.tb.Context(), tenant)
	require.NoError(r.tb, err)
	return backlog
}
