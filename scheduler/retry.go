package scheduler

import (
	"context"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/llmsched/llmsched/internal/failure"
	"github.com/llmsched/llmsched/internal/route"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/internal/timer"
)

const (
	maxAttempts = 25
	// batchPatience stretches the backoff of calls that nobody is waiting for.
	batchPatience = 4
)

// retry is what follows a failed attempt. The zero value is nothing.
type retry struct {
	job       *job // that is to be retried
	elsewhere bool // on a later target
	hop       bool // on another member of its pool
	class     Class
	after     time.Duration
}

// planRetry decides whether there is to be another attempt.
func (a *attempt) planRetry(v *verdict, now timeline.Instant) retry {
	j, class := a.job, v.kind()
	if v.err == nil || v.final || j.s.isClosed() || v.stalled && j.troubles().abandoned != nil {
		return retry{}
	}
	if j.deadlineKind == deadlineElastic || v.stalled && j.deadlineKind == deadlineFixed {
		j.mu.Lock()
		j.entry.Deadline = j.entry.Deadline.Add(now.Sub(a.started))
		j.mu.Unlock()
	}
	curable := class.Retried() && !v.notHere
	if v.isMembersFault() {
		if j.hopFrom(a.seat.Route(), curable, now) {
			return retry{job: j, hop: true, class: v.class}
		}
		curable = !v.stalled && slices.ContainsFunc(j.troubles().failed, func(f route.Failed) bool { return f.Trust != route.Distrusted })
	}
	// A job that moves to and fro between routes begins its count anew on each.
	if int(j.permits-j.troubles().hops) >= j.s.cfg.Retry.Attempts*int(j.targetCount()) {
		return retry{}
	}
	if curable {
		if after, ok := a.pauseBeforeRetry(v, now); ok {
			return retry{job: j, class: v.class, after: after}
		}
	}
	if class.Moves() && j.target+1 < j.targetCount() && j.left(now) > 0 {
		return retry{job: j, elsewhere: true, class: v.class}
	}
	return retry{}
}

// isMembersFault reports whether another member of the job's pool might do better. A
// prompt that is too long for the model, rather than for a key's quota, is so on all.
func (v *verdict) isMembersFault() bool {
	status := v.reply().Status
	return v.pooled && v.kind().Moves() &&
		(v.class != ClassTooLarge || status == http.StatusTooManyRequests || status == http.StatusRequestEntityTooLarge)
}

// hopFrom notes a member's failure, and reports whether one that has not failed the job
// can take it. Each member gets one such try, with no pause and beyond Retry.Attempts.
func (j *job) hopFrom(member *route.Route, curable bool, now timeline.Instant) bool {
	before := j.troubles().failed
	others := slices.DeleteFunc(slices.Clone(before), func(f route.Failed) bool { return f.Route == member })
	trust := route.Doubted
	switch {
	case !curable:
		trust = route.Distrusted
	case len(others) < len(before) || int(j.attempts) >= j.s.cfg.Retry.Attempts:
		trust = route.Shunned
	}
	j.changeTrouble(func(t *trouble) { t.failed = slices.Concat(others, []route.Failed{{Route: member, Trust: trust}}) })
	left := j.left(now)
	p := new(j.ask()).Prospect(now)
	if !p.Fresh || p.Repels(left) || left <= 0 && !p.Ready || j.troubles().hops >= route.MaxMembers {
		return false
	}
	j.attempts--
	j.changeTrouble(func(t *trouble) {
		t.hops, j.entry.Deadline = t.hops+1, max(j.entry.Deadline, now.Add(time.Millisecond))
	})
	return true
}

// pauseBeforeRetry returns the pause before another attempt on the same route, or
// false if there is to be none.
func (a *attempt) pauseBeforeRetry(v *verdict, now timeline.Instant) (time.Duration, bool) {
	j, policy := a.job, a.job.s.cfg.Retry
	if int(j.attempts) >= policy.Attempts {
		return 0, false
	}
	if j.IsBatch() {
		policy.Backoff *= batchPatience
	}
	asked := v.reply().RetryAfter
	after := max(j.s.jitter.backoff(policy.Backoff, int(j.attempts)), asked)
	switch {
	case after >= j.left(now):
		return 0, false
	case v.class == ClassOutage:
		// Rate limits need no budget: the throttle paces their retries.
		return after, a.seat.TakeRetry(now)
	case j.IsBatch() && asked > 0 && a.seat.Paused(now):
		// The route is paused for as long, and in the queue the job keeps its turn.
		return 0, true
	}
	return after, true
}

// begin is the step that makes a job wait for its next attempt.
func (r retry) begin(ctx context.Context, j *job) (*Permit, error) {
	j.emit(ctx, Event{Kind: EventRetrying, Class: r.class, RetryAfter: r.after})
	now := j.s.timer.Now()
	j.mu.Lock()
	j.since, j.waiting, j.overruled = now, true, false
	if r.elsewhere {
		j.spent = j.target + 1
	}
	j.mu.Unlock()
	j.joined, j.listed = true, true
	j.tenant.Rejoin(&j.waiter, j)
	if r.after == 0 {
		return j.try(ctx, false, now)
	}
	j.prepareToWait(now)
	b := &backoff{job: j, why: ReasonBackoff, until: now.Add(r.after)}
	j.setBackoff(b)
	j.s.timer.Set(&b.alarm, b.until, b)
	return nil, j.reclaimIfWithdrawn()
}

// backoff is a job's sleep before its next attempt, or while it has stepped aside.
type backoff struct {
	job   *job
	why   Reason
	until timeline.Instant
	alarm timer.Alarm
}

func (j *job) backoff() *backoff {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.troubles().backoff
}

func (j *job) setBackoff(b *backoff) { j.changeTrouble(func(t *trouble) { t.backoff = b }) }

// Ring implements timer.Handler.
func (b *backoff) Ring(timeline.Instant) {
	b.job.setBackoff(nil)
	b.job.owner.resume(func(ctx context.Context, j *job) (*Permit, error) {
		now := j.s.timer.Now()
		if j.left(now) <= 0 {
			if err := j.enforce(ctx, j.expiryFor(b.why, b.until.Sub(now)), EventRefused); err != nil {
				return nil, err
			}
		}
		return j.try(ctx, false, now)
	})
}

// jitter spreads retries out.
type jitter struct {
	mu     sync.Mutex
	random *rand.Rand
}

func (r *jitter) backoff(base time.Duration, failed int) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return failure.Backoff(r.random, base, failed)
}
