package soak

import (
	"context"
	"sync/atomic"

	"github.com/llmsched/llmsched/scheduler"
)

// tracer follows every other call, and checks that each trace ends once.
type tracer struct {
	w    *world
	open atomic.Int64
}

func (t *tracer) StartCall(_ context.Context, call scheduler.Event, _ scheduler.Origin) scheduler.CallTrace {
	if t.w.callBack(); call.CallID%2 == 0 {
		return nil
	}
	t.open.Add(1)
	return &trace{tracer: t, id: call.CallID}
}

func (t *tracer) Event(context.Context, scheduler.Event) { t.w.meddle() }

func (t *tracer) Position(context.Context) string {
	t.w.meddle()
	return "here"
}

type trace struct {
	tracer *tracer
	id     uint64
	ended  atomic.Bool
}

type attemptKey struct{}

func (t *trace) StartAttempt(ctx context.Context, started scheduler.Event) context.Context {
	t.Event(started)
	return context.WithValue(ctx, attemptKey{}, started.Attempt)
}

func (t *trace) Event(e scheduler.Event) {
	w := t.tracer.w
	if e.CallID != t.id {
		w.ledger.faultf("the trace of call %d was given an event of call %d", t.id, e.CallID)
	}
	if e.Last {
		if t.tracer.open.Add(-1); t.ended.Swap(true) {
			w.ledger.faultf("a trace ended twice, the second time with %v", e.Kind)
		}
	}
	w.meddle()
}
