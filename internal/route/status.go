package route

import (
	"time"

	"github.com/llmsched/llmsched/breaker"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/throttle"
)

// Status is the state of a route.
type Status struct {
	Quota       throttle.Status
	Breaker     breaker.Status
	OutOfCredit bool
	Silent      bool
	// HeldBack counts the tenants that their own failures keep off the route.
	HeldBack int
	Members  []string
	Queued   [2]int // by priority
	// WaitingFor is what keeps the call at the head from starting, if the route does.
	WaitingFor Reason
	// BatchStalled is how long batch jobs have been queued without one starting.
	BatchStalled time.Duration
}

// Status returns the route's state. A pool is as well as its best member.
func (r *Route) Status(now timeline.Instant) (status Status) {
	home, now := r.own.lock(now)
	defer home.mu.Unlock()
	if home != r {
		return r.own.status(now)
	}
	status = r.members[0].status(now)
	if r.members[0] != r.own {
		status = Status{Breaker: status.Breaker, OutOfCredit: true, Silent: true}
		for _, m := range r.members {
			status.include(m.route.name, m.status(now))
		}
	}
	if status.Queued = r.queued; r.waiting.Load() > 0 {
		status.WaitingFor = r.blockedBy
	}
	if r.queued[throttle.Batch] > 0 {
		status.BatchStalled = now.Sub(r.batchMoved)
	}
	return status
}

func (s *Status) include(name string, member Status) {
	s.Members = append(s.Members, name)
	s.Quota.InFlight += member.Quota.InFlight
	s.OutOfCredit, s.Silent = s.OutOfCredit && member.OutOfCredit, s.Silent && member.Silent
	if member.Breaker.State == breaker.Closed || member.Breaker.RetryAfter < s.Breaker.RetryAfter {
		s.Breaker = member.Breaker
	}
}

func (m *member) status(now timeline.Instant) Status {
	status := Status{Quota: m.throttle.Status(), Breaker: m.breaker.Status(), OutOfCredit: m.outOfCredit, HeldBack: m.evidence.barred(now)}
	_, status.Silent, _ = m.overdue(now)
	switch lone := m.evidence.lone; {
	case lone == nil:
	case lone.barredBy == Paused:
		status.Quota.PausedFor = max(status.Quota.PausedFor, lone.waitEnds.Sub(now))
	case status.Breaker.RetryAfter == 0:
		status.Breaker, status.OutOfCredit = lone.status(now), lone.barredBy == OutOfCredit
	}
	return status
}

// idle reports whether a new route could take the place of this one, which is in no pool.
func (r *Route) idle(now timeline.Instant) bool {
	now = r.lock(now)
	defer r.mu.Unlock()
	m := r.own
	return m.breaker.Status().RetryAfter == 0 && m.evidence.barred(now) == 0 && m.throttle.Idle() &&
		r.queues[throttle.Interactive].Idle() && r.queues[throttle.Batch].Idle()
}
