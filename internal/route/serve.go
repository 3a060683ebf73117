package route

import (
	"cmp"
	"math/bits"

	"github.com/llmsched/llmsched/fairqueue"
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
	steps  int
}

// step is what the holder of the lock found to do.
type step struct {
	Decision
	worker   chan<- Decision // who is to be handed it, if not its Waiter
	stranded Waiter
	pressed  bool
	finished bool
}

// Serve starts what fits, after anything that may have made room.
func (r *Route) Serve(now timeline.Instant) {
	for ; r != nil; r = r.Pool() {
		if r.waiting.Load() > 0 {
			r.serve(new(round), now)
		}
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
	// Tenant and User say whose turn it is among the workers. If InOrder is set, or
	// other calls are competing for the route, its own order decides instead.
	Tenant, User string
	InOrder      bool
}

// Pull returns a Decision on one of the workers' jobs, or none.
func (r *Route) Pull(pull Pull, now timeline.Instant) Decision {
	return r.serve(&round{puller: &pull}, now)
}

// serve takes the lock for one step at a time, and tells a waiter in between.
func (r *Route) serve(round *round, now timeline.Instant) (own Decision) {
	for {
		var s step
		now = r.lock(now)
		r.stepLocked(&s, round, now)
		r.mu.Unlock()
		if s.Gate != nil {
			s.Entry.Waiter.Granted(now)
		}
		switch e := s.Entry; {
		case s.finished:
			return own
		case s.stranded != nil:
			s.stranded.Stranded(r, false, now)
		case e == nil:
		case s.Misplaced:
			e.Waiter.Decided(s.Decision, now)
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

// search is one step's look for an entry that can go.
type search struct {
	promised  memberSet        // to the entries that were passed over
	next      timeline.Instant // when one of those may be able to go
	blockedBy Reason           // what stops the first of them
	suspended int
	tenants   [maxSuspended]suspension
}

type suspension struct {
	queue  *fairqueue.Queue[*Entry]
	tenant string
}

// maxSuspended bounds the tenants that one step passes over.
const maxSuspended = 8

// stepLocked fills an empty step. It stays empty if all that was done is to pass an entry over.
func (r *Route) stepLocked(s *step, round *round, now timeline.Instant) {
	if round.steps++; round.steps > maxSteps {
		s.finished = true
		r.finishLocked(round, now, now)
		return
	}
	if len(r.sides) > 0 {
		if r.openSidesLocked(); round.puller != nil {
			round.puller.InOrder = true
		}
	}
	look := search{next: timeline.Never}
	for r.examineLocked(s, round, &look, now) {
		continue
	}
	for _, passed := range look.tenants[:look.suspended] {
		passed.queue.Unpark(passed.tenant)
	}
	if s.finished {
		r.blockedBy, r.promised = look.blockedBy, look.promised
		r.passes++
		r.finishLocked(round, look.next, now)
	}
}

// examineLocked deals with the entry at the head. It reports whether that was passed
// over, so that the next is to be examined in the same step.
func (r *Route) examineLocked(s *step, round *round, look *search, now timeline.Instant) (again bool) {
	e, inOrder := r.headLocked(round.puller)
	if e == nil {
		s.finished = true
		return false
	}
	tenant, workers, ask := e.Waiter.Tenant(), e.Waiter.Workers(), e.Waiter.Ask()
	if ask.Route.own.home.Load() != r {
		r.removeLocked(e)
		s.Entry, s.Misplaced = e, true
		return false
	}
	if !inOrder {
		if tenant.Gate().Ask(r) != gate.Open {
			round.puller = nil // another worker has just used the room, and this one will look again
			return false
		}
		// If anything else is amiss with this job, the next step goes by the route's order.
		round.puller.InOrder = true
	}
	if r.passOverLocked(e, tenant, workers, now) {
		return false
	}
	c := r.pickLocked(&ask, look.promised, now)
	switch left := e.Deadline.Sub(now); {
	case e.Movable && c.Threatens(left) && e.lists.askedIn <= r.passes:
		e.lists.askedIn = r.passes + 1
		s.stranded = e.Waiter
		return false
	case c.Reason == None || r.table.cfg.Force:
		pulled := round.puller != nil && round.puller.Workers == workers
		r.grantLocked(s, e, &ask, c.member, inOrder, workers == nil || pulled, now)
		return false
	case !e.Movable && c.Defeats(e.Priority, workers == nil, left):
		r.removeLocked(e)
		s.Entry, s.Obstacle = e, c.Obstacle
		return false
	case !inOrder:
		return false
	case c.binds != theTenant:
		if e.Priority == throttle.Interactive && c.Reason == Quota && c.Recheck > left {
			c.taken = 0 // only a refund could start it in time, so it keeps nobody waiting
		}
	case e.lists == nil || e.lists.side == nil:
		r.queues[e.Priority].Park(ask.Tenant, c.Recheck)
		r.resting = true
		return false
	case e.lists.side.barred == "":
		r.setApartLocked(e, &ask) // its tenant's other calls may have somewhere to go
		return false
	}
	s.finished = !r.waitLocked(e, &c, look, now)
	return !s.finished
}

// waitLocked notes what the entry at the head is waiting for. If that leaves a member
// for the entries behind it, it lets them go ahead for this step and returns true.
func (r *Route) waitLocked(e *Entry, c *choice, look *search, now timeline.Instant) bool {
	look.blockedBy, look.promised = cmp.Or(look.blockedBy, c.Reason), look.promised|c.taken
	if c.Recheck > 0 {
		look.next = min(look.next, now.Add(c.Recheck))
	}
	switch queue := r.queues[e.Priority]; {
	case bits.OnesCount64(uint64(look.promised)) == len(r.members):
		return false
	case e.lists != nil && e.lists.side != nil:
		queue.SetOpen(e.lists.side.id, false)
	case look.suspended == maxSuspended:
		return false
	default:
		tenant := e.Waiter.Tenant().Name()
		queue.Suspend(tenant)
		look.tenants[look.suspended] = suspension{queue, tenant}
		look.suspended++
	}
	return true
}

// headLocked returns the entry to serve next, and whether it is next in the route's
// own order. A route that nobody else is waiting for has no order to keep.
func (r *Route) headLocked(pull *Pull) (e *Entry, inOrder bool) {
	batch := r.queues[throttle.Batch]
	if pull != nil && pull.InOrder {
		r.setOpenLocked(pull.Workers, true)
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
	head, _ := batch.PeekUser(pull.Tenant, pull.User, pull.Workers.Lane())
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
	r.setOpenLocked(workers, false)
	workers.Missed(r)
}

// grantLocked gives an entry a seat on a member that has room. A job that is not
// attended needs a waiting worker.
func (r *Route) grantLocked(s *step, e *Entry, ask *Ask, m *member, inOrder, attended bool, now timeline.Instant) {
	tenant := e.Waiter.Tenant()
	if !attended {
		if s.worker = e.Waiter.Workers().Claim(); s.worker == nil {
			r.closeLocked(e.Waiter.Workers())
			return
		}
	}
	s.Entry = e
	if inOrder {
		r.weight = tenant.Weight()
		_, s.Seat.turn, _ = r.queues[e.Priority].Pop()
		if expect := r.table.cfg.TurnCost; expect != nil {
			s.Seat.turn.Revise(expect(tenant))
		}
		r.forgetLocked(e)
	} else {
		r.removeLocked(e)
	}
	r.occupyLocked(m, ask, &s.Seat, true, now)
	if e.Priority == throttle.Batch && !r.table.cfg.Force {
		s.Gate = tenant.Gate()
		s.Gate.Enter()
	}
}

// finishLocked ends a round, and sets the alarm for when there may be more to do.
func (r *Route) finishLocked(round *round, next, now timeline.Instant) {
	if pull := round.puller; pull != nil && pull.Workers.Blocked(r, pull.Tenant, pull.User) {
		r.setOpenLocked(pull.Workers, true)
	}
	next = min(next, r.deadlines.Next())
	for i := 0; r.resting && i < len(r.queues); i++ {
		r.queues[i].Expire() // no job does, but parks end
		if wait, ok := r.queues[i].NextDue(); ok {
			next = min(next, now.Add(wait))
		}
	}
	if r.diverting != nil || len(r.overdue) > 0 || next < now {
		next = now
	}
	if next != r.alarmAt {
		r.alarmAt = next
		r.table.cfg.Timer.Set(&r.alarm, next, r)
	}
}

// Ring does one of the chores that can come by the thousand, and then serves the
// route. It implements timer.Handler.
func (r *Route) Ring(now timeline.Instant) {
	now = r.lock(now)
	r.alarmAt = timeline.Never
	s := r.choreLocked(now)
	r.mu.Unlock()
	if s.stranded != nil {
		s.stranded.Stranded(r, s.pressed, now)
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
		r.unparkLocked(e.Waiter.Tenant().Name())
		if e.Route() == r && e.deadline.At() <= now {
			s = r.expireLocked(e, now)
		}
	case due:
		s = r.expireLocked(r.deadlines.Pop(), now)
	case r.diverting != nil:
		e := r.diverting.Value.(*Entry)
		r.diverting = r.diverting.Next()
		if r.pickLocked(new(e.Waiter.Ask()), 0, now).Repels(e.Deadline.Sub(now)) {
			s.stranded = e.Waiter
		}
	}
	return s
}

// expireLocked deals with an entry whose alarm is due, which may be short of its deadline.
func (r *Route) expireLocked(e *Entry, now timeline.Instant) step {
	if now < e.Deadline {
		r.deadlines.Set(&e.deadline, e.nextLook(now), e)
		return step{stranded: e.Waiter, pressed: true}
	}
	d := Decision{Entry: e, Obstacle: r.waitingForLocked(new(e.Waiter.Ask()), e.Waiter.Workers(), now), Expired: true}
	r.removeLocked(e)
	return step{Decision: d}
}
