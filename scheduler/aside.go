package scheduler

import (
	"context"
	"errors"

	"github.com/llmsched/llmsched/internal/route"
	"github.com/llmsched/llmsched/internal/tenant"
	"github.com/llmsched/llmsched/internal/timeline"
)

// A job steps aside when a limit refuses it but not its tenant's other work, as a user's
// rate limit or a run's budget does. It leaves its route's queue and sleeps.

// reasonToStepAside returns the refusal in err, if the job is to wait it out by itself
// while its tenant's other work goes on.
func (j *job) reasonToStepAside(err error, now timeline.Instant) *tenant.Refusal {
	no, ok := errors.AsType[*tenant.Refusal](err)
	if !ok || !no.Narrow() || !no.Temporary() {
		return nil
	}
	if j.IsBatch() || j.terms().waitForLimit && no.Reason == tenant.RateLimited && (no.RetryAfter < j.left(now) || no.Slots()) {
		return no
	}
	return nil
}

// stepAside makes a job that holds nothing sleep, until it may fit or its deadline comes.
func (j *job) stepAside(ctx context.Context, why *tenant.Refusal, now timeline.Instant) error {
	if err := j.join(ctx, now); err != nil {
		return err
	}
	j.prepareToWait(now)
	b := &backoff{job: j, why: tenantReasons[why.Reason], until: now.Add(why.RetryAfter)}
	j.changeTrouble(func(t *trouble) {
		if t.backoff = b; t.aside == nil {
			t.aside = new(tenant.Aside)
		}
	})
	e := endEvent(explain(why, j.tenant.Name(), j.route))
	if j.tenant.StepAside(j.troubles().aside, why, &b.alarm, b, j.entry.Deadline, now) {
		e.Kind = EventDelayed
		j.emit(ctx, e)
	}
	return j.reclaimIfWithdrawn()
}

// giveUpSeat undoes a batch job's turn.
func (j *job) giveUpSeat(seat *route.Seat, now timeline.Instant) {
	a := j.pending
	j.pending = nil
	seat.Cancel(now)
	a.turn.Cancel()
}
