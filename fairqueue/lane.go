package fairqueue

import "github.com/llmsched/llmsched/internal/wheel"

// Lane names a group of jobs that only certain consumers can take. Lane 0
// starts open and all others closed.
type Lane uint32

// keptLanes is how many lanes a queue remembers even when they are closed and
// empty, so that opening them again allocates nothing.
const keptLanes = 16

// lane files its tenants by the round in which they are due.
//
// While it is closed, its rounds pass only until the first tenant is due. So its
// tenants keep their distances from each other, and none gathers credit.
type lane[T any] struct {
	id    Lane
	open  bool
	index int // in Queue.open
	jobs  int
	turns wheel.Wheel[flow[T]]
	// round is the queue's round that the wheel's present stands for.
	round rounds
	// missed is how many of the queue's rounds the lane has stood still for.
	missed rounds
}

// SetOpen opens or closes a lane, in constant time. Peek and Pop see only the
// jobs in open lanes; the others wait, and can expire.
func (q *Queue[T]) SetOpen(id Lane, open bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.setOpenLocked(id, open)
}

func (q *Queue[T]) setOpenLocked(id Lane, open bool) {
	l := q.laneLocked(id)
	switch {
	case open && !l.open:
		l.catchUp(q.round)
		l.index = len(q.open)
		q.open = append(q.open, l)
	case !open && l.open:
		last := len(q.open) - 1
		q.open[l.index] = q.open[last]
		q.open[l.index].index = l.index
		q.open[last] = nil
		q.open = q.open[:last]
	}
	l.open = open
	q.releaseLaneLocked(l)
}

func (q *Queue[T]) laneLocked(id Lane) *lane[T] {
	if id == 0 {
		return &q.mainLane
	}
	l := q.lanes[id]
	if l == nil {
		if q.lanes == nil {
			q.lanes = make(map[Lane]*lane[T])
		}
		l = &lane[T]{id: id, round: q.round}
		q.lanes[id] = l
	}
	return l
}

func (q *Queue[T]) releaseLaneLocked(l *lane[T]) {
	if l.jobs == 0 && !l.open && len(q.lanes) > keptLanes {
		delete(q.lanes, l.id)
	}
}

// catchUp brings a lane that may have been closed to the queue's round.
func (l *lane[T]) catchUp(round rounds) {
	if l.round == round {
		return
	}
	lag, from := round.minus(l.round), l.turns.Now()
	l.round = round
	if l.turns.Due(from+lag.gap()) != nil {
		l.missed = l.missed.plus(lag.minus(wholeRounds(l.turns.Now() - from)))
	}
}

// gap returns the rounds until f, which is filed in l, is due.
func (l *lane[T]) gap(f *wheel.Entry[flow[T]]) uint64 { return f.Key() - l.turns.Now() }
