package route

import (
	"github.com/llmsched/llmsched/internal/gate"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/throttle"
)

// maxSteps bounds what one call does for the others on its route. The timer's
// goroutine does the rest.
const maxSteps = 64

// round is one run of serve.
type round struct {
	own    *Entry // whose Decision is returned
	puller *Pull  // likewise, for any one job of these workers
	asked  *Entry // was told that it is stranded, and has stayed
	steps  int
}

// step is what the holder of the lock found to do.
type step struct {
	Decision
	worker   chan<- Decision // who is to be handed it, if not its Waiter
	stranded Waiter
	finished bool
}

// Serve starts what fits, after anything that may have made room.
func (r *Route) Serve(now timeline.Instant) {
	if r != nil && r.waiting.Load() > 0 {
		r.serve(new(round), now)
	}
}

// Wake gives a tenant's batch jobs another try. It implements gate.Place.
func (r *Route) Wake(tenant string) {
	now := r.lock(r.table.cfg.Timer.Now())
	r.queues[throttle.Batch].Unpark(tenant)
	r.mu.Unlock()
	r.Serve(now)
}

// Pull is a worker's request for a job.
type Pull struct {
	Workers Workers
	// Tenant is the one whose turn it is among the workers. If InOrder is set, or
	// other calls are competing for the route, its own order decides instead.
	Tenant  string
	InOrder bool
}

// Pull returns a Decision on one of the workers' jobs, or none.
func (r *Route) Pull(pull Pull, now timeline.Instant) Decision {
	return r.serve(&round{puller: &pull}, now)
}

// serve takes the lock for one step at a time, and tells a waiter in between.
func (r *Route) serve(round *round, now timeline.Instant) (own Decision) {
	for {
		now = r.lock(now)
		s := r.stepLocked(round, now)
		r.mu.Unlock()
		if s.Gate != nil {
			s.Entry.Waiter.Granted(now)
		}
		switch e := s.Entry; {
		case s.finished:
			return own
		case s.stranded != nil:
			s.stranded.Stranded(r, now)
		case e == nil:
		case s.worker != nil:
			s.worker <- s.Decision
		case e == round.own:
			own, round.own = s.Decision, nil
		case round.puller != nil && e.Waiter.Workers() == round.puller.Workers:
			own, round.puller = s.Decision, nil
		default:
			e.Waiter.Decided(s.Decision, now)
		}
	}
}

func (r *Route) stepLocked(round *round, now timeline.Instant) step {
	if round.steps++; round.steps > maxSteps {
		return r.finishLocked(round, now, now)
	}
	e, inOrder := r.headLocked(round.puller)
	if e == nil {
		r.blockedBy = None
		return r.finishLocked(round, timeline.Never, now)
	}
	tenant, workers := e.Waiter.Tenant(), e.Waiter.Workers()
	if !inOrder {
		if tenant.Gate().Ask(r) != gate.Open {
			round.puller = nil // another worker has just used the room, and this one will look again
			return step{}
		}
		// If anything else is amiss with this job, the next step goes by the route's order.
		round.puller.InOrder = true
	}
	if r.passOverLocked(e, tenant, workers, now) {
		return step{}
	}
	m, o := r.pickLocked(e.Call)
	switch left := e.Deadline.Sub(now); {
	case o.Reason == None:
		pulled := round.puller != nil && round.puller.Workers == workers
		return r.grantLocked(e, m, inOrder, workers == nil || pulled)
	case !e.Movable && o.Defeats(e.Priority, workers == nil, left):
		r.removeLocked(e)
		return step{Decision: Decision{Entry: e, Obstacle: o}}
	case e.Movable && o.Repels(left) && e != round.asked:
		round.asked = e
		return step{stranded: e.Waiter}
	case !inOrder:
		return step{}
	}
	r.blockedBy = o.Reason
	if o.Recheck == 0 {
		return r.finishLocked(round, timeline.Never, now)
	}
	return r.finishLocked(round, now.Add(o.Recheck), now)
}

// headLocked returns the entry to serve next, and whether it is next in the route's
// own order. A route that nobody else is waiting for has no order to keep.
func (r *Route) headLocked(pull *Pull) (e *Entry, inOrder bool) {
	batch := r.queues[throttle.Batch]
	if pull != nil && pull.InOrder {
		batch.SetOpen(pull.Workers.Lane(), true)
	}
	for priority, queue := range r.queues {
		if r.queued[priority] == 0 {
			continue
		}
		if head, ok := queue.Peek(); ok {
			if pull != nil && !pull.InOrder {
				pull.InOrder = true
				return r.headLocked(pull)
			}
			return head.Value, true
		}
	}
	if pull == nil || pull.InOrder {
		return nil, true
	}
	head, _ := batch.PeekTenant(pull.Tenant, pull.Workers.Lane())
	return head.Value, false
}

// passOverLocked reports whether an entry cannot be served for a reason of its own,
// and if so lets the others go ahead.
func (r *Route) passOverLocked(e *Entry, tenant gate.Tenant, workers Workers, now timeline.Instant) bool {
	queue := r.queues[e.Priority]
	if e.deadline.At() <= now {
		// Its tenant may have any number like it, so they are left to the timer.
		queue.Park(tenant.Name(), forever)
		r.overdue = append(r.overdue, e)
		return true
	}
	if workers != nil && !workers.Free() {
		r.closeLocked(workers)
		return true
	}
	if e.Priority != throttle.Batch {
		return false
	}
	switch tenant.Gate().Ask(r) {
	case gate.Busy:
		queue.Suspend(tenant.Name())
	case gate.Shut:
		queue.Park(tenant.Name(), forever)
	case gate.Open:
		return false
	}
	return true
}

func (r *Route) closeLocked(workers Workers) {
	r.queues[throttle.Batch].SetOpen(workers.Lane(), false)
	workers.Missed(r)
}

// grantLocked gives an entry a seat on a member that has room. A job that is not
// attended needs a waiting worker.
func (r *Route) grantLocked(e *Entry, m *member, inOrder, attended bool) step {
	tenant := e.Waiter.Tenant()
	var worker chan<- Decision
	if !attended {
		if worker = e.Waiter.Workers().Claim(); worker == nil {
			r.closeLocked(e.Waiter.Workers())
			return step{}
		}
	}
	d := Decision{Entry: e}
	if inOrder {
		r.weight = tenant.Weight()
		_, d.Seat.turn, _ = r.queues[e.Priority].Pop()
		r.forgetLocked(e)
	} else {
		r.removeLocked(e)
	}
	r.occupyLocked(m, e.Call, &d.Seat, true)
	if e.Priority == throttle.Batch && !r.table.cfg.Force {
		d.Gate = tenant.Gate()
		d.Gate.Enter()
	}
	return step{Decision: d, worker: worker}
}

// finishLocked ends a round, and sets the alarm for when there may be more to do.
func (r *Route) finishLocked(round *round, next, now timeline.Instant) step {
	if pull := round.puller; pull != nil && pull.Workers.Blocked(r, pull.Tenant) {
		r.queues[throttle.Batch].SetOpen(pull.Workers.Lane(), true)
	}
	next = min(next, r.deadlines.Next())
	if r.diverting != nil || len(r.overdue) > 0 || next < now {
		next = now
	}
	if next != r.alarmAt {
		r.alarmAt = next
		r.table.cfg.Timer.Set(&r.alarm, next, r)
	}
	return step{finished: true}
}

// Ring does one of the chores that can come by the thousand, and then serves the
// route. It implements timer.Ringer.
func (r *Route) Ring(now timeline.Instant) {
	now = r.lock(now)
	r.alarmAt = timeline.Never
	s := r.choreLocked(now)
	r.mu.Unlock()
	if s.stranded != nil {
		s.stranded.Stranded(r, now)
	} else if s.Entry != nil {
		s.Entry.Waiter.Decided(s.Decision, now)
	}
	r.serve(new(round), now)
}

func (r *Route) choreLocked(now timeline.Instant) (s step) {
	r.overdueNext = !r.overdueNext
	switch due := r.deadlines.Next() <= now; {
	case len(r.overdue) > 0 && (r.overdueNext || !due):
		// Parked tenants take turns, so that none waits for all of another's expiries.
		e := r.overdue[0]
		if r.overdue = r.overdue[1:]; len(r.overdue) == 0 {
			r.overdue = nil
		}
		for _, queue := range r.queues {
			queue.Unpark(e.Waiter.Tenant().Name())
		}
		if e.Route() == r && e.deadline.At() <= now {
			s.Decision = r.expireLocked(e)
		}
	case due:
		s.Decision = r.expireLocked(r.deadlines.Pop())
	case r.diverting != nil:
		e := r.diverting.Value.(*Entry)
		r.diverting = r.diverting.Next()
		if _, o := r.pickLocked(e.Call); o.Repels(e.Deadline.Sub(now)) {
			s.stranded = e.Waiter
		}
	}
	return s
}

func (r *Route) expireLocked(e *Entry) Decision {
	d := Decision{Entry: e, Obstacle: r.waitingForLocked(e.Call, e.Waiter.Workers()), Expired: true}
	r.removeLocked(e)
	return d
}
