package scheduler

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	"github.com/llmsched/llmsched/internal/route"
	"github.com/llmsched/llmsched/internal/tenant"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/spendcap"
	"github.com/llmsched/llmsched/throttle"
)

// interactiveWait is the deadline of an interactive call that sets none.
const interactiveWait = 2 * time.Second

// owner is whoever hears how a job's wait ends: a caller or a Queue.
type owner interface {
	// workers returns those who must take the job, or nil.
	workers() route.Workers
	accepted()
	// mayWait comes before the job first waits, on the goroutine that submitted it.
	mayWait()
	// resume takes the job's next step. Another call's goroutine asks, and must
	// not be held up by it.
	resume(step)
	// deliver runs the hooks of a job that has been dropped. If urgent is set, the
	// goroutine that asks has dropped it on purpose, and can wait for them.
	deliver(hooks func(), urgent bool)
	// hear is given the outcome of a wait. It may run a user's code.
	hear(*Permit, error)
	// ended follows accepted.
	ended()
}

// step moves a job on, with the results that lifecycle.go describes.
type step func(context.Context, *job) (*Permit, error)

// deadlineKind says where a job's deadline came from.
type deadlineKind uint8

const (
	deadlineFixed   deadlineKind = iota
	deadlineElastic              // the interactive default: time spent running does not count
	deadlineContext
)

// job is an accepted call, through all of its attempts. One goroutine at a time
// has it: the one that submitted it, then whichever takes it out of a queue or
// ends its attempt. Only that one changes it.
type job struct {
	s       *Scheduler
	owner   owner
	ctx     context.Context
	tenant  *tenant.Tenant
	waiter  tenant.Waiter
	entry   route.Entry
	pending *attempt // that has yet to start

	// mu lets others read what follows and entry.Deadline, and withdraw the job.
	// No other lock is taken under it.
	mu    sync.Mutex
	model string
	route *route.Route
	since timeline.Instant // when this attempt began to wait
	rare  *rareFields

	attempts int32 // on the current target
	permits  int32 // on all targets
	target   int32 // index of the current target
	spent    int32 // how many targets the job has given up on

	waiting, over bool
	withdrawn     withdrawal
	deadlineKind  deadlineKind
	joined        bool // it counts among its tenant's waiting calls
	listed        bool // it once did, so others may still know of it
	shed          bool // an attempt drew a 503 that may have been a limiter's
	overruled     bool // shadow mode has set a refusal aside in this attempt
}

// rareFields are kept apart because most calls set none of them, and a queue may hold
// millions of jobs.
type rareFields struct {
	tags    map[string]string
	bill    *spendcap.Bill
	targets []Target // the call's own, then its fallbacks
	past    *trouble
	terms   *terms
}

// trouble is what a job keeps once something has gone wrong.
type trouble struct {
	backoff   *backoff       // while the job waits to be retried
	failed    []route.Failed // the members of pools that have failed it
	hops      int32          // attempts that went straight on to another member
	reprieves int32          // times that it left for a fallback at its deadline
	abandoned *abandoned
	aside     *tenant.Aside // once it has stepped aside
}

// troubles returns a copy, to the goroutine that has the job or under its lock.
func (j *job) troubles() trouble {
	if j.rare == nil || j.rare.past == nil {
		return trouble{}
	}
	return *j.rare.past
}

func (j *job) changeTrouble(change func(*trouble)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.rare == nil {
		j.rare = new(rareFields)
	}
	if j.rare.past == nil {
		j.rare.past = new(trouble)
	}
	change(j.rare.past)
}

// describe copies what the job needs of a valid call.
func (j *job) describe(call *Call) {
	j.model, j.entry.Waiter, j.entry.Input = call.Model, j, call.Input
	j.entry.Tier, j.entry.Stateful, j.entry.Affinity = call.tier(), call.Stateful, route.Affinity(call.Tenant, call.Affinity)
	j.entry.Observed = call.Observed
	if call.Priority == Batch {
		j.entry.Priority = throttle.Batch
	}
	if call.Bill != nil {
		j.entry.Output = call.MaxOutput
	} else if !call.NoOutput {
		j.entry.Output = cmp.Or(call.MaxOutput, j.s.cfg.DefaultMaxOutput)
	}
	defer j.keepTerms(call)
	fallbacks := j.s.fallbacksOf(call)
	if len(call.Tags) == 0 && call.Route == "" && len(fallbacks) == 0 && !call.OwnKey {
		if call.Bill != nil {
			j.rare = &rareFields{bill: call.Bill}
		}
		return
	}
	j.rare = &rareFields{bill: call.Bill, targets: append(make([]Target, 0, 1+len(fallbacks)), Target{Model: call.Model, Route: call.Route, OwnKey: call.OwnKey})}
	for _, fallback := range fallbacks {
		j.rare.targets = append(j.rare.targets, Target{Model: cmp.Or(fallback.Model, call.Model), Route: fallback.Route, OwnKey: fallback.OwnKey})
	}
	if len(call.Tags) > 0 {
		j.rare.tags = maps.Clone(call.Tags)
	}
}

func (j *job) IsBatch() bool { return j.entry.Priority == throttle.Batch }

func (j *job) priority() Priority {
	if j.IsBatch() {
		return Batch
	}
	return Interactive
}

// left returns the time until the job's deadline.
func (j *job) left(now timeline.Instant) time.Duration { return j.entry.Deadline.Sub(now) }

func (j *job) estimate() spendcap.Usage {
	return spendcap.Usage{Input: j.entry.Input, Output: j.entry.Output}
}

func (j *job) claim(now timeline.Instant) tenant.Claim {
	c := tenant.Claim{Model: j.model, Route: j.route.Name(), Estimate: j.estimate(), Batch: j.IsBatch(), Retry: j.permits > 0}
	c.Targets = j.targetsToPrice()
	if j.rare != nil {
		c.Tags, c.Bill = j.rare.tags, j.rare.bill
		c.User, c.Budgets, c.Aside = j.User(), j.terms().budgets, j.troubles().aside
		c.OwnKey = j.rare.targets != nil && j.rare.targets[j.target].OwnKey
	}
	if !c.Batch {
		c.Wait = j.left(now)
	}
	return c
}

// targetsToPrice returns the members of a pool that the job may run on.
func (j *job) targetsToPrice() []spendcap.Target {
	r := j.route
	if r == nil { // a batch job is checked before it has a route
		r, _ = j.findRoute(choice{Target: j.targets()[0]}, j.since) // an error comes again in a moment
	}
	targets := r.Targets()
	if j.entry.Stateful && len(targets) > 1 {
		return targets[:1]
	}
	return targets
}

// ask is Ask for the goroutine that has the job.
func (j *job) ask() route.Ask {
	return route.Ask{
		Call: j.entry.Call, Route: j.route, Tenant: j.tenant.Name(), User: j.User(), Deadline: j.entry.Deadline, Failed: j.troubles().failed,
	}
}

// prepare returns the attempt that has yet to start.
func (j *job) prepare() *attempt {
	if j.pending == nil {
		j.pending = &attempt{job: j, parent: j.ctx}
	}
	return j.pending
}

// advance takes a step on a goroutine that is the job's own, and tells its owner
// if that ends the wait.
func (j *job) advance(ctx context.Context, next step) {
	if p, err := next(ctx, j); err != nil {
		j.fail(ctx, err)
	} else if p != nil {
		j.owner.hear(p, nil)
	}
}

// fail ends a job that will not run again, and tells its owner why.
func (j *job) fail(ctx context.Context, err error) {
	err = j.giveUp(ctx, err)
	tell(ctx, func() {
		defer j.end()
		j.owner.hear(nil, err)
	})
}

// giveUp releases all that a job holds, and reports why. It returns the error as the
// user is to see it.
func (j *job) giveUp(ctx context.Context, err error) error {
	now, a := j.s.timer.Now(), j.pending
	err, j.pending = explain(err, j.tenant.Name(), j.route), nil
	j.mu.Lock()
	j.waiting = false
	j.mu.Unlock()
	if a != nil {
		a.hold.Abandon(j.ctx, false)
		a.seat.Cancel(now)
	}
	j.takeAbandoned().settleAside(false)
	e, exit := endEvent(err), tenant.Ended
	if e.Reason == ReasonExpired {
		exit = tenant.Expired
	}
	if e.Kind == EventRefused {
		j.s.tenants.Ledger.CountRefusal(j.tenant.Name())
	}
	if j.leave(exit, now); a != nil {
		a.seat.Route().Serve(now)
	}
	e.Wait, e.Last = now.Sub(j.since), true
	j.emit(ctx, e)
	return err
}

// end forgets a job whose end has been reported.
func (j *job) end() { j.endAt(j.s.timer.Now()) }

func (j *job) endAt(now timeline.Instant) {
	j.mu.Lock()
	j.over = true
	j.mu.Unlock()
	j.owner.ended()
	j.tenant.End(now)
	j.s.noteProgress()
}

func (j *job) isOver() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.over
}
