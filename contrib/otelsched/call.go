package otelsched

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// shortestWait is the shortest wait that gets a span.
const shortestWait = time.Millisecond

// callTrace is the scheduler.CallTrace.
type callTrace struct {
	*tracer
	span trace.Span // nil if only metrics are wanted

	mu         sync.Mutex
	attempt    trace.Span // that is under way
	attempts   int
	waitingFor scheduler.Reason
	waited     time.Duration
	cost       spendcap.Money
}

func (t *tracer) newCall(span trace.Span, e *scheduler.Event, from scheduler.Origin) *callTrace {
	if span != nil && span.IsRecording() {
		span.SetAttributes(t.common...)
		span.SetAttributes(
			callIDKey.Int64(int64(e.CallID)), tenantKey.String(text(e.Tenant)), //nolint:gosec // it counts from 1
			modelKey.String(text(e.Model)), priorityKey.String(e.Priority.String()),
		)
		now := time.Now()
		if t.clock != nil {
			now = t.clock.Now()
		}
		if queued := now.Sub(from.Time); !from.Time.IsZero() && queued >= shortestWait {
			span.SetAttributes(queuedKey.Float64(queued.Seconds()))
		}
	}
	return &callTrace{tracer: t, span: span}
}

// context carries the call's span, for its children and for exemplars.
func (c *callTrace) context() context.Context {
	return trace.ContextWithSpan(context.Background(), c.span)
}

func (c *callTrace) StartAttempt(ctx context.Context, e scheduler.Event) context.Context {
	c.metrics.count(c.context(), &e)
	if c.span == nil {
		return ctx
	}
	if ctx = trace.ContextWithSpan(ctx, c.span); !c.span.IsRecording() {
		return ctx
	}
	name, kind, attributes := attemptSpan, trace.SpanKindInternal, placeOf(&e)
	if provider, operation := c.describe(&e); provider != "" {
		name, kind = text(operation+" "+e.Model), trace.SpanKindClient
		attributes = append(attributes, genAIProviderKey.String(provider), genAIOperationKey.String(operation), genAIModelKey.String(text(e.Model)))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.endWaitLocked(&e)
	c.attempts = e.Attempt
	ctx, c.attempt = c.spans.Start(ctx, name, trace.WithSpanKind(kind), trace.WithTimestamp(e.Time), trace.WithAttributes(attributes...))
	return ctx
}

func (t *tracer) describe(e *scheduler.Event) (provider, operation string) {
	if t.genAI == nil {
		return "", ""
	}
	provider, operation = t.genAI(e.Route, e.Model)
	return provider, cmp.Or(operation, "chat")
}

func (c *callTrace) Event(e scheduler.Event) {
	c.metrics.count(c.context(), &e)
	if e.Kind == scheduler.EventFinished {
		if provider, operation := c.describe(&e); provider != "" {
			c.metrics.countGenAI(c.context(), &e, provider, operation)
		}
	}
	c.trace(&e)
}

func (c *callTrace) trace(e *scheduler.Event) {
	// A span that has ended records no more, and a late charge may still follow it.
	if c.span == nil || !c.span.IsRecording() && !c.span.SpanContext().IsSampled() {
		return
	}
	var charge []attribute.KeyValue
	if e.Kind == scheduler.EventFinished {
		charge = c.chargeOf(e)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cost += e.Cost
	switch running := c.attempt != nil && e.Attempt == c.attempts; {
	case running && (e.Last || e.Kind == scheduler.EventFinished || e.Kind == scheduler.EventTimedOut):
		c.attempt.SetAttributes(charge...)
		end(c.attempt, e)
		c.attempt = nil
	case e.Kind == scheduler.EventFinished: // its attempt timed out
		_, span := c.spans.Start(c.context(), settlementSpan, trace.WithTimestamp(e.Time), trace.WithAttributes(append(placeOf(e), charge...)...))
		span.End(trace.WithTimestamp(e.Time))
	case e.Last:
		c.waitingFor = cmp.Or(e.WaitedFor(), c.waitingFor)
		c.endWaitLocked(e)
	default:
		c.noteLocked(e)
	}
	if e.Last {
		c.span.SetAttributes(attemptsKey.Int(c.attempts), callWaitKey.Float64(c.waited.Seconds()), callCostKey.Float64(currency(c.cost)))
		c.span.SetAttributes(refusalOf(e)...)
		end(c.span, e)
	}
}

// noteLocked records a step that is no span.
func (c *callTrace) noteLocked(e *scheduler.Event) {
	switch {
	case e.Kind == scheduler.EventRetrying:
		c.waitingFor = scheduler.ReasonBackoff
	case e.Kind == scheduler.EventQueued && c.attempts > 0:
		return // a worker took the job before this was told
	case e.Reason != 0 && !e.Shadow:
		c.waitingFor = e.Reason
	}
	c.span.AddEvent("llmsched."+e.Kind.String(), trace.WithTimestamp(e.Time), trace.WithAttributes(append(refusalOf(e), routeKey.String(text(e.Route)))...))
}

// endWaitLocked makes the span of a wait once its length is known.
func (c *callTrace) endWaitLocked(e *scheduler.Event) {
	if c.waited += e.Wait; e.Wait >= shortestWait {
		attributes := []attribute.KeyValue{routeKey.String(text(cmp.Or(e.Pool, e.Route)))}
		if c.waitingFor != 0 {
			attributes = append(attributes, waitedForKey.String(c.waitingFor.String()))
		}
		_, span := c.spans.Start(c.context(), waitSpan, trace.WithTimestamp(e.Time.Add(-e.Wait)), trace.WithAttributes(attributes...))
		span.End(trace.WithTimestamp(e.Time))
	}
	c.waitingFor = 0
}

func end(span trace.Span, e *scheduler.Event) {
	if kind := errorType(e); kind != "" && !e.Shadow {
		span.SetAttributes(errorTypeKey.String(kind))
		span.SetStatus(codes.Error, kind)
	}
	span.End(trace.WithTimestamp(e.Time))
}

// errorType names what went wrong from a fixed set, since an error's text can quote a prompt.
func errorType(e *scheduler.Event) string {
	switch {
	case e.Kind == scheduler.EventRefused:
		return e.Reason.String()
	case e.Kind == scheduler.EventTimedOut:
		return "timeout"
	case e.Kind == scheduler.EventCancelled:
		return scheduler.ClassCancelled.String()
	case e.Status == http.StatusTooManyRequests && e.Class == scheduler.ClassUnknown:
		return scheduler.ClassRateLimit.String()
	case e.Err != nil:
		return e.Class.String()
	}
	return ""
}

func placeOf(e *scheduler.Event) []attribute.KeyValue {
	attributes := []attribute.KeyValue{attemptKey.Int(e.Attempt), routeKey.String(text(e.Route)), modelKey.String(text(e.Model))}
	if e.Pool != "" {
		attributes = append(attributes, poolKey.String(text(e.Pool)))
	}
	return attributes
}

func refusalOf(e *scheduler.Event) (attributes []attribute.KeyValue) {
	if e.Reason != 0 {
		attributes = append(attributes, reasonKey.String(e.Reason.String()))
	}
	if e.RetryAfter > 0 {
		attributes = append(attributes, retryAfterKey.Float64(e.RetryAfter.Seconds()))
	}
	if e.Shadow {
		attributes = append(attributes, shadowKey.Bool(true))
	}
	return attributes
}

func (t *tracer) chargeOf(e *scheduler.Event) []attribute.KeyValue {
	u := e.Usage
	attributes := []attribute.KeyValue{
		inputKey.Int64(u.Input), cacheReadKey.Int64(u.CacheRead), cacheWriteKey.Int64(u.CacheWrite), outputKey.Int64(u.Output),
		costKey.Float64(currency(e.Cost)), estimatedKey.Bool(e.Estimated),
	}
	if e.Status != 0 {
		attributes = append(attributes, statusKey.Int(e.Status))
	}
	if provider, _ := t.describe(e); provider != "" && isReported(e) {
		attributes = append(attributes,
			genAIInputKey.Int64(wholeInput(u)), genAIOutputKey.Int64(u.Output),
			genAICacheReadKey.Int64(u.CacheRead), genAICacheWriteKey.Int64(u.CacheWrite))
	}
	return attributes
}

// isReported is false for usage that may be the scheduler's guess, which the conventions have no place for.
func isReported(e *scheduler.Event) bool {
	return e.Usage != spendcap.Usage{} && (!e.Estimated || e.Usage != e.Estimate)
}

// wholeInput counts cached tokens too, as the conventions do.
func wholeInput(u spendcap.Usage) int64 { return u.Input + u.CacheRead + u.CacheWrite }

func currency(m spendcap.Money) float64 { return float64(m) / float64(spendcap.Dollar) }
