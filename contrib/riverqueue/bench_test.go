package riverqueue_test

import (
	"context"
	"flag"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivertype"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/internal/lab/testserver"
	"github.com/llmsched/llmsched/scheduler"
)

const (
	benchTenants = 100
	benchWorkers = 2000
	benchWarmUp  = 10_000
)

// BenchmarkBacklog times jobs that do nothing, from a backlog that is still of
// the given size when the timing ends. Both sides use River's default settings
// and a durable server. Give it a count, such as -benchtime=50000x.
func BenchmarkBacklog(b *testing.B) {
	for _, queued := range []int{10_000, 1_000_000} {
		for _, impl := range []string{"llmsched", "river"} {
			b.Run(fmt.Sprintf("queued=%d/impl=%s", queued, impl), func(b *testing.B) { benchBacklog(b, queued, impl == "llmsched") })
		}
	}
}

func benchBacklog(b *testing.B, queued int, fair bool) {
	timed := benchCount(b)
	server := testserver.NewPostgres(b, testserver.PostgresConfig{Durable: true})
	r := &rig{tb: b}
	config := &river.Config{Logger: quiet, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: benchWorkers}}}
	if fair {
		r = newRig(b, rigConfig{server: server, scheduler: scheduler.Config{Plan: fleetPlan}})
		config.Plugins = []rivertype.Plugin{r.queue}
	} else {
		r.pool = connect(b, riverDatabase(b, server, ""))
	}
	worked := make(chan struct{}, benchWorkers)
	config.Workers = river.NewWorkers()
	river.AddWorker(config.Workers, river.WorkFunc(func(ctx context.Context, _ *river.Job[task]) error {
		select {
		case worked <- struct{}{}:
		case <-ctx.Done():
		}
		return nil
	}))
	var err error
	r.client, err = river.NewClient(riverpgxv5.New(r.pool), config)
	require.NoError(b, err)
	r.fill(queued + benchWarmUp + timed)

	require.NoError(b, r.client.Start(context.Background()))
	b.Cleanup(func() { require.NoError(b, r.client.StopAndCancel(context.Background())) })
	if fair {
		r.elect()
	}
	for range benchWarmUp {
		<-worked
	}
	for b.Loop() {
		<-worked
	}
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "jobs/s")
}

// benchCount is needed before the loop, so that enough jobs are queued.
func benchCount(b *testing.B) int {
	count, err := strconv.Atoi(strings.TrimSuffix(flag.Lookup("test.benchtime").Value.String(), "x"))
	if err != nil {
		b.Skip("give -benchtime as a count, such as 50000x")
	}
	return count
}

func (r *rig) fill(jobs int) {
	for i := range benchTenants {
		r.insertMany(jobs/benchTenants+1, task{Tenant: "tenant-" + strconv.Itoa(i), Tokens: 1000})
	}
	r.exec(`VACUUM ANALYZE`)
	r.exec(`CHECKPOINT`)
}
