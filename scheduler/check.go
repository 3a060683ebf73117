package scheduler

import (
	"context"

	"github.com/llmsched/llmsched/breaker"
)

// Check returns the *Refusal that would keep a batch call from starting for some time:
// its tenant is paused, its breaker is open, or the call does not fit a budget or its user's
// limits. It does not look at the tenant's rate limits or at routes. It reserves, counts and reports nothing, so a queue of
// your own can ask before it spends a worker on the call. In shadow mode it refuses nothing.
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
