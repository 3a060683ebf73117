package scheduler

import (
	"context"
	"sync"

	"github.com/llmsched/llmsched/internal/rescue"
	"github.com/llmsched/llmsched/internal/route"
)

// caller owns the job of a goroutine that blocks for it, and takes the job's steps
// on that goroutine. It has room for the first attempt.
type caller struct {
	job
	first   attempt
	steps   chan func() // made when it first has to wait; there is one at a time
	granted *Permit
	err     error
}

// callers are reused, which takes a quarter off the cost of a call.
var callers = sync.Pool{New: func() any { return new(caller) }}

// recycle reuses the caller after its last permit has ended. That is safe only if the job
// never waited, since nothing else then points to it.
func (j *job) recycle() {
	if c, ok := j.owner.(*caller); ok && !j.listed {
		*c = caller{}
		callers.Put(c)
	}
}

func (s *Scheduler) newCaller(ctx context.Context) *caller {
	c := callers.Get().(*caller)
	c.s, c.owner, c.ctx, c.pending = s, c, ctx, &c.first
	c.first.job, c.first.parent = &c.job, ctx
	return c
}

func (c *caller) workers() route.Workers { return nil }
func (c *caller) accepted()              {}
func (c *caller) ended()                 {}

func (c *caller) mayWait() {
	if c.steps == nil {
		c.steps = make(chan func(), 1)
	}
}

func (c *caller) resume(next step)             { c.steps <- func() { c.advance(c.ctx, next) } }
func (c *caller) deliver(hooks func(), _ bool) { c.steps <- hooks }
func (c *caller) hear(p *Permit, err error)    { c.granted, c.err = p, err }

// await returns the result of a step or, if it has none, waits for one.
func (c *caller) await(p *Permit, err error) (*Permit, error) {
	if p != nil || err != nil {
		return p, err
	}
	for done := c.ctx.Done(); c.granted == nil && c.err == nil; {
		select {
		case next := <-c.steps:
			next()
		case <-done:
			// Either this drops the job, or a step is on its way and will.
			c.s.withdraw(byContext, &c.job)
			done = nil
		}
	}
	p, c.granted = c.granted, nil
	return p, c.err
}

// AcquireFunc is Acquire for an event loop: it does not wait for the call's
// turn, though it may wait for the tenant's plan or a store. It calls ready
// exactly once: before it returns if the call need not wait, and otherwise on
// another goroutine. Have ready hand the permit to the loop.
func (s *Scheduler) AcquireFunc(ctx context.Context, call Call, ready func(*Permit, error)) {
	c := &callback{ready: ready}
	c.s, c.owner, c.ctx = s, c, ctx
	if p, err := c.submit(ctx, &call); p != nil || err != nil {
		c.hear(p, err)
	}
}

// callback owns the job of a caller of AcquireFunc.
type callback struct {
	job
	ready        func(*Permit, error)
	stopWatching func() bool
}

func (c *callback) workers() route.Workers { return nil }
func (c *callback) accepted()              {}
func (c *callback) ended()                 {}

func (c *callback) mayWait() {
	if c.stopWatching == nil && c.ctx.Done() != nil {
		c.stopWatching = context.AfterFunc(c.ctx, func() { c.s.withdraw(byContext, &c.job) })
	}
}

func (c *callback) resume(next step) { c.s.tasks.Go(func() { c.advance(c.ctx, next) }) }

// deliver keeps clear of the tenant's list of hooks, where ready could wait behind
// any number of OnDrops.
func (c *callback) deliver(hooks func(), urgent bool) {
	if urgent {
		hooks()
	} else {
		c.s.tasks.Go(c.tenant.Report(&c.job, hooks))
	}
}

func (c *callback) hear(p *Permit, err error) {
	if c.stopWatching != nil {
		c.stopWatching()
	}
	rescue.Hook(func() { c.ready(p, err) })
}
