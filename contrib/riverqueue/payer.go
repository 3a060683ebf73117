package riverqueue

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/riverqueue/river"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// payer is the part of a claim that says who pays, beyond the tenant.
type payer struct {
	User    string            `json:"user,omitempty"`
	Budgets []spendcap.Budget `json:"budgets,omitempty"`
	OwnKey  bool              `json:"own_key,omitempty"`
}

// budgetsVersion marks a claim with budgets, which a release that knows nothing of them
// must refuse rather than run uncapped.
const budgetsVersion = 2

func (c *claim) isKnown() bool {
	return c.Version <= claimVersion || c.Version == budgetsVersion && len(c.Budgets) > 0
}

func (c *claim) setPayer(call *scheduler.Call) {
	if c.payer = (payer{call.User, call.Budgets, call.OwnKey}); len(call.Budgets) > 0 {
		c.Version = budgetsVersion
	}
}

// deferOwnRefusal puts off or cancels a job that its user's limit or its own budget refuses,
// since to give it back would hold up its whole tenant. Otherwise it returns nil.
func (s *jobRun) deferOwnRefusal(ctx context.Context) error {
	if s.claim.User == "" && len(s.claim.Budgets) == 0 {
		return nil
	}
	refusal, refused := errors.AsType[*scheduler.Refusal](s.queue.config.Scheduler.Check(ctx, s.claim.call(0)))
	switch {
	case !refused || !isJobsOwn(refusal, s.claim.Budgets):
		return nil
	case refusal.RetryAfter == 0:
		return river.JobCancel(refusal)
	case refusal.RetryAfter >= s.left():
		return s.expire(ctx, refusal.Reason)
	}
	// A long line behind one limit would otherwise keep the workers busy asking.
	waited := time.Since(s.job.CreatedAt)
	return river.JobSnooze(max(refusal.RetryAfter, min(waited/4, maxBlock), minBlock))
}

// isJobsOwn reports whether a refusal is by the job's user's limit, or by one of its budgets.
func isJobsOwn(r *scheduler.Refusal, budgets []spendcap.Budget) bool {
	if limit, ok := errors.AsType[*admission.Refusal](r); ok {
		return limit.User != ""
	}
	no, ok := errors.AsType[*spendcap.Refusal](r)
	return ok && no.Budget.Private && slices.ContainsFunc(budgets, func(b spendcap.Budget) bool { return b.Shared == no.Budget.Shared })
}
