package route

import (
	"container/list"
	"sync/atomic"

	"github.com/llmsched/llmsched/fairqueue"
	"github.com/llmsched/llmsched/internal/agenda"
	"github.com/llmsched/llmsched/internal/gate"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/throttle"
)

// Waiter is a call in a route's queue. Tenant and Workers are called under the
// route's lock, and the others under none. None may block or run a user's code,
// since it is another call's goroutine that asks.
type Waiter interface {
	Tenant() gate.Tenant
	// Workers returns those who must take the call, or nil if it has a caller.
	Workers() Workers
	// Granted says that a batch call has been given a seat, before the next turn is
	// given and before anyone is handed the Decision.
	Granted(timeline.Instant)
	// Decided says that the entry has left the queue.
	Decided(Decision, timeline.Instant)
	// Stranded says that the entry would do well to leave for a fallback. It is
	// still in the queue.
	Stranded(*Route, timeline.Instant)
}

// Workers take the jobs of one lane, which is open while one of them waits. The
// route calls them under its lock.
type Workers interface {
	Lane() fairqueue.Lane
	// Added counts a job, and reports whether a worker is waiting.
	Added(r *Route, tenant gate.Tenant, tokens int64) bool
	// Removed undoes Added, and reports whether the route has no more jobs for them.
	Removed(r *Route, tenant string) bool
	// Free reports whether a worker is waiting or looking for a job.
	Free() bool
	// Claim takes a waiting worker, who must be sent a Decision, or returns nil.
	Claim() chan<- Decision
	// Missed says that the lane has closed for want of a worker, so they must Pull.
	Missed(r *Route)
	// Blocked says that a Pull found nothing. If it returns true, the lane is
	// left open.
	Blocked(r *Route, tenant string) bool
}

// Entry is a call's place in a queue. Its exported fields must not change while it waits.
type Entry struct {
	Call
	Waiter   Waiter
	Deadline timeline.Instant
	// Movable says that the call has a fallback.
	Movable bool

	route    atomic.Pointer[Route] // while it waits there; that route's lock guards the rest
	ticket   fairqueue.Ticket[*Entry]
	deadline agenda.Alarm[*Entry]
	movable  *list.Element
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
	r.lock(now)
	r.pushLocked(e, place, now)
	if unused != nil {
		// The entry goes back first: a refund reaches only a tenant that has jobs.
		unused.cancelLocked()
	}
	r.mu.Unlock()
	return r.serve(&round{own: e}, now)
}

func (r *Route) pushLocked(e *Entry, place Place, now timeline.Instant) {
	tenant, workers := e.Waiter.Tenant(), e.Waiter.Workers()
	job := fairqueue.Job[*Entry]{Tenant: tenant.Name(), Tokens: e.Tokens(), Front: place == First, Value: e}
	queue := r.queues[e.Priority]
	if workers != nil {
		if job.Lane = workers.Lane(); workers.Added(r, tenant, job.Tokens) {
			queue.SetOpen(job.Lane, true)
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
		r.deadlines.Set(&e.deadline, e.Deadline, e)
	}
	if e.Movable {
		e.movable = r.movable.PushBack(e)
	}
	r.queued[e.Priority]++
	r.waiting.Add(1)
	e.route.Store(r)
}

// forgetLocked undoes pushLocked for an entry that has left the fair queue.
func (r *Route) forgetLocked(e *Entry) {
	if workers := e.Waiter.Workers(); workers != nil && workers.Removed(r, e.Waiter.Tenant().Name()) {
		r.queues[e.Priority].SetOpen(workers.Lane(), false)
	}
	r.deadlines.Clear(&e.deadline)
	if e.movable != nil {
		if r.diverting == e.movable {
			r.diverting = e.movable.Next()
		}
		r.movable.Remove(e.movable)
		e.movable = nil
	}
	r.queued[e.Priority]--
	r.waiting.Add(-1)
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
func (r *Route) WaitingFor(call Call, workers Workers, now timeline.Instant) Obstacle {
	r.lock(now)
	defer r.mu.Unlock()
	return r.waitingForLocked(call, workers)
}

func (r *Route) waitingForLocked(call Call, workers Workers) Obstacle {
	_, o := r.pickLocked(call)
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
