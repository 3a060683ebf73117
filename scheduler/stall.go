package scheduler

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/llmsched/llmsched/internal/route"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/internal/timer"
	"github.com/llmsched/llmsched/spendcap"
)

// ErrStalled is the cause of a permit's context when Route.StallTimeout has passed with
// no output. It matches context.DeadlineExceeded too.
var ErrStalled = fmt.Errorf("scheduler: the provider stopped sending output: %w", context.DeadlineExceeded)

// stallClock times an attempt's silence. Its permit's lock guards it.
type stallClock struct {
	timeout time.Duration
	alarm   timer.Alarm
	due     timeline.Instant // Never while it is stopped
	left    time.Duration    // while it is stopped
}

// watcher is a Permit with methods that users must not see. It implements progress.Watch.
type watcher Permit

// watch starts the clock of a permit that has yet to be shared.
func (p *Permit) watch(a *attempt, now timeline.Instant) {
	timeout := p.s.stallTimeout(p.route)
	if p.awaited = timeout > 0 || a.seat.IsProbe(); timeout > 0 {
		p.stall = &stallClock{timeout: timeout, due: now.Add(timeout)}
		p.s.timer.Set(&p.stall.alarm, p.stall.due, (*watcher)(p))
	}
}

// reported takes a report of usage for output, unless the transport is the judge of that.
func (p *Permit) reported(usage spendcap.Usage) {
	if p.awaited && usage != (spendcap.Usage{}) && !p.currentStatus().sent {
		(*watcher)(p).Output()
	}
}

// noteOutputLocked reports whether this is the first.
func (p *Permit) noteOutputLocked(now timeline.Instant) bool {
	if c := p.stall; c != nil {
		if c.left = c.timeout; c.due != timeline.Never {
			c.due = now.Add(c.timeout)
		}
	}
	first := !p.status.output && !p.status.stalled
	p.status.output = p.status.output || first
	return first
}

func (w *watcher) Output() {
	p := (*Permit)(w)
	now := p.catchUp()
	var news route.News
	p.mu.Lock()
	first := p.noteOutputLocked(now) && p.status.attempt != nil
	if first {
		news = p.status.attempt.seat.Output(now)
	}
	p.mu.Unlock()
	if first {
		p.route.Serve(now)
		p.s.announce(p.parent, news)
	}
}

func (w *watcher) Sending(stream, ownKey bool) {
	w.mu.Lock()
	if w.status.sent = true; ownKey && w.status.attempt != nil && !w.status.attempt.job.namesRoute() {
		w.status.foreign = true
	}
	w.mu.Unlock()
	w.Waiting(stream)
}

func (w *watcher) CanStall() bool { return w.stall != nil }

func (w *watcher) Waiting(waiting bool) {
	c := w.stall
	if c == nil {
		return
	}
	now := w.s.timer.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	switch running := c.due != timeline.Never; {
	case running && !waiting:
		c.due, c.left = timeline.Never, c.due.Sub(now)
	case waiting && !running && w.status.state == permitOpen:
		c.due = now.Add(c.left)
		w.s.timer.Set(&c.alarm, c.due, w)
	}
}

// Ring implements timer.Handler.
func (w *watcher) Ring(now timeline.Instant) {
	w.mu.Lock()
	if c := w.stall; w.status.state == permitOpen && c.due != timeline.Never {
		if w.status.stalled = now >= c.due; !w.status.stalled {
			w.s.timer.Set(&c.alarm, c.due, w)
		}
	}
	w.mu.Unlock()
	(*Permit)(w).endContext()
}

// explainStall adds ErrStalled to the error that a stall has caused.
func (p *Permit) explainStall(err error) error {
	if err == nil || p.stall == nil || !p.currentStatus().stalled || errors.Is(err, ErrStalled) {
		return err
	}
	return fmt.Errorf("%w (%w)", ErrStalled, err)
}

// abandoned is an attempt that stalled, and whose call has gone elsewhere. It is charged
// provisionally until it is known whether another attempt answers.
type abandoned struct {
	*attempt
	result spendcap.Result
}

func (a *attempt) abandon(ctx context.Context, result *spendcap.Result) {
	a.hold.Expire(ctx)
	a.job.changeTrouble(func(t *trouble) { t.abandoned = &abandoned{a, *result} })
}

// takeAbandoned follows the job's last attempt, and returns nil if none was abandoned.
func (j *job) takeAbandoned() (a *abandoned) {
	if j.troubles().abandoned != nil {
		j.changeTrouble(func(t *trouble) { a, t.abandoned = t.abandoned, nil })
	}
	return a
}

func (a *abandoned) settle(ctx context.Context, answered bool) error {
	if a == nil {
		return nil
	}
	if answered {
		a.result.Usage, a.result.Estimated = spendcap.Usage{}, false
	}
	cost, err := a.settleHold(ctx, &a.result)
	a.emitFinished(ctx, &a.result, cost, 0, &verdict{err: ErrStalled, class: ClassOutage}, false)
	return err
}

// settleAside is settle for a goroutine that must wait for neither a store nor a hook.
func (a *abandoned) settleAside(answered bool) {
	if a == nil {
		return
	}
	j, hooks := a.job, &deferredHooks{Context: a.parent}
	j.s.tenants.Detach(func() {
		_ = a.settle(hooks, answered) // a store's failure is reported through OnEvent
		j.s.tasks.Post(j.tenant.Name(), hooks.run)
	})
}
