package scheduler

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/llmsched/llmsched/internal/gate"
	"github.com/llmsched/llmsched/internal/route"
	"github.com/llmsched/llmsched/internal/tenant"
	"github.com/llmsched/llmsched/internal/timeline"
)

// This file is what can happen to a job while it waits.

// retryHint is the retry time for what may clear at any moment.
const retryHint = time.Second

// join counts the job among its tenant's waiting calls, unless there are too many.
func (j *job) join(ctx context.Context, now timeline.Instant) error {
	if j.joined {
		return nil
	}
	err := j.enforce(ctx, j.tenant.Join(&j.waiter, j), EventRefused)
	if err != nil && j.s.timer.Due(now) {
		j.s.timer.Drain() // the queue may be full of jobs that have expired
		err = j.tenant.Join(&j.waiter, j)
	}
	j.joined, j.listed = err == nil, true
	return err
}

func (j *job) leave(how tenant.Exit, now timeline.Instant) {
	if j.joined {
		j.joined = false
		j.tenant.LeaveLine(j.troubles().aside, how == tenant.Started, now)
		j.tenant.Leave(&j.waiter, how, now)
	}
}

// prepareToWait comes before the job joins a queue or sleeps.
func (j *job) prepareToWait(now timeline.Instant) {
	j.tenant.Queue(now)
	j.owner.mayWait()
}

// Tenant implements route.Waiter, as the next four do.
func (j *job) Tenant() gate.Tenant { return j.tenant }

func (j *job) Ask() route.Ask {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.ask()
}

func (j *job) Workers() route.Workers { return j.owner.workers() }

func (j *job) Decided(d route.Decision, now timeline.Instant) {
	switch {
	case d.Seat.Route() != nil:
		j.owner.resume(func(ctx context.Context, j *job) (*Permit, error) { return j.follow(ctx, d) })
	case d.Misplaced || d.Expired && j.reprieve(now):
		j.owner.resume(reroute(d.Expired))
	default:
		j.drop(j.refusalOf(&d, now))(false)
	}
}

func (j *job) Stranded(on *route.Route, pressed bool, now timeline.Instant) {
	c, _ := j.chooseRoute(pressed, now)
	if c.route != j.Ask().Route && (c.ready || !pressed) && on.Remove(&j.entry, now) {
		j.owner.resume(reroute(pressed))
	}
}

// Reweigh implements tenant.Call, as IsBatch does.
func (j *job) Reweigh() {
	if pool, ok := j.Workers().(*workerPool); ok {
		pool.Reweigh(j.tenant)
	}
	if r := j.entry.Route(); r != nil {
		now := j.s.timer.Now()
		r.Reweigh(j.tenant, now)
		r.Serve(now)
	}
}

// drop ends a job on a goroutine that is not its own, and returns the function
// that has its hooks run.
func (j *job) drop(err error) (deliver func(urgent bool)) {
	hooks := &deferredHooks{Context: j.ctx}
	j.fail(hooks, err)
	return func(urgent bool) { j.owner.deliver(hooks.run, urgent) }
}

// waitsOut reports whether a job that cannot use its seat should go back to its
// queue. A nil error means that the route was paused.
func (j *job) waitsOut(ctx context.Context, err error) bool {
	if refusal, ok := errors.AsType[*tenant.Refusal](err); ok {
		return j.IsBatch() && refusal.Temporary() && !refusal.Narrow()
	}
	workerLeft := j.Workers() != nil && ctx.Err() != nil && j.withdrawal() == nil
	return err == nil || workerLeft
}

// holdBack keeps the tenant's other batch jobs from having turns, if err is a refusal
// that they must wait out.
func (j *job) holdBack(ctx context.Context, err error) {
	no, ok := errors.AsType[*tenant.Refusal](err)
	if ok && no.Temporary() && !no.Narrow() && j.tenant.HoldBack(&j.waiter, no, j.s.timer.Now()) {
		e := endEvent(explain(err, j.tenant.Name(), j.route))
		e.Kind = EventDelayed
		j.emit(ctx, e)
	}
}

// putBack returns a batch job to its place with nothing held, and leaves in d what
// the route then decides.
func (j *job) putBack(d *route.Decision, seat *route.Seat, now timeline.Instant) {
	a := j.pending
	j.pending = nil
	a.hold.Abandon(j.ctx, false)
	*d = j.route.Enter(&j.entry, route.Again, seat, now)
	a.turn.Cancel()
}

// refusalOf returns the refusal of a job that its route has dropped.
func (j *job) refusalOf(d *route.Decision, now timeline.Instant) *Refusal {
	if d.Expired {
		return j.expiry(d.Obstacle, now)
	}
	return j.refusalBy(j.route, d.Obstacle)
}

// expiry returns the refusal of a job whose deadline has passed.
func (j *job) expiry(o route.Obstacle, now timeline.Instant) *Refusal {
	reason, retryAfter := j.heldBy(now)
	if reason == 0 {
		reason, retryAfter = routeReasons[o.Reason], o.Recheck
	}
	return j.expiryFor(reason, retryAfter)
}

func (j *job) expiryFor(reason Reason, retryAfter time.Duration) *Refusal {
	cause := reason.info().sentinel
	if j.deadlineKind == deadlineContext {
		cause = fmt.Errorf("%w; %w", cause, context.DeadlineExceeded)
	}
	return &Refusal{Tenant: j.tenant.Name(), Route: j.route.Name(), Reason: ReasonExpired, RetryAfter: max(retryAfter, retryHint), Cause: cause}
}

// heldBy says what of its tenant's own keeps the job waiting, if anything does.
func (j *job) heldBy(now timeline.Instant) (Reason, time.Duration) {
	if !j.IsBatch() {
		return 0, 0
	}
	reason, retryAfter := j.tenant.HeldBy(now)
	return tenantReasons[reason], retryAfter
}

// withdrawal says why a waiting job is to end. The zero value is none.
type withdrawal uint8

const (
	byContext withdrawal = iota + 1
	byCancel
	byClose
)

// withdraw ends those of the jobs that are waiting, and returns them. A job that
// is in the middle of a step ends when that step does.
func (s *Scheduler) withdraw(why withdrawal, jobs ...*job) []*job {
	now := s.timer.CatchUp()
	jobs = slices.DeleteFunc(jobs, func(j *job) bool { return !j.mark(why) })
	var routes []*route.Route
	var toCallers, toQueues []func(urgent bool) // a caller must not wait for OnDrop
	for _, j := range jobs {
		if r, ok := j.reclaim(now); ok && j.Workers() == nil {
			routes, toCallers = append(routes, r), append(toCallers, j.drop(j.withdrawal()))
		} else if ok {
			routes, toQueues = append(routes, r), append(toQueues, j.drop(j.withdrawal()))
		}
	}
	for _, r := range slices.Compact(routes) {
		r.Serve(now)
	}
	for _, deliver := range append(toCallers, toQueues...) {
		deliver(true)
	}
	return jobs
}

func (j *job) mark(why withdrawal) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.waiting || j.withdrawn != 0 {
		return false
	}
	j.withdrawn = why
	return true
}

// reclaim takes the job out of its queue or its backoff, if it is in one. It
// returns the route that must then be served.
func (j *job) reclaim(now timeline.Instant) (*route.Route, bool) {
	if r := j.entry.Route(); r != nil {
		return r, r.Remove(&j.entry, now)
	}
	b := j.backoff()
	return nil, b != nil && j.s.timer.Clear(&b.alarm)
}

// reclaimIfWithdrawn follows the start of a wait, since a withdrawal that came just
// before it found nothing to reclaim.
func (j *job) reclaimIfWithdrawn() error {
	err := j.withdrawal()
	if err == nil {
		return nil
	}
	now := j.s.timer.Now()
	r, ok := j.reclaim(now)
	if !ok {
		return nil
	}
	r.Serve(now)
	return err
}

// withdrawal returns the error of a job that has been withdrawn, or nil.
func (j *job) withdrawal() error {
	j.mu.Lock()
	why, r := j.withdrawn, j.route
	j.mu.Unlock()
	switch {
	case why == byContext:
		return j.ctx.Err()
	case why == byCancel:
		return &Refusal{Tenant: j.tenant.Name(), Route: r.Name(), Reason: ReasonCancelled}
	case why == byClose || j.s.isClosed():
		return &Refusal{Tenant: j.tenant.Name(), Route: r.Name(), Reason: ReasonClosed}
	}
	return nil
}

// interruption returns why a step should not go on, or nil.
func (j *job) interruption(ctx context.Context) error {
	if err := j.withdrawal(); err != nil {
		return err
	}
	return ctx.Err()
}

// stopWaiting counts an attempt, unless the job has been withdrawn.
func (j *job) stopWaiting() error {
	j.mu.Lock()
	free := j.withdrawn == 0 && !j.s.isClosed()
	if free {
		j.pending, j.waiting = nil, false
		j.attempts++
		j.permits++
	}
	j.mu.Unlock()
	if !free {
		return j.withdrawal()
	}
	return nil
}

// waitingJobs returns the tenants' waiting jobs that match, each tenant's oldest first.
func waitingJobs(match func(*job) bool, tenants ...*tenant.Tenant) (jobs []*job) {
	for _, t := range tenants {
		for _, call := range t.Waiters() {
			if j := call.(*job); match(j) {
				jobs = append(jobs, j)
			}
		}
	}
	return jobs
}
