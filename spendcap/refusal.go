package spendcap

import (
	"errors"
	"fmt"
	"time"
)

var (
	// ErrBudgetExceeded matches a Refusal by a budget. Package scheduler has the same value.
	ErrBudgetExceeded = errors.New("quota exceeded")
	// ErrUnpriced matches a Refusal of a capped tenant's call to a model with no price.
	ErrUnpriced = errors.New("model has no price")
	// ErrStore matches every error that is caused by a failure of the Store.
	ErrStore = errors.New("budget store failed")
	// ErrBacklogFull matches the error for a write that is lost, because the Store
	// failed and Config.MaxBacklog writes were already waiting for it.
	ErrBacklogFull = errors.New("backlog is full")
	// ErrOverflow matches the error for an amount that Money cannot hold.
	ErrOverflow = errors.New("amount is too large")
	// ErrNoRecords matches the error for a query that needs records, if none are kept.
	ErrNoRecords = errors.New("records are not kept")
)

// ErrQuotaExceeded is the same value as ErrBudgetExceeded.
//
// Deprecated: Use [ErrBudgetExceeded].
var ErrQuotaExceeded = ErrBudgetExceeded

// soon is the retry time when the obstacle may go at any moment.
const soon = time.Second

// Refusal is the error for a call that the Ledger does not admit. It matches
// [ErrBudgetExceeded], [ErrUnpriced] or [ErrStore].
type Refusal struct {
	Tenant, Model string
	// Budget, Spent and Held are set with ErrBudgetExceeded. Of several budgets
	// that refuse, it is the one that takes longest to admit the call.
	Budget      Budget
	Spent, Held Money
	// Cost is what the call would have held.
	Cost Money
	// RetryAfter is how long to wait. It is short if the call would fit once other
	// calls' holds have ended, and otherwise the time until the budget resets. It is 0
	// if waiting will not help.
	RetryAfter time.Duration

	cause error
}

// Error implements error.
func (r *Refusal) Error() string {
	if r.cause != nil {
		return fmt.Sprintf("spendcap: tenant %q, model %q: %v", r.Tenant, r.Model, r.cause)
	}
	name := r.Budget.Period.String() + " budget"
	if r.Budget.Private {
		name = fmt.Sprintf("%s %q", name, r.Budget.Shared)
	} else if r.Budget.Shared != "" {
		name = fmt.Sprintf("shared %s %q", name, r.Budget.Shared)
	}
	return fmt.Sprintf("spendcap: tenant %q: %v: %s of %v has %v spent and %v held, and the call needs %v",
		r.Tenant, ErrBudgetExceeded, name, r.Budget.Cap, r.Spent, r.Held, r.Cost)
}

// Unwrap returns the cause.
func (r *Refusal) Unwrap() error {
	if r.cause == nil {
		return ErrBudgetExceeded
	}
	return r.cause
}

// refusal returns the Refusal of the budget that keeps c out longest, or nil.
func (c *call) refusal(standings []Standing) error {
	var worst *Refusal
	for i := range c.budgets {
		b, s := &c.budgets[i], standings[i]
		if b.AlertOnly || fits(b.Cap, s, c.held) {
			continue
		}
		wait := c.retryAfter(b, s)
		if worst == nil || wait == 0 || (worst.RetryAfter != 0 && wait > worst.RetryAfter) {
			worst = &Refusal{Tenant: c.tenant, Model: c.model, Budget: *b, Spent: s.Spent, Held: s.Held, Cost: c.held, RetryAfter: wait}
		}
	}
	if worst == nil {
		return nil
	}
	return worst
}

func (c *call) retryAfter(b *Budget, s Standing) time.Duration {
	untilReset, onlyHolds := c.calendar.period(b).resets.Sub(c.admitted), fits(b.Cap, Standing{Spent: s.Spent}, c.held)
	switch {
	case b.Period == Lifetime && onlyHolds:
		return soon
	case b.Period == Lifetime:
		return 0
	case onlyHolds:
		return min(soon, untilReset)
	case fits(b.Cap, Standing{}, c.held):
		return untilReset
	}
	return 0
}
