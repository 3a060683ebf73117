package fairqueue

import (
	"sync"
	"time"

	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/internal/wheel"
)

// Job is a piece of work and what the queue needs to know about it.
type Job[T any] struct {
	Tenant string
	// User optionally names who submitted the job inside the tenant. A tenant's waiting
	// users share its turns equally. All jobs that name no user count as one user's.
	User string
	// Tokens is the estimated cost. Every job costs at least 1.
	Tokens int64
	// MaxWait is how long the job may wait. Zero means Config.MaxWait. In a job that
	// the queue returns, it is the time that is left.
	MaxWait time.Duration
	// Lane says which consumers can take the job. Most programs leave it at 0.
	Lane Lane
	// Front marks a retry. The job goes ahead of its user's other jobs, and is accepted
	// even if the tenant has reached MaxQueued.
	Front bool
	Value T
}

// Ticket identifies a waiting job to Remove. It is safe to keep and use after
// the job has left. The zero Ticket identifies nothing.
type Ticket[T any] struct {
	queue *Queue[T]
	node  *wheel.Entry[job[T]]
	id    int64
}

// job is a waiting job, filed by its deadline, and after Pop the record of its
// open Hold.
type job[T any] struct {
	prev, next *wheel.Entry[job[T]] // in the flow's order
	flow       *wheel.Entry[flow[T]]
	// id changes at every reuse, which disarms old Tickets and Holds. It also
	// gives the order of a tenant's jobs, so it is negated for Front.
	id     int64
	tokens int64
	value  T
}

func describe[T any](n *wheel.Entry[job[T]], now timeline.Instant) Job[T] {
	j := &n.Value
	f := &j.flow.Value
	var user string
	if u := f.tenant.Value.users; u != nil {
		user = u.nameOf(n)
	}
	return Job[T]{
		Tenant:  f.tenant.Value.name,
		User:    user,
		Tokens:  j.tokens,
		MaxWait: max(instantOf(n.Key()).Sub(now), 0),
		Lane:    f.lane.id,
		Front:   j.id < 0,
		Value:   j.value,
	}
}

// link keeps the jobs in the order of their ids. Only a job that is requeued can
// belong in the middle, behind the few others that were.
func (f *flow[T]) link(n *wheel.Entry[job[T]]) {
	switch id := n.Value.id; {
	case f.head == nil:
		f.head, f.tail = n, n
	case id >= f.tail.Value.id:
		n.Value.prev, f.tail.Value.next, f.tail = f.tail, n, n
	case id < f.head.Value.id:
		n.Value.next, f.head.Value.prev, f.head = f.head, n, n
	default:
		prev := f.head
		for prev.Value.next.Value.id < id {
			prev = prev.Value.next
		}
		next := prev.Value.next
		n.Value.prev, n.Value.next, prev.Value.next, next.Value.prev = prev, next, n, n
	}
}

// unlink leaves the head's prev and the tail's next stale, which spares a cache
// miss for every job.
func (f *flow[T]) unlink(n *wheel.Entry[job[T]]) {
	prev, next := n.Value.prev, n.Value.next
	n.Value.prev, n.Value.next = nil, nil
	switch {
	case f.head == f.tail:
		f.head, f.tail = nil, nil
	case f.head == n:
		f.head = next
	case f.tail == n:
		f.tail = prev
	default:
		prev.Value.next, next.Value.prev = next, prev
	}
}

// maxSpare is how many unused nodes a queue keeps for good.
const maxSpare = 32

// nodePool recycles nodes within one queue, so that its lock guards every node
// that an old Ticket or Hold can reach. The collector frees the overflow.
type nodePool[T any] struct {
	spare    *wheel.Entry[job[T]]
	spares   int
	overflow sync.Pool
}

func (p *nodePool[T]) get() *wheel.Entry[job[T]] {
	if n := p.spare; n != nil {
		p.spare = n.Value.next
		p.spares--
		return n
	}
	if n, ok := p.overflow.Get().(*wheel.Entry[job[T]]); ok {
		return n
	}
	return new(wheel.Entry[job[T]])
}

func (p *nodePool[T]) put(n *wheel.Entry[job[T]]) {
	n.Value = job[T]{}
	if p.spares == maxSpare {
		p.overflow.Put(n)
		return
	}
	n.Value.next, p.spare = p.spare, n
	p.spares++
}
