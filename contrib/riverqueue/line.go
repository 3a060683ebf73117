package riverqueue

import (
	"context"
	"math"
	"time"

	"github.com/llmsched/llmsched/fairqueue"
)

const (
	// minAhead jobs are kept available even when workers take none. Beyond that,
	// twice as many are kept as they took within the last paceWindow, which
	// covers River's default pause between fetches and lets the pace grow.
	minAhead   = 4
	paceWindow = 150 * time.Millisecond

	// lockedPause keeps rows that someone has locked from taking every turn.
	lockedPause = 250 * time.Millisecond
	// abandonAfter ends a turn whose worker never reported, at its estimate.
	abandonAfter = time.Hour
)

// line orders the jobs of one River queue. It holds only the first few jobs of
// each tenant, in a fair queue, and reads more as those are released.
type line struct {
	name     string
	order    *fairqueue.Queue[int64] // of job IDs
	backlogs map[string]*backlog     // by tenant
	stale    map[string]*backlog     // those to read before the next release
	toCheck  map[string]*backlog     // those to precheck
	turns    map[int64]turn          // released jobs, by ID
	taken    []time.Time             // when workers took jobs, within paceWindow
	alarms   alarms

	sweepDue bool
	swept    time.Time
}

type turn struct {
	hold  fairqueue.Hold[int64]
	began time.Time
}

func newLine(name string) (l *line, err error) {
	l = &line{
		name: name, backlogs: map[string]*backlog{}, stale: map[string]*backlog{}, toCheck: map[string]*backlog{}, turns: map[int64]turn{},
	}
	l.order, err = fairqueue.New(fairqueue.Config[int64]{
		Weight:    func(tenant string) float64 { return l.backlogs[tenant].weight },
		MaxQueued: math.MaxInt,
		MaxWait:   math.MaxInt64, // the database keeps bounds and deadlines
	})
	return l, err
}

func (l *line) apply(e event) {
	b := l.backlogs[e.Tenant]
	if b == nil {
		b = newBacklog(e.Tenant)
		l.backlogs[e.Tenant] = b
	}
	b.queued += e.Queued
	if e.Queued > 0 {
		b.more = true
	} else if e.Queued < 0 {
		if e.Tokens == nil { // it began to run, rather than expiring or being removed
			l.taken = append(l.taken, time.Now())
		} else if b.leased && e.JobID == b.blockedBy {
			l.block(b, 0, 0) // the next job may fit
			l.toCheck[b.tenant] = b
		}
		l.order.Remove(b.heads[e.JobID])
		delete(b.heads, e.JobID)
	}
	l.noteIfLow(b)
	if e.Tokens != nil {
		l.endTurn(e.JobID, *e.Tokens)
		l.noteGiveBack(e.WaitingFor)
	}
	if e.BlockedMS > 0 {
		l.block(b, time.Duration(e.BlockedMS)*time.Millisecond, e.JobID)
	}
}

func (l *line) endTurn(id, tokens int64) {
	l.turns[id].hold.Settle(tokens)
	delete(l.turns, id)
}

// block passes over a tenant for d, on account of a job, in place of any earlier block.
func (l *line) block(b *backlog, d time.Duration, job int64) {
	b.blockedUntil, b.blockedBy = time.Now().Add(d), job
	b.leased = d == lease || b.leased && d == handover
	l.park(b)
}

// park must follow each job that is added too: a park ends with the tenant's last job.
func (l *line) park(b *backlog) {
	if b.prechecked {
		l.order.Park(b.tenant, time.Until(b.blockedUntil))
	} else {
		l.order.Park(b.tenant, max(time.Until(b.blockedUntil), stepTimeout))
	}
}

// read brings the first jobs of each tenant up to date.
func (l *line) read(ctx context.Context, db session) error {
	for b := range l.alarms.due() {
		b.more = true
		l.noteIfLow(b)
	}
	return l.refill(ctx, db)
}

// serve tops up the jobs that are available to workers.
func (l *line) serve(ctx context.Context, db session) error {
	for len(l.taken) > 0 && time.Since(l.taken[0]) > paceWindow {
		l.taken = l.taken[1:]
	}
	if _, ok := l.order.Peek(); !ok {
		return nil
	}
	ahead := min(max(2*len(l.taken), minAhead), batchSize)
	available, err := db.available(ctx, l.name, ahead)
	if err != nil {
		return err
	}
	return l.release(ctx, db, ahead-available)
}

func (l *line) release(ctx context.Context, db session, room int) error {
	var ids []int64
	chosen := map[int64]*backlog{}
	for len(ids) < room {
		job, hold, ok := l.order.Pop()
		if !ok {
			break
		}
		id, b := job.Value, l.backlogs[job.Tenant]
		l.endTurn(id, -1) // it may have come back, in an event that is yet to be read
		l.turns[id], chosen[id] = turn{hold: hold, began: time.Now()}, b
		ids = append(ids, id)
		b.choose(id)
		l.noteIfLow(b)
		// A tenant that ran dry here would lose turns that are its due.
		if len(b.heads) <= 1 && b.more {
			if err := l.refill(ctx, db); err != nil {
				return err
			}
		}
	}
	if len(ids) == 0 {
		return nil
	}
	released, err := db.release(ctx, l.name, ids)
	for _, b := range chosen {
		clear(b.chosen)
	}
	for _, id := range released {
		delete(chosen, id)
	}
	for id, b := range chosen {
		l.turns[id].hold.Cancel()
		delete(l.turns, id)
		b.more = true
		l.noteIfLow(b)
		l.block(b, lockedPause, 0)
	}
	return err
}

func (l *line) reweigh(weights map[string]float64) {
	for tenant, b := range l.backlogs {
		if weight, ok := weights[tenant]; ok {
			b.weight, b.weighed = weight, true
			l.order.Reweigh(tenant)
		}
	}
}

// tidy forgets the tenants that have no job waiting.
func (l *line) tidy(ctx context.Context, db session) error {
	for id, t := range l.turns {
		if time.Since(t.began) > abandonAfter {
			l.endTurn(id, -1)
		}
	}
	var empty []string
	for tenant, b := range l.backlogs {
		if b.queued <= 0 && len(b.heads) == 0 {
			empty = append(empty, tenant)
			l.alarms.clear(b)
			delete(l.stale, tenant)
			delete(l.toCheck, tenant)
			delete(l.backlogs, tenant)
		}
	}
	if len(empty) == 0 {
		return nil
	}
	return db.forget(ctx, l.name, empty)
}
