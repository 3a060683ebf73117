package scheduler

import (
	"context"
	"errors"

	"github.com/llmsched/llmsched/internal/progress"
	"github.com/llmsched/llmsched/internal/usage"
)

// permitContext carries a permit, and ends on the injected clock.
type permitContext struct {
	context.Context
	cancel context.CancelCauseFunc
	permit *Permit
}

type permitKey struct{}

func (c *permitContext) Value(key any) any {
	switch key {
	case permitKey{}:
		return c.permit
	case usage.Key{}:
		return &c.permit.usage
	case progress.Key{}:
		return (*watcher)(c.permit)
	}
	return c.Context.Value(key)
}

// Err reports a timeout as any other deadline is reported.
func (c *permitContext) Err() error {
	err := c.Context.Err()
	if cause := context.Cause(c.Context); err != nil && (errors.Is(cause, ErrTimeout) || errors.Is(cause, ErrStalled)) {
		return context.DeadlineExceeded
	}
	return err
}

// Context returns the context to make the call with. It descends from the one
// given to Acquire, Do, Next or Work, and also ends when the permit does. At the
// tenant's timeout its cause is ErrTimeout, and after a stall ErrStalled.
func (p *Permit) Context() context.Context {
	p.catchUp()
	if ctx := p.ctx.Load(); ctx != nil {
		return ctx
	}
	made := &permitContext{permit: p}
	made.Context, made.cancel = context.WithCancelCause(p.parent)
	if !p.ctx.CompareAndSwap(nil, made) {
		made.cancel(nil)
	}
	p.endContext()
	return p.ctx.Load()
}

// endCause returns why the permit's context has ended, or nil.
func (p *Permit) endCause() error {
	status := p.currentStatus()
	if status.stalled {
		return ErrStalled
	}
	if cause := p.s.timeoutCause(); status.lapsed != nil && cause != nil {
		return cause
	}
	if status.state == permitOver {
		return context.Canceled
	}
	return nil
}

// endContext comes before the seat is freed, so that whoever sees the slot free
// also sees the context ended.
func (p *Permit) endContext() {
	if ctx := p.ctx.Load(); ctx != nil {
		if cause := p.endCause(); cause != nil {
			ctx.cancel(cause)
		}
	}
}

// PermitFrom returns the permit whose Context is ctx or an ancestor of it, or
// nil if there is none or it has ended.
func (s *Scheduler) PermitFrom(ctx context.Context) *Permit {
	p, _ := ctx.Value(permitKey{}).(*Permit)
	if p == nil || p.s != s {
		return nil
	}
	if p.catchUp(); p.endCause() != nil {
		return nil
	}
	return p
}
