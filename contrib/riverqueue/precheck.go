package riverqueue

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/llmsched/llmsched/scheduler"
)

// The elected process asks its own scheduler about a tenant's first job before it
// releases any, so that a tenant which is blocked from the start costs no worker at all.

const (
	// screenWait is how long a step waits for answers. Later ones are read by later steps.
	screenWait = 10 * time.Millisecond
	// maxScreening bounds the answers that are awaited.
	maxScreening = 2 * maxRefill
	// sweepEvery spaces the screenings of all tenants that follow a worker's finding one
	// blocked: a shared budget or an operator may have stopped many at once.
	sweepEvery = 5 * time.Second
)

// verdict is the scheduler's answer. Its reason is zero if the job may go to a worker.
type verdict struct {
	blocked
	backlog *backlog
}

// screen asks about the tenants that the line has doubts of, and applies the answers that have come.
func (r *releaser) screen(ctx context.Context, l *line) error {
	asked := map[int64]*backlog{}
	for tenant, b := range l.doubted {
		if r.screening+len(asked) >= maxScreening || len(asked) == maxRefill {
			break
		}
		if delete(l.doubted, tenant); len(b.heads) > 0 {
			asked[slices.Min(slices.Collect(maps.Keys(b.heads)))] = b
		}
	}
	if len(asked) > 0 {
		claims, err := r.db.claims(ctx, slices.Collect(maps.Keys(asked)))
		if err != nil {
			return err
		}
		r.ask(l.name, asked, claims)
	}
	for len(r.verdicts) > 0 {
		r.screening--
		r.heed(<-r.verdicts)
	}
	return nil
}

func (r *releaser) ask(queue string, asked map[int64]*backlog, claims map[int64]*claim) {
	ids, done := slices.Sorted(maps.Keys(asked)), make(chan struct{})
	r.screening += len(ids)
	r.loaders.Go(func() {
		defer close(done)
		ctx, cancel := context.WithTimeout(r.term, stepTimeout)
		defer cancel()
		inParallel(len(ids), func(i int) {
			b := asked[ids[i]]
			v := verdict{blocked{lane: lane{queue, b.tenant}, job: ids[i]}, b}
			if c := claims[v.job]; c != nil {
				v.call = c.call(0)
				v.reason = lasting(r.scheduler.Check(ctx, v.call), &v.call)
			}
			r.verdicts <- v
		})
	})
	select {
	case <-done:
	case <-time.After(screenWait):
	}
}

func (r *releaser) heed(v verdict) {
	l, b := r.lines[v.queue], v.backlog
	if l == nil || l.backlogs[v.tenant] != b {
		return
	}
	first := !b.screened
	if b.screened = true; v.reason != 0 && r.watcher.add(&v.blocked) {
		l.block(b, lease, v.job)
	} else if first {
		l.park(b)
	}
}

// noteGiveBack follows a worker's giving a job back.
func (l *line) noteGiveBack(reason string) {
	if reason == scheduler.ReasonBudget.String() || reason == scheduler.ReasonTenantPaused.String() {
		l.sweepDue = true
	}
}

// doubt chooses the tenants to screen again: those whose lease nobody has renewed, and
// in a sweep all that are not blocked.
func (l *line) doubt() {
	sweep := l.sweepDue && time.Since(l.swept) >= sweepEvery
	if sweep {
		l.sweepDue, l.swept = false, time.Now()
	}
	for tenant, b := range l.backlogs {
		if left := time.Until(b.blockedUntil); b.leased && left < handover || sweep && left <= 0 {
			b.leased, l.doubted[tenant] = false, b
		}
	}
}
