package scheduler

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/llmsched/llmsched/spendcap"
)

// Reason says why a call was refused, or what a waiting call is waiting for.
// Later releases may add reasons.
type Reason uint8

// The reasons. The zero Reason is none.
const (
	ReasonTenantLimit     Reason = iota + 1 // a rate limit of the tenant's or the user's own
	ReasonBudget                            // one of the tenant's budgets
	ReasonTenantBreaker                     // the tenant's calls keep failing
	ReasonTenantPaused                      // an operator paused the tenant's batch work
	ReasonQueueFull                         // the tenant has too many calls waiting
	ReasonTooLarge                          // the call is above a limit that no wait would meet
	ReasonUnpriced                          // a capped tenant's call cannot be priced
	ReasonProviderQuota                     // the route's quota is in use
	ReasonSlots                             // the route's slots are in use
	ReasonRoutePaused                       // the provider answered 429
	ReasonProviderBreaker                   // the provider is down
	ReasonOutOfCredit                       // the provider reported a billing problem
	ReasonWorkers                           // no worker is asking for the job
	ReasonBackoff                           // an attempt failed, and the next is not yet due
	ReasonExpired                           // the deadline passed
	ReasonCancelled                         // the job was withdrawn, or its queue emptied
	ReasonNoTenant                          // a request to the transport names no tenant
	ReasonNoPlan                            // the tenant's plan could not be loaded
	ReasonStore                             // a store is down
	ReasonCapacity                          // too many tenants or routes
	ReasonClosed                            // the scheduler is closed
)

// A *Refusal matches the error for its Reason with errors.Is. The refusal of an expired
// call also matches the error for what it was waiting for.
var (
	ErrTenantLimit     = errors.New("tenant's rate limit reached")
	ErrBudgetExceeded  = spendcap.ErrBudgetExceeded
	ErrTenantBreaker   = errors.New("tenant's calls keep failing")
	ErrTenantPaused    = errors.New("tenant is paused")
	ErrQueueFull       = errors.New("tenant's queue is full")
	ErrTooLarge        = errors.New("call is too large")
	ErrUnpriced        = errors.New("call has no price")
	ErrProviderQuota   = errors.New("provider's quota is in use")
	ErrSlots           = errors.New("all slots are in use")
	ErrRoutePaused     = errors.New("provider asked for a pause")
	ErrProviderBreaker = errors.New("provider is down")
	ErrOutOfCredit     = errors.New("provider account is out of credit")
	ErrWorkers         = errors.New("no worker is free")
	ErrBackoff         = errors.New("backing off before a retry")
	ErrExpired         = errors.New("deadline passed while waiting")
	ErrCancelled       = errors.New("job was cancelled")
	ErrNoTenant        = errors.New("request has no tenant")
	ErrNoPlan          = errors.New("tenant's plan is unavailable")
	ErrStore           = errors.New("store is unavailable")
	ErrCapacity        = errors.New("scheduler is at capacity")
	ErrClosed          = errors.New("scheduler is closed")

	errNoReason = errors.New("refused")
)

type reasonInfo struct {
	name     string
	sentinel error
	status   int
}

var reasons = [...]reasonInfo{
	{"none", errNoReason, http.StatusServiceUnavailable},
	ReasonTenantLimit:     {"rate_limited", ErrTenantLimit, http.StatusTooManyRequests},
	ReasonBudget:          {"budget", ErrBudgetExceeded, http.StatusTooManyRequests},
	ReasonTenantBreaker:   {"tenant_breaker", ErrTenantBreaker, http.StatusTooManyRequests},
	ReasonTenantPaused:    {"tenant_paused", ErrTenantPaused, http.StatusServiceUnavailable},
	ReasonQueueFull:       {"queue_full", ErrQueueFull, http.StatusTooManyRequests},
	ReasonTooLarge:        {"too_large", ErrTooLarge, http.StatusRequestEntityTooLarge},
	ReasonUnpriced:        {"unpriced", ErrUnpriced, http.StatusForbidden},
	ReasonProviderQuota:   {"provider_quota", ErrProviderQuota, http.StatusServiceUnavailable},
	ReasonSlots:           {"slots", ErrSlots, http.StatusServiceUnavailable},
	ReasonRoutePaused:     {"route_paused", ErrRoutePaused, http.StatusServiceUnavailable},
	ReasonProviderBreaker: {"provider_breaker", ErrProviderBreaker, http.StatusServiceUnavailable},
	ReasonOutOfCredit:     {"out_of_credit", ErrOutOfCredit, http.StatusServiceUnavailable},
	ReasonWorkers:         {"workers", ErrWorkers, http.StatusServiceUnavailable},
	ReasonBackoff:         {"backoff", ErrBackoff, http.StatusServiceUnavailable},
	ReasonExpired:         {"expired", ErrExpired, http.StatusServiceUnavailable},
	ReasonCancelled:       {"cancelled", ErrCancelled, http.StatusConflict},
	ReasonNoTenant:        {"no_tenant", ErrNoTenant, http.StatusForbidden},
	ReasonNoPlan:          {"no_plan", ErrNoPlan, http.StatusServiceUnavailable},
	ReasonStore:           {"store", ErrStore, http.StatusServiceUnavailable},
	ReasonCapacity:        {"capacity", ErrCapacity, http.StatusServiceUnavailable},
	ReasonClosed:          {"closed", ErrClosed, http.StatusServiceUnavailable},
}

func (r Reason) info() reasonInfo {
	if int(r) >= len(reasons) {
		return reasons[0]
	}
	return reasons[r]
}

// String returns a name in snake case, fit for a metric label.
func (r Reason) String() string { return r.info().name }

// MarshalText returns the reason as String does.
func (r Reason) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// Refusal is the error for a call that the scheduler did not start. The call holds
// nothing and cost nothing.
type Refusal struct {
	// RetryAfter is when to try again. Zero means that waiting will not help.
	RetryAfter time.Duration
	Tenant     string
	Route      string // empty if none had been chosen
	Reason     Reason
	// Cause has the details, if there are any: a *spendcap.Refusal, for example,
	// says which budget and how much is spent and held. errors.As finds it.
	Cause error
}

// Error names the tenant, the reason and the retry time.
func (r *Refusal) Error() string {
	var text strings.Builder
	fmt.Fprintf(&text, "scheduler: tenant %q: %v", r.Tenant, r.Reason.info().sentinel)
	if r.RetryAfter > 0 {
		fmt.Fprintf(&text, "; retry after %v", max(r.RetryAfter.Round(time.Millisecond), time.Millisecond))
	}
	if r.Cause != nil {
		// The six packages' refusals begin by naming the tenant too.
		detail := r.Cause.Error()
		if _, rest, found := strings.Cut(detail, fmt.Sprintf("tenant %q: ", r.Tenant)); found {
			detail = strings.TrimPrefix(rest, r.Reason.info().sentinel.Error()+": ")
		}
		fmt.Fprintf(&text, " (%s)", detail)
	}
	return text.String()
}

// Is reports whether target is the error for the refusal's Reason.
func (r *Refusal) Is(target error) bool { return target == r.Reason.info().sentinel }

// Unwrap returns the Cause.
func (r *Refusal) Unwrap() error { return r.Cause }
