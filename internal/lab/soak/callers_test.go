package soak

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// call is one call, through all of its attempts.
type call struct {
	scheduler.Call
	tenant    tenant
	random    *rand.Rand
	notBefore [len(models)]int64 // the ends of the pauses that began before it did
	attempts  atomic.Int32
	ended     atomic.Bool
}

func (c *call) setOwnKey(own bool) {
	c.OwnKey = own
	for i := range c.Fallbacks {
		c.Fallbacks[i].OwnKey = own
	}
}

// pause sleeps for whole tens of milliseconds, so that many goroutines wake together.
func pause(random *rand.Rand, most time.Duration) {
	const tick = 10 * time.Millisecond
	time.Sleep(tick * time.Duration(random.Int64N(int64(most/tick)+1)))
}

// fickle returns a context that may end at any moment of a call.
func (w *world) fickle(random *rand.Rand) (context.Context, context.CancelFunc) {
	ctx, after := w.lasting, time.Duration(random.IntN(30))*10*time.Millisecond
	switch random.IntN(10) {
	case 0:
		return context.WithTimeout(ctx, after)
	case 1:
		ctx, cancel := context.WithCancel(ctx)
		time.AfterFunc(after, cancel)
		return ctx, cancel
	case 2, 3:
		return w.whim.Load().ctx, func() {}
	}
	return ctx, func() {}
}

// whim is a context that many share. It ends just as a permit is handed over, which
// chance alone seldom brings about.
type whim struct {
	ctx    context.Context
	cancel context.CancelFunc
}

func (w *world) changeWhim() {
	next := new(whim)
	next.ctx, next.cancel = context.WithCancel(w.lasting)
	if last := w.whim.Swap(next); last != nil {
		last.cancel()
	}
}

// nextCall returns nil once every tenant has called.
func (w *world) nextCall(random *rand.Rand) *call {
	id := tenant(random.IntN(regulars))
	if random.IntN(3) > 0 {
		n := int(w.arrivals.Add(1))
		if n > w.tenants {
			return nil
		}
		if n == w.tenants/2 {
			close(w.halfway)
		}
		id = tenant(regulars + n - 1)
	}
	model := random.IntN(len(models))
	c := &call{tenant: id, random: w.random(), Call: scheduler.Call{
		Tenant: id.name(), Model: models[model], Priority: scheduler.Priority(random.IntN(2)),
		Input: 1 + random.Int64N(1000), MaxOutput: 1 + random.Int64N(200),
		MaxWait: time.Duration(1+random.IntN(300)) * 10 * time.Millisecond,
	}}
	if random.IntN(3) == 0 {
		c.Fallbacks = []scheduler.Target{{Model: models[(model+1)%len(models)]}}
	}
	c.Affinity, c.Stateful = []string{"", "chat"}[random.IntN(2)], random.IntN(10) == 0
	c.User, c.WaitForLimit = []string{"", "ann", "bob"}[random.IntN(3)], random.IntN(2) == 0
	if (id.capped() || id < regulars) && random.IntN(2) == 0 {
		runs := id.runBudgets()
		c.Budgets = runs[random.IntN(len(runs)):][:1]
	}
	if random.IntN(10) == 0 { // the same estimate, as a bill
		c.Bill = &spendcap.Bill{Parts: []spendcap.Part{{Usage: spendcap.Usage{Input: c.Input, Output: c.MaxOutput}}}}
	}
	c.setOwnKey(random.IntN(5) == 0)
	w.ledger.begin(c)
	return c
}

func (w *world) keepCalling(random *rand.Rand) {
	ways := []func(context.Context, *call){w.acquire, w.acquireFunc, w.do, w.post, w.enqueue, w.stall}
	// However few the tenants, the storm lasts long enough for all kinds of weather.
	rest := max(time.Second, 20*time.Second*time.Duration(w.callers)/time.Duration(w.tenants))
	for {
		pause(random, rest)
		c := w.nextCall(random)
		if c == nil {
			return
		}
		ctx, cancel := w.fickle(random)
		if random.IntN(10) == 0 {
			w.check(ctx, c)
		}
		ways[random.IntN(len(ways))](ctx, c)
		cancel()
	}
}

// check asks about a call first, as a durable queue does. It must take nothing.
func (w *world) check(ctx context.Context, c *call) {
	if refusal, ok := errors.AsType[*scheduler.Refusal](w.s.Check(ctx, c.Call)); ok && (w.shadow || refusal.Tenant != c.Tenant) {
		w.ledger.faultf("Check of a call of %s: %v", c.Tenant, refusal)
	}
}

func (w *world) acquire(ctx context.Context, c *call) {
	p, err := w.s.Acquire(ctx, c.Call)
	w.hold(c, p, err)
}

func (w *world) acquireFunc(ctx context.Context, c *call) {
	w.s.AcquireFunc(ctx, c.Call, func(p *scheduler.Permit, err error) {
		go w.hold(c, p, err)
		w.meddle()
	})
}

// hold ends a call whose permit, if it got one, is the caller's to end.
func (w *world) hold(c *call, p *scheduler.Permit, err error) {
	defer w.ledger.end(c, err)
	if (p == nil) == (err == nil) {
		w.ledger.faultf("a call was given the permit %p and the error %v", p, err)
	}
	if p == nil {
		return
	}
	model := modelNamed(p.Model())
	switch luck := c.random.IntN(20); {
	case luck == 0:
		w.ledger.attempt(c, model)
		pause(c.random, 500*time.Millisecond)
		p.Cancel()
		_ = p.Done(nil) // too late to count
	case luck == 1 && c.tenant.sloppy():
		// The permit is abandoned, and lapses.
		w.ledger.attempt(c, model)
		w.ledger.chargeEstimate(c, model)
	default:
		defer p.Cancel()
		if err := p.Done(w.send(c, p)); err != nil && !w.remote {
			w.ledger.faultf("Done: %v", err)
		}
	}
}

func (w *world) do(ctx context.Context, c *call) {
	var err error
	defer func() {
		if value := recover(); value != nil && value != mischief {
			panic(value)
		}
		w.ledger.end(c, err)
	}()
	err = w.s.Do(ctx, c.Call, func(_ context.Context, p *scheduler.Permit) error { return w.sendOrPanic(c, p) })
}

func (w *world) enqueue(ctx context.Context, c *call) {
	queue, regret := w.worked, c.random.IntN(5) == 0
	if c.random.IntN(2) == 0 {
		queue = w.polled
	}
	if c.tenant.unbound() {
		c.MaxWait = 24 * time.Hour
	}
	random := w.random()
	ticket, err := queue.Submit(ctx, c.Call, c)
	if err != nil {
		w.ledger.end(c, err)
	} else if regret {
		pause(random, 50*time.Millisecond)
		ticket.Cancel()
	}
}

// enqueueUnbound adds a job that has nothing to wait for but a worker.
func (w *world) enqueueUnbound(random *rand.Rand) {
	id := tenant(random.IntN(regulars))
	for !id.unbound() {
		id--
	}
	c := &call{tenant: id, random: w.random(), Call: scheduler.Call{
		Tenant: id.name(), Model: models[random.IntN(len(models))], Input: 1000, MaxOutput: 200, MaxWait: 24 * time.Hour,
	}}
	w.ledger.begin(c)
	if err := w.worked.Enqueue(w.t.Context(), c.Call, c); err != nil {
		w.ledger.faultf("Enqueue: %v", err)
	}
}

func (w *world) keepWorking() {
	err := w.worked.Work(w.lasting, func(_ context.Context, c *call, p *scheduler.Permit) error {
		err := w.sendOrPanic(c, p)
		if err == nil {
			w.ledger.end(c, nil)
		}
		return err
	})
	if w.lasting.Err() == nil && !errors.Is(err, scheduler.ErrClosed) {
		w.ledger.faultf("Work: %v", err)
	}
}

func (w *world) keepPolling(random *rand.Rand) {
	for w.lasting.Err() == nil {
		ctx, cancel := w.fickle(random)
		take := w.polled.Next
		if random.IntN(3) == 0 {
			take = w.polled.TryNext
		}
		c, p, err := take(ctx)
		if err == nil {
			w.hold(c, p, nil)
		}
		if cancel(); errors.Is(err, scheduler.ErrClosed) {
			return
		}
	}
}
