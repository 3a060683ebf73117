package breaker

import (
	"cmp"
	"fmt"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/llmsched/llmsched/internal/byref"
	"github.com/llmsched/llmsched/internal/idle"
	"github.com/llmsched/llmsched/internal/timeline"
)

// maxMinCalls is a count that a window still reaches after it has been halved.
const maxMinCalls = 30_000

// TenantConfig configures [Tenants]. The zero value works.
type TenantConfig struct {
	// Clock is the source of time. Nil means the system clock.
	Clock clock.Clock
	// FailureRate is the share of failed calls, at most 1, at which a tenant's
	// breaker opens. 0 means 0.5.
	FailureRate float64
	// MinCalls is how many results the window must hold before the rate is
	// judged, at most 30,000. 0 means 10.
	MinCalls int
	// Window is how long a result counts. 0 means 60 s.
	Window time.Duration
	// OpenFor is how long an open breaker refuses every call. 0 means 60 s.
	OpenFor time.Duration
	// ProbeTimeout is how long a probe may stay silent before another is
	// admitted. 0 means OpenFor.
	ProbeTimeout time.Duration
	// OnChange, if set, is told of each change of state. It is not told when a
	// tenant is forgotten.
	OnChange func(Change)
}

func (c *TenantConfig) validate() error {
	switch {
	case !(c.FailureRate >= 0 && c.FailureRate <= 1):
		return fmt.Errorf("breaker: FailureRate is %v; it must be from 0 to 1", c.FailureRate)
	case c.MinCalls < 0 || c.MinCalls > maxMinCalls:
		return fmt.Errorf("breaker: MinCalls is %d; it must be from 0 to %d", c.MinCalls, maxMinCalls)
	case c.Window != 0 && c.Window < time.Millisecond:
		return fmt.Errorf("breaker: Window is %v; it must be 0 or at least 1ms", c.Window)
	}
	return nil
}

// Tenants keeps a breaker for each tenant, which opens when too many of that
// tenant's recent calls have failed.
type Tenants struct {
	failureRate float64
	minCalls    int
	part        time.Duration // of the window

	machine  machine
	circuits idle.Shards[*circuit]
}

// NewTenants returns a Tenants whose breakers are all closed.
func NewTenants(config TenantConfig) (*Tenants, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	t := &Tenants{
		failureRate: cmp.Or(config.FailureRate, 0.5),
		minCalls:    cmp.Or(config.MinCalls, 10),
		part:        cmp.Or(config.Window, time.Minute) / windowParts,
	}
	t.machine = machine{onChange: config.OnChange, trips: t.tripsLocked, time: timeline.NewReader(config.Clock)}
	if err := t.machine.setTimes(config.OpenFor, config.ProbeTimeout, time.Minute); err != nil {
		return nil, err
	}
	return t, nil
}

// Admit lets one of the tenant's calls through, or returns a [*Refusal].
func (t *Tenants) Admit(tenant string) (Hold, error) { return t.admit(nil, tenant) }

func init() { byref.Provide((*Tenants).admit) }

func (t *Tenants) admit(ref *idle.Ref[Tenants], tenant string) (Hold, error) {
	shard := t.circuits.Of(tenant)
	shard.Lock()
	c := idle.Find(&shard.Map, tenant, ref)
	if c == nil {
		c = new(circuit)
		shard.Put(tenant, c, t.isIdleLocked)
	}
	from := c.state
	hold, err := t.machine.admitLocked(c, tenant)
	to := c.state
	shard.Unlock()
	hold.mu = &shard.Mutex
	t.machine.report(tenant, from, to)
	return hold, err
}

// Status returns the state of the tenant's breaker, and changes nothing.
func (t *Tenants) Status(tenant string) Status {
	shard := t.circuits.Of(tenant)
	shard.Lock()
	defer shard.Unlock()
	c := shard.Get(tenant)
	if c == nil || c.state == Closed {
		return Status{State: Closed}
	}
	return c.status(t.machine.time.Now())
}

// Reset closes the tenant's breaker and discards its results, those of calls
// in flight included.
func (t *Tenants) Reset(tenant string) {
	shard, from := t.circuits.Of(tenant), Closed
	shard.Lock()
	if c := shard.Get(tenant); c != nil {
		from = c.state
		c.enter(Closed, 0)
	}
	shard.Unlock()
	t.machine.report(tenant, from, Closed)
}

// Sweep forgets every idle tenant now. Without it they are forgotten gradually,
// as new ones arrive.
func (t *Tenants) Sweep() { t.circuits.Sweep(t.isIdleLocked) }

func (t *Tenants) tripsLocked(c *circuit, failed bool) bool {
	if now := t.machine.time.Now(); now >= c.until {
		t.slide(c, now)
	}
	c.window.add(failed)
	calls, failures := c.window.totals()
	return failures > 0 && calls >= t.minCalls && float64(failures)/float64(calls) >= t.failureRate
}

// slide starts the part of the window that holds now. An empty window starts
// afresh, exactly as that of a forgotten tenant would.
func (t *Tenants) slide(c *circuit, now timeline.Instant) {
	if t.windowIsEmpty(c, now) {
		c.window, c.until = window{}, now.Add(t.part)
		return
	}
	parts := int(now.Sub(c.until)/t.part) + 1
	c.window.slide(parts)
	c.until = c.until.Add(time.Duration(parts) * t.part)
}

func (t *Tenants) windowIsEmpty(c *circuit, now timeline.Instant) bool {
	return c.until == 0 || now.Sub(c.until) >= (windowParts-1)*t.part
}

func (t *Tenants) isIdleLocked(c *circuit) bool {
	switch {
	case c.holds > 0:
		return false
	case c.state == Closed:
		return t.windowIsEmpty(c, t.machine.time.Now())
	}
	return c.abandoned(t.machine.time.Now())
}
