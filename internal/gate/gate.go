// Package gate tells the fair queues whether a tenant may have another turn,
// without their taking the tenant's lock.
//
// A batch job's turn comes before its tenant's own limits are checked. A refusal
// shuts the gate. An open gate bounds the checks under way by a window, which
// widens as checks pass and narrows again when one does not. So a blocked or slow
// tenant ties up one slot or worker, and a healthy one is not held to a job for
// each trip to a store.
package gate

import "sync"

// Until a check first fails, each check that passes widens the window by stride/tokens
// jobs, and by at least one. Widening by one job would make tenants with small jobs the
// slowest to reach their share.
const stride = 1 << 14

// Tenant is what a fair queue knows of a tenant that has jobs in it. The methods
// take no lock.
type Tenant interface {
	Name() string
	Weight() float64
	Gate() *Gate
}

// Place is a fair queue that passes over a tenant until it is woken.
type Place interface {
	// Wake is called with no lock held.
	Wake(tenant string)
}

// State says whether a tenant may have a turn.
type State uint8

// The states. A tenant keeps the turns that it misses while Busy, and loses those
// that it misses while Shut.
const (
	Open State = iota
	Busy
	Shut
)

// Gate is one tenant's. It is open once it has bounds. No other lock is taken under
// its own, so all methods but Leave and Wake may be called under any.
type Gate struct {
	mu           sync.Mutex
	shut         bool
	checking     int
	least, most  int  // bounds of the window
	widened      int  // since a check last failed
	wary         bool // a check has failed before
	busy, parked places
}

// Ask returns the gate's state. Unless that is Open, the place will be woken when
// it changes.
func (g *Gate) Ask(p Place) State {
	g.mu.Lock()
	defer g.mu.Unlock()
	state := g.stateLocked()
	switch state {
	case Busy:
		g.busy.add(p)
	case Shut:
		g.parked.add(p)
	case Open:
	}
	return state
}

func (g *Gate) stateLocked() State {
	switch {
	case g.shut:
		return Shut
	case g.checking >= min(g.least+g.widened, g.most):
		return Busy
	}
	return Open
}

// SetBounds sets the window's first width, and its greatest. Wake must follow.
func (g *Gate) SetBounds(least, most int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.least, g.most = min(least, most), most
}

// Enter counts a check that is about to begin.
func (g *Gate) Enter() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.checking++
}

// Leave counts the end of a check, and then calls Wake. A nil Gate does nothing.
func (g *Gate) Leave(tenant string, tokens int64, passed bool) {
	if g == nil {
		return
	}
	defer g.Wake(tenant)
	g.mu.Lock()
	defer g.mu.Unlock()
	switch g.checking--; {
	case !passed:
		g.widened, g.wary = 0, true
	case g.wary:
		g.widened++
	default:
		g.widened += int(max(stride/max(tokens, 1), 1))
	}
	g.widened = min(g.widened, g.most-g.least)
}

// SetShut shuts or opens the gate. Wake must follow.
func (g *Gate) SetShut(shut bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.shut = shut
}

// Wake wakes places until one has used the room that there is, so that the work
// does not grow with their number. No lock may be held.
func (g *Gate) Wake(tenant string) {
	for p := g.next(); p != nil; p = g.next() {
		p.Wake(tenant)
	}
}

func (g *Gate) next() Place {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch state := g.stateLocked(); {
	case state == Busy:
		return nil
	case state == Shut || len(g.parked.order) == 0:
		// A place that was told Busy must hear of Shut, or the tenant would bank credit.
		return g.busy.take()
	}
	return g.parked.take()
}

// places is a set in order of arrival.
type places struct {
	order []Place
	known map[Place]bool
}

func (s *places) add(p Place) {
	if s.known[p] {
		return
	}
	if s.known == nil {
		s.known = make(map[Place]bool)
	}
	s.known[p], s.order = true, append(s.order, p)
}

func (s *places) take() Place {
	if len(s.order) == 0 {
		return nil
	}
	p := s.order[0]
	s.order = s.order[1:]
	delete(s.known, p)
	return p
}
