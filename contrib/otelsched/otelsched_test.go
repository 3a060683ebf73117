package otelsched_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/contrib/otelsched"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/schedtest"
	"github.com/llmsched/llmsched/scheduler/transport"
	"github.com/llmsched/llmsched/spendcap"
)

var (
	call   = scheduler.Call{Tenant: "acme", Model: "m", Input: 10, MaxOutput: 10}
	prices = spendcap.Prices{"m": {Input: 1000 * spendcap.Dollar, CacheRead: 100 * spendcap.Dollar, Output: 2000 * spendcap.Dollar}}
	usage  = spendcap.Usage{Input: 1000, CacheRead: 5000, Output: 500} // $2.50
)

func succeed(_ context.Context, p *scheduler.Permit) error {
	p.Report(usage)
	return nil
}

// rig is a scheduler on the real SDK.
type rig struct {
	*scheduler.Scheduler
	t      *testing.T
	own    trace.Tracer
	spans  *tracetest.SpanRecorder
	reader *sdkmetric.ManualReader
}

func inRig(t *testing.T, cfg scheduler.Config, test func(*testing.T, *rig), options ...otelsched.Option) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, spans: tracetest.NewSpanRecorder(), reader: sdkmetric.NewManualReader()}
		tracers := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
		r.own, cfg.Prices = tracers.Tracer("test"), prices
		var err error
		r.Scheduler, err = otelsched.New(cfg, append(options,
			otelsched.WithTracerProvider(tracers), otelsched.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))))...)
		require.NoError(t, err)
		test(t, r)
		require.NoError(t, r.Close(t.Context()))
		synctest.Wait()
		assert.Len(t, r.spans.Ended(), len(r.spans.Started()), "a span was left open")
	})
}

func (r *rig) named(name string) (spans []sdktrace.ReadOnlySpan) {
	synctest.Wait()
	for _, span := range r.spans.Ended() {
		if span.Name() == name {
			spans = append(spans, span)
		}
	}
	return spans
}

func attributesOf(span sdktrace.ReadOnlySpan) map[string]string {
	values := map[string]string{}
	for _, kv := range span.Attributes() {
		values[strings.TrimPrefix(string(kv.Key), "llmsched.")] = kv.Value.Emit()
	}
	return values
}

func lengthOf(span sdktrace.ReadOnlySpan) time.Duration { return span.EndTime().Sub(span.StartTime()) }

// collect returns each series as name{attributes}. A histogram's value is its sum.
func collect(t *testing.T, reader sdkmetric.Reader) map[string]float64 {
	var data metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &data))
	values := map[string]float64{}
	for _, scope := range data.ScopeMetrics {
		for _, m := range scope.Metrics {
			put := func(set attribute.Set, value float64) {
				values[strings.ReplaceAll(m.Name+"{"+set.Encoded(attribute.DefaultEncoder())+"}", "llmsched.", "")] = value
			}
			var points []metricdata.DataPoint[float64]
			switch data := m.Data.(type) {
			case metricdata.Sum[float64]:
				points = data.DataPoints
			case metricdata.Gauge[float64]:
				points = data.DataPoints
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					put(p.Attributes, p.Sum)
				}
			}
			for _, p := range points {
				put(p.Attributes, p.Value)
			}
		}
	}
	return values
}

func TestTraceShowsTheWaitEachAttemptAndTheCost(t *testing.T) {
	inRig(t, scheduler.Config{MaxInFlight: 1}, func(t *testing.T, r *rig) {
		blocker, err := r.Acquire(t.Context(), call)
		require.NoError(t, err)
		time.AfterFunc(time.Second, blocker.Cancel)

		ctx, request := r.own.Start(t.Context(), "request")
		moving := call
		moving.Fallbacks = []scheduler.Target{{Route: "spare"}}
		require.NoError(t, r.Do(ctx, moving, func(ctx context.Context, p *scheduler.Permit) error {
			_, sdk := r.own.Start(ctx, "sdk")
			defer sdk.End()
			if time.Sleep(300 * time.Millisecond); p.Route() == "m" {
				return &scheduler.Failure{Status: http.StatusUnauthorized}
			}
			return succeed(ctx, p)
		}))
		request.End()

		whole, wait, attempts := r.named("llmsched.call")[1], r.named("llmsched.wait")[0], r.named("llmsched.attempt")[1:]
		assert.Equal(t, request.SpanContext(), whole.Parent())
		assert.Equal(t, map[string]string{
			"call.id": "2", "tenant": "acme", "model": "m", "priority": "interactive", "call.attempts": "2", "call.wait": "1", "call.cost": "2.5",
		}, attributesOf(whole))
		assert.Equal(t, codes.Unset, whole.Status().Code, "a failure that was overcome is not the call's")
		assert.Equal(t, 1600*time.Millisecond, lengthOf(whole))
		assert.Equal(t, map[string]string{"route": "m", "waited_for": "slots"}, attributesOf(wait))
		assert.Equal(t, time.Second, lengthOf(wait))
		assert.Equal(t, whole.SpanContext(), wait.Parent())

		require.Len(t, attempts, 2)
		assert.Subset(t, attributesOf(attempts[0]), map[string]string{"route": "m", "error.type": "credentials", "http.response.status_code": "401", "cost": "0"})
		assert.Equal(t, map[string]string{
			"attempt": "2", "route": "spare", "model": "m", "cost": "2.5", "estimated": "false",
			"usage.input_tokens": "1000", "usage.cache_read_tokens": "5000", "usage.cache_write_tokens": "0", "usage.output_tokens": "500",
		}, attributesOf(attempts[1]))
		for i, sdk := range r.named("sdk") {
			assert.Equal(t, whole.SpanContext(), attempts[i].Parent())
			assert.Equal(t, attempts[i].SpanContext(), sdk.Parent())
		}
		assert.Subset(t, collect(t, r.reader), map[string]float64{
			"wait.duration{priority=interactive,route=m}":                           1,
			"attempt.duration{error.type=credentials,priority=interactive,route=m}": 0.3,
			"attempt.duration{priority=interactive,route=spare}":                    0.3,
			"route.retries{route=m}":                                                1,
			"route.fallbacks{route=spare}":                                          1,
			"tokens{model=m,token.kind=cache_read}":                                 5000,
			"spend{model=m}":                                                        2.5,
		})
	})
}

func TestQueuedJobLinksToItsSubmitterAndSaysWhatItWaitedFor(t *testing.T) {
	plan := func(context.Context, string) (scheduler.Plan, error) {
		return scheduler.Plan{Limits: admission.Limits{RequestsPerMinute: 1}}, nil
	}
	inRig(t, scheduler.Config{Plan: plan}, func(t *testing.T, r *rig) {
		q := scheduler.NewQueue[int](r.Scheduler)
		ctx, request := r.own.Start(t.Context(), "request")
		require.NoError(t, errors.Join(q.Enqueue(ctx, call, 1), q.Enqueue(ctx, call, 2)))
		request.End()
		assert.Subset(t, collect(t, r.reader), map[string]float64{"route.queued{priority=batch,route=m}": 2, "tenants.backlogged{}": 1})
		for range 2 {
			_, p, err := q.Next(t.Context())
			require.NoError(t, errors.Join(err, p.Done(nil)))
		}
		for _, job := range r.named("llmsched.call") {
			assert.False(t, job.Parent().IsValid())
			require.Len(t, job.Links(), 1)
			assert.Equal(t, request.SpanContext().WithRemote(true), job.Links()[0].SpanContext)
		}
		wait := r.named("llmsched.wait")[0]
		assert.Equal(t, "rate_limited", attributesOf(wait)["waited_for"])
		assert.Equal(t, time.Minute, lengthOf(wait))
	})
}

func TestEveryEndOfACallEndsItsSpanAndNamesWhy(t *testing.T) {
	inRig(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		ctx, q := t.Context(), scheduler.NewQueue[int](r.Scheduler)
		late, err := r.Acquire(ctx, call)
		require.NoError(t, errors.Join(err, q.Enqueue(ctx, call, 1)))
		time.Sleep(2 * time.Hour)
		late.Report(usage)
		require.NoError(t, late.Done(nil))
		ticket, err := q.Submit(ctx, call, 2)
		require.NoError(t, err)
		ticket.Cancel()
		assert.Panics(t, func() { _ = r.Do(ctx, call, func(context.Context, *scheduler.Permit) error { panic("broken") }) })
		require.Error(t, post(ctx, transport.New(r.Scheduler, newProvider(t, schedtest.Config{})), "no tenant"))

		var kinds []string
		for _, span := range r.named("llmsched.call") {
			kinds = append(kinds, attributesOf(span)["error.type"])
			assert.Equal(t, codes.Error, span.Status().Code)
		}
		assert.Equal(t, []string{"timeout", "expired", "cancelled", "unknown", "no_tenant"}, kinds)
		assert.Equal(t, "2.5", attributesOf(r.named("llmsched.settlement")[0])["cost"])
		assert.Subset(t, collect(t, r.reader), map[string]float64{
			"refusals{priority=batch,reason=expired,shadow=false,waited_for=workers}": 1,
			"refusals{priority=interactive,reason=no_tenant,shadow=false}":            1,
			"route.timeouts{route=m}": 1,
		})
	})
}

func TestCancelAfterATimeoutAddsNoWait(t *testing.T) {
	inRig(t, scheduler.Config{MaxInFlight: 1}, func(t *testing.T, r *rig) {
		blocker, err := r.Acquire(t.Context(), call)
		require.NoError(t, err)
		time.AfterFunc(time.Second, blocker.Cancel)
		late, err := r.Acquire(t.Context(), call)
		require.NoError(t, err)
		time.Sleep(time.Hour)
		late.Cancel()
		assert.Len(t, r.named("llmsched.wait"), 1)
	})
}

func TestStalledAttemptEndsItsSpanHoweverTheCallEnds(t *testing.T) {
	for name, then := range map[string]func(context.Context, *scheduler.Permit) error{
		"answered":  succeed,
		"cancelled": func(_ context.Context, p *scheduler.Permit) error { p.Cancel(); return nil },
		"timed out": func(context.Context, *scheduler.Permit) error { time.Sleep(time.Hour); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			routes := map[string]scheduler.Route{"east": {StallTimeout: time.Second}}
			inRig(t, scheduler.Config{Routes: routes}, func(t *testing.T, r *rig) {
				moving := call
				moving.Route, moving.Fallbacks = "east", []scheduler.Target{{Route: "west"}}
				require.NoError(t, r.Do(t.Context(), moving, func(ctx context.Context, p *scheduler.Permit) error {
					if p.Attempt() > 1 {
						return then(ctx, p)
					}
					<-ctx.Done()
					return ctx.Err()
				}))
				attempts := r.named("llmsched.attempt")
				require.Len(t, attempts, 2)
				assert.Equal(t, time.Second, lengthOf(attempts[0]))
				assert.Equal(t, "timeout", attributesOf(attempts[0])["error.type"])
				assert.NotEmpty(t, r.named("llmsched.settlement"))
			})
		})
	}
}

func post(ctx context.Context, via http.RoundTripper, prompt string) error {
	body := fmt.Sprintf(`{"model":"m","messages":[{"role":"user","content":%q}]}`, prompt)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://provider.example/v1/chat/completions", strings.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer secret")
	resp, err := via.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, err = io.ReadAll(resp.Body)
	return err
}

func TestNoPromptKeyTagOrErrorTextIsExported(t *testing.T) {
	inRig(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		provider := newProvider(t, schedtest.Config{RequestsPerMinute: 100})
		provider.Script(schedtest.RateLimited)
		require.NoError(t, post(transport.WithTenant(t.Context(), "acme"), transport.New(r.Scheduler, provider), "secret"))
		tagged := scheduler.Call{Tenant: "not \xff UTF-8", Model: "\xff", Tags: map[string]string{"secret": "secret"}}
		require.Error(t, r.Do(t.Context(), tagged, func(context.Context, *scheduler.Permit) error {
			return fmt.Errorf("secret: %w", &scheduler.Failure{Status: http.StatusBadRequest, Code: "secret", Message: "secret"})
		}))
		metrics := collect(t, r.reader)
		assert.Subset(t, metrics, map[string]float64{"route.pauses{route=m}": 1, "route.quota.limit{route=m,unit=requests}": 100})
		parts := []string{fmt.Sprint(metrics)}
		for _, span := range r.spans.Ended() {
			parts = append(parts, fmt.Sprint(span.Name(), span.Attributes(), span.Events(), span.Status()))
		}
		exported := strings.Join(parts, "\n")
		assert.Contains(t, exported, "not \uFFFD UTF-8")
		for _, unwanted := range []string{"secret", "\xff", "gen_ai"} {
			assert.NotContains(t, exported, unwanted)
		}
	})
}

func TestGenAINamesAreForTheRoutesThatAskForThem(t *testing.T) {
	inRig(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		own := call
		own.Route = "anthropic"
		require.NoError(t, errors.Join(r.Do(t.Context(), call, succeed), r.Do(t.Context(), own, succeed)))
		require.Len(t, r.named("chat m"), 1)
		assert.Equal(t, trace.SpanKindClient, r.named("chat m")[0].SpanKind())
		assert.Subset(t, attributesOf(r.named("chat m")[0]), map[string]string{"gen_ai.provider.name": "openai", "gen_ai.usage.input_tokens": "6000"})
		assert.NotContains(t, fmt.Sprint(attributesOf(r.named("llmsched.attempt")[0])), "gen_ai")
		assert.Subset(t, collect(t, r.reader), map[string]float64{
			"gen_ai.client.token.usage{gen_ai.operation.name=chat,gen_ai.provider.name=openai,gen_ai.request.model=m,gen_ai.token.type=input}": 6000,
		})
	}, otelsched.WithGenAI(func(route, _ string) (provider, operation string) {
		if route == "anthropic" {
			return "", ""
		}
		return "openai", "chat"
	}))
}

func TestSeriesStopGrowingButAConfiguredRouteKeepsItsName(t *testing.T) {
	inRig(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		flood := func(from int) int {
			for i := from; i < from+100; i++ {
				require.NoError(t, r.Do(t.Context(), scheduler.Call{Tenant: strconv.Itoa(i), Model: "model" + strconv.Itoa(i)}, succeed))
			}
			return len(collect(t, r.reader))
		}
		before := flood(0)
		assert.Equal(t, before, flood(100))
		require.NoError(t, r.SetRoute("ours", scheduler.Route{Models: []string{"m"}}))
		require.NoError(t, r.Do(t.Context(), call, succeed))
		assert.Subset(t, collect(t, r.reader), map[string]float64{
			"tokens{app=x,model=_OTHER,token.kind=output}":           150 * 500,
			"route.breaker{app=x,breaker.state=closed,route=_OTHER}": 150,
			"route.in_flight{app=x,route=ours}":                      0,
			"spend{app=x,model=m}":                                   2.5,
		})
	}, otelsched.WithAttributes(attribute.String("app", "x")))
}

func TestCallThatSamplingDropsTakesItsChildrenWithIt(t *testing.T) {
	tracers := sdktrace.NewTracerProvider(sdktrace.WithSampler(sdktrace.NeverSample()))
	s, err := otelsched.New(scheduler.Config{}, otelsched.WithTracerProvider(tracers))
	require.NoError(t, err)
	require.NoError(t, s.Do(t.Context(), call, func(ctx context.Context, _ *scheduler.Permit) error {
		parent := trace.SpanContextFromContext(ctx)
		assert.True(t, parent.IsValid() && !parent.IsSampled())
		return nil
	}))
}

func TestGaugesEndWithTheirScheduler(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	s, err := otelsched.New(scheduler.Config{}, otelsched.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))
	require.NoError(t, err)
	require.NotEmpty(t, collect(t, reader))
	require.NoError(t, s.Close(t.Context()))
	runtime.GC()
	assert.Empty(t, collect(t, reader))
}

func TestManualNamesEveryMetricAndOnlyTheAPIIsImported(t *testing.T) {
	manual, err := os.ReadFile("../../docs/reference/metrics.md")
	require.NoError(t, err)
	for _, file := range []string{"metrics.go", "gauges.go", "names.go"} {
		source, err := os.ReadFile(file)
		require.NoError(t, err)
		for _, match := range regexp.MustCompile(`"llmsched\.([a-z_.]+)"`).FindAllStringSubmatch(string(source), -1) {
			assert.Regexp(t, "`(llmsched\\.)?"+regexp.QuoteMeta(match[1])+"`", string(manual), match[1])
		}
	}
	imports, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	assert.NotContains(t, string(imports), "go.opentelemetry.io/otel/sdk")
}

// BenchmarkCall times the same call in turns of 50, and reports its median cost over a plain scheduler's.
func BenchmarkCall(b *testing.B) {
	for name, options := range map[string][]otelsched.Option{
		"no-provider": nil,
		"sdk": {
			otelsched.WithTracerProvider(sdktrace.NewTracerProvider()),
			otelsched.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))),
		},
	} {
		b.Run(name, func(b *testing.B) {
			plain, err := scheduler.New(scheduler.Config{Prices: prices})
			require.NoError(b, err)
			traced, err := otelsched.New(scheduler.Config{Prices: prices}, options...)
			require.NoError(b, err)
			turn := func(s *scheduler.Scheduler) float64 {
				start := time.Now()
				for range 50 {
					p, err := s.Acquire(context.Background(), call)
					if err != nil {
						b.Fatal(err)
					}
					p.Report(usage)
					_ = p.Done(nil)
				}
				return float64(time.Since(start)) / 50
			}
			var without, with []float64
			for b.Loop() {
				without, with = append(without, turn(plain)), append(with, turn(traced))
			}
			median := func(times []float64) float64 { return slices.Sorted(slices.Values(times))[len(times)/2] }
			b.ReportMetric(median(without), "plain-ns/call")
			b.ReportMetric(median(with)/median(without), "times-plain")
		})
	}
}

func newProvider(t *testing.T, cfg schedtest.Config) *schedtest.Provider {
	t.Helper()
	provider, err := schedtest.New(cfg)
	require.NoError(t, err)
	return provider
}
