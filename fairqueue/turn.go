package fairqueue

import "github.com/llmsched/llmsched/internal/wheel"

const (
	// maxNewcomers is how many tenants may be served on arrival before a round
	// takes no more of them. An endless stream would otherwise keep the round
	// from ending, and starve every tenant that has been served before.
	maxNewcomers = 64
	// maxSearch bounds the work that Peek may repeat in one round.
	maxSearch = 256
)

// nextLocked returns the job whose turn it is and the rounds until it is due.
// It lets no round pass, so looking pays off nobody's debt.
func (q *Queue[T]) nextLocked() (_ *wheel.Entry[job[T]], gap uint64) {
	var next *wheel.Entry[flow[T]]
	searched := 0
	for _, l := range q.open {
		f := l.turns.First()
		if f == nil {
			continue
		}
		searched += l.turns.Searched()
		if g := l.gap(f); next == nil || g < gap || g == gap && f.Value.filed < next.Value.filed {
			next, gap = f, g
		}
	}
	if next == nil {
		return nil, 0
	}
	if searched > maxSearch {
		q.advanceLocked(gap)
		gap = 0
	}
	if t := &next.Value.tenant.Value; t.users != nil {
		return t.users.next(t, func(f *wheel.Entry[flow[T]]) bool { return isDue(f, gap) }), gap
	}
	return oldestDue(next, gap).Value.head, gap
}

func isDue[T any](f *wheel.Entry[flow[T]], gap uint64) bool {
	return f.Filed() && f.Value.lane.open && f.Value.lane.gap(f) == gap
}

// oldestDue returns, of the flows of one tenant that are open and due as soon as
// next is, the one with the oldest job.
func oldestDue[T any](next *wheel.Entry[flow[T]], gap uint64) *wheel.Entry[flow[T]] {
	for f := &next.Value.tenant.Value.flows; f != nil; f = f.Value.sibling {
		if f != next && isDue(f, gap) && f.Value.head.Value.id < next.Value.head.Value.id {
			next = f
		}
	}
	return next
}

// advanceLocked lets rounds pass in which no open lane has a tenant due.
func (q *Queue[T]) advanceLocked(gap uint64) {
	if gap == 0 {
		return
	}
	q.round, q.newcomers = q.round.plus(wholeRounds(gap)), 0
	for _, l := range q.open {
		l.round = q.round
		l.turns.Advance(l.turns.Now() + gap)
	}
}

// enterLocked gives a turn to a flow that had none.
func (q *Queue[T]) enterLocked(f *wheel.Entry[flow[T]]) {
	v := &f.Value
	v.lane.catchUp(q.round)
	due := v.tenant.Value.due
	if v.newcomer = !q.round.before(due) && !v.tenant.Value.suspended; v.newcomer {
		due = later(q.round, q.entrance)
	}
	v.due, v.entered = due.minus(v.lane.missed), q.nextID()
	q.fileLocked(f, due.minus(q.round).gap())
}

// leaveLocked takes away f's turn. What it owed in its lane stays with the tenant.
func (q *Queue[T]) leaveLocked(f *wheel.Entry[flow[T]]) {
	v := &f.Value
	v.lane.catchUp(q.round)
	if !v.newcomer {
		v.tenant.Value.due = v.start()
	}
	v.lane.turns.Remove(f)
}

func (q *Queue[T]) fileLocked(f *wheel.Entry[flow[T]], gap uint64) {
	turns := &f.Value.lane.turns
	f.Value.filed = q.nextID()
	turns.Add(f, turns.Now()+gap)
}

// refileLocked moves f to the round in which it is now due, if that is another.
// A closed lane does not pay for the others, so there it is put back only if
// charged itself.
func (q *Queue[T]) refileLocked(f *wheel.Entry[flow[T]], charged bool) {
	l := f.Value.lane
	l.catchUp(q.round)
	gap, old := f.Value.start().minus(q.round).gap(), l.gap(f)
	if gap < old || gap > old && (charged || l.open) {
		l.turns.Remove(f)
		q.fileLocked(f, gap)
	}
}

// chargeLocked charges for a job of f, which is due, and ends its turn.
func (q *Queue[T]) chargeLocked(f *wheel.Entry[flow[T]], tokens int64) {
	v, t := &f.Value, &f.Value.tenant.Value
	due := v.due.plus(v.lane.missed)
	if q.competing == 1 {
		// Nobody gained from this tenant's estimates, so nothing is owed to it.
		due, t.cleared = later(due, q.round), q.nextID()
	}
	if due.before(t.due) {
		// Other lanes used these rounds; their open estimates may yet come back.
		due = later(due, t.due.minus(roundsOf(t.held/t.earnings)))
	}
	cost := t.cost(tokens)
	t.due = later(t.due, due).plus(cost)
	v.due = due.plus(cost).minus(v.lane.missed)
	if v.newcomer {
		v.newcomer = false
		if q.newcomers++; q.newcomers == maxNewcomers {
			q.entrance = q.round.plus(later(cost, wholeRounds(1)))
		}
	}
	v.lane.turns.Remove(f)
	q.fileLocked(f, t.due.minus(q.round).gap())
	for other := &t.flows; other != nil; other = other.Value.sibling {
		if other != f && other.Filed() {
			q.refileLocked(other, false)
		}
	}
}
