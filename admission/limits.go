package admission

import (
	"fmt"
	"time"
)

// Larger figures count as these, which no real traffic reaches. They keep all
// sums exact, also in a store whose numbers are doubles.
const (
	maxRequests = 1 << 30
	maxTokens   = 1 << 50
)

// Limits are one tenant's rate limits. Zero means no limit.
type Limits struct {
	RequestsPerMinute int64 `json:"requests_per_minute,omitempty"`
	TokensPerMinute   int64 `json:"tokens_per_minute,omitempty"`
	InFlight          int64 `json:"in_flight,omitempty"`
	// FixedWindow gives the whole allowance anew at the start of each minute.
	// Otherwise it refills evenly.
	FixedWindow bool `json:"fixed_window,omitempty"`
}

// Validate returns an error that names the first negative limit.
func (l Limits) Validate() error {
	switch {
	case l.RequestsPerMinute < 0:
		return negative("Limits.RequestsPerMinute", l.RequestsPerMinute)
	case l.TokensPerMinute < 0:
		return negative("Limits.TokensPerMinute", l.TokensPerMinute)
	case l.InFlight < 0:
		return negative("Limits.InFlight", l.InFlight)
	}
	return nil
}

func (l Limits) none() bool { return l.RequestsPerMinute|l.TokensPerMinute|l.InFlight == 0 }

// Call is a call that asks to start.
type Call struct {
	Tenant string
	// Limits are the tenant's limits at this moment.
	Limits Limits
	// Tokens is the estimate, input and output together.
	Tokens int64
	// Retry marks a further attempt of a call that has been counted. It takes
	// tokens and a slot but no request.
	Retry bool
	// Lease is how long a Store keeps the slot if it never hears of the call
	// again, as when this process dies. Zero means as long as the Store can.
	// Without a Store, only the Hold frees the slot.
	Lease time.Duration
}

// normalize checks the call and brings its figures within range.
func (c *Call) normalize() error {
	if c.Tokens < 0 {
		return negative("Call.Tokens", c.Tokens)
	}
	if c.Lease < 0 {
		return negative("Call.Lease", c.Lease)
	}
	if err := c.Limits.Validate(); err != nil {
		return err
	}
	if c.Limits.TokensPerMinute > 0 && c.Tokens > c.Limits.TokensPerMinute {
		return c.refuse(Verdict{Ceiling: Size})
	}
	c.Tokens = min(c.Tokens, maxTokens)
	c.Limits.TokensPerMinute = min(c.Limits.TokensPerMinute, maxTokens)
	c.Limits.RequestsPerMinute = min(c.Limits.RequestsPerMinute, maxRequests)
	return nil
}

func (c *Call) countsRequest() bool { return c.Limits.RequestsPerMinute > 0 && !c.Retry }

func negative[N int64 | time.Duration](field string, value N) error {
	return fmt.Errorf("admission: %s is %v, and must not be negative", field, value)
}
