package riverqueue_test

import (
	"context"
	"encoding/json"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/contrib/riverqueue"
	"github.com/llmsched/llmsched/internal/lab/testserver"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

func (r *rig) config() riverqueue.Config {
	return riverqueue.Config{Pool: r.pool, Scheduler: r.scheduler}
}

func TestBadConfigNamesTheField(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigConfig{})
	for field, config := range map[string]riverqueue.Config{
		"Pool": {Scheduler: r.scheduler}, "Scheduler": {Pool: r.pool}, "Schema": {Pool: r.pool, Scheduler: r.scheduler, Schema: "none"},
	} {
		_, err := riverqueue.New(t.Context(), config)
		require.ErrorContains(t, err, "Config."+field)
	}
}

func TestProcessesThatStartTogetherMigrateOnce(t *testing.T) {
	t.Parallel()
	config := newRig(t, rigConfig{}).config()
	config.Pool = connect(t, riverDatabase(t, nil, ""))
	var starting sync.WaitGroup
	for range 4 {
		starting.Go(func() {
			_, err := riverqueue.New(t.Context(), config)
			assert.NoError(t, err)
		})
	}
	starting.Wait()
}

func TestNewerFormatIsRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigConfig{})
	stopped := make(chan error)
	go func() { stopped <- r.queue.Run(t.Context()) }()
	r.awaitState(r.insert(task{Tenant: "a"}, nil), rivertype.JobStateAvailable)
	r.exec(`INSERT INTO llmsched_river_version VALUES (99)`)
	require.ErrorIs(t, <-stopped, riverqueue.ErrNewerFormat)
	_, err := riverqueue.New(t.Context(), r.config())
	require.ErrorIs(t, err, riverqueue.ErrNewerFormat)
	err = r.queue.Work(t.Context(), &rivertype.JobRow{Metadata: []byte(`{"llmsched": {"v": 2, "input": []}}`)}, nil)
	require.ErrorIs(t, err, riverqueue.ErrNewerFormat)
}

// The fixture is never regenerated: every later release must read it.
func TestVersionOneIsStillRead(t *testing.T) {
	t.Parallel()
	url := riverDatabase(t, nil, "")
	fixture, err := os.ReadFile("testdata/v1.sql")
	require.NoError(t, err)
	_, err = connect(t, url).Exec(t.Context(), string(fixture))
	require.NoError(t, err)

	records := make(chan spendcap.Record, 3)
	r := newRig(t, rigConfig{url: url, scheduler: scheduler.Config{OnRecord: func(_ context.Context, r spendcap.Record) { records <- r }}})
	require.Equal(t, 2, r.backlog("acme").Queued)
	expired, err := r.queue.Expired(t.Context(), "acme", 0, 10)
	require.NoError(t, err)
	require.Len(t, expired, 1)
	assert.Equal(t, scheduler.ReasonBudget, expired[0].WaitingFor)
	r.start()
	r.awaitState(2, rivertype.JobStateCompleted)
	record := <-records
	assert.Equal(t, []string{"acme", "large", "eu", "import"}, []string{record.Tenant, record.Model, record.Route, record.Tags["feature"]})
}

type fullTask struct{ task }

func (fullTask) Call() scheduler.Call {
	return scheduler.Call{
		Tenant: "acme", Model: "large", Route: "eu", Input: 900,
		Fallbacks: []scheduler.Target{{Model: "small", Route: "us"}}, Tags: map[string]string{"feature": "import"},
	}
}

func TestMetadataIsWrittenAsInTheFixture(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigConfig{})
	r.setPlan("acme", scheduler.Plan{Weight: 2})
	id := r.insert(fullTask{}, &river.InsertOpts{ScheduledAt: time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC)})
	var keys map[string]json.RawMessage
	require.NoError(t, json.Unmarshal(r.awaitState(id, rivertype.JobStatePending).Metadata, &keys))
	fixture, err := os.ReadFile("testdata/v1.sql")
	require.NoError(t, err)
	assert.Contains(t, string(fixture), `"llmsched": `+string(keys["llmsched"]))
}

func TestReleasingResumesAfterTheDatabaseCrashes(t *testing.T) {
	t.Parallel()
	server := testserver.NewPostgres(t, testserver.PostgresConfig{Durable: true})
	r := newRig(t, rigConfig{server: server})
	failures := make(chan error, 1000)
	r.onError = func(err error) { failures <- err }
	r.insertMany(20, task{Tenant: "a"})
	r.elect()
	r.awaitState(1, rivertype.JobStateAvailable)

	server.Stop()
	require.ErrorContains(t, <-failures, "releasing jobs")
	require.NoError(t, server.Start())
	r.pool.Reset()
	require.NoError(t, r.client.Start(context.Background()))
	defer func() { assert.NoError(t, r.client.Stop(t.Context())) }()
	r.await("all have run", func() bool { return len(r.history()) == 20 })
}
