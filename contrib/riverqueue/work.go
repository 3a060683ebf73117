package riverqueue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// A blocked tenant is passed over for its retry time, kept within these bounds.
// The upper one is how soon a change is noticed that no watcher looks for.
const minBlock, maxBlock = 500 * time.Millisecond, 15 * time.Second

// obstacle is why a job cannot start. Its reason is zero if nothing is known.
type obstacle struct {
	reason     scheduler.Reason
	retryAfter time.Duration
}

// Work is called by River. It runs your worker as scheduler.Do runs a function:
// under a permit, which Scheduler.PermitFrom finds in the worker's context, and
// again after a rate limit or an outage, within the same River attempt.
func (q *Queue) Work(ctx context.Context, job *rivertype.JobRow, work func(context.Context) error) error {
	c, err := readClaim(job.Metadata)
	if err != nil {
		return err
	}
	if c == nil {
		return work(ctx)
	}
	s := &jobRun{queue: q, job: job, claim: c, report: run{StartedUS: time.Now().UnixMicro()}}
	// River stores the report with the job's outcome, even after a panic. Setting
	// it fails only for a context that is not a worker's.
	defer func() { _ = river.MetadataSet(ctx, runKey, s.report) }()
	if s.left() <= 0 {
		return s.expire(ctx, 0)
	}
	if err := s.deferOwnRefusal(ctx); err != nil {
		return err
	}
	return s.run(ctx, work)
}

// jobRun is the state of one job while one worker has it.
type jobRun struct {
	queue    *Queue
	job      *rivertype.JobRow
	claim    *claim
	report   run
	started  bool
	permit   context.Context // of the worker's last run
	timedOut bool            // River's timeout ended that run
	workErr  error           // of the worker's last run
}

func (s *jobRun) left() time.Duration { return time.Until(time.UnixMilli(s.claim.DeadlineMS)) }

func (s *jobRun) run(ctx context.Context, work func(context.Context) error) error {
	callCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	waiter := s.queue.waiters.enter(s.claim.Tenant, cancel, func() obstacle { return s.look(callCtx) })
	defer waiter.leave()

	err := s.queue.config.Scheduler.Do(callCtx, s.claim.call(max(s.left(), 1)), func(ctx context.Context, p *scheduler.Permit) error {
		if !waiter.start() {
			p.Cancel()
			return context.Canceled
		}
		err := s.attempt(ctx, p, work)
		if err != nil {
			waiter.waitAgain()
		}
		return err
	})
	seen, evicted := waiter.leave()
	switch {
	case evicted && errors.Is(err, context.Canceled) && !s.stoppedItself():
		return s.giveBack(ctx, seen)
	case s.started:
		return s.afterRunning(ctx, err)
	default:
		return s.afterRefusal(ctx, err, seen)
	}
}

func (s *jobRun) look(ctx context.Context) obstacle {
	status, _ := s.queue.config.Scheduler.Tenant(ctx, s.claim.Tenant) // an error leaves out only the budgets
	return obstacle{status.WaitingFor, status.RetryAfter}
}

func (s *jobRun) attempt(ctx context.Context, p *scheduler.Permit, work func(context.Context) error) error {
	s.started, s.permit = true, ctx
	s.report.Tokens += s.claim.tokens() // stands if the worker panics or reports nothing
	s.workErr = work(context.WithValue(ctx, jobRunKey{}, s))
	_, rejected := errors.AsType[*scheduler.Failure](s.workErr)
	rejected = rejected || s.providerRefusal() != 0
	if usage, reported := p.Usage(); reported || rejected {
		s.report.Tokens += max(usage.Input+usage.CacheRead+usage.CacheWrite+usage.Output, 0) - s.claim.tokens()
	}
	if s.timedOut || errors.Is(s.workErr, &rivertype.JobSnoozeError{}) {
		return context.Canceled // no failure of the tenant's or the provider's, so no breaker must count it
	}
	if s.stoppedItself() {
		return scheduler.NoRetry(s.workErr)
	}
	return s.workErr
}

type jobRunKey struct{}

// ErrJobTimeout matches the error of a job that River's own timeout stopped while its
// permit still had time. The call is charged, and River retries the job.
var ErrJobTimeout = errors.New("riverqueue: River's timeout ended a call before Plan.Timeout did; raise river.Config.JobTimeout or the worker's Timeout")

// WorkEnd is called by River, with the context that its timeout applies to.
func (q *Queue) WorkEnd(ctx context.Context, _ *rivertype.JobRow, err error) error {
	s, ours := ctx.Value(jobRunKey{}).(*jobRun)
	if ours && err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) && s.permit.Err() == nil {
		s.timedOut, err = true, fmt.Errorf("%w: %w", ErrJobTimeout, err)
		q.config.OnError(ctx, fmt.Errorf("%w (job %d of kind %q)", ErrJobTimeout, s.job.ID, s.job.Kind))
	}
	return err
}

// providerRefusal returns what to wait for, if the worker met a rate limit or an empty account.
func (s *jobRun) providerRefusal() scheduler.Reason {
	if s.workErr == nil {
		return 0
	}
	switch s.queue.config.Scheduler.Classify(s.workErr) {
	case scheduler.ClassRateLimit:
		return scheduler.ReasonRoutePaused
	case scheduler.ClassBilling:
		return scheduler.ReasonOutOfCredit
	default:
		return 0
	}
}

// stoppedItself reports whether the worker snoozed or cancelled its job.
func (s *jobRun) stoppedItself() bool {
	return errors.Is(s.workErr, &rivertype.JobSnoozeError{}) || errors.Is(s.workErr, &rivertype.JobCancelError{})
}

func (s *jobRun) afterRunning(ctx context.Context, err error) error {
	if s.workErr == nil {
		// To fail the job for a bad report would repeat, and pay for, work that is done.
		if err != nil {
			s.queue.config.OnError(ctx, fmt.Errorf("riverqueue: a job of tenant %q succeeded, but: %w", s.claim.Tenant, err))
		}
		return nil
	}
	if s.stoppedItself() {
		return s.workErr
	}
	if reason := s.providerRefusal(); reason != 0 {
		return s.giveBack(ctx, obstacle{reason: reason})
	}
	return s.workErr
}

func (s *jobRun) afterRefusal(ctx context.Context, err error, seen obstacle) error {
	refusal, refused := errors.AsType[*scheduler.Refusal](err)
	switch {
	case errors.Is(err, scheduler.ErrInvalidCall), refused && isPermanent(refusal):
		return river.JobCancel(err)
	case s.left() <= 0:
		return s.expire(ctx, seen.reason)
	case refused && refusal.Reason != scheduler.ReasonClosed:
		return s.giveBack(ctx, obstacle{refusal.Reason, refusal.RetryAfter})
	default: // this replica is stopping
		return s.giveBack(ctx, obstacle{reason: scheduler.ReasonWorkers})
	}
}

// isPermanent reports whether the job itself is refused, so that keeping it would
// only hold up the tenant's others.
func isPermanent(r *scheduler.Refusal) bool {
	switch r.Reason {
	case scheduler.ReasonTooLarge, scheduler.ReasonUnpriced, scheduler.ReasonCancelled:
		return true
	default:
		budget, ok := errors.AsType[*spendcap.Refusal](r)
		return ok && r.Reason == scheduler.ReasonBudget && r.RetryAfter == 0 && budget.Spent < budget.Budget.Cap &&
			(budget.Budget.Period != spendcap.Lifetime || budget.Cost > budget.Budget.Cap) // credit can be topped up
	}
}

// giveBack uses no attempt. The trigger makes the job pending again, and the
// elected process passes over the tenant.
func (s *jobRun) giveBack(ctx context.Context, why obstacle) error {
	if err := s.deferOwnRefusal(ctx); err != nil {
		return err // other jobs have used the room that it saw
	}
	s.report.BlockedMS = min(max(why.retryAfter, minBlock), maxBlock).Milliseconds()
	if s.watch(ctx, why) {
		s.report.BlockedMS = handover.Milliseconds()
	}
	s.report.WaitingFor = cmp.Or(why.reason, scheduler.ReasonWorkers).String()
	return river.JobSnooze(0)
}

// watch reports whether this process's watcher will say when the job can start.
func (s *jobRun) watch(ctx context.Context, why obstacle) bool {
	if why.retryAfter > 0 && why.retryAfter <= handover {
		return false
	}
	b := &blocked{tenantQueue: tenantQueue{s.job.Queue, s.claim.Tenant}, job: s.job.ID, call: s.claim.call(0), reason: why.reason}
	if why.reason != scheduler.ReasonTenantLimit {
		return isChecked(why.reason) && s.queue.watcher.add(b)
	}
	plan, err := s.queue.config.Scheduler.Plan(ctx, b.tenant)
	b.until, b.limits = time.Now().Add(why.retryAfter), plan.Limits
	return err == nil && why.retryAfter > 0 && s.queue.watcher.add(b)
}

// expire falls back on what other workers saw, if this one saw no reason.
func (s *jobRun) expire(ctx context.Context, waitingFor scheduler.Reason) error {
	if waitingFor == 0 {
		backlog, _ := s.queue.backlog(ctx, s.claim.Tenant) // the job expires all the same
		waitingFor = cmp.Or(backlog.WaitingFor, scheduler.ReasonWorkers)
	}
	err := river.MetadataSet(ctx, expiredKey, waitingFor.String())
	return river.JobCancel(errors.Join(fmt.Errorf("%w: %v", scheduler.ErrExpired, waitingFor), err))
}
