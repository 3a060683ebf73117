package riverqueue

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/scheduler"
)

const (
	watchTick = 250 * time.Millisecond
	// watchBatch bounds the tenants that are looked at in a tick, and so the load on a store.
	watchBatch = 500
	checkers   = 64
	lookTime   = time.Second

	// A watched tenant is passed over for a lease, so that it does not depend on this
	// process staying alive.
	lease, renewAfter = 30 * time.Second, 20 * time.Second
	// handover is what is left of a lease that is given up, and how long a tenant is
	// passed over until its first lease.
	handover = 3 * time.Second
	// wake is the shortest block that an event can state.
	wake = time.Millisecond
)

// watcher keeps the tenants that this process has found blocked away from all workers,
// until its scheduler would let them start. It is not the elected process's work,
// since pauses and breakers are known only to the process that has them.
type watcher struct {
	looking sync.Mutex // held while jobs are looked at, in case Run is called twice

	mu      sync.Mutex
	running int // calls of Run
	places  map[tenantQueue]*list.Element
	order   list.List // of *blocked, the next to look at first
}

// tenantQueue is one tenant's jobs in one River queue.
type tenantQueue struct{ queue, tenant string }

// blocked is a job that cannot start. Only lookAgain changes it.
type blocked struct {
	tenantQueue
	job    int64
	call   scheduler.Call
	reason scheduler.Reason
	// A rate limit ends at until, or when the plan's limits change.
	until  time.Time
	limits admission.Limits

	renewed time.Time
}

// blockingReason returns the reason if err is a refusal by Scheduler.Check that a job is to wait out.
func blockingReason(err error, call *scheduler.Call) scheduler.Reason {
	if r, ok := errors.AsType[*scheduler.Refusal](err); ok && isChecked(r.Reason) && !isPermanent(r) && !isJobsOwn(r, call.Budgets) {
		return r.Reason
	}
	return 0
}

func isChecked(r scheduler.Reason) bool {
	return r == scheduler.ReasonTenantPaused || r == scheduler.ReasonBudget || r == scheduler.ReasonTenantBreaker
}

// add replaces the earlier job of the same tenant and queue. It reports false if this process is not in Run.
func (w *watcher) add(b *blocked) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.running == 0 {
		return false
	}
	if earlier := w.places[b.tenantQueue]; earlier != nil {
		w.order.Remove(earlier)
	}
	if w.places == nil {
		w.places = map[tenantQueue]*list.Element{}
	}
	w.places[b.tenantQueue] = w.order.PushFront(b)
	return true
}

func (w *watcher) remove(b *blocked) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if place := w.places[b.tenantQueue]; place != nil && place.Value == b {
		w.order.Remove(place)
		if delete(w.places, b.tenantQueue); len(w.places) == 0 {
			w.places = nil // a Go map never gives memory back
		}
	}
}

// first returns up to n jobs.
func (w *watcher) first(n int) (batch []*blocked) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for place := w.order.Front(); place != nil && len(batch) < n; place = place.Next() {
		batch = append(batch, place.Value.(*blocked))
	}
	return batch
}

func (w *watcher) sendBack(b *blocked) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if place := w.places[b.tenantQueue]; place != nil && place.Value == b {
		w.order.MoveToBack(place)
	}
}

// look asks about the first jobs. Each that is asked about has the whole of lookTime, and
// the rest stay first, or a slow store would cut off the same ones every time.
func (w *watcher) look(ctx context.Context, isFree func(context.Context, *blocked) bool) (batch []*blocked, free []bool) {
	batch = w.first(watchBatch)
	free = make([]bool, len(batch))
	start := time.Now()
	inParallel(len(batch), func(i int) {
		if time.Since(start) < lookTime {
			ctx, cancel := context.WithTimeout(ctx, lookTime)
			defer cancel()
			w.sendBack(batch[i])
			free[i] = isFree(ctx, batch[i])
		}
	})
	return batch, free
}

// startWatching returns what stops it.
func (q *Queue) startWatching(ctx context.Context) (stop func()) {
	count := func(delta int) {
		q.watcher.mu.Lock()
		defer q.watcher.mu.Unlock()
		q.watcher.running += delta
	}
	count(+1)
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() { q.watch(ctx) })
	return func() {
		count(-1)
		cancel()
		watching.Wait()
	}
}

// watch returns when ctx ends.
func (q *Queue) watch(ctx context.Context) {
	for sleep(ctx, watchTick) {
		if err := withTimeout(ctx, q.lookAgain); err != nil && ctx.Err() == nil {
			q.config.OnError(ctx, fmt.Errorf("riverqueue: watching blocked tenants: %w", err))
		}
	}
	q.watcher.looking.Lock()
	defer q.watcher.looking.Unlock()
	var notices []notice
	for _, b := range q.watcher.first(math.MaxInt) {
		q.watcher.remove(b)
		notices = append(notices, notice{b, handover})
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_, _ = q.notify(ctx, notices) // without it the leases just run out
}

// lookAgain wakes the tenants that can start, and renews the leases of the others.
func (q *Queue) lookAgain(ctx context.Context) error {
	q.watcher.looking.Lock()
	defer q.watcher.looking.Unlock()
	batch, free := q.watcher.look(ctx, func(ctx context.Context, b *blocked) bool { return b.isFree(ctx, q.config.Scheduler) })

	var notices []notice
	for i, b := range batch {
		if free[i] {
			notices = append(notices, notice{b, wake})
		} else if time.Since(b.renewed) >= renewAfter {
			notices = append(notices, notice{b, lease})
		}
	}
	blocks, err := q.notify(ctx, notices)
	for i, block := range blocks {
		switch block {
		case wake:
			q.watcher.remove(notices[i].blocked)
		case lease:
			notices[i].renewed = time.Now()
		}
	}
	return err
}

func (b *blocked) isFree(ctx context.Context, s *scheduler.Scheduler) bool {
	if b.reason == scheduler.ReasonTenantLimit {
		plan, err := s.Plan(ctx, b.tenant)
		return time.Now().After(b.until) || err == nil && plan.Limits != b.limits
	}
	err := s.Check(ctx, b.call)
	if reason := blockingReason(err, &b.call); reason != 0 && reason != b.reason {
		b.reason, b.renewed = reason, time.Time{}
	}
	// A check that could not be made changes nothing.
	return blockingReason(err, &b.call) == 0 && ctx.Err() == nil && !errors.Is(err, scheduler.ErrStore) && !errors.Is(err, scheduler.ErrNoPlan)
}

func inParallel(n int, do func(i int)) {
	var group errgroup.Group
	group.SetLimit(checkers)
	for i := range n {
		group.Go(func() error { do(i); return nil })
	}
	_ = group.Wait() // none fails
}

// notice asks the elected process to pass over a job's tenant for a time.
type notice struct {
	*blocked
	block time.Duration
}

// notify returns the block that it wrote for each notice. A job that has gone wakes its
// tenant. One that is still on its way back from a worker gets 0, since that worker's word
// would come later and override the notice.
func (q *Queue) notify(ctx context.Context, notices []notice) (blocks []time.Duration, err error) {
	if len(notices) == 0 {
		return nil, nil
	}
	var jobs, millis []int64
	var tenants, queues, reasons []string
	for _, n := range notices {
		jobs, millis = append(jobs, n.job), append(millis, n.block.Milliseconds())
		tenants, queues, reasons = append(tenants, n.tenant), append(queues, n.queue), append(reasons, n.reason.String())
	}
	err = q.config.Pool.QueryRow(ctx, q.db.sql(`
		WITH notice AS (
			SELECT tenant, queue, job, reason, place,
				CASE (SELECT state FROM {schema}.river_job WHERE id = job)
				WHEN 'pending' THEN ms WHEN 'available' THEN ms WHEN 'running' THEN 0 ELSE 1 END AS ms
			FROM unnest($1::text[], $2::text[], $3::bigint[], $4::bigint[], $5::text[])
				WITH ORDINALITY AS asked (tenant, queue, job, ms, reason, place)
		), written AS (
			INSERT INTO {schema}.llmsched_river_event (tenant, queue, queued, job_id, blocked_ms, waiting_for)
			SELECT tenant, queue, 0, job, ms, CASE ms WHEN 1 THEN $6 ELSE reason END FROM notice WHERE ms > 0
		)
		SELECT array_agg(ms ORDER BY place) FROM notice`),
		tenants, queues, jobs, millis, reasons, scheduler.ReasonWorkers.String()).Scan(&millis)
	if err != nil {
		return nil, err
	}
	for _, ms := range millis {
		blocks = append(blocks, time.Duration(ms)*time.Millisecond)
	}
	return blocks, nil
}
