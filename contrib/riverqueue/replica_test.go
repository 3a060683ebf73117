package riverqueue_test

import (
	"context"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivertype"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/contrib/riverqueue"
	"github.com/llmsched/llmsched/internal/lab/testserver"
	"github.com/llmsched/llmsched/scheduler"
)

// replicaEnv holds a database's URL, and turns the test binary into a replica.
const replicaEnv = "RIVERQUEUE_TEST_REPLICA"

var fleetWeights = map[string]float64{"importer": 1, "silver": 2, "gold": 3}

func fleetPlan(_ context.Context, tenant string) (scheduler.Plan, error) {
	return scheduler.Plan{Weight: fleetWeights[tenant], MaxQueued: 1_000_000}, nil
}

// runReplica works jobs until the process is killed. The table calls stands for
// the provider's log, and knows nothing of the queue.
func runReplica(url string) error {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	s, err := scheduler.New(scheduler.Config{Plan: fleetPlan})
	if err != nil {
		return err
	}
	queue, err := riverqueue.New(ctx, riverqueue.Config{Pool: pool, Scheduler: s})
	if err != nil {
		return err
	}
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, job *river.Job[task]) error {
		permit, usage := s.PermitFrom(ctx), job.Args.usage()
		_, err := pool.Exec(ctx, `INSERT INTO calls (job_id, tenant, tokens) VALUES ($1, $2, $3)`, job.ID, job.Args.Tenant, usage.Input)
		time.Sleep(20 * time.Millisecond) // the model's latency
		if permit != nil {
			permit.Report(usage)
		}
		return err
	}))
	client, err := river.NewClient(riverpgxv5.New(pool), &river.Config{
		ID: os.Getenv("PGAPPNAME"), Plugins: []rivertype.Plugin{queue}, Workers: workers, Logger: quiet,
		Queues:     map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 16}},
		JobTimeout: 3 * time.Second, RescueStuckJobsAfter: 3 * time.Second, RetryPolicy: retryAtOnce{},
	})
	if err != nil {
		return err
	}
	if err := client.Start(ctx); err != nil {
		return err
	}
	return queue.Run(ctx)
}

type fleet struct {
	*rig
	url      string
	replicas map[string]*testserver.Process
	started  int
}

func newFleet(t *testing.T) *fleet {
	url := riverDatabase(t, nil, "")
	r := newRig(t, rigConfig{url: url, scheduler: scheduler.Config{Plan: fleetPlan}})
	r.exec(`CREATE TABLE calls (seq bigserial PRIMARY KEY, job_id bigint, tenant text, tokens bigint)`)
	return &fleet{rig: r, url: url, replicas: map[string]*testserver.Process{}}
}

func (f *fleet) spawn() {
	f.started++
	name := "replica" + strconv.Itoa(f.started)
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), replicaEnv+"="+f.url, "PGAPPNAME="+name), os.Stderr
	process, err := testserver.StartProcess(cmd)
	require.NoError(f.tb, err)
	f.tb.Cleanup(func() { process.Stop(os.Kill) })
	f.replicas[name] = process
}

func (f *fleet) kill(name string) {
	f.replicas[name].Stop(os.Kill)
	delete(f.replicas, name)
}

func (f *fleet) elected() (name string) {
	f.await("a live replica is elected", func() bool {
		err := f.pool.QueryRow(f.tb.Context(), `SELECT application_name FROM pg_locks JOIN pg_stat_activity USING (pid)
			WHERE locktype = 'advisory' AND granted AND datname = current_database()
			  AND classid::bigint << 32 | objid::bigint = hashtextextended('llmsched_river:lead:public', 0)`).Scan(&name)
		return err == nil && f.replicas[name] != nil
	})
	return name
}

func (f *fleet) calls() int { return f.count(`SELECT coalesce(max(seq), 0) FROM calls`) }

func (f *fleet) awaitCalls(n int) {
	target := f.calls() + n
	f.await("more calls are made", func() bool { return f.calls() >= target })
}

// killBusy kills a replica while it has jobs in hand.
func (f *fleet) killBusy(name string) {
	f.await("it has jobs", func() bool {
		return f.count(`SELECT count(*) FROM river_job WHERE state = 'running' AND attempted_by[cardinality(attempted_by)] = $1`, name) > 0
	})
	f.kill(name)
}

func TestFleetIsFairAndLosesNoJobThroughKills(t *testing.T) {
	t.Parallel()
	const imported, each = 100_000, 10_000
	f := newFleet(t)
	f.insertMany(imported, task{Tenant: "importer", Tokens: 1000})
	for range 3 {
		f.spawn()
	}
	f.awaitCalls(300)

	began, before := time.Now(), f.calls()
	f.insertMany(3, task{Tenant: "small", Tokens: 1000})
	f.await("the three have run", func() bool { return f.count(`SELECT count(*) FROM calls WHERE tenant = 'small'`) >= 3 })
	overtaken := f.count(`SELECT max(seq) FROM calls WHERE tenant = 'small'`) - before
	t.Logf("behind %d jobs, three ran in %v, after %d other calls", imported, time.Since(began), overtaken)
	assert.Less(t, overtaken, 1000)

	f.insertMany(each, task{Tenant: "silver", Tokens: 700})
	f.insertMany(each, task{Tenant: "gold", Tokens: 2000, Real: 2500})
	f.awaitCalls(500)
	from := f.calls()
	for range 2 {
		f.killBusy(f.elected())
		f.spawn()
		f.awaitCalls(600)
		leader := f.elected()
		for name := range f.replicas {
			if name != leader {
				f.killBusy(name)
				break
			}
		}
		f.spawn()
		f.awaitCalls(600)
	}
	f.checkShares(t, from, f.calls())
	require.Equal(t, imported+3+2*each, f.count(`SELECT count(*) FROM river_job WHERE state NOT IN ('cancelled', 'discarded')`))
	f.checkNothingIsLost(t)
}

func (f *fleet) checkShares(t *testing.T, from, to int) {
	const sum = `SELECT sum(tokens) FROM calls WHERE seq > $1 AND seq <= $2 AND tenant LIKE $3`
	total := float64(f.count(sum, from, to, "%"))
	for tenant, weight := range fleetWeights {
		share := float64(f.count(sum, from, to, tenant)) / total
		t.Logf("%s: %.4f of the tokens for %.4f of the weight", tenant, share, weight/6)
		assert.InEpsilon(t, weight/6, share, 0.1, tenant)
	}
}

// checkNothingIsLost withdraws the jobs that have never been released, and
// expects every other one to complete, those of the dead replicas included.
func (f *fleet) checkNothingIsLost(t *testing.T) {
	f.exec(`DELETE FROM river_job WHERE id IN (
		SELECT id FROM river_job WHERE state = 'pending' AND attempt = 0 AND scheduled_at = created_at FOR UPDATE SKIP LOCKED)`)
	// River rescues every 30 s, and its own leader may be among the dead.
	require.Eventually(t, func() bool {
		return f.count(`SELECT count(*) FROM river_job WHERE state <> 'completed'`) == 0
	}, 3*soon, 200*time.Millisecond)
	assert.Zero(t, f.count(`SELECT count(*) FROM (SELECT id FROM river_job EXCEPT SELECT job_id FROM calls) uncalled`))
	rescued := f.count(`SELECT count(*) FROM river_job WHERE attempt > 1`)
	t.Logf("%d jobs were rescued", rescued)
	assert.Positive(t, rescued)
	for tenant := range fleetWeights {
		assert.Zero(t, f.backlog(tenant), tenant)
	}
}
