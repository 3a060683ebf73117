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
	// another tenant on the route fails alike and nobody succeeds.
	ClassUnknown Class = iota
	// ClassRateLimit is retried, and counts against nobody.
	ClassRateLimit
	// ClassBilling is a spent account or a long quota, and the call moves. The route is
	// out of credit until a probe succeeds: for that tenant, and for all once a second draws it.
	ClassBilling
	// ClassTooLarge moves to the fallback, and counts against the tenant.
	ClassTooLarge
	// ClassOutage is retried, and then the call moves. Three failed calls hold their
	// tenant back on that route, and all tenants if they are not one tenant's alone.
	ClassOutage
	// ClassCredentials is a rejected key. It counts as an outage does,
	// but is not retried.
	ClassCredentials
	// ClassCaller is a bad request. It is not retried, and counts against the tenant.
	// One for a model that the route lacks is treated as a rejected key is.
	ClassCaller
	// ClassCancelled is the caller's own cancellation or deadline, or a Refusal.
	// It is not retried, and counts against nobody.
	ClassCancelled
)

// String returns a name in snake case, fit for a metric label.
func (c Class) String() string {
	return nameOf([]string{"unknown", "rate_limit", "billing", "too_large", "outage", "credentials", "caller", "cancelled"}, c)
}

// Classify is the default classifier. It goes by the *Failure in err or the status
// in an SDK's error, if there is one, and otherwise knows network and context errors.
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
	if reply, _, ok := failure.InError(err); ok {
		return Class(reply.Class())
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
