package route

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/llmsched/llmsched/spendcap"
)

// Member puts a route in a pool, as scheduler.Member does.
type Member struct {
	Route, Model string
	Rank         int
}

// Targets returns where a call that names the route may run, or nil if that is the
// route itself, with the call's own model. The caller must not change them.
func (r *Route) Targets() []spendcap.Target {
	if r == nil {
		return nil
	}
	if targets := r.targets.Load(); targets != nil {
		return *targets
	}
	return nil
}

// Pool returns the pool that the route is a member of, or nil.
func (r *Route) Pool() *Route {
	if r == nil {
		return nil
	}
	if home := r.own.home.Load(); home != r {
		return home
	}
	return nil
}

// checkPoolLocked says what is wrong with a route's members, or with its having none.
func (t *Table) checkPoolLocked(name string, s *Settings) error {
	r := t.Get(name)
	switch {
	case s.Members == nil && (r == nil || r.settings.Members == nil):
		return nil
	case len(s.Members) == 0:
		return errors.New("Route.Members is empty, and a pool needs at least one")
	case len(s.Members) > MaxMembers:
		return fmt.Errorf("Route.Members has %d entries; the limit is %d", len(s.Members), MaxMembers)
	case len(s.Limits) > 0 || s.MaxInFlight != 0:
		return errors.New("Route.Limits and Route.MaxInFlight belong on a pool's members, not on the pool")
	case r.Pool() != nil:
		return fmt.Errorf("Route.Members is set, but the route is a member of pool %q, and pools do not nest", r.Pool().name)
	}
	for i, m := range s.Members {
		var problem string
		switch other := t.Get(m.Route); {
		case m.Route == name:
			problem = "is the pool itself"
		case slices.ContainsFunc(s.Members[:i], func(earlier Member) bool { return earlier.Route == m.Route }):
			problem = "is listed twice"
		case other != nil && other.settings.Members != nil:
			problem = "is a pool, and pools do not nest"
		case other.Pool() != nil && other.Pool() != r:
			problem = fmt.Sprintf("is a member of pool %q already", other.Pool().name)
		default:
			continue
		}
		return fmt.Errorf("Route.Members[%d], %q, %s", i, m.Route, problem)
	}
	return nil
}

// inheritedLocked returns a route's settings, with its pool's for what it leaves unset.
func (r *Route) inheritedLocked(s Settings) Settings {
	if pool := r.Pool(); pool != nil {
		s.Dedicated = s.Dedicated || pool.settings.Dedicated
		s.Reserve = cmp.Or(s.Reserve, pool.settings.Reserve)
		s.StallTimeout = cmp.Or(s.StallTimeout, pool.settings.StallTimeout)
		s.FreeCacheReads = s.FreeCacheReads || pool.settings.FreeCacheReads
		s.IgnoreLatency = s.IgnoreLatency || pool.settings.IgnoreLatency
	}
	return s
}

// setMembersLocked gives a pool the members that its settings list. It returns the
// routes that have joined, stayed or left.
func (t *Table) setMembersLocked(pool *Route) (touched []*Route) {
	listed := pool.settings.Members
	var targets []spendcap.Target
	for _, m := range listed {
		r := t.Get(m.Route)
		if r == nil {
			r = t.addLocked(m.Route)
		}
		t.disownLocked(r)
		touched, targets = append(touched, r), append(targets, spendcap.Target{Route: m.Route, Model: m.Model})
	}

	now := pool.lock(t.cfg.Timer.Now())
	before := pool.members
	pool.members = nil
	for i, r := range touched {
		m := r.own
		r.lock(now) // only the holder of the table's lock takes two routes'
		m.home.Store(pool)
		m.index, m.rank, m.model, m.hash, m.served = i, listed[i].Rank, listed[i].Model, hashOf(r.name), 0
		r.targets.Store(new(targets[i : i+1]))
		r.mu.Unlock()
		pool.members = append(pool.members, m)
	}
	for _, m := range before {
		m.unparkSuspects() // they may have somewhere to go now
		if r := m.route; r != pool && !slices.Contains(pool.members, m) {
			r.lock(now)
			m.home.Store(r)
			m.index, m.model = 0, ""
			r.targets.Store(nil)
			r.mu.Unlock()
			if touched = append(touched, r); !r.configured {
				t.ownLocked(r, "")
			}
		}
	}
	pool.targets.Store(&targets)
	pool.mu.Unlock()
	return touched
}
