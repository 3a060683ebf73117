package scheduler

import (
	"context"
	"time"

	"github.com/llmsched/llmsched/internal/rescue"
)

// Tracer follows each call from its submission to its end. Package otelsched has one
// for OpenTelemetry. Its methods, and those of a CallTrace, run as Config.OnEvent does.
// Neither interface will gain methods.
type Tracer interface {
	// StartCall is called when a valid call is submitted. The Event describes the call,
	// and has no Kind or Time. Return nil to leave the call untraced.
	StartCall(ctx context.Context, call Event, from Origin) CallTrace
	// Event is given the events that belong to no call.
	Event(ctx context.Context, e Event)
	// Position returns the current span of ctx as a string that another process can
	// read, such as a W3C traceparent. It returns "" if there is none.
	Position(ctx context.Context) string
}

// CallTrace follows one call.
type CallTrace interface {
	// StartAttempt is called with the EventStarted of each attempt. It returns a
	// context derived from ctx, which becomes the parent of the permit's context.
	StartAttempt(ctx context.Context, started Event) context.Context
	// Event is given the call's other events. Here an EventQueued also has a Reason,
	// which says what the call is waiting for.
	Event(e Event)
}

// Origin says where and when a queued job was submitted, so that its trace can be
// linked to the request that submitted it. It is zero for other calls.
type Origin struct {
	Trace string // from Tracer.Position
	Time  time.Time
}

// Origin returns the Origin of a job that is submitted under ctx. A queue of your own
// should store it with the job, and set Call.Origin when the job runs. It is zero if
// there is no Tracer.
func (s *Scheduler) Origin(ctx context.Context) (from Origin) {
	if s.cfg.Tracer != nil {
		from.Time = s.cfg.Clock.Now()
		rescue.Hook(func() { from.Trace = s.cfg.Tracer.Position(ctx) })
	}
	return from
}

// watchedContext is the context of a job that someone is listening to. What only such
// jobs need is kept here, so that the others are no larger for it.
type watchedContext struct {
	context.Context
	job   *job
	id    uint64
	trace CallTrace // may be nil
}

// watch numbers the call and starts its trace, if the scheduler has a listener.
func (j *job) watch(ctx context.Context, call *Call) {
	s := j.s
	if !s.hasListener() {
		return
	}
	id, trace := s.lastCallID.Add(1), CallTrace(nil)
	if s.cfg.Tracer != nil {
		from := call.Origin
		if j.Workers() != nil && from == (Origin{}) {
			from = s.Origin(ctx)
		}
		rescue.Hook(func() {
			trace = s.cfg.Tracer.StartCall(ctx, Event{
				CallID: id, Tenant: call.Tenant, User: call.User, Model: call.Model, Route: call.Route, Priority: call.Priority, Estimate: j.estimate(),
			}, from)
		})
	}
	if trace != nil || s.cfg.OnEvent != nil {
		j.ctx = &watchedContext{Context: j.ctx, job: j, id: id, trace: trace}
	}
}

func (s *Scheduler) hasListener() bool { return s.cfg.OnEvent != nil || s.cfg.Tracer != nil }

// watched returns nil if nobody is listening to the job.
func (j *job) watched() *watchedContext {
	if w, ok := j.ctx.(*watchedContext); ok && w.job == j {
		return w
	}
	return nil
}

// report passes an event of the call to its listeners.
func (w *watchedContext) report(via context.Context, e Event) {
	s := w.job.s
	e.CallID, e.Time = w.id, s.cfg.Clock.Now()
	if s.cfg.OnEvent != nil {
		tell(via, func() { s.cfg.OnEvent(w.Context, e) })
	}
	if w.trace != nil && e.Kind != EventStarted {
		traced := e
		if e.Kind == EventQueued {
			traced.Reason, traced.RetryAfter = w.job.waitingFor(s.timer.Now())
		}
		tell(via, func() { w.trace.Event(traced) })
	}
}

// startTrace lets the call's trace choose the context of an attempt that has yet to be shared.
func (a *attempt) startTrace() {
	w := a.job.watched()
	if w == nil || w.trace == nil {
		return
	}
	e := a.job.named(a.named(Event{Kind: EventStarted, Wait: a.wait, CallID: w.id, Time: a.job.s.cfg.Clock.Now()}))
	rescue.Hook(func() {
		if ctx := w.trace.StartAttempt(a.parent, e); ctx != nil {
			a.parent = ctx
		}
	})
}
