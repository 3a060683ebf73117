package scheduler

import (
	"context"
	"errors"

	"github.com/llmsched/llmsched/spendcap"
)

// ReserveBudget holds money for work that outlives this process and uses no route's
// quota, such as a job in a provider's batch API. It needs Stores.Budgets. It does not
// read the tenant's Plan, so copy the plan's Budgets and Markup into r.Call. End the
// reservation with SettleBudget.
//
// A *Refusal means that a budget has no room, the call has no price, the tenant is
// paused or the store is down. After any other error the money may or may not be held:
// call ReserveBudget again, or cancel with SettleBudget.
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

// SettleBudget replaces a reservation with its real cost, or cancels it if result is
// nil. Any replica may call it. It is safe to repeat after an error, because a
// reservation is settled only once.
func (s *Scheduler) SettleBudget(ctx context.Context, r spendcap.Reservation, result *spendcap.Result) error {
	err := s.tenants.Ledger.Settle(ctx, r, result)
	if t := s.known(r.Call.Tenant); t != nil && err == nil {
		t.Retry()
	}
	return err
}
