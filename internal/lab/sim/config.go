package sim

import (
	"errors"
	"fmt"
	"time"

	"github.com/llmsched/llmsched/internal/lab/sim/provider"
	"github.com/llmsched/llmsched/spendcap"
)

// Policy decides when calls are sent.
type Policy uint8

const (
	// Scheduler is the real scheduler. It is told no limit.
	Scheduler Policy = iota
	// Backoff sends at once and retries twice after a 429, as the SDKs do.
	Backoff
	// FIFO is one queue behind golang.org/x/time/rate, set to the published limits.
	FIFO
	// LastHeader believes the last header, waits for its reset and then assumes no limit.
	LastHeader
)

// String returns the policy's name in a table.
func (p Policy) String() string {
	return [...]string{"llmsched", "SDK backoff", "FIFO + rate", "last header"}[p]
}

// Config describes a simulation. The zero value is the scheduler, with its
// defaults, before a provider with no limits.
type Config struct {
	Policy   Policy
	Provider provider.Config
	// SharedQuota makes all models draw on one quota. Otherwise each has its own.
	SharedQuota bool
	// Replicas is the number of copies of the policy, which share nothing. 0 means 1.
	Replicas int
	// Seed fixes every random choice.
	Seed uint64

	// An accepted call takes Latency plus PerToken for each token of output,
	// give or take a fifth. If both are 0, they are 500 ms and 20 ms.
	Latency, PerToken time.Duration

	// Reserve is as in scheduler.Config. FIFO and Backoff keep none.
	Reserve float64
	// Weights are by tenant; the rest have 1.
	Weights map[string]float64
	// MaxQueued bounds a tenant's waiting calls under Scheduler. 0 means no bound.
	MaxQueued int
	// InteractiveWait and BatchWait are the deadlines. 0 means 2 s and 1 h.
	InteractiveWait, BatchWait time.Duration
	// Prices gives Result.Cost. A model with no price costs FallbackPrice.
	Prices        spendcap.Prices
	FallbackPrice spendcap.Price

	// OnResult is called once for each call, when its fate is known.
	OnResult func(Result)
	// OnProgress is called by Replay every few thousand results.
	OnProgress func(done, total int)
}

func (c *Config) validate() error {
	switch {
	case c.Policy > LastHeader:
		return fmt.Errorf("sim: Policy %d is unknown", c.Policy)
	case c.Replicas < 0:
		return errors.New("sim: Replicas is negative")
	case min(c.Latency, c.PerToken) < 0:
		return errors.New("sim: Latency or PerToken is negative")
	case min(c.InteractiveWait, c.BatchWait) < 0:
		return errors.New("sim: InteractiveWait or BatchWait is negative")
	}
	for i, limit := range c.Provider.Limits {
		if limit.Max <= 0 || limit.Window < 0 {
			return fmt.Errorf("sim: Provider.Limits[%d] needs a positive Max and no negative Window", i)
		}
	}
	return nil
}

// Call is one model call.
type Call struct {
	At            time.Duration // when it is offered, from the start
	Tenant, Model string
	Batch         bool
	// Input and Output are the real tokens.
	Input, Output int64
	// Estimate and MaxOutput are what the caller says beforehand. 0 means the truth.
	Estimate, MaxOutput int64
	Replica             int
}

// Outcome is the fate of a call.
type Outcome uint8

const (
	// Served means that the provider answered it.
	Served Outcome = iota
	// Expired means that it could not start within its deadline.
	Expired
	// Rejected means that it ended with a 429. Batch calls are tried again until
	// their deadline instead, except under Backoff.
	Rejected
	// TooLarge means that it exceeds a whole limit.
	TooLarge
	// QueueFull means that its tenant had MaxQueued calls waiting.
	QueueFull
	// Refused is any other refusal by the scheduler.
	Refused
)

// Result is what became of a call.
type Result struct {
	Call
	// Index counts calls in the order they were offered: under Replay, it is
	// the call's place in the list.
	Index   int
	Outcome Outcome
	// Wait runs from At to the start of the last attempt, or to giving up.
	Wait time.Duration
	// End is when the call's fate was settled, from the start.
	End time.Duration
	// RateLimited is the number of 429s that it drew.
	RateLimited int
	Cost        spendcap.Money
}
