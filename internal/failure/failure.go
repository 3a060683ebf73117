// Package failure knows what providers' errors mean: what class a failure is,
// whose fault it is, and whether the call is retried or moved. It has no state.
package failure

import (
	"math/rand/v2"
	"net/http"
	"time"
)

// Class is a kind of failure.
type Class uint8

// The classes have the values of package scheduler's, which documents them.
const (
	Unknown Class = iota
	RateLimit
	Billing
	TooLarge
	Outage
	Credentials
	Caller
	Cancelled
	// NoModel is Caller to users, but another route may have the model.
	NoModel Class = 255
)

// Retried reports whether another attempt on the same route may help.
func (c Class) Retried() bool { return c == RateLimit || c == Outage }

// Moves reports whether a fallback may help.
func (c Class) Moves() bool {
	return c.Retried() || c == Billing || c == Credentials || c == TooLarge || c == NoModel
}

// Blame says whom an attempt counts against.
type Blame uint8

// The kinds of blame.
const (
	Success  Blame = iota // it counts for both the tenant and the provider
	Nobody                // it counts neither way
	Tenant                // it counts against the tenant's breaker
	Provider              // it holds its tenant back on that route, and all tenants once a second fails alike
	Account               // likewise and at once, since the provider's account is spent
	Unclear               // the tenant's, unless others are failing too
)

// Blame returns whose fault a failure of this class is. The status is 0 if there is none.
func (c Class) Blame(status int) Blame {
	switch c {
	case Caller:
		if status > http.StatusBadRequest && status != http.StatusUnprocessableEntity {
			return Unclear // a broken gateway may answer everyone so
		}
		return Tenant
	case TooLarge:
		return Tenant
	case Outage, Credentials, NoModel:
		return Provider
	case Billing:
		return Account
	case RateLimit, Cancelled:
		return Nobody
	default:
		return Unclear
	}
}

// ThrottleStatus returns the status to show a throttle. It hides a 429 that
// waiting does not cure, and shows as a 429 a rate limit that came with another status.
func (c Class) ThrottleStatus(status int) int {
	switch {
	case c == RateLimit:
		return http.StatusTooManyRequests
	case c == TooLarge:
		return http.StatusRequestEntityTooLarge
	case status == http.StatusTooManyRequests:
		return http.StatusBadRequest
	}
	return status
}

// NotHere marks an error after which the provider has asked for no retry. The call may still move.
type NotHere struct{ Err error }

func (e NotHere) Error() string { return e.Err.Error() }
func (e NotHere) Unwrap() error { return e.Err }

const maxBackoff = 30 * time.Second

// Backoff returns the pause after the given number of failed attempts: between half and
// all of a limit that starts at base and doubles.
func Backoff(random *rand.Rand, base time.Duration, failed int) time.Duration {
	limit := base
	for ; failed > 1 && limit < maxBackoff; failed-- {
		limit = min(2*limit, maxBackoff)
	}
	return limit - time.Duration(random.Int64N(int64(limit/2)+1))
}
