package fairqueue

import (
	"cmp"
	"errors"
	"sync"

	"github.com/llmsched/llmsched/internal/idle"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/internal/wheel"
)

// Queue holds jobs with values of type T, and hands them out so that tenants
// get tokens in proportion to their weights.
type Queue[T any] struct {
	config Config[T]

	mu      sync.Mutex
	clock   *timeline.Reader
	now     timeline.Instant // as last read
	lastID  int64
	tenants idle.Map[string, *wheel.Entry[tenant[T]]]
	nodes   nodePool[T]

	queued    int
	competing int    // tenants that have jobs and are not parked
	round     rounds // always whole
	newcomers int    // served in this round
	entrance  rounds // newcomers are due no sooner

	mainLane lane[T]
	lanes    map[Lane]*lane[T] // all but lane 0
	open     []*lane[T]

	deadlines wheel.Wheel[job[T]]
	parks     wheel.Wheel[tenant[T]]
	nextDue   timeline.Instant // no deadline or end of a park is before it
}

// New returns an empty Queue, or an error that names the bad fields of config.
func New[T any](config Config[T]) (*Queue[T], error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	q := &Queue[T]{config: config, clock: timeline.NewReader(config.Clock), nextDue: timeline.Never}
	q.SetOpen(0, true)
	return q, nil
}

// Push adds a job. If its tenant is at the bound, the error is a *Refusal.
func (q *Queue[T]) Push(job Job[T]) (Ticket[T], error) { return q.Requeue(Ticket[T]{}, job) }

// Requeue puts back a job that was popped or removed but did not run. Pass the Ticket
// that it had. The job regains its place among its tenant's jobs, and is accepted even
// if the tenant has reached MaxQueued.
func (q *Queue[T]) Requeue(was Ticket[T], job Job[T]) (Ticket[T], error) {
	if was.queue != q {
		was.id = 0
	}
	if job.Tokens < 0 || job.MaxWait < 0 {
		return Ticket[T]{}, errors.Join(notNegative("Job.Tokens", job.Tokens), notNegative("Job.MaxWait", job.MaxWait))
	}
	earnings := q.config.earnings(job.Tenant)
	q.lock()
	defer q.mu.Unlock()
	t := q.tenantLocked(job.Tenant, earnings)
	if !job.Front && was.id == 0 && t.Value.isFullFor(job.User, q.config.MaxQueued) {
		return Ticket[T]{}, &Refusal{Tenant: job.Tenant, MaxQueued: q.config.MaxQueued, RetryAfter: fullRetry}
	}
	n := q.addLocked(t, &job, was.id)
	return Ticket[T]{queue: q, node: n, id: n.Value.id}, nil
}

// Remove cancels a waiting job at no charge. It returns false if the job has
// already been popped, removed or reported as expired.
func (q *Queue[T]) Remove(ticket Ticket[T]) bool {
	q.lock()
	defer q.mu.Unlock()
	if ticket.queue != q || ticket.node.Value.id != ticket.id {
		return false
	}
	q.discardLocked(ticket.node)
	return true
}

// Peek returns the job that Pop would return now, and false if there is none.
// A tenant that has had less may still arrive and go first, but new arrivals
// cannot hold the job back for ever.
func (q *Queue[T]) Peek() (Job[T], bool) {
	q.lock()
	defer q.mu.Unlock()
	n, _ := q.nextLocked()
	if n == nil {
		return Job[T]{}, false
	}
	return describe(n, q.now), true
}

// PeekUser returns the next job of one tenant's user in a lane, even if it is not their
// turn, and false if they have none there. An empty user means the jobs that name no
// user. It is for a consumer that keeps its own order across several queues.
func (q *Queue[T]) PeekUser(tenant, user string, lane Lane) (Job[T], bool) {
	q.lock()
	defer q.mu.Unlock()
	if n := q.firstLocked(tenant, user, lane); n != nil {
		return describe(n, q.now), true
	}
	return Job[T]{}, false
}

func (q *Queue[T]) firstLocked(tenant, user string, lane Lane) *wheel.Entry[job[T]] {
	t := q.tenants.Get(tenant)
	if t == nil {
		return nil
	}
	if t.Value.users != nil {
		return t.Value.users.first(user, lane)
	}
	for f := &t.Value.flows; f != nil && user == ""; f = f.Value.sibling {
		if f.Value.head != nil && f.Value.lane.id == lane {
			return f.Value.head
		}
	}
	return nil
}

// Pop takes the job whose turn it is and charges its tenant the estimate. It
// never blocks, and returns false if no job is eligible.
func (q *Queue[T]) Pop() (Job[T], Hold[T], bool) {
	q.lock()
	n, gap := q.nextLocked()
	if n == nil {
		q.mu.Unlock()
		return Job[T]{}, Hold[T]{}, false
	}
	job, earnings := describe(n, q.now), n.Value.flow.Value.tenant.Value.earnings
	q.advanceLocked(gap)
	hold := q.takeLocked(n)
	q.mu.Unlock()
	if q.config.Weight != nil {
		q.checkWeight(&job, hold, earnings)
	}
	return job, hold, true
}

// checkWeight follows a change of weight. If the caller's function panics,
// nobody will receive the popped job, so it goes back.
func (q *Queue[T]) checkWeight(job *Job[T], hold Hold[T], earnings float64) {
	answered := false
	defer func() {
		if !answered {
			q.putBack(*job, hold, earnings)
		}
	}()
	current := q.config.earnings(job.Tenant)
	answered = true
	if current != earnings {
		q.setEarnings(job.Tenant, current)
	}
}

func (q *Queue[T]) putBack(job Job[T], hold Hold[T], earnings float64) {
	hold.Cancel()
	q.mu.Lock()
	defer q.mu.Unlock()
	job.Front = true
	q.addLocked(q.tenantLocked(job.Tenant, earnings), &job, 0)
}

// Len returns the number of waiting jobs, parked or not, in all lanes.
func (q *Queue[T]) Len() int {
	q.lock()
	defer q.mu.Unlock()
	return q.queued
}

// Idle reports whether there is no job, open Hold or debt, so that a new Queue
// with the same lanes open would behave the same.
func (q *Queue[T]) Idle() bool {
	q.lock()
	defer q.mu.Unlock()
	if q.queued > 0 {
		return false
	}
	for _, t := range q.tenants.All() {
		if !q.forgettableLocked(t) {
			return false
		}
	}
	return true
}

// Sweep forgets every tenant that has no job, open Hold or debt. Such tenants
// are also forgotten, a few at a time, as new ones arrive.
func (q *Queue[T]) Sweep() {
	q.lock()
	defer q.mu.Unlock()
	var withUsers []*tenant[T]
	q.tenants.Sweep(&q.mu, func(t *wheel.Entry[tenant[T]]) bool {
		if t.Value.users != nil {
			withUsers = append(withUsers, &t.Value)
		}
		return q.forgettableLocked(t)
	})
	for _, t := range withUsers {
		q.sweepUsersLocked(t)
	}
	q.deadlines.Shrink()
	q.parks.Shrink()
	q.mainLane.turns.Shrink()
	for _, l := range q.lanes {
		l.turns.Shrink()
	}
}

func (q *Queue[T]) nextID() int64 {
	q.lastID++
	return q.lastID
}

// addLocked gives the job a new id if id is 0.
func (q *Queue[T]) addLocked(t *wheel.Entry[tenant[T]], j *Job[T], id int64) *wheel.Entry[job[T]] {
	if t.Value.queued == 0 {
		q.competing++
		q.rejoinLocked(&t.Value)
	}
	if j.User != "" && t.Value.users == nil {
		q.orderByUserLocked(&t.Value)
	}
	l := q.laneLocked(j.Lane)
	f := t.Value.flowIn(l)
	if f.Value.head == nil && !t.Filed() {
		q.enterLocked(f)
	}
	if id == 0 {
		if id = q.nextID(); j.Front {
			id = -id
		}
	}
	n := q.nodes.get()
	n.Value.flow, n.Value.id, n.Value.tokens, n.Value.value = f, id, j.Tokens, j.Value
	if f.Value.link(n); t.Value.users != nil {
		q.addTwinLocked(n, j.User)
	}
	t.Value.queued++
	l.jobs++
	q.queued++

	deadline := q.now.Add(cmp.Or(j.MaxWait, q.config.MaxWait))
	q.deadlines.Add(n, keyOf(deadline))
	q.nextDue = min(q.nextDue, deadline)
	return n
}

// takeLocked turns the job that is due into an open Hold.
func (q *Queue[T]) takeLocked(n *wheel.Entry[job[T]]) Hold[T] {
	f := n.Value.flow
	t, lane := &f.Value.tenant.Value, f.Value.lane.id
	if t.users != nil {
		t.users.order.now = q.now
		t.users.take(n)
	}
	q.chargeLocked(f, n.Value.tokens)
	t.holds++
	t.held += float64(n.Value.tokens)
	q.detachLocked(n)
	var none T
	n.Value.id, n.Value.value = q.nextID(), none
	return Hold[T]{queue: q, node: n, id: n.Value.id, lane: lane}
}

func (q *Queue[T]) discardLocked(n *wheel.Entry[job[T]]) {
	if u := n.Value.flow.Value.tenant.Value.users; u != nil {
		u.order.now = q.now
		u.discard(n)
	}
	q.detachLocked(n)
	q.nodes.put(n)
}

func (q *Queue[T]) detachLocked(n *wheel.Entry[job[T]]) {
	f := n.Value.flow
	t, l := f.Value.tenant, f.Value.lane
	q.deadlines.Remove(n)
	f.Value.unlink(n)
	t.Value.queued--
	l.jobs--
	q.queued--
	if f.Value.head != nil {
		return
	}
	if f.Filed() {
		q.leaveLocked(f)
	}
	if u := t.Value.users; u != nil {
		u.order.setOpenLocked(l.id, false) // so that it can be forgotten there too
	}
	q.releaseLaneLocked(l)
	if t.Value.queued > 0 {
		return
	}
	t.Value.lapses = q.now.Add(q.config.DebtLapse)
	if !t.Filed() || t.Value.suspended {
		q.competing--
	}
	if t.Value.suspended = false; t.Filed() {
		q.parks.Remove(t)
	}
}
