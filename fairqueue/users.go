package fairqueue

import (
	"math"

	"github.com/llmsched/llmsched/internal/idle"
	"github.com/llmsched/llmsched/internal/wheel"
)

// users orders one tenant's jobs, once any of them has named a user. It is a second
// Queue, whose tenants are the users, so they get the same guarantee. The outer
// Queue's lock guards it, and deadlines are left to the outer Queue too.
type users[T any] struct {
	// The values are the outer jobs. Their own type here would recur without end.
	order *Queue[any]
	// twins has the inner job or hold of each outer one.
	twins idle.Map[*wheel.Entry[job[T]], *wheel.Entry[job[any]]]
}

// orderByUserLocked gives the jobs that t has so far to the user with no name.
func (q *Queue[T]) orderByUserLocked(t *tenant[T]) {
	order := &Queue[any]{config: Config[any]{MaxWait: math.MaxInt64, DebtLapse: q.config.DebtLapse}, clock: q.clock}
	t.users = &users[T]{order: order}
	for f := &t.flows; f != nil; f = f.Value.sibling {
		for n := f.Value.head; n != nil; n = n.Value.next {
			if q.addTwinLocked(n, ""); n == f.Value.tail {
				break
			}
		}
	}
}

func (q *Queue[T]) addTwinLocked(n *wheel.Entry[job[T]], user string) {
	f := &n.Value.flow.Value
	u := f.tenant.Value.users
	u.order.now = q.now
	account := u.order.tenantLocked(user, float64(q.config.Quantum))
	twin := u.order.addLocked(account, &Job[any]{Tokens: n.Value.tokens, Lane: f.lane.id, Value: n}, n.Value.id)
	u.twins.Put(n, twin, func(*wheel.Entry[job[any]]) bool { return false })
}

func (u *users[T]) nameOf(n *wheel.Entry[job[T]]) string {
	return u.twins.Get(n).Value.flow.Value.tenant.Value.name
}

// next returns the job whose turn it is, of those in the flows that are eligible.
func (u *users[T]) next(t *tenant[T], eligible func(*wheel.Entry[flow[T]]) bool) *wheel.Entry[job[T]] {
	for f := &t.flows; f != nil; f = f.Value.sibling {
		if f.Value.head != nil {
			u.order.setOpenLocked(f.Value.lane.id, eligible(f))
		}
	}
	twin, _ := u.order.nextLocked()
	return twin.Value.value.(*wheel.Entry[job[T]])
}

// first returns a user's next job in a lane, or nil.
func (u *users[T]) first(user string, lane Lane) *wheel.Entry[job[T]] {
	if twin := u.order.firstLocked(user, "", lane); twin != nil {
		return twin.Value.value.(*wheel.Entry[job[T]])
	}
	return nil
}

// take charges the user of the job that next has just returned.
func (u *users[T]) take(n *wheel.Entry[job[T]]) {
	twin := u.twins.Get(n)
	f := twin.Value.flow
	u.order.advanceLocked(f.Value.lane.gap(f))
	u.order.takeLocked(twin)
}

func (u *users[T]) discard(n *wheel.Entry[job[T]]) {
	u.order.discardLocked(u.twins.Get(n))
	u.twins.Delete(n)
}

// twinOf returns the user's side of a hold. One from before the first user has none.
func (u *users[T]) twinOf(h Hold[T]) (Hold[any], bool) {
	if u == nil {
		return Hold[any]{}, false
	}
	twin := u.twins.Get(h.node)
	if twin == nil {
		return Hold[any]{}, false
	}
	return Hold[any]{queue: u.order, node: twin, id: twin.Value.id, lane: h.lane}, true
}

// sweepUsersLocked forgets t's idle users. With nothing waiting or running, nobody
// is left to whom a user could owe a turn.
func (q *Queue[T]) sweepUsersLocked(t *tenant[T]) {
	switch u := t.users; {
	case u == nil:
	case t.queued == 0 && t.holds == 0:
		t.users = nil
	default:
		u.order.now = q.now
		u.order.tenants.Sweep(&q.mu, u.order.forgettableLocked)
	}
}
