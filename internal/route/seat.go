package route

import (
	"net/http"
	"time"

	"github.com/llmsched/llmsched/breaker"
	"github.com/llmsched/llmsched/fairqueue"
	"github.com/llmsched/llmsched/internal/failure"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/quota"
	"github.com/llmsched/llmsched/spendcap"
	"github.com/llmsched/llmsched/throttle"
)

// Seat is what one attempt holds on a route: a slot, quota, the breaker's leave
// and its turn. The first of Settle and Cancel ends it, and the zero Seat has ended.
// It may be moved until it is shared; its route's lock then guards it.
//
// Whatever changes a Seat may make room, so [Route.Serve] must follow.
type Seat struct {
	// News is what taking the seat changed.
	News News
	// Overruled is what stood in the way of a seat that was taken by force.
	Overruled *Obstacle

	route   *Route
	member  *member // nil once the seat has ended
	breaker breaker.Hold
	quota   throttle.Hold
	turn    fairqueue.Hold[*Entry]

	freeCacheReads, answered bool
	hint                     time.Duration // the retry time that the throttle was given
}

// occupyLocked takes a seat if there is room, which is sure if it was just checked.
func (r *Route) occupyLocked(m *member, call Call, seat *Seat, checked bool) bool {
	ask := call.forThrottle()
	ask.Force = checked || r.table.cfg.Force
	if r.table.cfg.Force {
		if o := m.obstacleTo(call); o.Reason != None {
			seat.Overruled = new(o)
		}
	} else if !checked && m.breaker.Status().State != breaker.Closed && m.obstacleTo(call).Reason != None {
		return false // a call that will not go must not make the breaker half open
	}
	var err error
	seat.breaker, _ = m.breaker.Admit() // it refuses only a call that is forced
	if seat.quota, err = m.throttle.Admit(ask); err != nil {
		seat.breaker.Cancel()
		return false
	}
	seat.route, seat.member, seat.freeCacheReads, seat.News = r, m, m.freeCacheReads, m.takeNews(false, 0)
	return true
}

// Route returns the route that gave the seat, or nil.
func (s *Seat) Route() *Route { return s.route }

// Paused reports whether the provider has asked the call to wait.
func (s *Seat) Paused(now timeline.Instant) bool {
	s.route.lock(now)
	defer s.route.mu.Unlock()
	return s.pausedLocked()
}

func (s *Seat) pausedLocked() bool {
	return s.member != nil && !s.route.table.cfg.Force && s.member.throttle.Check(throttle.Call{}).Reason == throttle.Paused
}

// Confirm notes that a batch job is starting, unless the route has been paused
// since its turn came.
func (s *Seat) Confirm(now timeline.Instant) bool {
	now = s.route.lock(now)
	defer s.route.mu.Unlock()
	if s.pausedLocked() {
		return false
	}
	s.route.batchMoved = now
	return true
}

// Observe passes on the provider's status and headers.
func (s *Seat) Observe(status int, snapshot quota.Snapshot, now timeline.Instant) News {
	now = s.route.lock(now)
	defer s.route.mu.Unlock()
	return s.observeLocked(status, snapshot, now)
}

func (s *Seat) observeLocked(status int, snapshot quota.Snapshot, now timeline.Instant) News {
	if s.member == nil {
		return News{}
	}
	s.answered = true
	s.quota.Observe(status, snapshot)
	limited := status == http.StatusTooManyRequests
	if limited {
		s.hint = snapshot.RetryAfter
	}
	return s.route.newsLocked(s.member, limited, now)
}

// ObserveFailure tells the throttle what an error says and Observe did not.
func (s *Seat) ObserveFailure(class failure.Class, reply failure.Reply, now timeline.Instant) News {
	now = s.route.lock(now)
	defer s.route.mu.Unlock()
	limited := class == failure.RateLimit
	switch {
	case !s.answered && (limited || reply.Status >= http.StatusBadRequest):
		return s.observeLocked(class.ThrottleStatus(reply.Status), quota.Snapshot{RetryAfter: reply.RetryAfter}, now)
	case s.member != nil && limited && reply.RetryAfter > s.hint:
		s.member.throttle.Pause(reply.RetryAfter)
		return s.route.newsLocked(s.member, true, now)
	}
	return News{}
}

// TakeRetry reports whether the member's budget allows one more retry of an
// outage, and counts it if so.
func (s *Seat) TakeRetry(now timeline.Instant) bool {
	now = s.route.lock(now)
	defer s.route.mu.Unlock()
	return s.member != nil && s.member.retries.take(now)
}

// Ending is how an attempt that was started ended.
type Ending struct {
	Tenant    string
	Usage     spendcap.Usage
	Estimated bool
	// Unsent says that no connection was made.
	Unsent bool
	Blame  failure.Blame
	// Repeating says that another attempt on this route will follow.
	Repeating bool
}

// Tokens returns the part of a usage that counts towards turns and ceilings.
func (s *Seat) Tokens(u spendcap.Usage) int64 {
	if s.freeCacheReads {
		u.CacheRead = 0
	}
	return u.Input + u.CacheRead + u.CacheWrite + u.Output
}

// Settle ends the seat of a call that was started. It returns the blame, which is
// the tenant's if it was unclear and others are not failing.
func (s *Seat) Settle(end *Ending, now timeline.Instant) (failure.Blame, News) {
	r, u := s.route, end.Usage
	r.touch(now)
	now = r.lock(now)
	defer r.mu.Unlock()
	m := s.member
	if m == nil {
		return failure.Nobody, News{}
	}
	s.member = nil
	if end.Unsent && !s.answered {
		s.quota.Cancel()
	}
	s.quota.Settle(throttle.Usage{
		Input: u.Input, CacheRead: u.CacheRead, CacheWrite: u.CacheWrite, Output: u.Output, Known: !end.Estimated,
	})
	s.turn.Settle(s.Tokens(u))
	blame := m.judge(&s.breaker, end, now)
	return blame, r.newsLocked(m, false, now)
}

// Cancel gives everything back.
func (s *Seat) Cancel(now timeline.Instant) {
	if s.route == nil {
		return
	}
	s.route.lock(now)
	defer s.route.mu.Unlock()
	s.cancelLocked()
}

func (s *Seat) cancelLocked() {
	s.member = nil
	s.turn.Cancel()
	s.quota.Cancel()
	s.breaker.Cancel()
}
