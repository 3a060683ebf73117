package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/llmsched/llmsched/internal/route"
	"github.com/llmsched/llmsched/internal/tenant"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/spendcap"
)

// This file is one call's way, in order: submit, try, queue, takeTurn, start, finish.
//
// An attempt needs a hold from its tenant (breaker, rate limits, budgets) and a seat
// from its route (breaker, quota, slot). An interactive call takes the hold first,
// so that its refusal is immediate. A batch call takes it when its turn has come,
// so that it holds nothing while it waits.
//
// Each step returns a permit, an error or neither. Neither means that the job is
// waiting, and belongs to whoever takes it out of its queue.

// Do runs fn under a permit, and ends the permit with fn's error. Rate limits
// and outages are retried inside the deadline, and then the call's fallbacks are
// tried. fn is given the permit's context, and should call Observe and Report.
//
// Do returns fn's last error; if a further attempt was refused, the error holds
// that *Refusal too. If fn panics, the call is charged and the panic goes on.
func (s *Scheduler) Do(ctx context.Context, call Call, fn func(context.Context, *Permit) error) error {
	if fn == nil {
		return errors.New("scheduler: the function given to Do is nil")
	}
	c := s.newCaller(ctx)
	p, err := c.await(c.submit(ctx, &call))
	for err == nil {
		next, failed := p.run(func() error { return fn(p.Context(), p) })
		if next.job == nil {
			return failed
		}
		c.advance(ctx, next.begin)
		if p, err = c.await(nil, nil); err != nil {
			return fmt.Errorf("%w; not retried: %w", failed, err)
		}
	}
	return err
}

// Acquire waits until the call may start, and returns the permit for one
// attempt. An error means that the caller holds nothing: it is a *Refusal, the
// context's error, or one that matches ErrInvalidCall.
func (s *Scheduler) Acquire(ctx context.Context, call Call) (*Permit, error) {
	c := s.newCaller(ctx)
	return c.await(c.submit(ctx, &call))
}

// submit accepts a call and begins its first attempt. After an error the job has ended.
func (j *job) submit(ctx context.Context, call *Call) (p *Permit, err error) {
	s := j.s
	if err := cmp.Or(call.Validate(), ctx.Err()); err != nil {
		return nil, err
	}
	j.describe(call)
	j.watch(ctx, call)
	now := s.timer.CatchUp()
	s.sweeper.noteActivity(now)
	if j.tenant, err = s.tenants.Begin(call.Tenant, now); err != nil {
		err = explain(err, call.Tenant, nil)
		e := endEvent(err)
		e.Tenant, e.User, e.Model, e.Priority = call.Tenant, call.User, call.Model, call.Priority
		if e.Last = true; j.watched() != nil {
			j.watched().report(ctx, e)
		}
		return nil, err
	}
	j.since, j.waiting = now, true
	j.owner.accepted()

	if now, err = j.screen(ctx, now); err == nil {
		j.setDeadline(ctx, call.MaxWait, now)
		p, err = j.try(j.ctx, false, now)
	}
	if err != nil {
		defer j.end()
		err = j.giveUp(ctx, err)
	} else if p == nil && j.entry.Route() != nil {
		j.emit(ctx, Event{Kind: EventQueued})
	}
	return p, err
}

// screen refuses what is not worth a place in a queue. It returns the time, since a
// plan or a store may have taken some.
func (j *job) screen(ctx context.Context, now timeline.Instant) (timeline.Instant, error) {
	waited, err := j.tenant.AwaitPlan(ctx, now)
	if err = j.enforce(ctx, err, EventRefused); err == nil && j.IsBatch() {
		claim := j.claim(now)
		waited, err = true, j.enforce(ctx, j.tenant.Check(ctx, &claim), EventRefused)
	}
	if waited {
		now = j.s.timer.Now()
	}
	if err == nil && (j.IsBatch() || j.s.tenants.HasStore()) {
		err = j.join(ctx, now) // it is sure to wait, for its turn or for the store
	}
	return now, err
}

// try chooses a route, and starts the job at once or queues it there.
func (j *job) try(ctx context.Context, pressed bool, now timeline.Instant) (*Permit, error) {
	if err := j.steer(ctx, pressed, now); err != nil {
		return nil, err
	}
	if j.waitsForTurn() {
		return j.queue(ctx, now)
	}
	a := j.prepare()
	err := j.admit(ctx, a, now)
	if j.s.tenants.HasStore() || j.s.hasListener() {
		now = j.s.timer.Now() // a store or a hook may have taken time
	}
	if err != nil {
		if why := j.reasonToStepAside(err, now); why != nil {
			err = j.stepAside(ctx, why, now)
		}
		return nil, err
	}
	j.tenant.LeaveLine(j.troubles().aside, true, now)
	ask := j.ask()
	if ask.Admit(&a.seat, now) {
		j.seated(ctx, &a.seat, now)
		return j.start(ctx, a, now)
	}
	if o := ask.Prospect(now).Obstacle; !j.entry.Movable && j.isDefeatedBy(o, j.left(now)) {
		return nil, j.refusalBy(j.route, o)
	}
	return j.queue(ctx, now)
}

// admit takes the tenant's hold.
func (j *job) admit(ctx context.Context, a *attempt, now timeline.Instant) error {
	claim := j.claim(now)
	a.pooled = claim.Targets != nil
	return j.enforce(ctx, j.tenant.Admit(ctx, &claim, &a.hold), j.wouldHave())
}

// queue puts the job in its route's fair queue. A retry goes ahead of its tenant's other jobs.
func (j *job) queue(ctx context.Context, now timeline.Instant) (*Permit, error) {
	if j.left(now) <= 0 {
		if err := j.enforce(ctx, j.expiry(new(j.ask()).WaitingFor(j.Workers(), now), now), EventRefused); err != nil {
			return nil, err
		}
	}
	if err := j.join(ctx, now); err != nil {
		return nil, err
	}
	place := route.Last
	if j.permits > 0 {
		place = route.First
	}
	j.prepareToWait(now)
	return j.follow(ctx, j.route.Enter(&j.entry, place, nil, now))
}

// follow acts on the route's decision, if there is one yet.
func (j *job) follow(ctx context.Context, d route.Decision) (*Permit, error) {
	for d.Entry != nil {
		if d.Seat.Route() == nil {
			return nil, j.refusalOf(&d, j.s.timer.Now())
		}
		if p, err := j.takeTurn(ctx, &d); p != nil || err != nil {
			return p, err
		}
	}
	return nil, j.reclaimIfWithdrawn()
}

// Granted takes a batch job's hold on the goroutine that serves its route, so that
// jobs are checked in the order of their turns. That goroutine must not wait for a
// store, so with one this is left to takeTurn. It implements route.Waiter.
func (j *job) Granted(now timeline.Instant) {
	if !j.s.tenants.HasStore() {
		a := j.prepare()
		j.checkTurn(a.deferHooks(), a, now)
	}
}

// checkTurn takes a batch job's hold. If the tenant's own limits refuse it for now,
// the tenant is held back and the others go on.
func (j *job) checkTurn(ctx context.Context, a *attempt, now timeline.Instant) {
	a.checked, a.refused = true, j.admit(ctx, a, now)
	j.holdBack(a.deferHooks(), a.refused)
}

// takeTurn goes on with a job that has been given a seat. If the job goes back to
// its queue, d is replaced by what the route then decides.
func (j *job) takeTurn(ctx context.Context, d *route.Decision) (*Permit, error) {
	a, now, gate, seat, tokens := j.prepare(), j.s.timer.Now(), d.Gate, d.Seat, j.entry.Tokens()
	j.seated(ctx, &seat, now)
	err := j.interruption(ctx)
	if err == nil && j.IsBatch() {
		if !a.checked {
			j.checkTurn(ctx, a, now)
			now = j.s.timer.Now()
		}
		// A store takes time, in which the job, its tenant or its route may have been stopped.
		err = cmp.Or(j.interruption(ctx), a.refused)
	}
	if err == nil && j.IsBatch() {
		err = j.enforce(ctx, j.tenant.CheckPaused(), EventDelayed)
		j.holdBack(a.deferHooks(), err)
	}
	passed := err == nil && (!j.IsBatch() || seat.Confirm(now))
	back := !passed && j.waitsOut(ctx, err)
	if back {
		j.putBack(d, &seat, now) // before the gate is left, so that it keeps its place
	}
	gate.Leave(j.tenant.Name(), tokens, passed)
	if a.hooks.run(); back {
		return nil, nil
	}
	if why := j.reasonToStepAside(err, now); why != nil {
		j.giveUpSeat(&seat, now)
		*d = route.Decision{}
		err = j.stepAside(ctx, why, now)
		seat.Route().Serve(now)
		return nil, err
	}
	if a.seat = seat; err != nil {
		return nil, err
	}
	return j.start(ctx, a, now)
}

// start turns a hold and a seat into a permit.
func (j *job) start(ctx context.Context, a *attempt, now timeline.Instant) (*Permit, error) {
	if err := j.stopWaiting(); err != nil {
		return nil, err
	}
	j.leave(tenant.Started, now)
	a.started, a.wait, a.model, a.number = now, now.Sub(j.since), cmp.Or(a.seat.Model(), j.model), int(j.permits)
	member := a.seat.Route()
	if a.pooled || member.Pool() != nil {
		a.hold.Choose(spendcap.Target{Model: a.model, Route: member.Name()})
	}
	a.startTrace()
	p := &Permit{
		s: j.s, tenant: j.tenant, route: member, parent: a.parent, model: a.model, number: j.permits,
		ends: now.Add(j.tenant.Plan().Lease()), status: permitStatus{attempt: a},
	}
	p.watch(a, now)
	j.tenant.StartLease(&a.lease, (*lessee)(p), p.ends)
	a.emit(ctx, Event{Kind: EventStarted, Wait: a.wait})
	return p, nil
}

// run calls fn with a permit and ends the permit, whatever fn does. A panic goes
// on up the stack once the call has been charged.
func (p *Permit) run(fn func() error) (next retry, err error) {
	err = ErrPanic
	// The store's error is not the call's: it is reported through OnEvent, and
	// the charge is written later.
	defer func() {
		var settleErr error
		next, settleErr = p.finish(err, true)
		if err == nil && errors.Is(settleErr, ErrInvalidUsage) {
			err = settleErr
		}
	}()
	return next, p.explainStall(fn())
}

// Done ends a call that was sent. Pass the call's error, or nil. The reported usage
// replaces the estimate in all rate limits and budgets. A call that the provider
// refused, or that could not connect, costs 0 unless usage was reported.
//
// A nil result means that the charge is stored. If the store fails, the charge is kept
// in memory and written when the store is back. Only the first call of Done or Cancel
// has any effect.
func (p *Permit) Done(err error) error {
	_, err = p.finish(err, false)
	return err
}

// finish ends an attempt that was sent. The job ends with it, unless mayRetry is
// set and a retry is due, which the caller must then begin.
func (p *Permit) finish(callErr error, mayRetry bool) (next retry, err error) {
	v := p.judge(callErr)
	now := p.catchUp()
	was := p.close(mayRetry && callErr == nil)
	if was.state == permitOver {
		return next, was.err
	}
	a, total := was.attempt, p.usage.Close(was.attempt.job.entry.Output)
	v.blameStall(was)
	v.pooled, v.foreign = a.seat.Route() != a.job.route, was.foreign
	result := a.result(&v, &total, was, now)
	hooks := a.deferHooks()
	if was.state == permitOpen {
		if p.s.cfg.TurnCost != nil {
			a.turnSettler(result)(hooks, now)
			now = p.s.timer.Now()
		}
		a.observeFailure(hooks, &v, &was, now)
		if mayRetry {
			next = a.planRetry(&v, now)
		}
		a.vacate(hooks, &v, &result, next.job != nil && !next.elsewhere && !next.hop, now)
	}

	if v.stalled && next.job != nil {
		a.emit(hooks, Event{Kind: EventTimedOut, Wait: result.Wait, Duration: result.Duration})
		a.endHold(was, now, func() { a.abandon(hooks, &result) })
		a.conclude(was, false, now)
		return next, nil
	}

	var cost spendcap.Money
	a.endHold(was, now, func() { cost, err = a.settleHold(hooks, &result) })
	if next.job == nil && was.state == permitOpen {
		err = cmp.Or(a.job.takeAbandoned().settle(hooks, v.err == nil || was.output), err)
	}
	if err != nil || total.Err != nil {
		err = p.noteError(errors.Join(total.Err, err))
	}
	if total.Doubt != nil {
		a.emit(hooks, Event{Kind: EventUsageRejected, Err: total.Doubt})
	}
	a.emitFinished(hooks, &result, cost, was.http, &v, next.job == nil && was.state == permitOpen)
	a.conclude(was, next.job == nil, now)
	return next, err
}

// vacate ends the lease and settles the seat, the worker's turn and the breakers.
func (a *attempt) vacate(ctx context.Context, v *verdict, result *spendcap.Result, repeating bool, now timeline.Instant) {
	t, tokens := a.job.tenant, a.seat.Tokens(result.Usage)
	t.EndLease(&a.lease)
	if a.job.s.cfg.TurnCost == nil {
		a.turn.Settle(tokens)
	}
	repeated := a.job.shed
	a.job.shed = repeating && (repeated || a.seat.Shed())
	blame, news := a.seat.Settle(&route.Ending{
		Usage: result.Usage, Estimated: result.Estimated, Unsent: v.unsent,
		Class: v.kind(), Blame: v.blame(), TimedOut: v.timedOut, Duration: result.Duration, Repeating: repeating, Repeated: repeated,
	}, now)
	t.Judge(ctx, &a.hold, blame, tokens, now)
	a.job.s.announce(ctx, news)
}

// endHold ends the tenant's hold through end, and hands on the seat. The tenant's
// next job should find the hold gone, but nobody else should wait for its store.
func (a *attempt) endHold(was permitStatus, now timeline.Instant, end func()) {
	if was.state == permitLapsed {
		<-was.lapsed
	} else if a.job.s.tenants.HasStore() {
		a.seat.Route().Serve(now)
	}
	end()
	a.seat.Route().Serve(now)
}

// conclude runs the hooks that the end of a permit has called for.
func (a *attempt) conclude(was permitStatus, lastAttempt bool, now timeline.Instant) {
	j := a.job
	if was.state == permitLapsed {
		// The job ended with its lease. What was reported then must come first.
		j.s.tasks.Add(j.tenant.Name(), a.hooks.run)
		j.s.tasks.RunHere(j.tenant.Name())
		return
	}
	if lastAttempt {
		defer j.recycle()
		defer j.endAt(now)
	}
	a.hooks.run()
}

// setDeadline fixes when the job must have started.
func (j *job) setDeadline(ctx context.Context, maxWait time.Duration, now timeline.Instant) {
	if maxWait == 0 && j.IsBatch() {
		maxWait = j.tenant.Plan().BatchWait()
	} else if maxWait == 0 {
		maxWait, j.deadlineKind = interactiveWait, deadlineElastic
	}
	j.entry.Deadline = now.Add(maxWait)
	if j.Workers() != nil {
		return // a queued job outlives the request that brought it
	}
	if wall, ok := ctx.Deadline(); ok && now.Add(time.Until(wall)) < j.entry.Deadline {
		j.entry.Deadline, j.deadlineKind = now.Add(time.Until(wall)), deadlineContext
	}
}
