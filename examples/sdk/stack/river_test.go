package stack

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
	"github.com/riverqueue/river/rivertype"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/llmsched/llmsched/contrib/otelsched"
	"github.com/llmsched/llmsched/contrib/riverqueue"
	"github.com/llmsched/llmsched/internal/lab/testserver"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/schedtest"
	"github.com/llmsched/llmsched/scheduler/transport"
)

type question struct{}

func (question) Kind() string         { return "question" }
func (question) Call() scheduler.Call { return scheduler.Call{Tenant: "acme", Model: "m", Input: 10} }

// runJob inserts one job that has one attempt, and returns it once it has ended.
func runJob(ctx context.Context, t *testing.T, url string, s *scheduler.Scheduler, work func(context.Context) error) *rivertype.JobRow {
	defer s.Close(t.Context())
	pool, err := pgxpool.New(t.Context(), url)
	require.NoError(t, err)
	defer pool.Close()
	quiet := slog.New(slog.DiscardHandler)
	migrator, err := rivermigrate.New(riverpgxv5.New(pool), &rivermigrate.Config{Logger: quiet})
	require.NoError(t, err)
	_, err = migrator.Migrate(t.Context(), rivermigrate.DirectionUp, nil)
	require.NoError(t, err)

	queue, err := riverqueue.New(t.Context(), riverqueue.Config{Pool: pool, Scheduler: s})
	require.NoError(t, err)
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, _ *river.Job[question]) error { return work(ctx) }))
	client, err := river.NewClient(riverpgxv5.New(pool), &river.Config{
		Plugins: []rivertype.Plugin{queue}, Workers: workers, Logger: quiet, JobTimeout: 30 * time.Minute,
		Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 1}},
	})
	require.NoError(t, err)
	ended, unsubscribe := client.Subscribe(river.EventKindJobCompleted, river.EventKindJobFailed, river.EventKindJobCancelled)
	defer unsubscribe()

	life, stop := context.WithCancel(t.Context())
	defer time.AfterFunc(time.Minute, stop).Stop()
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { assert.NoError(t, queue.Run(life)) })
	require.NoError(t, client.Start(life))
	defer func() { assert.NoError(t, client.Stop(t.Context())) }()
	_, err = client.Insert(ctx, question{}, &river.InsertOpts{MaxAttempts: 1})
	require.NoError(t, err)
	event := <-ended
	require.NotNil(t, event, "the job did not end")
	return event.Job
}

func TestRiverJobIsGivenBackAfterAnSDKsRateLimitOrEmptyAccount(t *testing.T) {
	postgres := testserver.NewPostgres(t, testserver.PostgresConfig{})
	for name, ask := range sdks {
		for _, fault := range []schedtest.Fault{schedtest.RateLimited, schedtest.OutOfCredit} {
			for _, metered := range []bool{true, false} {
				t.Run(fmt.Sprint(name, "/", fault, "/transport=", metered), func(t *testing.T) {
					t.Parallel()
					s, err := scheduler.New(scheduler.Config{Retry: scheduler.Retry{Attempts: 1}})
					require.NoError(t, err)
					provider := newProvider(t, schedtest.Config{RetryAfter: time.Millisecond})
					provider.Script(fault)
					via := &http.Client{Transport: provider}
					if metered {
						via = transport.New(s, provider).Client()
					}
					job := runJob(t.Context(), t, postgres.Database(t), s, func(ctx context.Context) error {
						if _, err := ask(ctx, via, nil); err != nil {
							time.AfterFunc(time.Second, func() { s.ResetProviderBreaker("m") }) // a top-up
							return fmt.Errorf("asking: %w", err)
						}
						return nil
					})
					assert.Equal(t, rivertype.JobStateCompleted, job.State)
					assert.Empty(t, job.Errors)
					assert.Len(t, provider.Requests(), 2)
				})
			}
		}
	}
}

func TestRiverJobLinksToItsInsertAndAnthropicsTokensCountOnce(t *testing.T) {
	t.Parallel()
	recorder := tracetest.NewSpanRecorder()
	tracers := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
	s, err := otelsched.New(scheduler.Config{}, otelsched.WithTracerProvider(tracers))
	require.NoError(t, err)
	via := transport.New(s, newProvider(t, schedtest.Config{})).Client()
	ctx, request := tracers.Tracer("test").Start(t.Context(), "request")
	defer request.End()
	runJob(ctx, t, testserver.NewPostgres(t, testserver.PostgresConfig{}).Database(t), s, func(ctx context.Context) error {
		deadline, _ := ctx.Deadline()
		assert.Greater(t, time.Until(deadline), 10*time.Minute, "River's timeout must leave a call the default plan's")
		_, err := askAnthropic(ctx, via, tracers)
		return err
	})

	has := func(span sdktrace.ReadOnlySpan, key attribute.Key) bool {
		return slices.ContainsFunc(span.Attributes(), func(kv attribute.KeyValue) bool { return kv.Key == key })
	}
	spans := map[string]sdktrace.ReadOnlySpan{}
	var counted []sdktrace.ReadOnlySpan
	for _, span := range recorder.Ended() {
		if spans[span.Name()] = span; has(span, "gen_ai.usage.output_tokens") {
			counted = append(counted, span)
		}
	}
	require.Len(t, counted, 1)
	assert.Equal(t, trace.SpanKindClient, counted[0].SpanKind())
	assert.Equal(t, spans["llmsched.attempt"].SpanContext(), counted[0].Parent())
	assert.Contains(t, spans["llmsched.attempt"].Attributes(), attribute.Int("llmsched.usage.output_tokens", 16))
	call := spans["llmsched.call"]
	require.Len(t, call.Links(), 1)
	assert.Equal(t, request.SpanContext().WithRemote(true), call.Links()[0].SpanContext)
	assert.True(t, has(call, "llmsched.call.queued_before"))
}

func newProvider(t *testing.T, cfg schedtest.Config) *schedtest.Provider {
	t.Helper()
	provider, err := schedtest.New(cfg)
	require.NoError(t, err)
	return provider
}
