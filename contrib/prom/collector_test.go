package prom_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/contrib/prom"
	"github.com/llmsched/llmsched/quota"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
	"github.com/llmsched/llmsched/throttle"
)

func TestStarvationAndExpiryShow(t *testing.T) {
	cfg := scheduler.Config{Routes: map[string]scheduler.Route{
		"m": {Limits: []throttle.Limit{{Unit: quota.Tokens, Max: 10_000, Per: 10_000 * time.Hour}}},
	}}
	inBubble(t, prom.Config{}, cfg, func(t *testing.T, r *rig) {
		r.run(10, call("chat"))
		q := scheduler.NewQueue[int](r.Scheduler)
		for i := range 3 {
			require.NoError(t, q.Enqueue(t.Context(), call("import"), i))
		}
		go func() {
			_ = q.Work(t.Context(), func(context.Context, int, *scheduler.Permit) error { return nil })
		}()
		time.Sleep(40 * time.Second)
		r.expect(samples{
			`route_batch_stalled_seconds{route="m"}`:                      40,
			`route_blocked{reason="provider_quota",route="m"}`:            1,
			`route_calls_started_total{priority="interactive",route="m"}`: 10,
			`route_queued_calls{priority="batch",route="m"}`:              3,
			`route_quota_limit{route="m",unit="tokens"}`:                  10_000,
			`route_quota_remaining{route="m",unit="tokens"}`:              0,
			`tenant_queued_calls{tenant="import"}`:                        3,
			`tenant_oldest_wait_seconds{tenant="import"}`:                 40,
			`tenant_blocked{reason="provider_quota",tenant="import"}`:     1,
			`tenant_token_share_ratio{tenant="chat"}`:                     1,
			`tenant_weight_share_ratio{tenant="chat"}`:                    0.5,
			`tenant_spend_total{tenant="chat"}`:                           0.1,
			`tenant_expired_jobs_total{tenant="import"}`:                  0,
			`model_unreported_calls_total{model="m"}`:                     10,
			`wait_seconds_count{priority="interactive"}`:                  10,
		})
		assert.InDelta(t, 1, r.scrape()[`route_reserve_used_ratio{route="m"}`], 0.001)
		time.Sleep(time.Hour)
		r.expect(samples{
			`tenant_expired_jobs_total{tenant="import"}`:        3,
			`expired_jobs_total{reason="provider_quota"}`:       3,
			`refusals_total{priority="batch",reason="expired"}`: 3,
			`tenant_queued_calls{tenant="import"}`:              0,
		})
	})
}

func TestTroubleShowsUnderOtherToo(t *testing.T) {
	inBubble(t, prom.Config{Tenants: 1, Routes: 1}, scheduler.Config{}, func(t *testing.T, r *rig) {
		r.run(1000, call("busy"))
		for range 3 {
			r.fail(scheduler.Call{Tenant: "quiet", Model: "down"}, 503, nil)
		}
		r.fail(scheduler.Call{Tenant: "quiet", Model: "paused"}, 429, http.Header{"Retry-After": {"600"}})
		for r.Do(t.Context(), call("broken"), succeed) == nil {
			for range 2 {
				_ = r.Do(t.Context(), call("broken"), func(context.Context, *scheduler.Permit) error { return &scheduler.Failure{Status: 400} })
			}
		}
		r.expect(samples{
			`route_breaker_state{route="other",state="open"}`:                1,
			`route_breaker_state{route="m",state="open"}`:                    0,
			`route_pause_remaining_seconds{route="other"}`:                   600,
			`route_pauses_total{route="other"}`:                              1,
			`route_calls_finished_total{outcome="rate_limit",route="other"}`: 1,
			`route_calls_finished_total{outcome="outage",route="other"}`:     3,
			`tenant_breaker_state{state="open",tenant="other"}`:              1,
		})
		assert.Positive(t, r.scrape()[`tenant_refusals_total{reason="tenant_breaker",tenant="other"}`])
	})
}

func TestEstimateErrorDoesNotCancelOut(t *testing.T) {
	inBubble(t, prom.Config{}, scheduler.Config{}, func(t *testing.T, r *rig) {
		for _, used := range []spendcap.Usage{{Input: 700}, {Input: 1000, CacheRead: 300, Output: 5}} {
			require.NoError(t, r.Do(t.Context(), call("a"), func(_ context.Context, p *scheduler.Permit) error {
				p.Report(used)
				return nil
			}))
		}
		r.expect(samples{
			`model_estimate_tokens_total{kind="input",model="m"}`:                          2000,
			`model_estimate_error_tokens_total{direction="over",kind="input",model="m"}`:   300,
			`model_estimate_error_tokens_total{direction="under",kind="input",model="m"}`:  300,
			`model_estimate_error_tokens_total{direction="under",kind="output",model="m"}`: 5,
			`model_tokens_total{kind="cache_read",model="m"}`:                              300,
			`tenant_tokens_total{priority="interactive",tenant="a"}`:                       2005,
		})
	})
}

func TestShadowDecisionsAreNotRefusals(t *testing.T) {
	cfg := scheduler.Config{Shadow: true, Plan: capped(spendcap.Budget{Cap: 2 * spendcap.Cent})}
	inBubble(t, prom.Config{}, cfg, func(t *testing.T, r *rig) {
		r.run(5, call("a"))
		r.expect(samples{
			`shadow_mode`: 1,
			`shadow_refusals_total{reason="budget",tenant="a"}`:                    3,
			`shadow_delays_total{reason="slots",tenant="a"}`:                       0,
			`refusals_total{priority="interactive",reason="budget"}`:               0,
			`budget_used_ratio{enforced="true",period="day",shared="",tenant="a"}`: 2.5,
		})
		problems, err := testutil.GatherAndLint(r.registry)
		require.NoError(t, err)
		assert.Empty(t, problems)
	})
}

var descText = regexp.MustCompile(`fqName: "(\w+)".*variableLabels: (\{.*\})\}`)

func TestMetricsAreThoseReleasedAndDocumented(t *testing.T) {
	collector, err := prom.New(prom.Config{})
	require.NoError(t, err)
	descs := make(chan *prometheus.Desc, 1000)
	collector.Describe(descs)
	close(descs)
	manual, err := os.ReadFile("../../docs/reference/metrics.md")
	require.NoError(t, err)

	var got []string
	for desc := range descs {
		parts := descText.FindStringSubmatch(desc.String())
		got = append(got, parts[1]+parts[2])
		assert.Contains(t, string(manual), "`"+strings.TrimPrefix(parts[1], "llmsched_")+"`")
	}
	slices.Sort(got)
	want, err := os.ReadFile("testdata/metrics.txt")
	require.NoError(t, err)
	assert.Equal(t, strings.Fields(string(want)), got)
}

func TestBadConfigNamesTheField(t *testing.T) {
	for field, cfg := range map[string]prom.Config{
		"Tenants": {Tenants: -1}, "Models": {Models: 1 << 30}, "Routes": {Routes: -1}, "BudgetTimeout": {BudgetTimeout: -1},
	} {
		_, err := prom.New(cfg)
		assert.ErrorContains(t, err, "Config."+field)
	}
}

func TestEventsBeforeAttachAreCounted(t *testing.T) {
	r := newRig(t, prom.Config{}, scheduler.Config{})
	r.collector.Attach(nil)
	r.collector.OnEvent(t.Context(), scheduler.Event{Kind: scheduler.EventStoreFailed})
	r.collector.OnEvent(t.Context(), scheduler.Event{Kind: scheduler.EventPlanFailed})
	r.collector.OnEvent(t.Context(), scheduler.Event{Kind: 200, Priority: 200})
	r.expect(samples{"store_failures_total": 1, "plan_failures_total": 1})
}

func TestScrapesRunBesideCalls(t *testing.T) {
	inBubble(t, prom.Config{Tenants: 2}, scheduler.Config{Plan: capped(spendcap.Budget{Cap: spendcap.Dollar})}, func(t *testing.T, r *rig) {
		var all sync.WaitGroup
		for i := range 8 {
			all.Go(func() {
				for range 10 {
					assert.NoError(t, r.Do(t.Context(), call(fmt.Sprint(i)), succeed))
					_, err := r.registry.Gather()
					assert.NoError(t, err)
				}
			})
		}
		all.Wait()
		synctest.Wait()
		r.expect(samples{`route_calls_finished_total{outcome="ok",route="m"}`: 80})
	})
}

var finished = scheduler.Event{Kind: scheduler.EventFinished, Tenant: "a", Model: "m", Route: "m", Usage: spendcap.Usage{Input: 1000}}

func TestHookAllocatesNothing(t *testing.T) {
	r, ctx := newRig(t, prom.Config{}, scheduler.Config{}), t.Context()
	assert.Zero(t, testing.AllocsPerRun(100, func() { r.collector.OnEvent(ctx, finished) }))
}

func BenchmarkOnEvent(b *testing.B) {
	r, ctx := newRig(b, prom.Config{}, scheduler.Config{}), b.Context()
	for b.Loop() {
		r.collector.OnEvent(ctx, finished)
	}
}

func BenchmarkScrapeOf100000Tenants(b *testing.B) {
	r := newRig(b, prom.Config{}, scheduler.Config{})
	for i := range 100_000 {
		r.run(1, call(fmt.Sprint(i)))
	}
	for b.Loop() {
		r.scrape()
	}
}

func TestLearnedConcurrencyShows(t *testing.T) {
	inBubble(t, prom.Config{}, scheduler.Config{}, func(t *testing.T, r *rig) {
		server := make(chan struct{}, 4)
		var calls sync.WaitGroup
		for i := range int64(200) {
			c := call("import")
			c.Priority, c.Observed = scheduler.Batch, true
			calls.Go(func() {
				assert.NoError(t, r.Do(t.Context(), c, func(_ context.Context, p *scheduler.Permit) error {
					output := 50 + i*131%350
					time.Sleep(time.Duration(i)) // calls that start together reach the server in order
					server <- struct{}{}
					time.Sleep(time.Duration(output) * 20 * time.Millisecond)
					<-server
					p.Observe(http.StatusOK, nil)
					p.Report(spendcap.Usage{Output: output})
					return nil
				}))
			})
			synctest.Wait() // so that every run has the same order
		}
		calls.Wait()
		learned := r.Snapshot().Routes[0].Quota.Concurrency
		assert.Positive(t, learned) // package throttle tests how close it is
		r.expect(samples{`route_learned_concurrency{route="m"}`: float64(learned)})
	})
}
