package fairqueue

import (
	"github.com/llmsched/llmsched/internal/peruser"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/internal/wheel"
)

// tenant is one tenant's account. Its entry is filed while it is parked.
//
// The deficit of deficit round robin is kept as the round in which it turns
// positive, so passing rounds need touch no tenant.
type tenant[T any] struct {
	name      string
	earnings  float64 // tokens a round
	due       rounds
	queued    int
	held      float64          // tokens estimated for the open holds
	lapses    timeline.Instant // when the debt ends, once there is no job or hold
	holds     int32
	suspended bool      // it is parked, but still competes
	users     *users[T] // nil until a job names one

	// A refund may return only what an estimate really cost the tenant. Holds
	// from before rejoined share the debt that it carried then. Holds from
	// before cleared get nothing: rounds that it had no use for paid for them.
	rejoined, cleared int64
	carried           rounds

	flows wheel.Entry[flow[T]] // the first of a list
}

// flow is a tenant's jobs in one lane. It is filed in that lane while it has
// jobs and the tenant is not parked. Without jobs it is free for any lane.
type flow[T any] struct {
	tenant     *wheel.Entry[tenant[T]]
	sibling    *wheel.Entry[flow[T]]
	lane       *lane[T]
	head, tail *wheel.Entry[job[T]]
	// due counts this lane's jobs alone, in the rounds that the lane has not
	// missed. The flow waits for both this and the tenant's due round.
	due      rounds
	entered  int64 // due includes every hold from before this
	filed    int64 // breaks ties between lanes
	newcomer bool  // it entered with no debt and has not been served
}

func (t *tenant[T]) cost(tokens int64) rounds {
	return roundsOf(float64(max(tokens, 1)) / t.earnings)
}

func (t *tenant[T]) isFullFor(user string, bound int) bool {
	own := 0
	if t.users == nil && user == "" {
		own = t.queued
	} else if t.users != nil {
		if account := t.users.order.tenants.Get(user); account != nil {
			own = account.Value.queued
		}
	}
	return peruser.Full(own, t.queued, bound)
}

// flowIn returns the flow that holds t's jobs in l, or else a free one.
func (t *tenant[T]) flowIn(l *lane[T]) *wheel.Entry[flow[T]] {
	var free *wheel.Entry[flow[T]]
	for f := &t.flows; f != nil; f = f.Value.sibling {
		if f.Value.head == nil {
			free = f
		} else if f.Value.lane == l {
			return f
		}
	}
	if free == nil {
		first := &t.flows.Value
		free = &wheel.Entry[flow[T]]{Value: flow[T]{tenant: first.tenant, sibling: first.sibling}}
		first.sibling = free
	}
	free.Value.lane = l
	return free
}

// start returns the round from which f's next job is charged. Its lane must
// have caught up.
func (f *flow[T]) start() rounds {
	return later(f.due.plus(f.lane.missed), f.tenant.Value.due)
}

// forgettableLocked reports whether t is no different from a tenant never seen.
func (q *Queue[T]) forgettableLocked(t *wheel.Entry[tenant[T]]) bool {
	v := &t.Value
	return v.queued == 0 && v.holds == 0 && (!q.round.before(v.due) || v.lapses <= q.now)
}

func (q *Queue[T]) tenantLocked(name string, earnings float64) *wheel.Entry[tenant[T]] {
	t := q.tenants.Get(name)
	switch {
	case t == nil:
		t = &wheel.Entry[tenant[T]]{Value: tenant[T]{name: name, earnings: earnings, due: q.round}}
		t.Value.flows.Value.tenant = t
		q.tenants.Put(name, t, q.forgettableLocked)
	case q.forgettableLocked(t):
		t.Value.due, t.Value.earnings = q.round, earnings
	case t.Value.earnings != earnings:
		q.reweighLocked(&t.Value, earnings)
	}
	return t
}

// rejoinLocked drops whatever credit t gathered while it was not competing.
func (q *Queue[T]) rejoinLocked(t *tenant[T]) {
	t.rejoined = q.nextID()
	if t.due.before(q.round) {
		t.due, t.cleared = q.round, t.rejoined
	}
	t.carried = t.due.minus(q.round)
}

// Reweigh asks Config.Weight for the tenant's weight now. Without it, a change
// takes effect when one of the tenant's jobs is next pushed or popped.
func (q *Queue[T]) Reweigh(tenant string) { q.setEarnings(tenant, q.config.earnings(tenant)) }

func (q *Queue[T]) setEarnings(tenant string, earnings float64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if t := q.tenants.Get(tenant); t != nil && t.Value.earnings != earnings {
		q.reweighLocked(&t.Value, earnings)
	}
}

// reweighLocked keeps t's debt or credit the same in tokens.
func (q *Queue[T]) reweighLocked(t *tenant[T], earnings float64) {
	factor := t.earnings / earnings
	rescale := func(due rounds) rounds { return q.round.plus(due.minus(q.round).times(factor)) }
	t.earnings, t.due, t.carried = earnings, rescale(t.due), t.carried.times(factor)
	for f := &t.flows; f != nil; f = f.Value.sibling {
		if f.Filed() {
			l := f.Value.lane
			l.catchUp(q.round)
			f.Value.due = rescale(f.Value.due.plus(l.missed)).minus(l.missed)
			q.refileLocked(f, true)
		}
	}
}
