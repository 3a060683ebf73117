// Package workers hands the jobs of one Queue to the workers that ask for them.
//
// The jobs wait in their routes, which this package calls sources. While a worker
// is waiting, a source gives it the first job that it has room for. When workers
// are scarce, each one that comes takes a job of the tenant whose turn it is over
// all sources, so that a tenant gains nothing by spreading its jobs over many. The
// same goes for its users.
//
// A source calls a [Pool] under its own lock. The Pool calls a source under none.
package workers

import (
	"container/list"
	"context"
	"errors"
	"sync"

	"github.com/benbjohnson/clock"

	"github.com/llmsched/llmsched/fairqueue"
	"github.com/llmsched/llmsched/internal/gate"
	"github.com/llmsched/llmsched/internal/peruser"
)

// The errors of Take, besides the context's.
var (
	ErrNoJob     = errors.New("no job can start now")
	ErrDismissed = errors.New("no more jobs will come")
)

// Pool is the workers of one Queue. S identifies a source, and J is a job as a
// source hands it over.
type Pool[S comparable, J any] struct {
	lane  fairqueue.Lane
	onUse func()

	mu        sync.Mutex
	turns     turns[S]
	waiting   list.List // of *worker[J], longest first
	impatient int       // how many of the waiting workers are impatient
	looking   int       // workers that are in Take and not waiting

	jobs, loops int  // accepted jobs that have not ended, and calls of Work under way
	asked       bool // a worker has come since Deserted last looked
	inUse       bool
	phase       Phase
}

// Phase says whether jobs may still come.
type Phase uint8

// The phases, in order.
const (
	Open     Phase = iota
	Draining       // workers are dismissed once the accepted jobs have ended
	Closed         // workers are dismissed at once
)

// worker is a call of Take that waits. Whoever takes it from the list either sends
// it a job or closes the channel, which tells it to look again.
type worker[J any] struct {
	job       chan J
	impatient bool
	place     *list.Element
}

// New returns a Pool whose jobs wait in the given lane of their sources. It calls
// onUse, with no lock held, at its first job or worker and at the first after Retire.
func New[S comparable, J any](lane fairqueue.Lane, c clock.Clock, onUse func()) *Pool[S, J] {
	p := &Pool[S, J]{lane: lane, onUse: onUse}
	p.turns.init(c, p)
	return p
}

// Lane returns the lane of the Pool's jobs.
func (p *Pool[S, J]) Lane() fairqueue.Lane { return p.lane }

// Pull asks a source for a user's next job or, if inOrder is set, for whichever
// is next by the source's own order. It returns the job's tenant, or "" if there was no job.
type Pull[S comparable, J any] func(source S, tenant, user string, inOrder bool) (J, string)

// Take returns the next job, and the turn that its tenant has used. An impatient worker,
// as in TryNext, gets ErrNoJob and does not wait, unless a tenant's limits are still being
// checked. After an error the worker holds nothing.
func (p *Pool[S, J]) Take(ctx context.Context, impatient bool, pull Pull[S, J]) (job J, _ Turn[S], _ error) {
	p.use(func() {
		p.asked = true
		p.looking++
	})
	for {
		pick, w, err := p.next(impatient, ctx.Err())
		if err != nil {
			return job, Turn[S]{}, err
		}
		if w != nil {
			if job, ok := p.wait(ctx, w); ok {
				return job, Turn[S]{}, nil
			}
			continue
		}
		pulled, tenant := pull(pick.source, pick.tenant, pick.user, pick.inOrder)
		if tenant != pick.tenant {
			pick.turn.Cancel()
		}
		if tenant != "" {
			p.mu.Lock()
			p.stopLookingLocked()
			p.mu.Unlock()
			return pulled, pick.turn, nil
		}
	}
}

// next gives a looking worker a source to try, a place to wait or a reason to leave.
func (p *Pool[S, J]) next(impatient bool, leave error) (pick[S], *worker[J], error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if leave == nil && p.overLocked() {
		leave = ErrDismissed
	}
	if leave == nil {
		if pick, ok := p.turns.pick(); ok {
			pick.turn.mu = &p.mu
			p.rouseLocked()
			return pick, nil, nil
		}
		if impatient && len(p.turns.suspended) == 0 {
			leave = ErrNoJob
		}
	}
	if leave != nil {
		p.stopLookingLocked()
		return pick[S]{}, nil, leave
	}
	p.looking--
	w := &worker[J]{job: make(chan J, 1), impatient: impatient}
	if w.place = p.waiting.PushBack(w); impatient {
		p.impatient++
	}
	return pick[S]{}, w, nil
}

// stopLookingLocked passes the search on, since the worker may have been the one
// that was roused for it.
func (p *Pool[S, J]) stopLookingLocked() {
	p.looking--
	p.rouseLocked()
}

// wait returns the job that a source sends. Without one, the worker is looking again.
func (p *Pool[S, J]) wait(ctx context.Context, w *worker[J]) (job J, ok bool) {
	select {
	case job, ok = <-w.job:
		return job, ok
	case <-ctx.Done():
	}
	p.mu.Lock()
	if w.place != nil {
		p.wakeLocked(w)
	}
	p.mu.Unlock()
	job, ok = <-w.job
	return job, ok
}

func (p *Pool[S, J]) unlistLocked(w *worker[J]) {
	p.waiting.Remove(w.place)
	if w.place = nil; w.impatient {
		p.impatient--
	}
}

func (p *Pool[S, J]) wakeLocked(w *worker[J]) {
	p.unlistLocked(w)
	p.looking++
	close(w.job)
}

// rouseLocked sends one waiting worker to look, if there may be something to find.
// That worker rouses the next in its turn.
func (p *Pool[S, J]) rouseLocked() {
	if first := p.waiting.Front(); first != nil && (p.overLocked() || p.turns.any()) {
		p.wakeLocked(first.Value.(*worker[J]))
	}
}

func (p *Pool[S, J]) overLocked() bool {
	return p.phase == Closed || p.phase == Draining && p.jobs == 0
}

// Free reports whether a worker is waiting or looking for a job.
func (p *Pool[S, J]) Free() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.looking > 0 || p.waiting.Len() > 0
}

// Claim takes the worker that has waited longest, who must be sent a job, or returns nil.
func (p *Pool[S, J]) Claim() chan<- J {
	p.mu.Lock()
	defer p.mu.Unlock()
	first := p.waiting.Front()
	if first == nil {
		return nil
	}
	w := first.Value.(*worker[J])
	p.unlistLocked(w)
	return w.job
}

// Wake gives a tenant another try. It implements gate.Place.
func (p *Pool[S, J]) Wake(tenant string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.turns.unpark(tenant)
	p.changedLocked()
}

// changedLocked follows whatever may have ended a tenant's suspension.
func (p *Pool[S, J]) changedLocked() {
	p.rouseLocked()
	for place := p.waiting.Front(); place != nil && len(p.turns.suspended) == 0 && p.impatient > 0; {
		w := place.Value.(*worker[J])
		if place = place.Next(); w.impatient {
			p.wakeLocked(w)
		}
	}
}

// Added counts a job that waits in a source, and reports whether a worker is waiting.
func (p *Pool[S, J]) Added(source S, tenant gate.Tenant, user string, tokens int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.turns.add(source, tenant, user, tokens)
	return p.waiting.Len() > 0
}

// Removed undoes Added, and reports whether the source has no more jobs.
func (p *Pool[S, J]) Removed(source S, tenant, user string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	wasSuspended := p.turns.suspended[tenant]
	empty := p.turns.remove(source, peruser.Key(tenant, user))
	if wasSuspended {
		p.changedLocked()
	}
	return empty
}

// Blocked says that a source had no job for a worker, and will hand one over or
// call Missed when it has. It reports whether the Pool now relies on that.
func (p *Pool[S, J]) Blocked(source S, tenant, user string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	setAside := p.turns.setAside(source, peruser.Key(tenant, user))
	p.changedLocked()
	return setAside
}

// Missed says that a source found no worker, and must be asked again.
func (p *Pool[S, J]) Missed(source S) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.turns.reopen(source)
	p.rouseLocked()
}

// Reweigh applies a change of a tenant's weight.
func (p *Pool[S, J]) Reweigh(tenant gate.Tenant) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.turns.reweigh(tenant)
}
