package breaker

import (
	"sync"

	"github.com/llmsched/llmsched/internal/timeline"
)

// Outcome is how a call ended, as far as one breaker is concerned.
type Outcome uint8

// The outcomes that a breaker counts. For any other, cancel the hold.
const (
	Success Outcome = iota
	Failure
)

// Hold is an admitted call, which must be settled or cancelled. Only the first call of
// Settle or Cancel has any effect, and the zero Hold does nothing. If you copy a Hold,
// use only one of the copies.
type Hold struct {
	machine    *machine
	mu         *sync.Mutex // guards circuit
	circuit    *circuit
	tenant     string
	probeUntil timeline.Instant // 0 unless the call is a probe
	generation uint16
}

// Probe reports whether the call was admitted to test a half-open breaker.
func (h *Hold) Probe() bool { return h.probeUntil != 0 }

// Settle counts the call's outcome.
func (h *Hold) Settle(outcome Outcome) {
	m, c := h.machine, h.circuit
	if m == nil {
		return
	}
	h.machine = nil
	h.mu.Lock()
	from := c.state
	c.holds--
	if c.generation == h.generation {
		m.recordLocked(c, outcome != Success)
	}
	to := c.state
	h.mu.Unlock()
	m.report(h.tenant, from, to)
}

// Cancel ends the call and counts it neither way. If it was the probe, the next
// call takes its place.
func (h *Hold) Cancel() {
	m, c := h.machine, h.circuit
	if m == nil {
		return
	}
	h.machine = nil
	h.mu.Lock()
	c.holds--
	// A probe that has been replaced must not free its successor's place.
	if h.Probe() && c.generation == h.generation && c.until == h.probeUntil {
		c.until = m.time.Now()
	}
	h.mu.Unlock()
}
