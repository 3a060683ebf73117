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
	// precheckWait is how long a step waits for answers. Later ones are read by later steps.
	precheckWait = 10 * time.Millisecond
	// maxPrechecks bounds the answers that are awaited.
	maxPrechecks = 2 * maxRefill
	// sweepEvery spaces the checks of all tenants that follow a worker's finding one
	// blocked: a shared budget or an operator may have stopped many at once.
	sweepEvery = 5 * time.Second
)

// checkResult is the scheduler's answer. Its reason is zero if the job may go to a worker.
type checkResult struct {
	blocked
	backlog *backlog
}

// precheck asks about the tenants in line.toCheck, and applies the answers that have come.
func (r *releaser) precheck(ctx context.Context, l *line) error {
	asked := map[int64]*backlog{}
	for tenant, b := range l.toCheck {
		if r.prechecking+len(asked) >= maxPrechecks || len(asked) == maxRefill {
			break
		}
		if delete(l.toCheck, tenant); len(b.heads) > 0 {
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
	for len(r.checkResults) > 0 {
		r.prechecking--
		r.applyCheck(<-r.checkResults)
	}
	return nil
}

func (r *releaser) ask(queue string, asked map[int64]*backlog, claims map[int64]*claim) {
	ids, done := slices.Sorted(maps.Keys(asked)), make(chan struct{})
	r.prechecking += len(ids)
	r.loaders.Go(func() {
		defer close(done)
		ctx, cancel := context.WithTimeout(r.term, stepTimeout)
		defer cancel()
		inParallel(len(ids), func(i int) {
			b := asked[ids[i]]
			v := checkResult{blocked{tenantQueue: tenantQueue{queue, b.tenant}, job: ids[i]}, b}
			if c := claims[v.job]; c != nil {
				v.call = c.call(0)
				v.reason = blockingReason(r.scheduler.Check(ctx, v.call), &v.call)
			}
			r.checkResults <- v
		})
	})
	select {
	case <-done:
	case <-time.After(precheckWait):
	}
}

func (r *releaser) applyCheck(v checkResult) {
	l, b := r.lines[v.queue], v.backlog
	if l == nil || l.backlogs[v.tenant] != b {
		return
	}
	first := !b.prechecked
	if b.prechecked = true; v.reason != 0 && r.watcher.add(&v.blocked) {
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

// chooseRechecks chooses the tenants to check again: those whose lease nobody has renewed, and
// in a sweep all that are not blocked.
func (l *line) chooseRechecks() {
	sweep := l.sweepDue && time.Since(l.swept) >= sweepEvery
	if sweep {
		l.sweepDue, l.swept = false, time.Now()
	}
	for tenant, b := range l.backlogs {
		if left := time.Until(b.blockedUntil); b.leased && left < handover || sweep && left <= 0 {
			b.leased, l.toCheck[tenant] = false, b
		}
	}
}
