package fakeprovider

import (
	"cmp"
	"math"
	"time"
)

// Limits is a quota. A count of 0 is no limit. Calls are charged on arrival.
type Limits struct {
	Requests, Tokens, InputTokens, OutputTokens int64
	// Window is the time in which a whole limit comes back. 0 means a minute.
	Window time.Duration
	// FixedWindow restores the limits at the end of each window, not continuously.
	FixedWindow bool
	// ChargeMaxOutput charges the request's output limit, with no refund, in
	// place of the real output.
	ChargeMaxOutput bool
}

// The units, as Anthropic's headers spell them.
const (
	requests     = "requests"
	tokens       = "tokens"
	inputTokens  = "input-tokens"
	outputTokens = "output-tokens"
)

// meter is the state of one limit.
type meter struct {
	Limits
	unit       string
	size, left float64
	since      time.Time // the last refill, or the start of the fixed window
}

type meters []*meter

func newMeters(l Limits, now time.Time) meters {
	l.Window = cmp.Or(max(l.Window, 0), time.Minute)
	var all meters
	add := func(unit string, size int64) {
		if size > 0 {
			all = append(all, &meter{Limits: l, unit: unit, size: float64(size), left: float64(size), since: now})
		}
	}
	add(requests, l.Requests)
	add(tokens, l.Tokens)
	add(inputTokens, l.InputTokens)
	add(outputTokens, l.OutputTokens)
	return all
}

func (all meters) refill(now time.Time) {
	for _, m := range all {
		switch passed := now.Sub(m.since); {
		case m.FixedWindow && passed >= m.Window:
			m.left, m.since = m.size, m.since.Add(passed.Truncate(m.Window))
		case !m.FixedWindow && passed > 0:
			m.left, m.since = min(m.size, m.left+m.size*float64(passed)/float64(m.Window)), now
		}
	}
}

// charge takes the call's cost from every meter, or from none and gives the call a fault.
func (all meters) charge(c *call) {
	for _, m := range all {
		cost := m.cost(c)
		if cost > m.size {
			c.fault, c.retryAfter, c.unit = TooLarge, 0, m.unit
			return
		}
		if cost > m.left {
			c.fault, c.retryAfter, c.unit = RateLimited, max(c.retryAfter, m.until(cost, c.at)), m.unit
		}
	}
	if c.fault == RateLimited {
		return
	}
	for _, m := range all {
		m.left -= m.cost(c)
	}
}

func (m *meter) cost(c *call) float64 {
	output := c.usage.Output
	if m.ChargeMaxOutput {
		output = max(output, c.maxOutput)
	}
	switch m.unit {
	case requests:
		return 1
	case inputTokens:
		return float64(c.usage.prompt())
	case outputTokens:
		return float64(output)
	default:
		return float64(c.usage.prompt() + output)
	}
}

// until returns the time, rounded up to the millisecond, until so much is left.
func (m *meter) until(amount float64, now time.Time) time.Duration {
	wait := max(amount-m.left, 0) * float64(m.Window) / m.size
	if m.FixedWindow {
		wait = float64(m.since.Add(m.Window).Sub(now))
	}
	return time.Duration(math.Ceil(wait/float64(time.Millisecond))) * time.Millisecond
}

func wholeSeconds(d time.Duration) int64 { return int64(math.Ceil(d.Seconds())) }
