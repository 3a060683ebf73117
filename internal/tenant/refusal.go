package tenant

import (
	"errors"
	"math"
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

// Refusal is this package's "no".
type Refusal struct {
	Reason     Reason
	RetryAfter time.Duration // 0: waiting for a time will not help
	Cause      error

	generation uint64 // the backlog's, when the question was put
}

func (*Refusal) Error() string { return "tenant: refused" }

// Temporary reports whether an accepted batch job should stay queued. One that can
// never fit would block its tenant's others, unless the cap blocks them all, as
// when an operator has set it to 0 for now.
func (r *Refusal) Temporary() bool {
	if r.RetryAfter > 0 || r.Reason == Paused {
		return true
	}
	no, ok := errors.AsType[*spendcap.Refusal](r.Cause)
	return ok && r.Reason == Budget && no.Spent >= no.Budget.Cap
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
