package admission

import (
	"context"
	"time"
)

// Store keeps tenants' counts where several replicas can share them, by the
// rules in the package documentation and by its own clock. Package storetest
// checks an implementation.
//
// Each method is atomic, is safe for concurrent use and returns when its
// context ends. After an error the step may or may not have happened, so a step
// that is repeated must count once. Timeouts, retries and what to do in an
// outage are the [Limiter]'s business.
//
// This interface will gain no methods. The structs may gain fields.
type Store interface {
	// Take charges the claim, or says which limit refuses it and charges nothing. A
	// claim that was granted before is granted again at no charge. So is a claim whose
	// Release arrived first or was Doubtful, since nobody is waiting for that answer.
	Take(ctx context.Context, claim Claim) (Verdict, error)
	// Release ends a claim. It does nothing to one that is settled, cancelled
	// or unknown.
	Release(ctx context.Context, release Release) error
}

// Previewer is an optional interface for a [Store] that can answer a claim without
// charging it. [Limiter.Preview] uses it.
type Previewer interface {
	// Preview returns what Take would return, and changes nothing.
	Preview(ctx context.Context, claim Claim) (Verdict, error)
}

// Claim asks a [Store] to admit a call. The call is valid, and is no larger than its
// limit on tokens. RequestsPerMinute is at most 2^30, and token counts are at most
// 2^50.
type Claim struct {
	// ID is unique across replicas, and consists of letters, digits and '-'.
	ID string
	Call
}

// Verdict is a [Store]'s answer to a [Claim]. The zero value grants it.
type Verdict struct {
	// Ceiling is Requests or Tokens, whichever means the longer wait, or else
	// InFlight.
	Ceiling Ceiling
	// RetryAfter is the time until both the request and the tokens fit.
	RetryAfter time.Duration
}

// Release tells a [Store] how a claim ended.
type Release struct {
	ID     string
	Tenant string
	Ending Ending
	// Tokens is the real use of a settled claim, and otherwise zero.
	Tokens int64
	// Doubtful says that Take returned an error, so its request may still reach the
	// Store after this Release.
	Doubtful bool
}

// Ending is the way in which a claim ended.
type Ending uint8

// The endings, one for each method of [Hold].
const (
	Settled Ending = iota + 1
	Cancelled
	Expired
)
