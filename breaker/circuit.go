package breaker

import (
	"cmp"
	"fmt"
	"time"

	"github.com/llmsched/llmsched/internal/timeline"
)

const (
	// probeHint caps the retry time that is given while a probe is out.
	probeHint = time.Second
	// abandonAfter is how long a breaker waits for a probe before it counts as
	// closed. Without it a tenant that failed and left would be kept for good.
	abandonAfter = 24 * time.Hour
)

// circuit is one breaker. It takes 48 bytes, and there is one for each tenant.
type circuit struct {
	// until is when the newest part of the window ends (Closed), when a probe
	// may go (Open), or when another may (HalfOpen).
	until timeline.Instant
	// window holds results only while the state is Closed.
	window window
	holds  uint32
	// generation changes with the state, which marks earlier holds as late.
	generation uint16
	state      State
}

func (c *circuit) enter(state State, until timeline.Instant) {
	*c = circuit{state: state, until: until, generation: c.generation + 1, holds: c.holds}
}

func (c *circuit) abandoned(now timeline.Instant) bool {
	return now >= c.until.Add(abandonAfter)
}

func (c *circuit) status(now timeline.Instant) Status {
	switch {
	case c.state == Closed || c.abandoned(now):
		return Status{State: Closed}
	case now >= c.until:
		return Status{State: HalfOpen}
	case c.state == Open:
		return Status{State: Open, RetryAfter: c.until.Sub(now)}
	}
	return Status{State: HalfOpen, RetryAfter: min(c.until.Sub(now), probeHint)}
}

// machine moves circuits between states. The two breakers differ only in trips.
type machine struct {
	openFor      time.Duration
	probeTimeout time.Duration
	onChange     func(Change)
	// trips counts a result of a closed circuit, under its lock, and says whether to open.
	trips func(c *circuit, failed bool) bool
	time  *timeline.Reader
}

func (m *machine) setTimes(openFor, probeTimeout, defaultOpenFor time.Duration) error {
	if openFor < 0 {
		return fmt.Errorf("breaker: OpenFor is %v; it must not be negative", openFor)
	}
	if probeTimeout < 0 {
		return fmt.Errorf("breaker: ProbeTimeout is %v; it must not be negative", probeTimeout)
	}
	m.openFor = cmp.Or(openFor, defaultOpenFor)
	m.probeTimeout = cmp.Or(probeTimeout, m.openFor)
	return nil
}

// admitLocked decides on a call. The caller completes the Hold with its lock.
func (m *machine) admitLocked(c *circuit, tenant string) (Hold, error) {
	var probeUntil timeline.Instant
	if c.state != Closed {
		now := m.time.Now()
		status := c.status(now)
		if status.RetryAfter > 0 {
			return Hold{}, &Refusal{Tenant: tenant, State: status.State, RetryAfter: status.RetryAfter}
		}
		if status.State != c.state {
			c.enter(status.State, 0)
		}
		if c.state == HalfOpen {
			probeUntil = now.Add(m.probeTimeout)
			c.until = probeUntil
		}
	}
	c.holds++
	return Hold{machine: m, circuit: c, tenant: tenant, probeUntil: probeUntil, generation: c.generation}, nil
}

func (m *machine) recordLocked(c *circuit, failed bool) {
	switch {
	case c.state == HalfOpen && !failed:
		c.enter(Closed, 0)
	case c.state == HalfOpen || m.trips(c, failed):
		m.openLocked(c)
	}
}

func (m *machine) openLocked(c *circuit) {
	c.enter(Open, m.time.Now().Add(m.openFor))
}

// report tells the hook of a change. No lock may be held.
func (m *machine) report(tenant string, from, to State) {
	if to != from && m.onChange != nil {
		m.onChange(Change{Tenant: tenant, From: from, To: to})
	}
}
