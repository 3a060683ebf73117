package scheduler_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// warmCalls returns a function that makes one interactive call, with ceilings and
// a budget, for the next of the tenants.
func warmCalls(tb testing.TB, tenants int) (next func()) {
	plan := scheduler.Plan{
		Limits:  admission.Limits{RequestsPerMinute: 1e9, TokensPerMinute: 1e12, InFlight: 100},
		Budgets: []spendcap.Budget{{Cap: 1e9 * spendcap.Dollar}},
	}
	s, err := scheduler.New(scheduler.Config{
		Prices: prices,
		Plan:   func(context.Context, string) (scheduler.Plan, error) { return plan, nil },
	})
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, s.Close(context.Background())) })
	names := make([]string, tenants)
	for i := range names {
		names[i] = fmt.Sprint("tenant-", i)
	}
	made := 0
	next = func() {
		made++
		p, err := s.Acquire(context.Background(), call(names[made*7919%tenants]))
		if err == nil {
			p.Report(standardUsage)
			err = p.Done(nil)
		}
		if err != nil {
			tb.Fatal(err)
		}
	}
	for range tenants {
		next()
	}
	return next
}

func TestInteractiveCallMakesOneAllocation(t *testing.T) {
	require.LessOrEqual(t, testing.AllocsPerRun(1000, warmCalls(t, 10)), 1.0)
}

// BenchmarkCall tells the cost of the work from that of reaching a tenant's state.
func BenchmarkCall(b *testing.B) {
	for _, tenants := range []int{1, 10_000} {
		b.Run(fmt.Sprint("tenants=", tenants), func(b *testing.B) {
			next := warmCalls(b, tenants)
			b.ReportAllocs()
			for b.Loop() {
				next()
			}
		})
	}
}

// BenchmarkRoutes times a job of a Queue whose backlog is spread over many routes.
func BenchmarkRoutes(b *testing.B) {
	for _, routes := range []int{1, 1000} {
		b.Run(fmt.Sprint("routes=", routes), func(b *testing.B) {
			s := benchScheduler(b, scheduler.Config{})
			q := scheduler.NewQueue[*scheduler.Call](s)
			for i := range 2000 {
				c := batch(fmt.Sprint("tenant-", i%10))
				c.Model = fmt.Sprint("model-", i%routes)
				require.NoError(b, q.Enqueue(b.Context(), c, &c))
			}
			for b.Loop() {
				c, p, err := q.Next(b.Context())
				if err != nil || p.Done(nil) != nil || q.Enqueue(b.Context(), *c, c) != nil {
					b.Fatal("the job did not go round")
				}
			}
		})
	}
}

// BenchmarkBystander times one tenant's call that is first to meet an event which
// touches all of another's backlog.
func BenchmarkBystander(b *testing.B) {
	dry := &scheduler.Failure{Status: 402}
	for _, event := range []string{"expiry", "outage"} {
		for _, backlog := range []int{1000, 100_000} {
			b.Run(fmt.Sprintf("meets=%s/backlog=%d", event, backlog), func(b *testing.B) {
				// The set-up counts towards the benchmark's time, or it would be repeated thousands of times.
				var met time.Duration
				for b.Loop() {
					now := tickless{clock.NewMock(), clock.NewMock()}
					s := benchScheduler(b, scheduler.Config{
						Clock: now,
						Plan:  func(context.Context, string) (scheduler.Plan, error) { return scheduler.Plan{MaxQueued: backlog}, nil },
					})
					q, job := scheduler.NewQueue[int](s), batch("importer")
					job.Fallbacks = []scheduler.Target{{Model: "spare"}}
					for i := range backlog {
						require.NoError(b, q.Enqueue(b.Context(), job, i))
					}
					p, err := s.Acquire(b.Context(), call("bystander"))
					require.NoError(b, err)
					var failure error = dry
					if event == "expiry" {
						now.Add(2 * time.Hour)
						failure = nil
					}
					runtime.GC()
					began := time.Now()
					require.NoError(b, p.Done(failure))
					met += time.Since(began)
					_ = s.Close(ended())
				}
				b.ReportMetric(float64(met.Nanoseconds())/float64(b.N), "ns/op")
			})
		}
	}
}

func benchScheduler(b *testing.B, cfg scheduler.Config) *scheduler.Scheduler {
	s, err := scheduler.New(cfg)
	require.NoError(b, err)
	b.Cleanup(func() { _ = s.Close(ended()) })
	return s
}
