// Package route owns the routes. A route is a pair of fair queues in front of one
// or more members, each of which is a provider quota with its own throttle, breaker
// and pause. Every route has a member of its own. A pool uses other routes' instead,
// and the calls that name those routes then wait in the pool's queues.
//
// A call either takes a [Seat] at once, with [Ask.Admit], or waits as an [Entry]
// until its [Waiter] is told of a [Decision]. Each route has one lock. Under it the
// route calls only gates, [Workers] and the timer; waiters are told after it has
// been released.
package route

import (
	"container/list"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/llmsched/llmsched/fairqueue"
	"github.com/llmsched/llmsched/internal/agenda"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/internal/timer"
	"github.com/llmsched/llmsched/spendcap"
	"github.com/llmsched/llmsched/throttle"
)

// forever is a wait that only an event can end.
const forever = time.Duration(math.MaxInt64)

// Call is what a route needs to know of a call.
type Call struct {
	Priority throttle.Priority
	Tier     Tier
	// Stateful binds the call to a pool's first member.
	Stateful bool
	// Observed says that its reply will be passed on.
	Observed bool
	// Affinity is 0 for none.
	Affinity      uint32
	Input, Output int64
}

// Tier is a class of service that a provider can run out of by itself.
type Tier uint8

// The tiers.
const (
	Standard Tier = iota
	Flex          // shares the standard limits
	Fast          // has limits of its own
	tiers
)

// Ask is a call's request for a [Seat] on a route.
type Ask struct {
	Call
	Route        *Route
	Tenant, User string
	Deadline     timeline.Instant
	// Failed lists the members of a pool that have failed the call.
	Failed []Failed
}

// Failed is a member that has failed a call.
type Failed struct {
	Route *Route
	Trust Trust
}

// Tokens returns the call's estimate.
func (c Call) Tokens() int64 { return c.Input + c.Output }

func (c Call) forThrottle() throttle.Call {
	return throttle.Call{Priority: c.Priority, Input: c.Input, MaxOutput: c.Output, Observed: c.Observed}
}

// Route is the quota behind one name, and the calls that wait for it.
type Route struct {
	name      string
	table     *Table
	own       *member
	targets   atomic.Pointer[[]spendcap.Target]
	stall     atomic.Int64 // a Duration
	dedicated atomic.Bool
	lastUsed  atomic.Int64 // an Instant, to within a second
	waiting   atomic.Int64 // entries in the queues

	// The table's lock guards these.
	settings   Settings
	configured bool
	founder    *string // the tenant that first named the route; nil if it is configured or in a pool

	mu         sync.Mutex
	clock      *timeline.Step
	members    []*member
	slowAnswer time.Duration // of the member that answered last

	queues      [2]*fairqueue.Queue[*Entry] // by priority
	queued      [2]int
	weight      float64 // of the tenant that the queues are about to ask about
	sides       []*sideLane
	resting     bool // a tenant has been parked for a time since the queues were last empty
	deadlines   agenda.Agenda[*Entry]
	overdue     []*Entry      // expired at the head of a queue; the tenant of each is parked
	overdueNext bool          // chores alternate between overdue and deadlines
	movable     list.List     // of the entries that have a fallback
	diverting   *list.Element // the next of them to be asked to try its fallbacks
	// passes counts the times that serve has found nothing more to do. A pass can take several
	// rounds, and asks each stranded entry once, or a crowd of them would keep it from ending.
	passes uint64

	alarm      timer.Alarm
	alarmAt    timeline.Instant
	blockedBy  Reason           // what stops the entry at the head
	promised   memberSet        // the members that the stuck entries are waiting for
	batchMoved timeline.Instant // when a batch job last started, or found none waiting
}

func (t *Table) newRoute(name string, settings Settings) (*Route, error) {
	r := &Route{name: name, table: t, clock: timeline.NewStep(t.cfg.Clock), alarmAt: timeline.Never}
	r.lastUsed.Store(int64(r.clock.Set(t.cfg.Timer.Now())))
	only, err := newMember(r, t.throttleConfigLocked(settings), t.cfg.Breaker)
	if err != nil {
		return nil, err
	}
	r.own, r.members = only, []*member{only}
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
	now = r.clock.Set(now)
	if r.members[0] != r.own {
		for _, m := range r.members {
			m.route.clock.Set(now)
		}
	}
	return now
}

// StallTimeout returns how long an attempt on the route may show no output, or 0.
func (r *Route) StallTimeout() time.Duration { return time.Duration(r.stall.Load()) }

// touch seldom writes, so that the cores that share a route do not fight over it.
func (r *Route) touch(now timeline.Instant) {
	if now.Sub(timeline.Instant(r.lastUsed.Load())) > time.Second {
		r.lastUsed.Store(int64(now))
	}
}

// Admit gives a seat at once if there is room and no interactive call is waiting.
func (a *Ask) Admit(seat *Seat, now timeline.Instant) bool {
	r, now := a.Route.own.lock(now)
	defer r.mu.Unlock()
	if r.queued[throttle.Interactive] > 0 {
		return false
	}
	if members := r.eligibleLocked(a); len(members) == 1 {
		return r.occupyLocked(members[0], a, seat, false, now) // which asks its throttle only once
	}
	c := r.pickLocked(a, 0, now)
	return (c.Reason == None || r.table.cfg.Force) && r.occupyLocked(c.member, a, seat, true, now)
}

// Prospect is what a call can expect of a route.
type Prospect struct {
	// Obstacle would keep the call from starting, if it were next.
	Obstacle
	// Ready says that there is none, and that no call would be stuck ahead of it.
	Ready bool
	// Fresh says that its best hope is a member that has not failed it.
	Fresh bool
}

// Prospect returns what the call can expect.
func (a *Ask) Prospect(now timeline.Instant) Prospect {
	r, now := a.Route.own.lock(now)
	defer r.mu.Unlock()
	if r.table.cfg.Force {
		return Prospect{Ready: true}
	}
	c := r.pickLocked(a, 0, now)
	free := c.Obstacle
	if r.queued[throttle.Interactive] > 0 || a.Priority == throttle.Batch && r.queued[throttle.Batch] > 0 {
		free = r.pickLocked(a, r.promised, now).Obstacle
	}
	return Prospect{
		Obstacle: c.Obstacle, Ready: free.Reason == None && !free.Silent,
		Fresh: !slices.ContainsFunc(a.Failed, func(f Failed) bool { return f.Route == c.member.route }),
	}
}

// Pause stops the route for d, as another replica's 429 asks. Serve must follow.
func (r *Route) Pause(d time.Duration, now timeline.Instant) News {
	m := r.own
	home, now := m.lock(now)
	defer home.mu.Unlock()
	if !m.isNewPause(d, now) {
		return News{}
	}
	m.throttle.Pause(d)
	return m.takeNews(true, now)
}

// ResetBreaker closes the breakers of the route or its members, for all tenants.
// Serve must follow.
func (r *Route) ResetBreaker(now timeline.Instant) (news []News) {
	home, now := r.own.lock(now)
	defer home.mu.Unlock()
	for _, m := range home.eligibleLocked(&Ask{Route: r}) {
		m.breaker.Reset()
		m.clearSuspects()
		news = append(news, m.takeNews(false, now))
	}
	return news
}

func (r *Route) unparkLocked(tenant string) {
	for _, queue := range r.queues {
		queue.Unpark(tenant)
	}
}
