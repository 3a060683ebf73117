package tenant

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/breaker"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/spendcap"
)

const (
	// retryHint is the retry time for what may clear at any moment.
	retryHint = time.Second
	// indefinitely is the longest time that is safe to add to another.
	indefinitely = time.Duration(math.MaxInt64 / 4)
)

// Reason says why a tenant's call is refused.
type Reason uint8

// The reasons.
const (
	None Reason = iota
	RateLimited
	Budget
	Breaker
	Paused
	QueueFull
	TooLarge
	Unpriced
	NoPlan
	Store
	Capacity
	Closed
)

// Refusal says why a tenant's call may not start.
type Refusal struct {
	Reason     Reason
	RetryAfter time.Duration // 0: waiting for a time will not help
	Cause      error

	generation uint64 // the backlog's, when the question was put
	scope      scope
	secondHand bool // it is that of a line, and nothing was asked
}

func (*Refusal) Error() string { return "tenant: refused" }

// Temporary reports whether an accepted batch job should stay queued. One that can
// never fit would block its tenant's others, unless the cap blocks them all, as
// when an operator has set it to 0 for now, or credit has run low.
func (r *Refusal) Temporary() bool {
	if r.RetryAfter > 0 || r.Reason == Paused {
		return true
	}
	no, ok := errors.AsType[*spendcap.Refusal](r.Cause)
	return ok && r.Reason == Budget && !r.Narrow() &&
		(no.Spent >= no.Budget.Cap || no.Budget.Period == spendcap.Lifetime && no.Cost <= no.Budget.Cap)
}

// Narrow reports whether the refusal applies to only some of the tenant's calls, so
// that its other batch jobs can go on. A call that waits out such a refusal steps
// aside: see aside.go.
func (r *Refusal) Narrow() bool { return r.scope != scope{} }

// Slots reports whether the end of a call, and no time, will lift the refusal.
func (r *Refusal) Slots() bool { return errors.Is(r.Cause, admission.ErrInFlight) }

func (c *Claim) scopeOf(r *Refusal) scope {
	if no, ok := errors.AsType[*admission.Refusal](r.Cause); ok && r.Reason == RateLimited {
		return scope{interactive: !c.Batch, user: no.User}
	}
	if no, ok := errors.AsType[*spendcap.Refusal](r.Cause); ok && no.Budget.Private {
		s := scopeOf(&no.Budget)
		if slices.ContainsFunc(c.Budgets, func(b spendcap.Budget) bool { return scopeOf(&b) == s }) {
			return s
		}
	}
	return scope{}
}

func (r *Refusal) until(now timeline.Instant) timeline.Instant {
	if r.RetryAfter == 0 {
		return timeline.Never
	}
	return now.Add(r.RetryAfter)
}

// explain turns a refusal by one of the three packages into a *Refusal. It leaves
// other errors alone, which are a context's or say that the call is malformed.
func explain(err error) error {
	refusal := Refusal{Cause: err}
	if no, ok := errors.AsType[*admission.Refusal](err); ok {
		refusal.Reason, refusal.RetryAfter = RateLimited, no.RetryAfter
		if no.Ceiling == admission.Size {
			refusal.Reason = TooLarge
		}
	} else if no, ok := errors.AsType[*spendcap.Refusal](err); ok {
		refusal.Reason, refusal.RetryAfter = Budget, no.RetryAfter
	} else if no, ok := errors.AsType[*breaker.Refusal](err); ok {
		return &Refusal{Reason: Breaker, RetryAfter: no.RetryAfter}
	} else {
		return err
	}
	if errors.Is(err, admission.ErrStore) || errors.Is(err, spendcap.ErrStore) {
		refusal.Reason = Store
	} else if errors.Is(err, spendcap.ErrUnpriced) {
		refusal.Reason = Unpriced
	}
	return new(refusal)
}
