package throttle

import (
	"errors"
	"fmt"
	"time"

	"github.com/llmsched/llmsched/quota"
)

// Priority says whether a call may use the reserve.
type Priority uint8

const (
	// Interactive calls may use all of the quota and every slot.
	Interactive Priority = iota
	// Batch calls leave the reserve alone.
	Batch
)

// Call is a call that wants to start.
type Call struct {
	Priority Priority
	// Input is the estimated size of the prompt and MaxOutput the limit on the
	// reply, in tokens.
	Input, MaxOutput int64
	// Force makes Admit count the call whatever Check would say.
	Force bool
	// Observed says that the reply will be passed to [Hold.Observe]. Batch work
	// then starts with at most 8 calls in flight, so as not to flood a small server.
	Observed bool
}

func (c Call) validate() error {
	switch {
	case c.Priority > Batch:
		return fmt.Errorf("throttle: Priority is %d, must be Interactive or Batch", c.Priority)
	case c.Input < 0:
		return fmt.Errorf("throttle: Input is %d, must not be negative", c.Input)
	case c.MaxOutput < 0:
		return fmt.Errorf("throttle: MaxOutput is %d, must not be negative", c.MaxOutput)
	}
	return nil
}

// Usage is what a call really used, in tokens. The counts are disjoint.
type Usage struct {
	Input, CacheRead, CacheWrite, Output int64
	// Known is false when the provider reported nothing. The estimate then stands.
	Known bool
}

// Reason says why a call cannot start.
type Reason uint8

const (
	// None means that the call may start.
	None Reason = iota
	// Slots means that every slot open to the call's priority is taken.
	Slots
	// Quota means that a limit has no room yet, or is not yet known to have it.
	Quota
	// Paused means that the provider has asked for a pause.
	Paused
	// TooLarge means that the call exceeds a configured limit, or a reported one for
	// which the provider has refused a call of its size.
	TooLarge
)

// Each [Refusal] matches one of these with [errors.Is].
var (
	ErrSlots    = errors.New("no free slot")
	ErrQuota    = errors.New("provider quota is used up for now")
	ErrPaused   = errors.New("provider asked for a pause")
	ErrTooLarge = errors.New("call is larger than the provider's limit")
)

// String returns "none", "slots", "quota", "paused" or "too_large".
func (r Reason) String() string {
	if r > TooLarge {
		return fmt.Sprintf("Reason(%d)", uint8(r))
	}
	return [...]string{"none", "slots", "quota", "paused", "too_large"}[r]
}

// Wait answers whether a call may start. The zero Wait means yes.
type Wait struct {
	Reason Reason
	// For is when to ask again, unless a reply or the end of a call comes first.
	// It is 0 with Slots, which only the end of a call can cure, and with TooLarge.
	For time.Duration
	// AtLeast is the part of For that no call now in flight can shorten.
	AtLeast time.Duration
}

// Refusal is the error of an Admit that took nothing.
type Refusal struct {
	Reason Reason
	// RetryAfter is when to try again; with Slots it is only a hint. 0 means
	// that waiting will not help.
	RetryAfter time.Duration
}

// Error gives the reason and the retry time.
func (r *Refusal) Error() string {
	if r.RetryAfter == 0 {
		return fmt.Sprintf("throttle: %v", r.Unwrap())
	}
	return fmt.Sprintf("throttle: %v; retry in %v", r.Unwrap(), r.RetryAfter)
}

// Unwrap returns the sentinel for the reason.
func (r *Refusal) Unwrap() error {
	switch r.Reason {
	case Slots:
		return ErrSlots
	case Paused:
		return ErrPaused
	case TooLarge:
		return ErrTooLarge
	default:
		return ErrQuota
	}
}

// maxTokens bounds each count of one call, so that sums of them cannot overflow.
const maxTokens = 1 << 42

func bounded(tokens int64) int64 { return min(max(tokens, 0), maxTokens) }

// tally counts calls and their tokens. A running total may wrap around: only
// differences between totals are used.
type tally struct{ calls, input, output int64 }

func (c Call) tally() tally { return tally{1, bounded(c.Input), bounded(c.MaxOutput)} }

func (a tally) plus(b tally) tally {
	return tally{a.calls + b.calls, a.input + b.input, a.output + b.output}
}

func (a tally) minus(b tally) tally {
	return tally{a.calls - b.calls, a.input - b.input, a.output - b.output}
}

// amount is a tally in one unit. firm is the requests or the input tokens, which every
// provider charges. open is the output limit, of which the share that is charged is learned.
type amount struct{ firm, open float64 }

func (a amount) total() float64 { return a.firm + a.open }

func (a tally) in(unit quota.Unit) amount {
	switch unit {
	case quota.Requests:
		return amount{firm: float64(a.calls)}
	case quota.InputTokens:
		return amount{firm: float64(a.input)}
	case quota.OutputTokens:
		return amount{open: float64(a.output)}
	default:
		return amount{float64(a.input), float64(a.output)}
	}
}
