package scheduler

import (
	"context"
	"errors"

	"github.com/llmsched/llmsched/spendcap"
)

// ReserveBudget holds money for work that outlives this process and takes none of a route's
// quota, such as a provider's batch. It needs Stores.Budgets. Give the reservation the
// Budgets and Markup of the tenant's Plan.
//
// A *Refusal says that a budget has no room, the call has no price or the tenant is
// paused. After any other error the money may be held: repeat the call, or SettleBudget.
func (s *Scheduler) ReserveBudget(ctx context.Context, r spendcap.Reservation) error {
	r.Call.Force = r.Call.Force || s.Shadow()
	if t := s.known(r.Call.Tenant); t != nil && !r.Call.Force {
		if err := t.CheckPaused(); err != nil {
			return explain(err, r.Call.Tenant, nil)
		}
	}
	err := s.tenants.Ledger.Reserve(ctx, r)
	no, refused := errors.AsType[*spendcap.Refusal](err)
	if !refused {
		return err
	}
	refusal := &Refusal{Tenant: r.Call.Tenant, Reason: ReasonBudget, RetryAfter: no.RetryAfter, Cause: no}
	if errors.Is(no, spendcap.ErrUnpriced) {
		refusal.Reason = ReasonUnpriced
	} else if !errors.Is(no, spendcap.ErrBudgetExceeded) {
		refusal.Reason = ReasonStore
	}
	return refusal
}

// SettleBudget ends a reservation with its real cost, or with a nil result cancels it. Any
// replica may call it. Repeat it after an error; only the first ending counts.
func (s *Scheduler) SettleBudget(ctx context.Context, r spendcap.Reservation, result *spendcap.Result) error {
	err := s.tenants.Ledger.Settle(ctx, r, result)
	if t := s.known(r.Call.Tenant); t != nil && err == nil {
		t.Retry()
	}
	return err
}
