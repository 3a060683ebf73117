package scheduler

import (
	"context"
	"errors"
	"time"

	"github.com/llmsched/llmsched/internal/route"
	"github.com/llmsched/llmsched/internal/timeline"
)

// In shadow mode, tenants and routes take their holds by force and say what they
// would have refused. This file is all that the scheduler does about it.

// Shadow reports whether the scheduler is in shadow mode.
func (s *Scheduler) Shadow() bool { return s.cfg.Shadow }

// enforce returns the error that ends or delays the job, given what a step said.
// In shadow mode a refusal is reported as the given kind of event instead.
func (j *job) enforce(ctx context.Context, err error, would EventKind) error {
	if err == nil || !j.s.Shadow() {
		return err
	}
	refusal, ok := errors.AsType[*Refusal](explain(err, j.tenant.Name(), j.route))
	if !ok {
		return err
	}
	if !j.overruled {
		j.overruled = true // only the first refusal would have been heard
		e := endEvent(refusal)
		e.Kind, e.Shadow = would, true
		j.emit(ctx, e)
	}
	return nil
}

// waitsForTurn reports whether the job is queued before its tenant's limits are
// asked. In shadow mode, only a job that needs a worker waits at all.
func (j *job) waitsForTurn() bool { return j.IsBatch() && (!j.s.Shadow() || j.Workers() != nil) }

// wouldHave says what a tenant's own limit does to the job outside shadow mode.
func (j *job) wouldHave() EventKind {
	if j.IsBatch() {
		return EventDelayed
	}
	return EventRefused
}

// seated reports what taking a seat changed, and what a forced one overruled.
func (j *job) seated(ctx context.Context, seat *route.Seat, now timeline.Instant) {
	j.s.announce(ctx, seat.News)
	if !j.s.Shadow() {
		return
	}
	switch o := seat.Overruled; {
	case j.left(now) < 0:
		_ = j.enforce(ctx, &Refusal{Tenant: j.tenant.Name(), Route: j.route.Name(), Reason: ReasonExpired, RetryAfter: retryHint}, EventRefused)
	case o == nil:
	case j.isDefeatedBy(*o, j.left(now)):
		_ = j.enforce(ctx, j.refusalBy(j.route, *o), EventRefused)
	default:
		_ = j.enforce(ctx, j.refusalBy(j.route, *o), EventDelayed)
	}
}

// fallbacksOf returns where a call may move, which in shadow mode is nowhere.
func (s *Scheduler) fallbacksOf(call *Call) []Target {
	if s.Shadow() || call.Stateful {
		return nil
	}
	return call.Fallbacks
}

// stallTimeout returns when an attempt on r is given up, which in shadow mode is never.
func (s *Scheduler) stallTimeout(r *route.Route) time.Duration {
	if s.Shadow() {
		return 0
	}
	return r.StallTimeout()
}

// timeoutCause returns what a permit's context ends with at the tenant's timeout,
// or nil in shadow mode, where the call goes on.
func (s *Scheduler) timeoutCause() error {
	if s.Shadow() {
		return nil
	}
	return ErrTimeout
}

// ReportRefusal is for a layer above the scheduler, such as the transport, that
// refuses a call before submitting it. The refusal is counted and reported to
// OnEvent as the scheduler's own are. In shadow mode it is reported as one that
// was not enforced, and the layer should let the call through.
func (s *Scheduler) ReportRefusal(ctx context.Context, refusal *Refusal) {
	if refusal == nil {
		return
	}
	e := endEvent(refusal)
	e.Shadow = s.Shadow()
	if (&Call{Tenant: refusal.Tenant}).Validate() == nil {
		e.Tenant = refusal.Tenant
	}
	if now := s.timer.CatchUp(); e.Tenant != "" && !e.Shadow {
		s.sweeper.noteActivity(now)
		s.tenants.Ledger.CountRefusal(e.Tenant)
	}
	s.emit(ctx, e)
}
