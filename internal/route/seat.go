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

// Seat is what one attempt holds on a route: a slot, quota, the breaker's permission
// and its turn in the fair queue. The first of Settle and Cancel ends it, and the zero
// Seat has ended. It may be copied until a second goroutine can reach it. From then on
// the lock of its member's home guards it.
//
// Whatever changes a Seat may make room, so [Route.Serve] must follow.
type Seat struct {
	// News is what taking the seat changed.
	News News
	// Overruled is what would have stopped the call, if shadow mode let it through.
	Overruled *Obstacle

	queue   *Route // that gave the turn
	member  *member
	model   string
	tenant  string
	number  uint64
	given   timeline.Instant
	breaker breaker.Hold
	quota   throttle.Hold
	turn    fairqueue.Hold[*Entry]
	hint    time.Duration // the retry time that has been acted on

	tier           Tier
	batch, held    bool
	probe          bool // of its tenant's bar
	answered       bool // a status has come
	heard, output  bool // output or a refusal has, and which
	freeCacheReads bool
}

// occupyLocked takes a seat if there is room, which is sure if it was just checked.
func (r *Route) occupyLocked(m *member, a *Ask, seat *Seat, checked bool, now timeline.Instant) bool {
	ask := a.forThrottle()
	ask.Force = checked || r.table.cfg.Force
	troubled := len(m.evidence.suspects) > 0 || a.Tier != Standard
	if r.table.cfg.Force {
		if o := m.obstacleTo(a, now); o.Reason != None {
			seat.Overruled = new(o)
		}
	} else if !checked && (troubled || m.breaker.Status().State != breaker.Closed) && m.obstacleTo(a, now).Reason != None {
		return false // a call that will not go must not make the breaker half open
	}
	var err error
	seat.breaker, _ = m.breaker.Admit() // it refuses only a call that is forced
	if seat.quota, err = m.throttle.Admit(ask); err != nil {
		seat.breaker.Cancel()
		return false
	}
	m.seats++
	m.silence.begin(m.seats, a.Tenant, now)
	r.spreadLocked(m)
	seat.queue, seat.member, seat.model, seat.tenant, seat.number, seat.given = r, m, m.model, a.Tenant, m.seats, now
	seat.tier, seat.held, seat.probe, seat.freeCacheReads = a.Tier, true, troubled && m.beginProbe(a.Tenant, now), m.freeCacheReads
	seat.batch, seat.News = a.Priority == throttle.Batch, m.takeNews(false, now)
	return true
}

// Route returns the route whose quota the seat uses, or nil. It is never a pool.
func (s *Seat) Route() *Route {
	if s.member == nil {
		return nil
	}
	return s.member.route
}

// Model returns the model that the seat's pool gives its member, or "".
func (s *Seat) Model() string { return s.model }

// IsProbe reports whether other calls are waiting for the seat's Output. Only a seat
// that has yet to be shared may be asked without its lock.
func (s *Seat) IsProbe() bool { return s.probe || s.breaker.Probe() }

// Paused reports whether the provider has asked the call to wait.
func (s *Seat) Paused(now timeline.Instant) bool {
	home, now := s.member.lock(now)
	defer home.mu.Unlock()
	return s.pausedLocked(now)
}

func (s *Seat) pausedLocked(now timeline.Instant) bool {
	m := s.member
	return s.held && !s.queue.table.cfg.Force && (m.throttle.Check(throttle.Call{}).Reason == throttle.Paused ||
		!s.probe && m.evidence.obstacleTo(s.tenant, now).Reason == Paused)
}

// Confirm notes that a batch job is starting, unless the route has been paused
// since its turn came.
func (s *Seat) Confirm(now timeline.Instant) bool {
	home, now := s.member.lock(now)
	defer home.mu.Unlock()
	if s.pausedLocked(now) {
		return false
	}
	home.batchMoved = now
	return true
}

// Answer is the head of a provider's reply.
type Answer struct {
	// Status is as a throttle is to see it.
	Status int
	Quota  quota.Snapshot
	// TierOnly says that a 429 is about the call's tier alone.
	TierOnly bool
	// Output says that the reply is known to be under way.
	Output bool
}

// Observe passes on the provider's status and headers.
func (s *Seat) Observe(answer Answer, now timeline.Instant) News {
	home, now := s.member.lock(now)
	defer home.mu.Unlock()
	return s.observeLocked(answer, now)
}

func (s *Seat) observeLocked(answer Answer, now timeline.Instant) News {
	m := s.member
	if !s.held {
		return News{}
	}
	s.answered = true
	m.measure(answer.Quota.Limits)
	limited := answer.Status == http.StatusTooManyRequests
	if limited {
		if s.hint = answer.Quota.RetryAfter; m.keepsToItself(s, s.hint, answer.TierOnly, now) {
			answer.Status, answer.Quota = http.StatusBadRequest, quota.Snapshot{}
		}
	}
	s.quota.Observe(answer.Status, answer.Quota)
	if answer.Output {
		s.outputLocked(now)
	} else if answer.Status >= http.StatusMultipleChoices {
		m.hear(s, false, now)
	}
	return m.takeNews(limited, now)
}

// Output notes the call's first output, which is all that a probe has to show.
func (s *Seat) Output(now timeline.Instant) News {
	home, now := s.member.lock(now)
	defer home.mu.Unlock()
	if s.held {
		s.outputLocked(now)
	}
	return s.member.takeNews(false, now)
}

func (s *Seat) outputLocked(now timeline.Instant) {
	s.output = true
	s.member.evidence.serves(now)
	if s.member.hear(s, true, now); s.IsProbe() {
		s.member.noteServed(s)
		s.member.endProbe(s, now)
		s.breaker = breaker.Hold{}
	}
}

// ObserveFailure tells the throttle what an error says and Observe did not.
func (s *Seat) ObserveFailure(class failure.Class, reply failure.Reply, now timeline.Instant) News {
	m := s.member
	home, now := m.lock(now)
	defer home.mu.Unlock()
	limited := class == failure.RateLimit
	switch {
	case !s.answered && (limited || reply.Status >= http.StatusBadRequest):
		return s.observeLocked(Answer{
			Status: class.ThrottleStatus(reply.Status), Quota: quota.Snapshot{RetryAfter: reply.RetryAfter}, TierOnly: reply.TierOnly(),
		}, now)
	case s.held && limited && reply.RetryAfter > s.hint:
		if !m.keepsToItself(s, reply.RetryAfter, reply.TierOnly(), now) {
			m.throttle.Pause(reply.RetryAfter)
		}
		return m.takeNews(true, now)
	}
	return News{}
}

// TakeRetry reports whether the member's budget allows one more retry of an
// outage, and counts it if so.
func (s *Seat) TakeRetry(now timeline.Instant) bool {
	home, now := s.member.lock(now)
	defer home.mu.Unlock()
	return s.held && (s.member.shedding.spares(s, now) || s.member.retries.take(s.tenant, now))
}

// Ending is how an attempt that was started ended.
type Ending struct {
	Usage     spendcap.Usage
	Estimated bool
	// Unsent says that no connection was made.
	Unsent bool
	Class  failure.Class
	Blame  failure.Blame
	// TimedOut says that time ran out: the caller's, the tenant's or the route's.
	TimedOut bool
	Duration time.Duration
	// Repeating says that another attempt on this member may follow.
	Repeating bool
	// Repeated says that an earlier attempt was shed.
	Repeated bool
}

// Tokens returns the part of a usage that counts towards turns and rate limits.
func (s *Seat) Tokens(u spendcap.Usage) int64 {
	if s.freeCacheReads {
		u.CacheRead = 0
	}
	return u.Input + u.CacheRead + u.CacheWrite + u.Output
}

// Settle ends the seat of a call that was started. It returns the blame, which is
// the tenant's if it was unclear and others are not failing.
func (s *Seat) Settle(end *Ending, now timeline.Instant) (failure.Blame, News) {
	m, u := s.member, end.Usage
	m.route.touch(now)
	home, now := m.lock(now)
	byTokens := home.table.cfg.TurnCost == nil
	if byTokens && home != s.queue {
		defer s.SettleTurn(s.Tokens(u), now)
	}
	defer home.mu.Unlock()
	if !s.held {
		return failure.Nobody, News{}
	}
	if s.held = false; byTokens && home == s.queue {
		s.turn.Settle(s.Tokens(u))
	}
	m.shedding.judge(s, end, now)
	if end.Unsent && !s.answered {
		s.quota.Cancel()
	}
	s.quota.Settle(throttle.Usage{
		Input: u.Input, CacheRead: u.CacheRead, CacheWrite: u.CacheWrite, Output: u.Output, Known: !end.Estimated,
	})
	if end.TimedOut || end.Class == failure.Cancelled || end.Unsent {
		m.miss(s, end.TimedOut, now)
	} else {
		m.hear(s, end.Blame == failure.Success, now)
	}
	blame := m.judge(s, end, now)
	return blame, m.takeNews(false, now)
}

// SettleTurn replaces the estimate of the seat's turn.
func (s *Seat) SettleTurn(cost int64, now timeline.Instant) {
	s.queue.withLock(now, func() { s.turn.Settle(cost) })
}

// Cancel frees the seat and refunds its quota and its turn.
func (s *Seat) Cancel(now timeline.Instant) {
	if s.member == nil {
		return
	}
	home, now := s.member.lock(now)
	if home == s.queue {
		s.turn.Cancel()
	} else {
		defer s.queue.withLock(now, s.turn.Cancel) // the member has changed pools since
	}
	defer home.mu.Unlock()
	s.cancelLocked(now)
}

func (s *Seat) cancelLocked(now timeline.Instant) {
	if s.held {
		s.held = false
		s.quota.Cancel()
		s.member.miss(s, false, s.given)
		s.member.endProbe(s, now)
	}
}

func (r *Route) withLock(now timeline.Instant, do func()) {
	r.lock(now)
	defer r.mu.Unlock()
	do()
}
