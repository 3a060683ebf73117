package route

import (
	"math"
	"slices"

	"github.com/llmsched/llmsched/fairqueue"
	"github.com/llmsched/llmsched/throttle"
)

// sideLane holds the calls that can be stuck while others move: those bound to one
// member of a pool, or to a tier. It is closed for a step in which they are stuck.
type sideLane struct {
	need
	id       fairqueue.Lane
	entries  int
	deserted bool // its workers' own lane is closed
}

// need is what the calls of a side lane have in common.
type need struct {
	priority throttle.Priority
	workers  Workers
	route    *Route
	stateful bool
	tier     Tier
	barred   string // a tenant that is kept off the member, and would hold up the others
}

// joinSideLocked returns the side lane for a call, or nil if it needs none.
func (r *Route) joinSideLocked(a *Ask, workers Workers) *sideLane {
	if a.Route == r && a.Tier == Standard && (!a.Stateful || len(r.members) == 1) {
		return nil
	}
	return r.joinLocked(need{priority: a.Priority, workers: workers, route: a.Route, stateful: a.Stateful, tier: a.Tier})
}

// setApartLocked moves an entry from its side lane to one for its tenant alone.
func (r *Route) setApartLocked(e *Entry, ask *Ask) {
	n, queue := e.lists.side.need, r.queues[e.Priority]
	n.barred = ask.Tenant
	queue.Remove(e.ticket)
	r.leaveSideLocked(e.lists.side)
	e.lists.side, r.weight = r.joinLocked(n), e.Waiter.Tenant().Weight()
	job := fairqueue.Job[*Entry]{Tenant: ask.Tenant, User: ask.User, Tokens: e.Tokens(), Lane: e.lists.side.id, Value: e}
	e.ticket, _ = queue.Requeue(e.ticket, job) // it was valid before
}

func (r *Route) joinLocked(n need) *sideLane {
	i := slices.IndexFunc(r.sides, func(s *sideLane) bool { return s.need == n })
	if i < 0 {
		// Workers' lanes are numbered from the other end.
		id := fairqueue.Lane(math.MaxUint32)
		for slices.ContainsFunc(r.sides, func(s *sideLane) bool { return s.id == id }) {
			id--
		}
		i, r.sides = len(r.sides), append(r.sides, &sideLane{need: n, id: id})
	}
	r.sides[i].entries++
	return r.sides[i]
}

func (r *Route) leaveSideLocked(side *sideLane) {
	if side.entries--; side.entries == 0 {
		r.queues[side.priority].SetOpen(side.id, false)
		r.sides = slices.DeleteFunc(r.sides, func(s *sideLane) bool { return s == side })
	}
}

func (r *Route) openSidesLocked() {
	for _, side := range r.sides {
		r.queues[side.priority].SetOpen(side.id, !side.deserted)
	}
}

// setOpenLocked opens or closes the lanes of some workers' jobs.
func (r *Route) setOpenLocked(workers Workers, open bool) {
	batch := r.queues[throttle.Batch]
	batch.SetOpen(workers.Lane(), open)
	for _, side := range r.sides {
		if side.workers == workers && side.deserted == open {
			side.deserted = !open
			batch.SetOpen(side.id, open)
		}
	}
}
