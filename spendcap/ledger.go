package spendcap

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/llmsched/llmsched/internal/byref"
	"github.com/llmsched/llmsched/internal/idle"
	"github.com/llmsched/llmsched/internal/timeline"
)

// Ledger prices calls, holds their estimates against budgets and totals what
// they cost. It is safe for concurrent use and starts no goroutine.
type Ledger struct {
	name     string // random; starts every ID
	clock    clock.Clock
	zone     *time.Location
	retained Date
	fallback *tariff
	onAlert  func(context.Context, Alert)
	onRecord func(context.Context, Record)
	remote   *remote // nil without a Store

	reader *timeline.Reader
	prices atomic.Pointer[priceList]

	dateMu   sync.Mutex // guards changes of calendar
	calendar atomic.Pointer[calendar]

	lapseMu   sync.Mutex   // guards changes of nextLapse
	nextLapse atomic.Int64 // no lease ends before this Instant

	shards       [idle.ShardCount]shard
	serial       atomic.Uint64
	hasStartDays atomic.Bool

	sharedMu sync.Mutex
	shared   sharedAccounts
}

// New returns a Ledger, or an error that names the field that is wrong.
func New(cfg Config) (*Ledger, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	prices, err := newPriceList(cfg.Prices)
	if err != nil {
		return nil, err
	}
	if cfg.Clock == nil {
		cfg.Clock = clock.New()
	}
	l := &Ledger{
		name: rand.Text()[:16], clock: cfg.Clock, zone: cmp.Or(cfg.Location, time.UTC),
		retained: wholeDays(cmp.Or(cfg.Retention, defaultRetention)),
		onAlert:  cfg.OnAlert, onRecord: cfg.OnRecord,
		reader: timeline.NewReader(cfg.Clock),
	}
	l.shared.clock = l.reader
	l.prices.Store(prices)
	l.nextLapse.Store(int64(timeline.Never))
	for i := range l.shards {
		l.shards[i].book.shared = &l.shared
	}
	if cfg.FallbackPrice != nil {
		l.fallback = newTariff("", *cfg.FallbackPrice)
	}
	if cfg.Store != nil {
		l.remote = newRemote(&cfg)
	}
	return l, nil
}

// Admit holds the cost of the call's estimate in all of its budgets, or returns
// a *Refusal and holds nothing. Other errors mean bad input or, with a Store,
// that ctx ended.
func (l *Ledger) Admit(ctx context.Context, in Call) (Hold, error) { return l.admit(ctx, nil, in) }

func init() { byref.Provide((*Ledger).admit) }

func (l *Ledger) admit(ctx context.Context, ref *idle.Ref[Ledger], in Call) (Hold, error) {
	if err := l.validate(&in); err != nil {
		return Hold{}, fmt.Errorf("spendcap: Call.%w", err)
	}
	if l.remote != nil {
		return l.admitRemote(ctx, &in)
	}
	var n hookCalls
	now, s := l.advance(&n), l.shardOf(in.Tenant)
	leaseEnds := timeline.Never
	if in.Lease > 0 {
		leaseEnds = l.reader.Now().Add(in.Lease)
	}
	l.lock(s)
	c := l.beginLocked(s, &in, now)
	hold := Hold{c, c.generation}
	err := c.reserveCostliest(&in, in.Force)
	if err == nil {
		err = l.holdLocked(c, ref, leaseEnds, in.Force, &n)
	}
	if err != nil {
		s.recycleLocked(c)
		hold = Hold{}
	}
	s.mu.Unlock()
	if in.Lease > 0 {
		l.watchLease(leaseEnds)
	}
	if n.alerts != nil || n.records != nil {
		l.publishOrCancel(ctx, &n, hold)
	}
	return hold, err
}

// publishOrCancel keeps a hook that panics from leaking a hold that nobody has.
func (l *Ledger) publishOrCancel(ctx context.Context, n *hookCalls, hold Hold) {
	defer func() { _ = hold.Cancel(ctx) }() // a failure is queued and reported
	l.publish(ctx, n)
	hold = Hold{}
}

// Check reports whether a call could be admitted once other calls have ended, and holds
// nothing. It refuses only a call that settled spend, its own size or a missing price
// rules out. Use it before you queue a job. Like Admit, a refusal counts as a use of the
// budget for Budget.ForgetAfter.
func (l *Ledger) Check(ctx context.Context, in Call) error {
	err := l.check(ctx, in)
	if errors.Is(err, ErrBudgetExceeded) && slices.ContainsFunc(in.Budgets, func(b Budget) bool { return b.ForgetAfter > 0 }) {
		// Reading keeps no account alive. Admit does, and refuses too unless a credit has just come.
		if hold, refused := l.Admit(ctx, in); refused == nil {
			_ = hold.Cancel(ctx) // a failure is queued and reported
		}
	}
	return err
}

func (l *Ledger) check(ctx context.Context, in Call) error {
	if err := l.validate(&in); err != nil {
		return fmt.Errorf("spendcap: Call.%w", err)
	}
	if in.Force || !capped(in.Budgets) {
		return in.Estimate.validate("Call.Estimate")
	}
	if l.remote != nil {
		return l.checkRemote(ctx, &in)
	}
	var n hookCalls
	now, s := l.advance(&n), l.shardOf(in.Tenant)
	l.lock(s)
	c := l.beginLocked(s, &in, now)
	err := c.reserveCostliest(&in, false)
	if err == nil {
		err = l.checkLocked(c)
	}
	s.recycleLocked(c)
	s.mu.Unlock()
	l.publish(ctx, &n)
	return err
}

func (l *Ledger) checkLocked(c *call) error {
	c.lockShared()
	defer c.unlockShared()
	var standings [MaxBudgets]Standing
	for i := range c.budgets {
		standings[i].Spent = c.shard.book.standing(c.tenant, c.span(i)).Spent
	}
	return c.refusal(standings[:])
}

func (l *Ledger) validate(in *Call) error {
	if err := in.validate(); err != nil {
		return err
	}
	for i := range in.Budgets {
		if in.Budgets[i].StartDay > 1 && !l.hasStartDays.Load() {
			l.hasStartDays.Store(true)
		}
	}
	if l.remote == nil {
		return nil
	}
	return in.validateForStore()
}

// advance applies what has come due and returns the wall time.
func (l *Ledger) advance(n *hookCalls) time.Time {
	now := l.turnDate()
	l.lapse(n)
	return now
}

// catchUp is advance for a caller with nothing more to do under a lock.
func (l *Ledger) catchUp(ctx context.Context) *calendar {
	var n hookCalls
	l.advance(&n)
	l.publish(ctx, &n)
	return l.calendar.Load()
}

// turnDate lets the date go back only to undo a leap, so that a step of the
// clock reopens no budget. It returns the wall time.
func (l *Ledger) turnDate() time.Time {
	now := l.clock.Now()
	if cal := l.calendar.Load(); cal != nil && cal.holdsAt(now) {
		return now
	}
	l.dateMu.Lock()
	defer l.dateMu.Unlock()
	// A reading from before another goroutine's leap would seem to undo it.
	now = l.clock.Now()
	if cal := l.calendar.Load(); cal == nil || !cal.holdsAt(now) {
		l.calendar.Store(cal.next(now, l.zone, l.retained))
	}
	return now
}

func (l *Ledger) beginLocked(s *shard, in *Call, now time.Time) *call {
	c := s.newCallLocked(l)
	c.describe(in)
	if l.onRecord != nil || l.remote != nil {
		c.serial = l.serial.Add(1)
	}
	c.admitted, c.calendar = now, l.calendar.Load()
	c.date = c.calendar.today
	return c
}

// SetPrices replaces the prices. Calls already admitted keep theirs.
func (l *Ledger) SetPrices(prices Prices) error {
	list, err := newPriceList(prices)
	if err != nil {
		return err
	}
	l.prices.Store(list)
	return nil
}
