package sim

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/llmsched/llmsched/scheduler"
)

// scheduled drives the real scheduler as a caller of Acquire would.
type scheduled struct {
	*Sim
	scheduler *scheduler.Scheduler
}

func newScheduled(s *Sim) (policy, error) {
	sched, err := scheduler.New(scheduler.Config{
		Clock:          &s.loop,
		Reserve:        s.cfg.Reserve,
		MaxQueuedTotal: math.MaxInt32 / 2,
		Plan: func(_ context.Context, tenant string) (scheduler.Plan, error) {
			return scheduler.Plan{Weight: s.cfg.Weights[tenant], MaxQueued: cmp.Or(s.cfg.MaxQueued, math.MaxInt32)}, nil
		},
		PlanTTL: 24 * time.Hour,
	})
	return scheduled{s, sched}, err
}

func (p scheduled) submit(j *job) {
	call := scheduler.Call{
		Tenant: j.Tenant, Model: j.Model, Route: p.route(j.Model),
		Input: j.Estimate, MaxOutput: j.MaxOutput, NoOutput: j.MaxOutput == 0,
		MaxWait: j.deadline - p.Now(),
	}
	if j.Batch {
		call.Priority = scheduler.Batch
	}
	p.scheduler.AcquireFunc(context.Background(), call, func(permit *scheduler.Permit, err error) {
		if err != nil {
			p.refused(j, err)
			return
		}
		p.send(j, func() { p.replied(j, permit) })
	})
}

func (p scheduled) refused(j *job, err error) {
	var refusal *scheduler.Refusal
	if !errors.As(err, &refusal) {
		p.fail(err)
		return
	}
	switch refusal.Reason {
	case scheduler.ReasonExpired, scheduler.ReasonProviderQuota, scheduler.ReasonRoutePaused:
		p.giveUp(j, Expired)
	case scheduler.ReasonTooLarge:
		p.giveUp(j, TooLarge)
	case scheduler.ReasonQueueFull:
		p.giveUp(j, QueueFull)
	default:
		p.giveUp(j, Refused)
	}
}

func (p scheduled) replied(j *job, permit *scheduler.Permit) {
	permit.Observe(j.reply.Status(), p.headerOf(j))
	var failure error
	if j.reply.Accepted {
		permit.Report(j.usage())
	} else {
		failure = &scheduler.Failure{Status: j.reply.Status()}
	}
	p.fail(permit.Done(failure))
	if p.conclude(j, j.Batch) {
		p.submit(j)
	}
}
