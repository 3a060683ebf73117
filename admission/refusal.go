package admission

import (
	"errors"
	"fmt"
	"time"
)

// A [Refusal] matches one of these with errors.Is.
var (
	ErrRequests = errors.New("too many requests per minute")
	ErrTokens   = errors.New("too many tokens per minute")
	ErrInFlight = errors.New("too many calls in flight")
	ErrTooLarge = errors.New("call is larger than the ceiling on tokens per minute")
	// ErrStore also matches the error of a Hold whose end the Store missed.
	ErrStore = errors.New("ceiling store unavailable")
)

// Nobody knows when a call will end or a store return, so these are hints.
const (
	inFlightHint = 250 * time.Millisecond
	storeHint    = time.Second
)

// Ceiling names the limit that refused a call. The zero value means none.
type Ceiling uint8

// The limits.
const (
	Requests Ceiling = iota + 1 // Limits.RequestsPerMinute
	Tokens                      // Limits.TokensPerMinute
	InFlight                    // Limits.InFlight
	Size                        // the call alone is above Limits.TokensPerMinute
)

// Refusal is the error of a call that may not start. The call took nothing.
type Refusal struct {
	Tenant string
	// User is set by package scheduler when the limit is that user's own. A Limiter
	// leaves it empty.
	User string
	// Ceiling is the limit that would keep the call waiting longest, and Limit is its
	// value. Both are zero when the Store failed.
	Ceiling Ceiling
	Limit   int64
	// RetryAfter is exact for requests and tokens, a hint for calls in flight
	// and for a failed Store, and zero when waiting will not help.
	RetryAfter time.Duration

	cause error
}

// Error names the tenant, the limit and the retry time.
func (r *Refusal) Error() string {
	text := fmt.Sprintf("admission: tenant %q: %v", r.Tenant, r.Unwrap())
	if r.User != "" {
		text += fmt.Sprintf(" for user %q", r.User)
	}
	if r.Limit > 0 {
		text += fmt.Sprintf(" (limit %d)", r.Limit)
	}
	if r.RetryAfter > 0 {
		text += fmt.Sprintf(", retry after %v", r.RetryAfter)
	}
	return text
}

// Unwrap returns the matching Err value of this package. If the Store failed, the
// result wraps the Store's error too.
func (r *Refusal) Unwrap() error {
	switch r.Ceiling {
	case Requests:
		return ErrRequests
	case Tokens:
		return ErrTokens
	case InFlight:
		return ErrInFlight
	case Size:
		return ErrTooLarge
	}
	return r.cause
}

func (c *Call) refuse(v Verdict) error {
	r := &Refusal{Tenant: c.Tenant, Ceiling: v.Ceiling, RetryAfter: v.RetryAfter}
	switch v.Ceiling {
	case Requests:
		r.Limit = c.Limits.RequestsPerMinute
	case Tokens, Size:
		r.Limit = c.Limits.TokensPerMinute
	case InFlight:
		r.Limit, r.RetryAfter = c.Limits.InFlight, inFlightHint
	}
	return r
}
