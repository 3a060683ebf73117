package otelsched

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"weak"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/llmsched/llmsched/scheduler"
)

const (
	// maxNames is how many routes, and how many models, have an attribute value of their
	// own without being configured. The rest share one.
	maxNames = 50
	other    = "_OTHER"
)

// metrics must not keep its scheduler alive, since the meter keeps it.
type metrics struct {
	meter     metric.Meter
	common    []attribute.KeyValue
	scheduler atomic.Pointer[weak.Pointer[scheduler.Scheduler]]

	wait, duration, genAIDuration, genAITokens metric.Float64Histogram
	refusals, delays, tokens, spend, estimated metric.Float64Counter
	ofRoute, ofScheduler                       map[scheduler.EventKind]metric.Float64Counter
	ofCalls                                    []interface{ Enabled(context.Context) bool }

	routes, models names
}

func newMetrics(meter metric.Meter, common []attribute.KeyValue) (_ *metrics, err error) {
	m := &metrics{meter: meter, common: common}
	counter := func(name, unit, description string) metric.Float64Counter {
		c, failed := meter.Float64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
		m.ofCalls, err = append(m.ofCalls, c), errors.Join(err, failed)
		return c
	}
	histogram := func(name, unit, description string, bounds ...float64) metric.Float64Histogram {
		h, failed := meter.Float64Histogram(name, metric.WithUnit(unit), metric.WithDescription(description), metric.WithExplicitBucketBoundaries(bounds...))
		m.ofCalls, err = append(m.ofCalls, h), errors.Join(err, failed)
		return h
	}
	m.wait = histogram("llmsched.wait.duration", "s", "Time that a call had waited when an attempt started.",
		.001, .01, .05, .1, .25, .5, 1, 2, 5, 15, 60, 300, 900, 3600)
	m.duration = histogram("llmsched.attempt.duration", "s", "Time from the start of an attempt to its end.",
		.1, .25, .5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
	m.genAIDuration = histogram(genAIDuration, "s", "GenAI operation duration.", powers(.01, 2)...)
	m.genAITokens = histogram(genAITokens, "{token}", "Number of input and output tokens used.", powers(1, 4)...)
	m.refusals = counter("llmsched.refusals", "{call}", "Calls that were refused, expired or given back.")
	m.delays = counter("llmsched.delays", "{delay}", "Times that a tenant's batch work was held back by its own limits.")
	m.tokens = counter("llmsched.tokens", "{token}", "Tokens charged.")
	m.spend = counter("llmsched.spend", "{currency}", "Cost of calls, in the currency of the prices.")
	m.estimated = counter("llmsched.estimated", "{attempt}", "Attempts whose charge may differ from the bill.")
	m.ofRoute = map[scheduler.EventKind]metric.Float64Counter{
		scheduler.EventTimedOut:    counter("llmsched.route.timeouts", "{attempt}", "Attempts that timed out or stalled."),
		scheduler.EventRetrying:    counter("llmsched.route.retries", "{attempt}", "Failed attempts that were followed by another."),
		scheduler.EventRerouted:    counter("llmsched.route.fallbacks", "{call}", "Calls that moved to this route from another."),
		scheduler.EventRoutePaused: counter("llmsched.route.pauses", "{pause}", "Times that a pause began or grew."),
	}
	ofCalls := slices.Clip(m.ofCalls)
	m.ofScheduler = map[scheduler.EventKind]metric.Float64Counter{
		scheduler.EventStoreFailed: counter("llmsched.store.failures", "{failure}", "Operations on a store that failed or timed out."),
		scheduler.EventPlanFailed:  counter("llmsched.plan.failures", "{failure}", "Loads of a plan that failed."),
		scheduler.EventBudgetAlert: counter("llmsched.budget.alerts", "{alert}", "Times that a budget passed one of its thresholds."),
	}
	m.ofCalls = ofCalls
	return m, err
}

// powers returns the 14 bounds that the GenAI conventions advise.
func powers(first, factor float64) []float64 {
	bounds := []float64{first}
	for len(bounds) < 14 {
		bounds = append(bounds, factor*bounds[len(bounds)-1])
	}
	return bounds
}

// enabled reports whether anything that a call's events feed is being collected.
func (m *metrics) enabled(ctx context.Context) bool {
	for _, instrument := range m.ofCalls {
		if instrument.Enabled(ctx) {
			return true
		}
	}
	return false
}

func (m *metrics) with(attributes ...attribute.KeyValue) metric.MeasurementOption {
	return metric.WithAttributeSet(attribute.NewSet(slices.Concat(m.common, attributes)...))
}

func (m *metrics) count(ctx context.Context, e *scheduler.Event) {
	priority := priorityKey.String(e.Priority.String())
	switch e.Kind {
	case scheduler.EventStarted:
		m.wait.Record(ctx, e.Wait.Seconds(), m.with(m.route(e.Route), priority))
	case scheduler.EventFinished:
		m.duration.Record(ctx, e.Duration.Seconds(), m.with(append(failureOf(e), m.route(e.Route), priority)...))
		m.countCharge(ctx, e)
	case scheduler.EventRefused:
		attributes := []attribute.KeyValue{priority, reasonKey.String(e.Reason.String()), shadowKey.Bool(e.Shadow)}
		if reason := e.WaitedFor(); reason != 0 {
			attributes = append(attributes, waitedForKey.String(reason.String()))
		}
		m.refusals.Add(ctx, 1, m.with(attributes...))
	case scheduler.EventDelayed:
		m.delays.Add(ctx, 1, m.with(reasonKey.String(e.Reason.String()), shadowKey.Bool(e.Shadow)))
	default:
		if counter := m.ofRoute[e.Kind]; counter != nil {
			counter.Add(ctx, 1, m.with(m.route(e.Route)))
		} else if counter := m.ofScheduler[e.Kind]; counter != nil {
			counter.Add(ctx, 1, m.with())
		}
	}
}

func (m *metrics) countCharge(ctx context.Context, e *scheduler.Event) {
	u, model := e.Usage, modelKey.String(m.nameIn(&m.models, e.Model))
	for i, n := range [...]int64{u.Input, u.CacheRead, u.CacheWrite, u.Output} {
		if n > 0 {
			m.tokens.Add(ctx, float64(n), m.with(model, tokenKindKey.String([...]string{"input", "cache_read", "cache_write", "output"}[i])))
		}
	}
	if e.Cost > 0 {
		m.spend.Add(ctx, currency(e.Cost), m.with(model))
	}
	if e.Estimated {
		m.estimated.Add(ctx, 1, m.with(model))
	}
}

func (m *metrics) countGenAI(ctx context.Context, e *scheduler.Event, provider, operation string) {
	call := []attribute.KeyValue{
		genAIProviderKey.String(provider), genAIOperationKey.String(operation), genAIModelKey.String(m.nameIn(&m.models, e.Model)),
	}
	m.genAIDuration.Record(ctx, e.Duration.Seconds(), m.with(append(failureOf(e), call...)...))
	if isReported(e) {
		m.genAITokens.Record(ctx, float64(wholeInput(e.Usage)), m.with(append(call, genAITypeKey.String("input"))...))
		m.genAITokens.Record(ctx, float64(e.Usage.Output), m.with(append(call, genAITypeKey.String("output"))...))
	}
}

func failureOf(e *scheduler.Event) []attribute.KeyValue {
	if kind := errorType(e); kind != "" {
		return []attribute.KeyValue{errorTypeKey.String(kind)}
	}
	return nil
}

func (m *metrics) route(name string) attribute.KeyValue {
	return routeKey.String(m.nameIn(&m.routes, name))
}

// names are those that came first. None is ever dropped, since the SDK would keep its series.
type names struct {
	mu    sync.Mutex
	known map[string]bool
}

func (m *metrics) nameIn(n *names, name string) string {
	if s := m.current(); s != nil && s.Configured(name) {
		return text(name)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.known[name] {
		if len(n.known) >= maxNames {
			return other
		}
		if n.known == nil {
			n.known = map[string]bool{}
		}
		n.known[name] = true
	}
	return text(name)
}

// current returns nil before New has returned, and once the scheduler has been collected.
func (m *metrics) current() *scheduler.Scheduler {
	if p := m.scheduler.Load(); p != nil {
		return p.Value()
	}
	return nil
}
