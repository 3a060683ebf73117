package scheduler

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/llmsched/llmsched/internal/failure"
	"github.com/llmsched/llmsched/internal/route"
	"github.com/llmsched/llmsched/internal/tenant"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/internal/usage"
	"github.com/llmsched/llmsched/internal/workers"
	"github.com/llmsched/llmsched/quota"
	"github.com/llmsched/llmsched/spendcap"
)

// Permit is permission to make one attempt of a call. End it with Done or Cancel.
//
// A permit lasts for the tenant's Plan.Timeout. After that its context ends, its slot
// is freed and its estimate is charged. A later Done or Cancel replaces that charge.
// Its methods are safe for concurrent use.
type Permit struct {
	s       *Scheduler
	tenant  *tenant.Tenant
	route   *route.Route
	parent  context.Context
	model   string
	ends    timeline.Instant
	stall   *stallClock // nil if it cannot stall
	number  int32
	awaited bool // it can stall or is a probe, so its output matters

	usage   usage.Sum
	failure atomic.Pointer[Failure] // the provider's last answer, if that was an error
	ctx     atomic.Pointer[permitContext]

	mu     sync.Mutex // taken before a route's lock
	status permitStatus
}

// attempt is what a job holds for one try. A user may keep a Permit for ever, but
// reaches the attempt only until the permit is over.
type attempt struct {
	job     *job
	parent  context.Context
	started timeline.Instant
	wait    time.Duration
	model   string
	number  int

	hold  tenant.Hold
	lease tenant.Lease
	seat  route.Seat
	turn  workers.Turn[*route.Route]
	hooks deferredHooks // of the check of its turn, and later of Done or Cancel

	pooled  bool  // its money was held for several members
	checked bool  // the tenant's limits have been asked for a batch job's turn
	refused error // what they said
}

type permitState uint8

const (
	permitOpen   permitState = iota
	permitLapsed             // timed out, and charged provisionally
	permitOver
)

type permitStatus struct {
	attempt         *attempt // nil once the permit is over
	state           permitState
	kept            bool
	sent, foreign   bool // the transport has sent a request, and on a key that is not the route's
	output, stalled bool
	http            int16         // the provider's status, if known
	lapsed          chan struct{} // made at the timeout, and closed once that has been charged
	err             error         // of a bad report, or of settling
}

// Tenant returns the call's tenant.
func (p *Permit) Tenant() string { return p.tenant.Name() }

// Model returns the model to call, which may be a fallback's or a pool member's.
func (p *Permit) Model() string { return p.model }

// Route returns the name of the route whose quota the call uses. In a pool, that is the member.
func (p *Permit) Route() string { return p.route.Name() }

// Attempt returns 1 for a call's first permit, 2 for its second, and so on.
func (p *Permit) Attempt() int { return int(p.number) }

// Observe passes on the provider's status and headers, from which the route
// learns its quota. It is optional; call it as soon as the headers arrive.
func (p *Permit) Observe(status int, h http.Header) {
	s := p.s
	snapshot := quota.Parse(h, s.cfg.Clock.Now())
	// What the failure is has to be known first: see ObserveFailure.
	refused := p.failure.Load()
	if status < http.StatusBadRequest {
		refused = nil
	} else if refused == nil || refused.Status != status {
		refused = &Failure{Status: status}
	}
	answer := route.Answer{Status: status}
	if refused != nil {
		merged := *refused
		merged.RetryAfter = max(merged.RetryAfter, snapshot.RetryAfter)
		refused, snapshot.RetryAfter = &merged, merged.RetryAfter
		answer.Status, answer.TierOnly = failure.Class(s.Classify(refused)).ThrottleStatus(status), failure.Reply(merged).TierOnly()
	}
	p.failure.Store(refused)

	now := p.catchUp()
	var news route.News
	p.mu.Lock()
	success := http.StatusOK <= status && status < http.StatusMultipleChoices
	answer.Quota, answer.Output = snapshot, success && !p.status.sent && p.noteOutputLocked(now)
	if p.status.http = clampStatus(status); p.status.attempt != nil && !p.status.foreign {
		news = p.status.attempt.seat.Observe(answer, now)
	}
	p.mu.Unlock()
	p.route.Serve(now)
	s.announce(p.parent, news)
}

func clampStatus(status int) int16 { return int16(min(max(status, 0), 999)) }

// ObserveFailure passes on an error that you have read from the body of the provider's
// reply. It is used if the error later given to Done holds no *Failure, as an SDK's
// error does not. Call it before Observe for the same reply, so that a 429 about
// billing or size does not pause the route.
func (p *Permit) ObserveFailure(f Failure) { p.failure.Store(&f) }

// Report states the call's total usage so far. It replaces the tokens that were
// reported, added or counted by the transport before. A call with no report is charged
// its estimate, and its record is marked as estimated.
func (p *Permit) Report(usage spendcap.Usage) {
	p.usage.Report(usage)
	p.reported(usage)
}

// Add adds to what has been reported, for a permit that covers several requests.
// If estimated is true, the call's charge is marked as an estimate.
func (p *Permit) Add(usage spendcap.Usage, estimated bool) {
	p.usage.Add(usage, estimated)
	p.reported(usage)
}

// AddBill adds costs other than the tokens of the call's model: a spendcap.FixedCost,
// units such as images, or another model's work. Once it has been called, the estimate
// is no longer charged, so report any tokens too.
func (p *Permit) AddBill(bill *spendcap.Bill) { p.usage.AddBill(bill) }

// Usage returns what has been reported so far, and false if nothing valid has.
func (p *Permit) Usage() (spendcap.Usage, bool) {
	total := p.usage.Total()
	return total.Usage, total.Known
}

// ErrInvalidUsage matches the error of Done after a report with an impossible
// count. The call is charged its estimate.
var ErrInvalidUsage = usage.ErrInvalid

// Keep leaves the permit open after the function run by Do or Queue.Work returns nil,
// as a stream that outlives the function needs. You must then call Done yourself, and
// the call is not retried.
func (p *Permit) Keep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.status.kept = true
}

// Cancel ends a call that was never sent, at no cost. It does nothing after Done,
// so it can be deferred. If usage has been reported or a success observed, the
// call was sent after all, and Cancel is Done with context.Canceled.
func (p *Permit) Cancel() {
	total, status := p.usage.Total(), p.currentStatus()
	if total.Used || status.accepted() {
		_ = p.Done(context.Canceled) // a store's failure is reported through OnEvent
		return
	}
	now := p.catchUp()
	was := p.close(false)
	if was.state == permitOver {
		return
	}
	p.usage.Close(0)
	a := was.attempt
	hooks := a.deferHooks()
	if was.state == permitOpen {
		p.tenant.EndLease(&a.lease)
		a.turn.Cancel()
		a.seat.Cancel(now)
		a.job.takeAbandoned().settleAside(false)
	}
	a.emit(hooks, Event{Kind: EventCancelled, Wait: a.wait, Last: was.state == permitOpen})
	a.endHold(was, now, func() { a.hold.Cancel(hooks) })
	a.conclude(was, true, now)
}

func (s permitStatus) accepted() bool { return 0 < s.http && s.http < http.StatusBadRequest }

func (p *Permit) currentStatus() permitStatus {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.status
}

// catchUp rings the alarms that are due. On a mock clock, it makes sure that this permit's
// timeout is among them.
func (p *Permit) catchUp() timeline.Instant {
	timer := p.s.timer
	now := timer.CatchUp()
	if now >= p.ends && p.currentStatus().state == permitOpen {
		return timer.Drain()
	}
	return now
}

// close marks the permit as over, and returns how it stood. Whoever finds it not yet
// over must end it. With unlessKept, a kept permit stays as it is, and seems over.
func (p *Permit) close(unlessKept bool) permitStatus {
	p.mu.Lock()
	was := p.status
	if unlessKept && was.kept {
		was.state = permitOver
	} else {
		p.status.state, p.status.attempt = permitOver, nil
	}
	if p.stall != nil && p.status.state == permitOver {
		p.s.timer.Clear(&p.stall.alarm)
	}
	p.mu.Unlock()
	p.endContext()
	return was
}

func (p *Permit) noteError(err error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.status.err = err
	return err
}

func (a *attempt) deferHooks() *deferredHooks {
	a.hooks.Context = a.parent
	return &a.hooks
}

// lessee is a Permit with a method that users must not see.
type lessee Permit

// Lapse ends the lease of a permit that has outlived the tenant's timeout, and its
// job with it. It implements tenant.Lessee.
func (l *lessee) Lapse(now timeline.Instant) {
	p, lapsed := (*Permit)(l), make(chan struct{})
	p.mu.Lock()
	a, open, output := p.status.attempt, p.status.state == permitOpen, p.status.output
	if open {
		p.status.state, p.status.lapsed = permitLapsed, lapsed
	}
	p.mu.Unlock()
	if !open {
		return
	}
	p.endContext()
	j, hooks := a.job, &deferredHooks{Context: p.parent}
	v := verdict{err: ErrTimeout, class: ClassOutage, timedOut: true}
	if output || p.usage.Total().Used {
		v.class = ClassCancelled // a hang cannot be told from a call that is just too long
	}
	result := spendcap.Result{Usage: j.estimate(), Estimated: true, Duration: p.ends.Sub(a.started)}
	if p.s.cfg.TurnCost != nil {
		settle := a.turnSettler(result)
		tell(hooks, func() { settle(p.parent, p.s.timer.Now()) })
	}
	a.vacate(hooks, &v, &result, false, now)
	j.takeAbandoned().settleAside(output)
	a.emit(hooks, Event{Kind: EventTimedOut, Wait: a.wait, Duration: now.Sub(a.started), Last: true})
	j.s.tenants.Detach(func() {
		a.hold.Expire(hooks.throughout()) // a hook that ends the permit waits for lapsed
		j.s.tasks.Add(j.tenant.Name(), hooks.run)
		j.endAt(now)
		close(lapsed)
		j.s.tasks.RunElsewhere(j.tenant.Name())
	})
	p.route.Serve(now)
}
