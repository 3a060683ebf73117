package scheduler

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/llmsched/llmsched/internal/failure"
	"github.com/llmsched/llmsched/internal/rescue"
)

var (
	// ErrTimeout is the cause of a permit's context when the tenant's timeout has
	// passed. It matches context.DeadlineExceeded too.
	ErrTimeout = fmt.Errorf("scheduler: tenant's timeout passed: %w", context.DeadlineExceeded)
	// ErrPanic matches the error for a function of yours that panicked.
	ErrPanic = rescue.ErrPanic
)

// Failure is an error response from the provider. Wrap one in the error that you pass
// to Permit.Done, or that your function returns to Do, so that the scheduler can tell
// what kind of failure it was.
type Failure struct {
	// Status is the HTTP status.
	Status int
	// Code is the provider's error code or type, such as "insufficient_quota".
	Code string
	// Message is the provider's text, which is read when the code does not say enough.
	// It can quote a prompt, so it is never logged or stored, and Error leaves it out.
	Message string
	// RetryAfter is how long the provider asked you to wait. You need set it only if
	// the headers given to Permit.Observe do not say.
	RetryAfter time.Duration
}

// Error gives the status and the code.
func (f *Failure) Error() string {
	if f.Code == "" {
		return fmt.Sprintf("provider answered %d", f.Status)
	}
	return fmt.Sprintf("provider answered %d with code %q", f.Status, f.Code)
}

// Class is a kind of failure. It decides whether a call is retried, whether it moves to
// another member of its pool or to a fallback, and which breaker counts it. Later
// releases may add classes.
type Class uint8

const (
	// ClassUnknown is any other error. It is not retried. It counts against the
	// tenant's breaker, unless another tenant on the route has failed in the same way
	// since the last success.
	ClassUnknown Class = iota
	// ClassRateLimit is the provider's rate limit. The call is retried and then moves.
	// No breaker counts it.
	ClassRateLimit
	// ClassBilling means that the provider's account is out of credit, or has used up a
	// long-term quota. The call moves. The route refuses that tenant until a trial call
	// succeeds, and refuses everyone once a second tenant gets the same error.
	ClassBilling
	// ClassTooLarge is a request that is too large for the model or the quota. The call
	// moves, and counts against the tenant's breaker.
	ClassTooLarge
	// ClassOutage is a server or network error. The call is retried and then moves.
	// Three failed calls in a row, by default, hold their tenant back on that route. If
	// they come from more than one tenant, the route's breaker opens for everyone.
	ClassOutage
	// ClassCredentials is a rejected key. It counts as an outage does, and the call
	// moves without a retry.
	ClassCredentials
	// ClassCaller is a bad request. It is not retried, and counts against the tenant's
	// breaker. A status other than 400 or 422 may come from a broken gateway, so it is
	// counted as ClassUnknown is. A model that the route does not have is handled like
	// a rejected key.
	ClassCaller
	// ClassCancelled is the caller's own cancellation or deadline, or a Refusal. It is
	// not retried, and no breaker counts it.
	ClassCancelled
)

// String returns a name in snake case, fit for a metric label.
func (c Class) String() string {
	return nameOf([]string{"unknown", "rate_limit", "billing", "too_large", "outage", "credentials", "caller", "cancelled"}, c)
}

// Classify is the default classifier. It uses the *Failure in err, or the status in an
// SDK's error, if there is one. It also recognises network and context errors.
//
// A Failure is classified by its code, and then by its status. The message is read only
// where a provider gives two kinds of failure the same code and status.
func Classify(err error) Class {
	if reply, ok := errors.AsType[*Failure](err); ok && reply != nil {
		return Class(failure.Reply(*reply).Class())
	}
	if _, ok := errors.AsType[*Refusal](err); ok {
		return ClassCancelled
	}
	if reply, _, ok := failure.InError(err); ok {
		return Class(reply.Class())
	}
	return Class(failure.OfError(err))
}

// NoRetry marks an error so that Do and Queue.Work neither retry the call nor move it
// to a fallback. Use it when part of the reply has already been passed on. The error
// still counts towards the breakers. NoRetry(nil) is nil.
func NoRetry(err error) error {
	if err == nil {
		return nil
	}
	return finalError{err}
}

type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }
