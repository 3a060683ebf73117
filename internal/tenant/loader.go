package tenant

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/llmsched/llmsched/internal/rescue"
)

const (
	// maxLoads bounds the loads that run at once, maxLoadsUnawaited those of them that
	// no call is waiting for, and maxLoadsAhead those of these that are not late.
	maxLoads, maxLoadsUnawaited, maxLoadsAhead = 512, 448, 16
	// A load that outlives its timeout is hung, and counts against this bound alone.
	maxHung = 4096
	// After this many hung loads of its own, a tenant waits for each further load
	// twice as long as for the last.
	freeHangs = 3
)

var (
	errSlow = fmt.Errorf("the plan function did not answer in time: %w", context.DeadlineExceeded)
	errHung = errors.New("earlier calls of the plan function have not returned")
)

// urgency orders the loads that wait for their turn.
type urgency uint8

const (
	retried  urgency = iota + 1 // no call waits for it, and the tenant's last load failed
	ahead                       // no call waits for it
	late                        // no call waits, but queued jobs run on an outdated plan
	awaited                     // a call waits, and can do with the old plan
	required                    // a call waits, and has no other plan
)

// load is one call of the plan function. It is timed on wall time, because the
// source is outside the injected clock's world.
type load struct {
	tenant *Tenant
	ctx    context.Context // of the call that asked for it
	done   chan struct{}
	err    error
	// awaitedAt is when a call first waited for it.
	awaitedAt atomic.Pointer[time.Time]

	// The loader's lock guards these.
	need         urgency
	place        *list.Element // in the queue for its need, until it begins
	epoch        uint32
	begun, ended bool
}

func newLoad(ctx context.Context, t *Tenant) *load {
	// Others wait for this load too, so it outlives the call that asked for it.
	return &load{tenant: t, ctx: context.WithoutCancel(ctx), done: make(chan struct{})}
}

// wait returns the load's result, or why it stopped waiting. Patience runs from the
// first wait, so a slow load holds up its tenant once and not at every call.
func (l *load) wait(ctx context.Context, patience time.Duration) error {
	if l == nil {
		return nil
	}
	select {
	case <-l.done:
		return l.err
	default:
	}
	l.awaitedAt.CompareAndSwap(nil, new(time.Now()))
	// Not a timer's channel: many that are due at once crash Go's race detector under synctest.
	patient, stop := context.WithDeadline(context.Background(), l.awaitedAt.Load().Add(patience))
	defer stop()
	select {
	case <-l.done:
		return l.err
	case <-ctx.Done():
		return ctx.Err()
	case <-patient.Done():
		return errSlow
	}
}

// loader bounds the calls of the plan function, and makes the most urgent first.
type loader struct {
	cfg   *Config
	epoch atomic.Uint32 // rises to outdate every plan
	life  context.Context
	stop  context.CancelFunc

	mu      sync.Mutex
	queues  [required + 1]list.List // of *load
	running [required + 1]int
	hung    int
	hangs   map[string]hangs // by tenant
}

type hangs struct {
	count int
	last  time.Time
}

func newLoader(tb *Table) *loader {
	d := &loader{cfg: &tb.cfg, hangs: make(map[string]hangs)}
	d.life, d.stop = context.WithCancel(context.Background())
	return d
}

func (d *loader) hasBegun(l *load) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return l.begun
}

// request queues a load, or moves it up.
func (d *loader) request(l *load, need urgency) {
	d.mu.Lock()
	if !l.begun && need > l.need {
		if l.place != nil {
			d.queues[l.need].Remove(l.place)
		}
		l.need, l.place = need, d.queues[need].PushBack(l)
	}
	d.mu.Unlock()
	d.dispatch()
}

// dispatch begins the loads that there is room for.
func (d *loader) dispatch() {
	for l, err := d.next(); l != nil; l, err = d.next() {
		if d.cfg.Tasks.Inline() {
			d.run(l, err)
		} else {
			go d.run(l, err)
		}
	}
}

// next returns a load to begin, with an error if it is to fail at once.
func (d *loader) next() (*load, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for need := required; need >= retried; need-- {
		if first := d.queues[need].Front(); first != nil && d.hasRoomLocked(need) {
			l := d.queues[need].Remove(first).(*load)
			l.begun, l.epoch = true, d.epoch.Load()
			d.running[need]++
			return l, d.obstacleLocked(l)
		}
	}
	return nil, nil
}

func (d *loader) hasRoomLocked(need urgency) bool {
	early := d.running[retried] + d.running[ahead]
	unawaited := early + d.running[late]
	return unawaited+d.running[awaited]+d.running[required] < maxLoads &&
		(need > late || unawaited < maxLoadsUnawaited) && (need > ahead || early < maxLoadsAhead)
}

func (d *loader) obstacleLocked(l *load) error {
	own := d.hangs[l.tenant.name]
	if d.hung >= maxHung || own.count > freeHangs && time.Since(own.last)>>(own.count-freeHangs-1) < d.cfg.PlanTimeout {
		return errHung
	}
	return nil
}

func (d *loader) run(l *load, err error) {
	var plan *Plan
	defer func() { d.finish(l, plan, err, false) }()
	if err != nil || l.need < awaited && d.life.Err() != nil {
		plan = l.tenant.plan.Load()
		return
	}
	ctx, cancel := context.WithTimeout(l.ctx, d.cfg.PlanTimeout)
	defer cancel()
	defer context.AfterFunc(d.life, cancel)()
	if !d.cfg.Tasks.Inline() {
		defer time.AfterFunc(d.cfg.PlanTimeout, func() { d.finish(l, nil, errSlow, true) }).Stop()
	}
	err = rescue.ErrPanic // stands if the function ends its goroutine
	err = rescue.Call(func() (err error) {
		plan, err = d.cfg.Plan(ctx, l.tenant.name)
		return err
	})
}

// finish is called when the plan function returns, and when its time is up if that
// comes first. Only the first of the two counts.
func (d *loader) finish(l *load, plan *Plan, err error, timedOut bool) {
	name := l.tenant.name
	d.mu.Lock()
	first := !l.ended
	own := d.hangs[name]
	switch l.ended = true; {
	case first && timedOut:
		d.hung++
		d.hangs[name] = hangs{count: own.count + 1, last: time.Now()}
	case !first && !timedOut:
		d.hung--
		if own.count--; own.count == 0 {
			delete(d.hangs, name)
		} else {
			d.hangs[name] = own
		}
	}
	if first {
		d.running[l.need]--
	}
	d.mu.Unlock()
	d.dispatch()
	if first {
		l.tenant.finishLoad(l, plan, err)
	}
}
