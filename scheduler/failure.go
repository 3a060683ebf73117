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

// Failure is the provider's "no". Put one in the error for Permit.Done, or in
// the error that a function returns to Do, so that the failure can be classed.
type Failure struct {
	// Status is the HTTP status.
	Status int
	// Code is the provider's error code or type, such as "insufficient_quota".
	Code string
	// Message is the provider's text, for failures that no code tells apart. It
	// can quote a prompt, so it is never logged or stored, nor part of Error.
	Message string
	// RetryAfter is a retry time that the headers given to Permit.Observe lack.
	RetryAfter time.Duration
}

// Error gives the status and the code.
func (f *Failure) Error() string {
	if f.Code == "" {
		return fmt.Sprintf("provider answered %d", f.Status)
	}
	return fmt.Sprintf("provider answered %d with code %q", f.Status, f.Code)
}

// Class is a kind of failure. It decides what is retried and who is blamed.
// Later releases may add classes.
type Class uint8

const (
	// ClassUnknown is not retried. It counts against the tenant's breaker, unless
	// other tenants on the route are failing too.
	ClassUnknown Class = iota
	// ClassRateLimit is retried, and counts against nobody.
	ClassRateLimit
	// ClassBilling is a spent account or a long quota. The route is out of credit
	// until a probe succeeds, and the call moves to its fallback.
	ClassBilling
	// ClassTooLarge moves to the fallback, and counts against the tenant.
	ClassTooLarge
	// ClassOutage is retried. Once all attempts are spent it counts against the
	// provider's breaker, and the call moves to its fallback.
	ClassOutage
	// ClassCredentials is a rejected key, which is the route's fault. It counts as
	// an outage does, but is not retried.
	ClassCredentials
	// ClassCaller is a bad request. It is not retried, and counts against the tenant.
	ClassCaller
	// ClassCancelled is the caller's own cancellation or deadline, or a Refusal.
	// It is not retried, and counts against nobody.
	ClassCancelled
)

// String returns a name in snake case, fit for a metric label.
func (c Class) String() string {
	return nameOf([]string{"unknown", "rate_limit", "billing", "too_large", "outage", "credentials", "caller", "cancelled"}, c)
}

// Classify is the default classifier. It goes by the *Failure in err, if there
// is one, and otherwise knows network and context errors.
//
// A Failure is classed by its code, then by its status. The message is read only
// where a provider gives two kinds of failure the same code and status.
func Classify(err error) Class {
	if reply, ok := errors.AsType[*Failure](err); ok && reply != nil {
		return Class(failure.Reply(*reply).Class())
	}
	if _, ok := errors.AsType[*Refusal](err); ok {
		return ClassCancelled
	}
	return Class(failure.OfError(err))
}

// NoRetry marks an error so that Do and Queue.Work neither retry the call nor
// move it to a fallback, as when part of the reply has been passed on. The error
// is still classed. NoRetry(nil) is nil.
func NoRetry(err error) error {
	if err == nil {
		return nil
	}
	return finalError{err}
}

type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }
