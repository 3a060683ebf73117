package fairqueue

import "github.com/llmsched/llmsched/internal/wheel"

// Hold is the estimate that Pop charged for a job. End every Hold with Settle
// or Cancel: its tenant is remembered until then. The first of them wins, among
// all copies of the Hold, and later ones do nothing. So does the zero Hold.
type Hold[T any] struct {
	queue *Queue[T]
	node  *wheel.Entry[job[T]]
	id    int64
	lane  Lane
}

// Settle replaces the estimate with the job's real cost. A negative number
// means that the cost is unknown, and the estimate stands.
func (h Hold[T]) Settle(tokens int64) { h.end(tokens, false) }

// Cancel refunds the estimate of a job that did not run. A tenant that has more jobs
// waiting does not lose its turn.
func (h Hold[T]) Cancel() { h.end(0, true) }

// Revise replaces the estimate with a better one, and leaves the Hold open.
func (h Hold[T]) Revise(tokens int64) {
	if q := h.queue; q != nil && tokens >= 0 {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.reviseLocked(h, tokens)
	}
}

func (q *Queue[T]) reviseLocked(h Hold[T], tokens int64) {
	j := &h.node.Value
	if j.id != h.id {
		return
	}
	entry := j.flow.Value.tenant
	t := &entry.Value
	if twin, ok := t.users.twinOf(h); ok {
		twin.queue.reviseLocked(twin, tokens)
	}
	q.correctLocked(entry, h, t.cost(tokens).minus(t.cost(j.tokens)))
	t.held, j.tokens = max(t.held+float64(tokens-j.tokens), 0), tokens
}

func (h Hold[T]) end(tokens int64, cancelled bool) {
	q := h.queue
	if q == nil {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.endLocked(h, tokens, cancelled)
}

func (q *Queue[T]) endLocked(h Hold[T], tokens int64, cancelled bool) {
	j := &h.node.Value
	if j.id != h.id {
		return
	}
	entry, estimate := j.flow.Value.tenant, j.tokens
	t := &entry.Value
	if twin, ok := t.users.twinOf(h); ok {
		twin.queue.endLocked(twin, tokens, cancelled)
		t.users.twins.Delete(h.node)
	}
	q.nodes.put(h.node)
	switch {
	case cancelled:
		q.correctLocked(entry, h, rounds{}.minus(t.cost(estimate)))
		q.restoreTurnLocked(t)
	case tokens >= 0 && tokens != estimate:
		q.correctLocked(entry, h, t.cost(tokens).minus(t.cost(estimate)))
	}
	t.held = max(t.held-float64(estimate), 0)
	if t.holds--; t.holds == 0 {
		t.held = 0
		if t.queued == 0 {
			t.lapses = q.readClockLocked().Add(q.config.DebtLapse)
		}
	}
}

// correctLocked adds change, which is negative for a refund, to h's charge.
func (q *Queue[T]) correctLocked(entry *wheel.Entry[tenant[T]], h Hold[T], change rounds) {
	t := &entry.Value
	if t.queued == 0 || entry.Filed() && !t.suspended {
		q.rejoinLocked(t)
	}
	if change.before(rounds{}) && h.id < t.cleared {
		return
	}
	if h.id < t.rejoined {
		change = later(change, rounds{}.minus(t.carried))
		t.carried = t.carried.plus(change)
	}
	t.due = t.due.plus(change)
	for f := &t.flows; f != nil; f = f.Value.sibling {
		if !f.Filed() {
			continue
		}
		charged := f.Value.lane.id == h.lane || h.id < f.Value.entered
		if charged {
			f.Value.due = f.Value.due.plus(change)
		}
		q.refileLocked(f, charged)
	}
}

// restoreTurnLocked puts t first in every lane where it is due.
func (q *Queue[T]) restoreTurnLocked(t *tenant[T]) {
	for f := &t.flows; f != nil; f = f.Value.sibling {
		if l := f.Value.lane; f.Filed() && l.gap(f) == 0 {
			l.turns.Remove(f)
			l.turns.AddFirst(f)
			f.Value.filed = -q.nextID()
		}
	}
}
