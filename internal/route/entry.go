package route

import (
	"container/list"
	"sync/atomic"
	"time"

	"github.com/llmsched/llmsched/fairqueue"
	"github.com/llmsched/llmsched/internal/agenda"
	"github.com/llmsched/llmsched/internal/gate"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/throttle"
)

// Waiter is a call in a route's queue. Tenant, Ask and Workers are called under the
// route's lock, and the others under none. None may block or run a user's code,
// since it is another call's goroutine that asks.
type Waiter interface {
	Tenant() gate.Tenant
	Ask() Ask
	// Workers returns those who must take the call, or nil if it has a caller.
	Workers() Workers
	// Granted says that a batch call has been given a seat, before the next turn is
	// given and before anyone is handed the Decision.
	Granted(timeline.Instant)
	// Decided says that the entry has left the queue.
	Decided(Decision, timeline.Instant)
	// Stranded says that the entry is unlikely to start in time here, and should look
	// at its fallbacks. It is still in the queue. If pressed is set, it is running out
	// of time.
	Stranded(on *Route, pressed bool, now timeline.Instant)
}

// Workers take the jobs of one lane, which is open while one of them waits. The
// route calls them under its lock.
type Workers interface {
	Lane() fairqueue.Lane
	// Added counts a job, and reports whether a worker is waiting.
	Added(r *Route, tenant gate.Tenant, user string, tokens int64) bool
	// Removed undoes Added, and reports whether the route has no more jobs for them.
	Removed(r *Route, tenant, user string) bool
	// Free reports whether a worker is waiting or looking for a job.
	Free() bool
	// Claim takes a waiting worker, who must be sent a Decision, or returns nil.
	Claim() chan<- Decision
	// Missed says that the lane has closed for want of a worker, so they must Pull.
	Missed(r *Route)
	// Blocked says that a Pull found nothing. If it returns true, the lane is
	// left open.
	Blocked(r *Route, tenant, user string) bool
}

// Entry is a call's place in a queue. Its exported fields must not change while it waits.
type Entry struct {
	Call
	Waiter   Waiter
	Deadline timeline.Instant
	// Movable says that the call has a fallback, and Hurried that moving at its deadline
	// would be too late: it must have finished by then, or must still wait for a worker.
	Movable, Hurried bool

	route    atomic.Pointer[Route] // while it waits there; that route's lock guards the rest
	ticket   fairqueue.Ticket[*Entry]
	deadline agenda.Alarm[*Entry]
	lists    *listings // nil for most entries
}

// listings are an entry's places beside that in the fair queue.
type listings struct {
	movable *list.Element
	askedIn uint64 // the pass in which it was last told that it is stranded
	side    *sideLane
	user    string
}

// Decision is the end of an entry's wait.
type Decision struct {
	// Entry is nil in the zero Decision, which is none.
	Entry *Entry
	// Seat is held if there is no Obstacle. For a batch call, Gate has then been
	// entered, unless it is nil.
	Seat Seat
	Gate *gate.Gate
	// Obstacle is why the entry was dropped or, if it Expired, what it waited for.
	Obstacle Obstacle
	Expired  bool
	// Misplaced says that its route has joined or left a pool, so it must queue anew.
	Misplaced bool
}

// Place says where an entry joins its tenant's others.
type Place uint8

// The places.
const (
	Last  Place = iota
	First       // as a retry does
	Again       // where it stood before its last turn on this route
)

// Enter queues an entry and serves the route. If that decides the entry, the
// Decision is returned and the Waiter is not told. A seat that the entry was given
// before, and will not use, may be passed as unused.
func (r *Route) Enter(e *Entry, place Place, unused *Seat, now timeline.Instant) Decision {
	ask := e.Waiter.Ask()
	home, now := r.own.lock(now)
	if place == Again && unused.queue != home {
		place = First // its old place was in another queue
	}
	home.pushLocked(e, &ask, place, now)
	// The entry goes back first: a refund reaches only a tenant that has jobs.
	astray := unused != nil && (unused.queue != home || unused.member.home.Load() != home)
	if unused != nil && !astray {
		unused.turn.Cancel()
		unused.cancelLocked(now)
	}
	home.mu.Unlock()
	if astray {
		unused.Cancel(now)
		unused.Route().Serve(now)
	}
	return home.serve(&round{own: e}, now)
}

func (r *Route) pushLocked(e *Entry, ask *Ask, place Place, now timeline.Instant) {
	tenant, workers := e.Waiter.Tenant(), e.Waiter.Workers()
	job := fairqueue.Job[*Entry]{Tenant: tenant.Name(), User: ask.User, Tokens: e.Tokens(), Front: place == First, Value: e}
	queue := r.queues[e.Priority]
	if workers != nil {
		if job.Lane = workers.Lane(); workers.Added(r, tenant, job.User, job.Tokens) {
			r.setOpenLocked(workers, true)
		}
	}
	if side := r.joinSideLocked(ask, workers); side != nil || e.Movable || ask.User != "" {
		if e.lists = (&listings{side: side, user: ask.User}); side != nil {
			job.Lane = side.id
		}
		if e.Movable {
			e.lists.movable = r.movable.PushBack(e)
		}
	}
	if place != Again {
		e.ticket = fairqueue.Ticket[*Entry]{}
	}
	r.weight = tenant.Weight()
	e.ticket, _ = queue.Requeue(e.ticket, job) // the job is valid, and the queue has no bound
	if e.Priority == throttle.Batch && r.queued[e.Priority] == 0 && place == Last {
		r.batchMoved = now
	}
	if !r.table.cfg.Force {
		r.deadlines.Set(&e.deadline, e.nextLook(now), e)
	}
	r.queued[e.Priority]++
	r.waiting.Add(1)
	e.route.Store(r)
}

// nextLook returns the entry's deadline or, if it is Hurried, an earlier time at which to
// try its fallbacks.
func (e *Entry) nextLook(now timeline.Instant) timeline.Instant {
	const tooLate = 20 * time.Millisecond
	if left := e.Deadline.Sub(now); e.Movable && e.Hurried && left > tooLate {
		return now.Add(left / 2)
	}
	return e.Deadline
}

// forgetLocked undoes pushLocked for an entry that has left the fair queue.
func (r *Route) forgetLocked(e *Entry) {
	var user string
	if e.lists != nil {
		user = e.lists.user
	}
	if workers := e.Waiter.Workers(); workers != nil && workers.Removed(r, e.Waiter.Tenant().Name(), user) {
		r.setOpenLocked(workers, false)
	}
	r.deadlines.Clear(&e.deadline)
	if lists := e.lists; lists != nil {
		if lists.movable != nil {
			if r.diverting == lists.movable {
				r.diverting = lists.movable.Next()
			}
			r.movable.Remove(lists.movable)
		}
		if e.lists = nil; lists.side != nil {
			r.leaveSideLocked(lists.side)
		}
	}
	r.queued[e.Priority]--
	r.resting = r.waiting.Add(-1) > 0 && r.resting
	e.route.Store(nil)
}

func (r *Route) removeLocked(e *Entry) {
	r.queues[e.Priority].Remove(e.ticket)
	r.forgetLocked(e)
}

// Route returns the route on which the entry waits, or nil.
func (e *Entry) Route() *Route { return e.route.Load() }

// Remove takes the entry out of the queue, and reports whether it was there. The
// Waiter then hears no more. Serve must follow.
func (r *Route) Remove(e *Entry, now timeline.Instant) bool {
	r.lock(now)
	defer r.mu.Unlock()
	found := e.route.Load() == r
	if found {
		r.removeLocked(e)
	}
	return found
}

// Reweigh applies a change of a tenant's weight to its waiting calls.
func (r *Route) Reweigh(tenant gate.Tenant, now timeline.Instant) {
	r.lock(now)
	defer r.mu.Unlock()
	r.weight = tenant.Weight()
	for _, queue := range r.queues {
		queue.Reweigh(tenant.Name())
	}
}

// WaitingFor returns what keeps a queued call from starting.
func (a *Ask) WaitingFor(workers Workers, now timeline.Instant) Obstacle {
	r, now := a.Route.own.lock(now)
	defer r.mu.Unlock()
	return r.waitingForLocked(a, workers, now)
}

func (r *Route) waitingForLocked(a *Ask, workers Workers, now timeline.Instant) Obstacle {
	o := r.pickLocked(a, 0, now).Obstacle
	if r.table.cfg.Force {
		o = Obstacle{}
	}
	switch {
	case o.Reason != None:
	case workers != nil && !workers.Free():
		o.Reason = NoWorker
	case r.blockedBy != None: // it would fit, but it is behind a call that does not
		o.Reason = r.blockedBy
	default:
		o.Reason = Quota
	}
	return o
}
