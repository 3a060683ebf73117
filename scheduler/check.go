package scheduler

import (
	"context"

	"github.com/llmsched/llmsched/breaker"
)

// Check tells a queue of your own whether a batch call is worth giving to a worker now.
// It returns a *Refusal if the tenant is paused, its breaker is open, or the call does
// not fit a budget or its user's rate limits. It does not look at routes, or at how
// much of the tenant's own rate limits is left.
//
// Check reserves nothing and reports no refusal to OnEvent. In shadow mode it refuses
// nothing.
func (s *Scheduler) Check(ctx context.Context, call Call) error {
	if err := call.Validate(); err != nil || s.Shadow() {
		return err
	}
	t, err := s.pin(call.Tenant)
	if err != nil {
		return err
	}
	defer t.Unpin()
	if err := t.CheckPaused(); err != nil {
		return explain(err, call.Tenant, nil)
	}
	now := s.timer.Now()
	if b := t.Status(now).Breaker; b.State == breaker.Open && b.RetryAfter > 0 {
		return &Refusal{Tenant: call.Tenant, Reason: ReasonTenantBreaker, RetryAfter: b.RetryAfter}
	}
	if _, err = t.AwaitPlan(ctx, now); err == nil {
		j := &job{s: s, tenant: t, since: now}
		call.Priority = Batch
		j.describe(&call)
		claim := j.claim(now)
		if err = t.Check(ctx, &claim); err == nil {
			err = t.CheckUser(ctx, &claim)
		}
	}
	return explain(err, call.Tenant, nil)
}
