package breaker

import (
	"cmp"
	"fmt"
	"sync"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/llmsched/llmsched/internal/defaults"
	"github.com/llmsched/llmsched/internal/timeline"
)

// ProviderConfig configures a [Provider]. The zero value works.
type ProviderConfig struct {
	// Clock is the source of time. Nil means the system clock.
	Clock clock.Clock
	// Failures is how many failures in a row open the breaker. 0 means 3.
	Failures int
	// OpenFor is how long the open breaker refuses every call. 0 means 30 s.
	OpenFor time.Duration
	// ProbeTimeout is how long a probe may stay silent before another is
	// admitted. 0 means OpenFor.
	ProbeTimeout time.Duration
	// OnChange, if set, is told of each change of state.
	OnChange func(Change)
}

// Provider is the breaker of one provider, which opens when several calls in a
// row have ended in an outage.
type Provider struct {
	failures int
	machine  machine

	mu      sync.Mutex
	circuit circuit
	streak  int // failures in a row; 0 unless the circuit is closed
}

// NewProvider returns a closed breaker.
func NewProvider(config ProviderConfig) (*Provider, error) {
	if config.Failures < 0 {
		return nil, fmt.Errorf("breaker: Failures is %d; it must not be negative", config.Failures)
	}
	p := &Provider{failures: cmp.Or(config.Failures, defaults.ProviderFailures)}
	p.machine = machine{onChange: config.OnChange, trips: p.tripsLocked, time: timeline.NewReader(config.Clock)}
	if err := p.machine.setTimes(config.OpenFor, config.ProbeTimeout, defaults.ProviderOpenFor); err != nil {
		return nil, err
	}
	return p, nil
}

// Admit lets a call through, or returns a [*Refusal].
func (p *Provider) Admit() (Hold, error) {
	p.mu.Lock()
	from := p.circuit.state
	hold, err := p.machine.admitLocked(&p.circuit, "")
	to := p.circuit.state
	p.mu.Unlock()
	hold.mu = &p.mu
	p.machine.report("", from, to)
	return hold, err
}

// Status returns the breaker's state, and changes nothing.
func (p *Provider) Status() Status {
	var status Status
	p.mu.Lock()
	if p.circuit.state != Closed {
		status = p.circuit.status(p.machine.time.Now())
	}
	p.mu.Unlock()
	return status
}

// Trip opens the breaker for OpenFor from now. Use it when one failure is proof enough,
// as when the account is out of credit.
func (p *Provider) Trip() {
	p.mu.Lock()
	from := p.circuit.state
	p.streak = 0
	p.machine.openLocked(&p.circuit)
	p.mu.Unlock()
	p.machine.report("", from, Open)
}

// Reset closes the breaker and discards its results, those of calls in flight
// included.
func (p *Provider) Reset() {
	p.mu.Lock()
	from := p.circuit.state
	p.streak = 0
	p.circuit.enter(Closed, 0)
	p.mu.Unlock()
	p.machine.report("", from, Closed)
}

func (p *Provider) tripsLocked(_ *circuit, failed bool) bool {
	p.streak++
	trips := failed && p.streak >= p.failures
	if trips || !failed {
		p.streak = 0
	}
	return trips
}
