package scheduler

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/llmsched/llmsched/breaker"
	"github.com/llmsched/llmsched/internal/rescue"
	"github.com/llmsched/llmsched/spendcap"
)

// EventKind says what an Event reports. Later releases may add kinds.
type EventKind uint8

// The kinds of event, each with the fields that it sets besides those that name
// the call, tenant or route.
const (
	EventQueued          EventKind = iota + 1 // a call has to wait
	EventDelayed                              // calls must wait for a limit or budget of their tenant's or user's: Reason, RetryAfter, Err
	EventStarted                              // a permit was given: Wait
	EventFinished                             // a permit was settled: Wait, Duration, Usage, Estimated, Cost, Status, and on failure Err and Class
	EventTimedOut                             // an attempt passed Plan.Timeout, or stalled and was replaced; EventFinished may still follow: Wait, Duration
	EventCancelled                            // the caller gave up a waiting call or an unused permit: Wait
	EventRefused                              // a call was refused, expired or was dropped by Close: Reason, RetryAfter, Wait, Err
	EventRetrying                             // another attempt will follow: Class, RetryAfter
	EventRerouted                             // a call moved to the fallback in Model and Route
	EventRoutePaused                          // a route's pause began or grew: RetryAfter, and Tenant if only that tenant must wait
	EventTenantBreaker                        // a tenant's breaker changed state: Breaker
	EventProviderBreaker                      // a route's breaker changed state: Breaker, and Tenant if only that tenant has failed so far
	EventBudgetAlert                          // spend passed one of a budget's thresholds: Alert
	EventPlanFailed                           // Config.Plan failed: Err
	EventStoreFailed                          // a store failed: Err
	EventTenantPaused                         // PauseTenant was called
	EventTenantResumed                        // ResumeTenant was called
	EventUsageRejected                        // a reported count was implausible, so an estimate is charged: Err
	EventHeldBack                             // a failing tenant was held back from a route that works for others, or let back in: Breaker
	EventTurnCostFailed                       // Config.TurnCost failed, so the attempt costs its tokens: Err
)

// String returns a name in snake case, fit for a metric label.
func (k EventKind) String() string {
	return nameOf([]string{
		"none", "queued", "delayed", "started", "finished", "timed_out", "cancelled", "refused", "retrying", "rerouted",
		"route_paused", "tenant_breaker", "provider_breaker", "budget_alert", "plan_failed", "store_failed",
		"tenant_paused", "tenant_resumed", "usage_rejected", "held_back", "turn_cost_failed",
	}, k)
}

// Event is one decision or change of state. Its Kind says which fields are set.
type Event struct {
	Kind EventKind
	Time time.Time
	// Shadow marks an EventRefused or EventDelayed that shadow mode did not enforce.
	Shadow bool

	// CallID numbers the scheduler's calls from 1, and is the same for all attempts of
	// a call. It is 0 if the event is about a tenant, a route or a store.
	CallID uint64
	// Last marks the event that ends a call. If that is an EventTimedOut, one more
	// event follows when the permit is ended late.
	Last bool

	Tenant, User, Model, Route string
	// Pool names the pool that Route is a member of, if any. While a call waits it has
	// no member yet, so Route is the pool's name.
	Pool     string
	Priority Priority
	// Attempt counts the call's permits so far, on all routes.
	Attempt int
	// Estimate is what the call reserves.
	Estimate spendcap.Usage

	Reason         Reason
	RetryAfter     time.Duration
	Wait, Duration time.Duration

	// Usage is what was charged. Estimated says that Cost may differ from the bill.
	Usage     spendcap.Usage
	Estimated bool
	Cost      spendcap.Money
	// Status is the provider's HTTP status, if known.
	Status int
	Class  Class
	// Err of an EventFinished is the caller's own error, and may quote a prompt.
	Err error

	// Breaker is the new state.
	Breaker breaker.State
	Alert   *spendcap.Alert
}

// WaitedFor returns what an expired call was waiting for. It returns 0 for any other
// event.
func (e Event) WaitedFor() Reason {
	if refusal, ok := errors.AsType[*Refusal](e.Err); ok && e.Reason == ReasonExpired {
		for reason := Reason(1); int(reason) < len(reasons); reason++ {
			if errors.Is(refusal.Cause, reason.info().sentinel) {
				return reason
			}
		}
	}
	return 0
}

// JoinHooks returns one hook for Config.OnEvent that calls each of hooks in turn.
// It skips those that are nil, and a panic in one does not keep the event from the rest.
func JoinHooks(hooks ...func(context.Context, Event)) func(context.Context, Event) {
	hooks = slices.DeleteFunc(slices.Clone(hooks), func(hook func(context.Context, Event)) bool { return hook == nil })
	if len(hooks) == 0 {
		return nil
	}
	return func(ctx context.Context, e Event) {
		for _, hook := range hooks {
			rescue.Hook(func() { hook(ctx, e) })
		}
	}
}
