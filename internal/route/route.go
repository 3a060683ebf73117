// Package route owns the routes. A route is a pair of fair queues in front of one
// or more members, each of which is a provider quota with its own throttle, breaker
// and pause.
//
// A call either takes a [Seat] at once, with [Route.Admit], or waits as an [Entry]
// until its [Waiter] is told of a [Decision]. Each route has one lock. Under it the
// route calls only gates, [Workers] and the timer; waiters are told after it has
// been released.
package route

import (
	"container/list"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/llmsched/llmsched/fairqueue"
	"github.com/llmsched/llmsched/internal/agenda"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/internal/timer"
	"github.com/llmsched/llmsched/throttle"
)

// forever is a wait that only an event can end.
const forever = time.Duration(math.MaxInt64)

// Call is what a route needs to know of a call.
type Call struct {
	Priority      throttle.Priority
	Input, Output int64
}

// Tokens returns the call's estimate.
func (c Call) Tokens() int64 { return c.Input + c.Output }

func (c Call) forThrottle() throttle.Call {
	return throttle.Call{Priority: c.Priority, Input: c.Input, MaxOutput: c.Output}
}

// Route is the quota behind one name, and the calls that wait for it.
type Route struct {
	name      string
	table     *Table
	dedicated atomic.Bool
	lastUsed  atomic.Int64 // an Instant, to within a second
	waiting   atomic.Int64 // entries in the queues

	// The table's lock guards these.
	settings Settings
	founder  *string // the tenant that first named the route; nil if it was configured

	mu      sync.Mutex
	clock   *timeline.Step
	members []*member

	queues      [2]*fairqueue.Queue[*Entry] // by priority
	queued      [2]int
	weight      float64 // of the tenant that the queues are about to ask about
	deadlines   agenda.Agenda[*Entry]
	overdue     []*Entry      // expired at the head of a queue; the tenant of each is parked
	overdueNext bool          // chores alternate between overdue and deadlines
	movable     list.List     // of the entries that have a fallback
	diverting   *list.Element // the next of them to be offered a way off

	alarm      timer.Alarm
	alarmAt    timeline.Instant
	blockedBy  Reason           // what stops the entry at the head
	batchMoved timeline.Instant // when a batch job last started, or found none waiting
}

func (t *Table) newRoute(name string, settings Settings) (*Route, error) {
	r := &Route{name: name, table: t, clock: timeline.NewStep(t.cfg.Clock), alarmAt: timeline.Never}
	r.lastUsed.Store(int64(r.clock.Set(t.cfg.Timer.Now())))
	only, err := newMember(r.clock, t.throttleConfigLocked(settings), t.cfg.Breaker)
	if err != nil {
		return nil, err
	}
	r.members = []*member{only}
	for priority := range r.queues {
		r.queues[priority], err = fairqueue.New(fairqueue.Config[*Entry]{
			Clock:  r.clock,
			Weight: func(string) float64 { return r.weight },
			// A tenant's bound is over all routes, and deadlines are kept here.
			MaxQueued: math.MaxInt, MaxWait: forever,
		})
		if err != nil {
			return nil, err
		}
	}
	return r, nil
}

// Name returns the route's name, or "" for a nil Route.
func (r *Route) Name() string {
	if r == nil {
		return ""
	}
	return r.name
}

// lock takes the lock and returns the route's time, which is at least now.
func (r *Route) lock(now timeline.Instant) timeline.Instant {
	r.mu.Lock()
	return r.clock.Set(now)
}

func (r *Route) advance(now timeline.Instant) {
	r.lock(now)
	defer r.mu.Unlock()
}

// touch seldom writes, so that the cores that share a route do not fight over it.
func (r *Route) touch(now timeline.Instant) {
	if now.Sub(timeline.Instant(r.lastUsed.Load())) > time.Second {
		r.lastUsed.Store(int64(now))
	}
}

// Admit gives a seat at once if there is room and no interactive call is waiting.
func (r *Route) Admit(call Call, seat *Seat, now timeline.Instant) bool {
	r.lock(now)
	defer r.mu.Unlock()
	if r.queued[throttle.Interactive] > 0 {
		return false
	}
	for _, m := range r.members {
		if r.occupyLocked(m, call, seat, false) {
			return true
		}
	}
	return false
}

// Obstacle returns what would keep the call from starting, if it were next.
func (r *Route) Obstacle(call Call, now timeline.Instant) Obstacle {
	r.lock(now)
	defer r.mu.Unlock()
	_, o := r.pickLocked(call)
	return o
}

// pickLocked chooses the member for a call whose turn has come: the first with
// room, or else the one that is to be asked again soonest.
func (r *Route) pickLocked(call Call) (best *member, least Obstacle) {
	for _, m := range r.members {
		o := m.obstacleTo(call)
		if o.Reason == None || r.table.cfg.Force {
			return m, Obstacle{}
		}
		if best == nil || o.Sooner(least) {
			best, least = m, o
		}
	}
	return best, least
}

// Pause stops the route for d, as another replica's 429 asks. Serve must follow.
func (r *Route) Pause(d time.Duration, now timeline.Instant) (news News) {
	now = r.lock(now)
	defer r.mu.Unlock()
	for _, m := range r.members {
		if m.isNewPause(d, now) {
			m.throttle.Pause(d)
			news = r.newsLocked(m, true, now)
		}
	}
	return news
}

// ResetBreaker closes the members' breakers. Serve must follow.
func (r *Route) ResetBreaker(now timeline.Instant) (news News) {
	now = r.lock(now)
	defer r.mu.Unlock()
	for _, m := range r.members {
		m.breaker.Reset()
		news = r.newsLocked(m, false, now)
	}
	return news
}

// newsLocked returns what has changed on a member. If that can strand the entries
// that have a fallback, each will be offered a way off, wherever it stands.
func (r *Route) newsLocked(m *member, mayBePaused bool, now timeline.Instant) News {
	news := m.takeNews(mayBePaused, now)
	if news.stranding() && !r.table.cfg.Force {
		r.diverting = r.movable.Front()
	}
	return news
}
