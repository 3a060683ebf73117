// Package otelsched gives a scheduler OpenTelemetry traces and metrics.
//
// Call [New] in place of scheduler.New:
//
//	s, err := otelsched.New(scheduler.Config{Prices: prices})
//
// Each call gets a span, with a child for each wait and each attempt. A job of a
// scheduler.Queue or of package riverqueue links to the span that submitted it.
//
// No prompt, key, tag or error text is exported. Tenants are named on spans and never on
// metrics. Usage is under names that begin with "llmsched.", so that it is not counted twice
// beside an SDK's own GenAI spans; see [WithGenAI].
//
// The package imports only OpenTelemetry's API.
package otelsched

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime/debug"
	"strings"
	"sync/atomic"

	"github.com/benbjohnson/clock"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/llmsched/llmsched/scheduler"
)

const (
	scope      = "github.com/llmsched/llmsched/contrib/otelsched"
	probeEvery = 256
)

// Option configures [New].
type Option func(*config)

type config struct {
	tracers trace.TracerProvider
	meters  metric.MeterProvider
	common  []attribute.KeyValue
	genAI   func(route, model string) (provider, operation string)
}

// WithTracerProvider sets the provider of spans. Nil, the default, means the global one.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return func(c *config) { c.tracers = provider }
}

// WithMeterProvider sets the provider of metrics. Nil, the default, means the global one.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return func(c *config) { c.meters = provider }
}

// WithAttributes adds attributes to each call's span and to every metric. Use it to tell
// several schedulers in one process apart.
func WithAttributes(attributes ...attribute.KeyValue) Option {
	return func(c *config) { c.common = append(c.common, attributes...) }
}

// WithGenAI records each attempt as a client span that follows OpenTelemetry's GenAI
// conventions, and adds their metrics of duration and tokens. describe returns the provider
// and the operation for a route and model, such as "openai" and "chat". If your SDK emits such
// spans itself, as Anthropic's does, return an empty provider so that tokens are not counted twice.
func WithGenAI(describe func(route, model string) (provider, operation string)) Option {
	return func(c *config) { c.genAI = describe }
}

// New is like [scheduler.New], but the scheduler also records traces and metrics. cfg.Tracer
// must be nil; the other hooks work as usual. You may set the global providers later, and
// until then tracing adds little to the cost of a call.
func New(cfg scheduler.Config, options ...Option) (*scheduler.Scheduler, error) {
	if cfg.Tracer != nil {
		return nil, errors.New("otelsched: Config.Tracer is already set")
	}
	t := &tracer{clock: cfg.Clock}
	for _, option := range options {
		if option != nil {
			option(&t.config)
		}
	}
	if t.tracers == nil {
		t.tracers = otel.GetTracerProvider()
	}
	if t.meters == nil {
		t.meters = otel.GetMeterProvider()
	}
	t.unset.Store(isPlaceholder(t.tracers) && isPlaceholder(t.meters))
	version := moduleVersion()
	t.spans = t.tracers.Tracer(scope, trace.WithInstrumentationVersion(version))
	var err error
	if t.metrics, err = newMetrics(t.meters.Meter(scope, metric.WithInstrumentationVersion(version)), t.common); err != nil {
		return nil, fmt.Errorf("otelsched: %w", err)
	}
	cfg.Tracer = t
	s, err := scheduler.New(cfg)
	if err != nil {
		return nil, err
	}
	if err := t.metrics.observe(s); err != nil {
		return nil, errors.Join(fmt.Errorf("otelsched: %w", err), s.Close(context.Background()))
	}
	return s, nil
}

// isPlaceholder reports whether a provider is the one that stands in for a global one until that is set.
func isPlaceholder(provider any) bool {
	kind := reflect.TypeOf(provider)
	return kind.Kind() == reflect.Pointer && kind.Elem().PkgPath() == "go.opentelemetry.io/otel/internal/global"
}

func moduleVersion() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if module.Path == scope {
				return module.Version
			}
		}
	}
	return ""
}

// tracer is the scheduler.Tracer.
type tracer struct {
	config
	clock   clock.Clock // nil for the system's
	spans   trace.Tracer
	metrics *metrics
	unset   atomic.Bool // no call has yet found a provider
}

// A position is a W3C traceparent, whatever the program's propagator: it is stored with
// durable jobs, and baggage must not be.
const traceparent = "traceparent"

func (t *tracer) Position(ctx context.Context) string {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return ""
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier[traceparent]
}

func spanAt(position string) trace.SpanContext {
	return trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{traceparent: position}))
}

func (t *tracer) StartCall(ctx context.Context, e scheduler.Event, from scheduler.Origin) scheduler.CallTrace {
	// Even a span that goes nowhere adds a tenth to a call. One call in many still starts
	// one, since an eBPF agent gives the placeholder spans without replacing it.
	if t.unset.Load() && e.CallID%probeEvery != 0 && otel.GetTracerProvider() == t.tracers && otel.GetMeterProvider() == t.meters {
		return nil
	}
	return t.startCall(ctx, &e, from)
}

func (t *tracer) startCall(ctx context.Context, e *scheduler.Event, from scheduler.Origin) scheduler.CallTrace {
	var options []trace.SpanStartOption
	if t.clock != nil {
		options = append(options, trace.WithTimestamp(t.clock.Now()))
	}
	if from.Trace != "" {
		origin := spanAt(from.Trace)
		options = append(options, trace.WithLinks(trace.Link{SpanContext: origin}))
		if trace.SpanContextFromContext(ctx).SpanID() == origin.SpanID() {
			options = append(options, trace.WithNewRoot()) // the job outlives that span
		}
	}
	_, span := t.spans.Start(ctx, callSpan, options...)
	// A span that sampling has dropped must still be the parent of the SDK's.
	if own := span.SpanContext(); !own.IsValid() || own.Equal(trace.SpanContextFromContext(ctx)) {
		if !t.metrics.enabled(ctx) {
			return nil
		}
		span = nil
	}
	if t.unset.Load() {
		t.unset.Store(false)
	}
	return t.newCall(span, e, from)
}

func (t *tracer) Event(ctx context.Context, e scheduler.Event) {
	t.metrics.count(ctx, &e)
	// The transport refuses some requests before they are calls.
	if e.Kind == scheduler.EventRefused {
		if call := t.startCall(ctx, &e, scheduler.Origin{}); call != nil {
			e.Last = true
			call.(*callTrace).trace(&e)
		}
	}
}

// text makes a name safe to export: one that is not UTF-8 would fail its whole batch.
func text(name string) string { return strings.ToValidUTF8(name, "\uFFFD") }
