package scheduler

import (
	"context"
	"errors"
	"fmt"

	"github.com/llmsched/llmsched/internal/route"
	"github.com/llmsched/llmsched/internal/tenant"
)

var routeReasons = [...]Reason{
	route.Quota: ReasonProviderQuota, route.Slots: ReasonSlots, route.Paused: ReasonRoutePaused,
	route.Down: ReasonProviderBreaker, route.OutOfCredit: ReasonOutOfCredit, route.TooLarge: ReasonTooLarge,
	route.NoWorker: ReasonWorkers,
}

var tenantReasons = [...]Reason{
	tenant.RateLimited: ReasonTenantLimit, tenant.Budget: ReasonBudget, tenant.Breaker: ReasonTenantBreaker,
	tenant.Paused: ReasonTenantPaused, tenant.QueueFull: ReasonQueueFull, tenant.TooLarge: ReasonTooLarge,
	tenant.Unpriced: ReasonUnpriced, tenant.NoPlan: ReasonNoPlan, tenant.Store: ReasonStore,
	tenant.Capacity: ReasonCapacity, tenant.Closed: ReasonClosed,
}

// explain turns an error of package tenant into the scheduler's. The route may be nil.
func explain(err error, name string, r *route.Route) error {
	if no, ok := errors.AsType[*tenant.Refusal](err); ok {
		return &Refusal{Tenant: name, Route: r.Name(), Reason: tenantReasons[no.Reason], RetryAfter: no.RetryAfter, Cause: no.Cause}
	}
	if _, ok := errors.AsType[*Refusal](err); ok || err == nil || errors.Is(err, ErrInvalidCall) ||
		errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrInvalidCall, err)
}

// endEvent returns the event of a call that ends with err and has not run.
func endEvent(err error) Event {
	if r, ok := errors.AsType[*Refusal](err); ok {
		return Event{Kind: EventRefused, Route: r.Route, Reason: r.Reason, RetryAfter: r.RetryAfter, Err: r}
	}
	return Event{Kind: EventCancelled, Err: err}
}
