package scheduler

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/llmsched/llmsched/internal/failure"
	"github.com/llmsched/llmsched/internal/rescue"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/internal/usage"
	"github.com/llmsched/llmsched/quota"
	"github.com/llmsched/llmsched/spendcap"
)

// verdict is the scheduler's reading of an attempt's error: its class, and what may be
// done about it. The zero value is a success.
type verdict struct {
	err      error
	failure  *Failure
	class    Class
	unsent   bool // it never reached the provider
	final    bool // it must neither be retried nor move
	notHere  bool // it may only move
	timedOut bool
	pooled   bool // other members could have had the call
	foreign  bool // it was sent on a tenant's own key, so it says nothing of the route
	stalled  bool // it was given up with no output
}

// judge runs the user's classifier.
func (p *Permit) judge(err error) verdict {
	observed := p.failure.Load()
	if err == nil && observed == nil {
		return verdict{}
	}
	_, marked := errors.AsType[finalError](err)
	v := verdict{err: err, final: err == nil || marked || p.parent.Err() != nil}
	if errors.Is(err, ErrPanic) {
		v.final = true
		return v
	}
	_, v.notHere = errors.AsType[failure.NotHere](err)
	own, ok := errors.AsType[*Failure](err)
	switch {
	case ok && own != nil:
		merged := *own
		if observed != nil {
			merged.RetryAfter = max(merged.RetryAfter, observed.RetryAfter)
		}
		v.failure, v.class = &merged, p.s.Classify(err)
	case err == nil:
		v.err, v.failure, v.class = observed, observed, p.s.Classify(observed)
	case observed != nil:
		v.failure, v.class = observed, p.s.Classify(fmt.Errorf("%w: %w", observed, err))
	case p.parent.Err() != nil:
		v.class = ClassCancelled // whatever error the cancellation caused
	case p.currentStatus().accepted() || p.usage.Total().Used:
		v.class = p.s.Classify(failure.AfterAnswer{Err: err})
	default:
		v.failure, v.class = p.failureIn(err), p.s.Classify(err)
	}
	v.unsent = v.failure == nil && failure.NeverConnected(err)
	v.timedOut = v.failure == nil && (errors.Is(err, context.DeadlineExceeded) || errors.Is(p.parent.Err(), context.DeadlineExceeded))
	return v
}

// failureIn returns the provider's refusal that an SDK's error describes, or nil.
func (p *Permit) failureIn(err error) (f *Failure) {
	rescue.Hook(func() {
		if reply, header, ok := failure.InError(err); ok {
			reply.RetryAfter = max(reply.RetryAfter, quota.Parse(header, p.s.cfg.Clock.Now()).RetryAfter)
			f = new(Failure(reply))
		}
	})
	return f
}

// blameStall makes a failure the provider's, whatever error the stall has caused.
func (v *verdict) blameStall(status permitStatus) {
	if status.stalled && v.err != nil && !errors.Is(v.err, ErrPanic) {
		*v = verdict{err: v.err, class: ClassOutage, final: v.final || status.output, notHere: true, timedOut: true, stalled: !status.output}
	}
}

// Classify says what kind of failure an error is, using Config.Classify.
func (s *Scheduler) Classify(err error) (class Class) {
	rescue.Hook(func() { class = s.cfg.Classify(err) })
	return class
}

func (v *verdict) reply() failure.Reply {
	if v.failure == nil {
		return failure.Reply{}
	}
	return failure.Reply(*v.failure)
}

func (v *verdict) kind() failure.Class { return v.reply().Refine(failure.Class(v.class), v.pooled) }

func (v *verdict) blame() failure.Blame {
	blame := failure.Success
	if v.err != nil {
		blame = v.kind().Blame(v.reply().Status)
	}
	if v.foreign && (blame == failure.Provider || blame == failure.Account) {
		return failure.Nobody
	}
	return blame
}

// observeFailure tells the route what an error says and Observe did not.
func (a *attempt) observeFailure(ctx context.Context, v *verdict, status *permitStatus, now timeline.Instant) {
	if v.err == nil {
		return
	}
	reply := v.reply()
	if status.http == 0 && (v.class == ClassRateLimit || reply.Status >= http.StatusBadRequest) {
		status.http = clampStatus(reply.Status)
	}
	if !v.foreign {
		a.job.s.announce(ctx, a.seat.ObserveFailure(failure.Class(v.class), reply, now))
	}
}

// result decides what an attempt is charged.
func (a *attempt) result(v *verdict, total *usage.Total, status permitStatus, now timeline.Instant) spendcap.Result {
	result := spendcap.Result{Wait: a.wait, Duration: now.Sub(a.started), Outcome: spendcap.Succeeded, Bill: total.Bill}
	rejected := !status.accepted() && v.failure != nil && v.failure.Status >= http.StatusBadRequest
	switch {
	case v.stalled:
		result.Usage, result.Estimated, result.Bill = a.job.estimate(), true, nil
	case total.Known:
		result.Usage, result.Estimated = total.Usage, total.Estimated && total.Usage != spendcap.Usage{}
	case !rejected && (status.accepted() || !v.unsent):
		result.Usage, result.Estimated = a.job.estimate(), true
	}
	switch {
	case v.err == nil:
	case rejected:
		result.Outcome = spendcap.Rejected
	case status.lapsed != nil || status.stalled:
		result.Outcome = spendcap.TimedOut
	case v.class == ClassCancelled:
		result.Outcome = spendcap.Cancelled
	default:
		result.Outcome = spendcap.Failed
	}
	return result
}
