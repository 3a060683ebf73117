package route

import (
	"slices"
	"time"

	"github.com/llmsched/llmsched/breaker"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/throttle"
)

// Status is the state of a route.
type Status struct {
	Members []MemberStatus
	Queued  [2]int // by priority
	// WaitingFor is what keeps the call at the head from starting, if the route does.
	WaitingFor Reason
	// BatchStalled is how long batch jobs have been queued without one starting.
	BatchStalled time.Duration
}

// MemberStatus is the state of one quota.
type MemberStatus struct {
	Quota       throttle.Status
	Breaker     breaker.Status
	OutOfCredit bool
}

// Status returns the route's state.
func (r *Route) Status(now timeline.Instant) Status {
	now = r.lock(now)
	defer r.mu.Unlock()
	status := Status{Queued: r.queued}
	for _, m := range r.members {
		status.Members = append(status.Members, MemberStatus{m.throttle.Status(), m.breaker.Status(), m.outOfCredit})
	}
	if r.waiting.Load() > 0 {
		status.WaitingFor = r.blockedBy
	}
	if r.queued[throttle.Batch] > 0 {
		status.BatchStalled = now.Sub(r.batchMoved)
	}
	return status
}

// idle reports whether a new route could take this one's place.
func (r *Route) idle(now timeline.Instant) bool {
	r.lock(now)
	defer r.mu.Unlock()
	busy := func(m *member) bool { return m.breaker.Status().RetryAfter > 0 || !m.throttle.Idle() }
	return !slices.ContainsFunc(r.members, busy) && r.queues[throttle.Interactive].Idle() && r.queues[throttle.Batch].Idle()
}
