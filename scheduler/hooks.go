package scheduler

import (
	"cmp"
	"context"

	"github.com/llmsched/llmsched/breaker"
	"github.com/llmsched/llmsched/internal/rescue"
	"github.com/llmsched/llmsched/internal/route"
	"github.com/llmsched/llmsched/spendcap"
)

// deferredHooks is a context that collects the hooks of a step, so that they can
// run once the step is over, or on another goroutine.
type deferredHooks struct {
	context.Context
	hooks []func()
}

func (d *deferredHooks) run() {
	for _, hook := range d.hooks {
		rescue.Hook(hook)
	}
	d.hooks = nil
}

type deferredKey struct{}

// throughout returns a context under which all hooks are deferred, those of a store's
// failure and of derived contexts too. It suits a step that stays on one goroutine.
func (d *deferredHooks) throughout() context.Context {
	return context.WithValue(d.Context, deferredKey{}, d)
}

func deferring(ctx context.Context) (*deferredHooks, bool) {
	d, ok := ctx.(*deferredHooks)
	if !ok {
		d, ok = ctx.Value(deferredKey{}).(*deferredHooks)
	}
	return d, ok
}

// tell runs a user's hook, now unless ctx defers it.
func tell(ctx context.Context, hook func()) {
	if d, ok := deferring(ctx); ok {
		d.hooks = append(d.hooks, hook)
	} else {
		rescue.Hook(hook)
	}
}

// plain returns the context that a hook is to see.
func plain(ctx context.Context) context.Context {
	if d, ok := deferring(ctx); ok {
		return d.Context
	}
	return ctx
}

// emit reports an event that is about no one call.
func (s *Scheduler) emit(ctx context.Context, e Event) {
	if s.hasListener() {
		s.emitWith(ctx, plain(ctx), e)
	}
}

// emitWith is apart so that an event nobody hears never reaches the heap.
//
//go:noinline
func (s *Scheduler) emitWith(via, shown context.Context, e Event) {
	e.Time = s.cfg.Clock.Now()
	if s.cfg.OnEvent != nil {
		tell(via, func() { s.cfg.OnEvent(shown, e) })
	}
	if s.cfg.Tracer != nil {
		tell(via, func() { s.cfg.Tracer.Event(shown, e) })
	}
}

// emit reports an event about the call, with the call's context.
func (j *job) emit(via context.Context, e Event) {
	if w := j.watched(); w != nil {
		w.report(via, j.named(e))
	}
}

func (j *job) named(e Event) Event {
	j.mu.Lock()
	e.Tenant, e.Model, e.Attempt = j.tenant.Name(), cmp.Or(e.Model, j.model), cmp.Or(e.Attempt, int(j.permits))
	e.Route, e.User = cmp.Or(e.Route, j.route.Name()), j.User()
	j.mu.Unlock()
	e.Priority, e.Estimate = j.priority(), j.estimate()
	return e
}

// emit reports an event about an attempt that has a seat.
func (a *attempt) emit(via context.Context, e Event) {
	if a.job.watched() != nil {
		a.job.emit(via, a.named(e))
	}
}

func (a *attempt) named(e Event) Event {
	r := a.seat.Route()
	e.Route, e.Pool, e.Model, e.Attempt = r.Name(), r.Pool().Name(), a.model, a.number
	return e
}

// settleHold charges a result. If there is an event to send, it also marks the result as
// estimated where the ledger lacks a rate for it.
func (a *attempt) settleHold(ctx context.Context, r *spendcap.Result) (spendcap.Money, error) {
	estimated := r.Estimated
	if !estimated && a.job.watched() != nil {
		_, estimated = a.hold.Quote(r)
	}
	cost, err := a.hold.Settle(ctx, a.seat.Tokens(r.Usage), r)
	r.Estimated = estimated
	return cost, err
}

func (a *attempt) emitFinished(via context.Context, r *spendcap.Result, cost spendcap.Money, status int16, v *verdict, last bool) {
	if a.job.watched() != nil {
		a.emit(via, Event{
			Kind: EventFinished, Wait: r.Wait, Duration: r.Duration, Usage: r.Usage, Estimated: r.Estimated,
			Cost: cost, Status: int(status), Class: v.class, Err: v.err, Last: last,
		})
	}
}

// announce reports what has changed on a route, and shares a pause that binds everyone.
func (s *Scheduler) announce(via context.Context, news route.News) {
	if news.PausedFor > 0 && news.Tenant == "" {
		s.sharePause(news.Route.Name(), news.PausedFor)
	}
	s.emitNews(via, news)
}

func (s *Scheduler) emitNews(via context.Context, news route.News) {
	if news.Route == nil || !s.hasListener() {
		return
	}
	emit := func(e Event) {
		e.Tenant, e.Route, e.Pool = news.Tenant, news.Route.Name(), news.Route.Pool().Name()
		s.emitWith(via, context.Background(), e)
	}
	if news.OthersWell {
		emit(Event{Kind: EventHeldBack, Breaker: news.Breaker})
	} else if news.BreakerChanged {
		emit(Event{Kind: EventProviderBreaker, Breaker: news.Breaker})
	}
	if news.PausedFor > 0 {
		emit(Event{Kind: EventRoutePaused, RetryAfter: news.PausedFor})
	}
}

func (s *Scheduler) onRecord(ctx context.Context, record spendcap.Record) {
	tell(ctx, func() { s.cfg.OnRecord(plain(ctx), record) })
}

func (s *Scheduler) onAlert(ctx context.Context, alert spendcap.Alert) {
	s.emit(ctx, Event{Kind: EventBudgetAlert, Tenant: alert.Tenant, Alert: &alert})
}

func (s *Scheduler) onBreaker(ctx context.Context, tenant string, state breaker.State) {
	s.emit(ctx, Event{Kind: EventTenantBreaker, Tenant: tenant, Breaker: state})
}

func (s *Scheduler) onPlanFailed(ctx context.Context, tenant string, err error) {
	s.emit(ctx, Event{Kind: EventPlanFailed, Tenant: tenant, Err: err})
}

// onStoreError is deferred only by throughout: two stores can fail at once, on two goroutines.
func (s *Scheduler) onStoreError(ctx context.Context, err error) {
	if d, ok := ctx.(*deferredHooks); ok {
		ctx = d.Context
	}
	s.emit(ctx, Event{Kind: EventStoreFailed, Err: err})
}
