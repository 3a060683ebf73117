package scheduler

import (
	"context"
	"errors"
	"log/slog"

	"github.com/llmsched/llmsched/fairqueue"
	"github.com/llmsched/llmsched/internal/rescue"
	"github.com/llmsched/llmsched/internal/route"
	"github.com/llmsched/llmsched/internal/workers"
)

// ErrNoJob is TryNext's error when no job can start now.
var ErrNoJob = errors.New("scheduler: no job can start now")

// Queue holds batch jobs with values of type T until a worker asks for one and its turn
// comes. It needs no goroutine per job. A tenant has one share of a route, whether its
// calls come through Acquire or through any number of queues. A job takes quota and
// money only when it is handed to a worker. Jobs are kept in memory.
type Queue[T any] struct {
	s      *Scheduler
	pool   *workerPool
	onDrop func(T, error) // may be nil
}

type workerPool = workers.Pool[*route.Route, route.Decision]

// QueueOption configures a Queue.
type QueueOption[T any] func(*Queue[T])

// OnDrop sets a function that is called once for each accepted job that will not run.
// Its error is a *Refusal that says why: the job expired, was cancelled, can no longer
// fit a limit or was dropped by Close. It is also called for each job whose last
// attempt under Work failed, with that attempt's error. It runs as Config.OnEvent does.
func OnDrop[T any](report func(value T, err error)) QueueOption[T] {
	return func(q *Queue[T]) {
		if report != nil {
			q.onDrop = report
		}
	}
}

// NewQueue returns an empty Queue.
func NewQueue[T any](s *Scheduler, options ...QueueOption[T]) *Queue[T] {
	q := &Queue[T]{s: s}
	for _, option := range options {
		if option != nil {
			option(q)
		}
	}
	q.pool = workers.New[*route.Route, route.Decision](fairqueue.Lane(s.lastLane.Add(1)), s.cfg.Clock, func() { s.track(q.pool) })
	return q
}

// Enqueue adds a job, as batch whatever call.Priority says. The job outlives ctx.
// An error means that it was not accepted, as when the tenant's queue is full or
// its budget is spent.
func (q *Queue[T]) Enqueue(ctx context.Context, call Call, value T) error {
	_, err := q.Submit(ctx, call, value)
	return err
}

// Submit is Enqueue for a job that you may want to cancel.
func (q *Queue[T]) Submit(ctx context.Context, call Call, value T) (Ticket, error) {
	it := &item[T]{value: value, queue: q}
	it.s, it.owner, it.ctx = q.s, it, context.Background()
	if q.s.cfg.OnEvent != nil || q.s.tenants.HasStore() {
		it.ctx = context.WithoutCancel(ctx)
	}
	call.Priority = Batch
	if _, err := it.submit(ctx, &call); err != nil {
		return Ticket{}, err
	}
	return Ticket{job: &it.job}, nil
}

// Ticket identifies a job in a Queue. The zero Ticket identifies none.
type Ticket struct{ job *job }

// Cancel withdraws the job and reports it to OnDrop. It returns false if the job
// is running or has ended.
func (t Ticket) Cancel() bool { return t.job != nil && len(t.job.s.withdraw(byCancel, t.job)) > 0 }

// Next waits for the job whose turn it is, and returns its value and its permit,
// which the caller must end. There is no retry. Once the scheduler is closed and
// the queue is empty, the error matches ErrClosed.
func (q *Queue[T]) Next(ctx context.Context) (T, *Permit, error) { return q.take(ctx, false) }

// TryNext is Next without the wait for a job: if none can start now, the error is
// ErrNoJob. It does wait for a store.
func (q *Queue[T]) TryNext(ctx context.Context) (T, *Permit, error) { return q.take(ctx, true) }

// maxDrops is how many dropped jobs a worker reports itself, before it leaves that to the background.
const maxDrops = 8

func (q *Queue[T]) take(ctx context.Context, impatient bool) (value T, _ *Permit, _ error) {
	timer, drained, drops := q.s.timer, false, 0
	for {
		timer.CatchUp()
		d, turn, err := q.pool.Take(ctx, impatient, q.pull)
		switch {
		case errors.Is(err, workers.ErrDismissed):
			return value, nil, &Refusal{Reason: ReasonClosed}
		case errors.Is(err, workers.ErrNoJob) && !drained && timer.Due(timer.Now()):
			timer.Drain() // a job may stand behind others that have expired
			drained = true
			continue
		case errors.Is(err, workers.ErrNoJob):
			return value, nil, ErrNoJob
		case err != nil:
			return value, nil, err
		}
		j := d.Entry.Waiter.(*job)
		a := j.prepare()
		if a.parent, a.turn = ctx, turn; q.s.cfg.TurnCost != nil {
			turn.Revise(j.tenant.ExpectedTurn())
		}
		p, err := j.follow(j.contextUnder(ctx), d)
		if p != nil {
			return j.owner.(*item[T]).value, p, nil
		}
		if turn.Cancel(); err != nil {
			drops++
			j.drop(err)(drops <= maxDrops)
		}
	}
}

func (q *Queue[T]) pull(r *route.Route, tenant, user string, inOrder bool) (_ route.Decision, served string) {
	d := r.Pull(route.Pull{Workers: q.pool, Tenant: tenant, User: user, InOrder: inOrder}, q.s.timer.Now())
	if d.Entry != nil {
		served = d.Entry.Waiter.Tenant().Name()
	}
	return d, served
}

// contextUnder returns a context with the job's values that ends when its worker's does.
func (j *job) contextUnder(worker context.Context) context.Context {
	if j.ctx == context.Background() {
		return worker
	}
	return jobContext{worker, j.ctx}
}

type jobContext struct {
	context.Context
	values context.Context
}

func (c jobContext) Value(key any) any {
	if value := c.values.Value(key); value != nil {
		return value
	}
	return c.Context.Value(key)
}

// Work is one worker: it runs fn on job after job, until ctx ends or the
// scheduler is closed and the queue is empty, and returns that error. Call it from
// as many goroutines as you want workers.
//
// Jobs are retried as by Do, and wait for that in the queue rather than in the
// worker. A job that fails for good goes to OnDrop, and so does one whose fn
// panics, with an error that matches ErrPanic; the worker goes on.
func (q *Queue[T]) Work(ctx context.Context, fn func(context.Context, T, *Permit) error) error {
	if fn == nil {
		return errors.New("scheduler: the function given to Work is nil")
	}
	q.pool.AddLoops(+1)
	defer q.pool.AddLoops(-1)
	for {
		value, p, err := q.Next(ctx)
		if err != nil {
			return err
		}
		q.work(value, p, fn)
	}
}

func (q *Queue[T]) work(value T, p *Permit, fn func(context.Context, T, *Permit) error) {
	defer q.s.tasks.End()
	next, err := p.run(func() error {
		defer q.s.tasks.Begin() // Close waits for OnDrop, which comes after the job's end
		return rescue.Call(func() error { return fn(p.Context(), value, p) })
	})
	switch {
	case next.job != nil:
		next.job.advance(next.job.ctx, next.begin)
	case err == nil:
	case q.onDrop != nil:
		rescue.Hook(func() { q.onDrop(value, err) })
	case errors.Is(err, ErrPanic):
		slog.Error("scheduler: a job panicked", "tenant", p.Tenant(), "error", err)
	}
}

// item owns a job in a Queue. A worker takes the step that starts it.
type item[T any] struct {
	value T // first, where an empty one takes no room
	queue *Queue[T]
	job
}

func (it *item[T]) workers() route.Workers { return it.queue.pool }
func (it *item[T]) accepted()              { it.queue.pool.Accept() }
func (it *item[T]) ended()                 { it.queue.pool.Ended() }
func (it *item[T]) mayWait()               {}
func (it *item[T]) isHeard() bool          { return it.queue.onDrop != nil }

// resume takes the step on the spot, since one that only moves the job to a queue is quick.
func (it *item[T]) resume(next step) {
	hooks := &deferredHooks{Context: it.ctx}
	if it.advance(hooks, next); len(hooks.hooks) > 0 {
		it.deliver(hooks.run, false)
	}
}

func (it *item[T]) deliver(hooks func(), urgent bool) {
	if urgent {
		hooks()
	} else {
		it.s.tasks.Post(it.tenant.Name(), it.tenant.Report(&it.job, hooks))
	}
}

func (it *item[T]) hear(_ *Permit, err error) {
	if it.isHeard() {
		rescue.Hook(func() { it.queue.onDrop(it.value, err) })
	}
}
