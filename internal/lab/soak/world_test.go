package soak

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/breaker"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
	"github.com/llmsched/llmsched/spendcap"
)

const (
	attemptsPerRoute = 3
	// mischief is the value of every panic that the soak causes.
	mischief = "on purpose"
)

// world is a scheduler and all that surrounds it.
type world struct {
	scenario
	t         *testing.T
	s         *scheduler.Scheduler
	clock     *jumpyClock
	ledger    *ledger
	stores    *stores
	tracer    *tracer
	transport *transport.Transport
	ownKeys   *transport.Transport
	// Jobs are taken from worked by Work, and from polled by Next and TryNext.
	worked, polled *scheduler.Queue[*call]

	weather  [len(models)]atomic.Int32
	streams  atomic.Uint64 // of random numbers
	arrivals atomic.Int64  // tenants that have called for the first time
	whim     atomic.Pointer[whim]
	halfway  chan struct{}
	calmed   atomic.Bool

	calling, working, troubling sync.WaitGroup
	lasting                     context.Context // ends when the workers are dismissed
	dismiss                     context.CancelFunc
}

func newWorld(t *testing.T, sc scenario) *world {
	t.Helper()
	w := &world{scenario: sc, t: t, clock: newJumpyClock(), halfway: make(chan struct{})}
	w.ledger = newLedger(t, sc, w.clock)
	w.stores, w.tracer = newStores(w), &tracer{w: w}
	cfg := scheduler.Config{
		Clock: w.clock, Plan: w.plan, PlanTTL: 10 * time.Second, Prices: prices(),
		MaxInFlight: sc.slots(), Retry: scheduler.Retry{Attempts: attemptsPerRoute},
		Shadow: sc.shadow, OnEvent: w.onEvent, Tracer: w.tracer,
		Routes: map[string]scheduler.Route{pooled: {Members: members[:]}, stalling: stallingPool},
		OnRecord: func(_ context.Context, r spendcap.Record) {
			w.ledger.recorded(r)
			w.meddle()
		},
		Classify: func(err error) scheduler.Class {
			w.callBack()
			return scheduler.Classify(err)
		},
	}
	cfg.TenantBreaker.OpenFor, cfg.ProviderBreaker.OpenFor = 5*time.Second, 2*time.Second
	if sc.timeShared {
		cfg.TurnCost = w.turnCost
	}
	if sc.remote {
		cfg.Stores = scheduler.Stores{Budgets: w.stores, Ceilings: w.stores, Reloads: w.stores, MaxBacklog: 1 << 20}
	}
	var err error
	w.s, err = scheduler.New(cfg)
	require.NoError(t, err)
	w.transport, w.ownKeys = transport.New(w.s, provider{w}), transport.New(w.s, ownAccounts{w}, transport.OwnKeys())
	onDrop := scheduler.OnDrop(func(c *call, err error) {
		w.ledger.end(c, err)
		w.meddle()
	})
	w.worked, w.polled = scheduler.NewQueue(w.s, onDrop), scheduler.NewQueue(w.s, onDrop)
	return w
}

func (sc scenario) slots() int { return sc.callers / 5 }

// random returns a stream of random numbers for one goroutine or one call.
func (w *world) random() *rand.Rand { return rand.New(rand.NewPCG(*seed, w.streams.Add(1))) }

// oneIn is a throw of the dice for code that has no stream of its own.
func (w *world) oneIn(n int) bool { return !w.calmed.Load() && w.random().IntN(n) == 0 }

// callBack would never return if the scheduler held its lock around its caller.
func (w *world) callBack() { w.s.ResumeTenant("nobody") }

// meddle does what a careless hook does.
func (w *world) meddle() {
	if w.oneIn(10) {
		w.callBack()
	}
	if w.oneIn(500) {
		panic(mischief)
	}
}

func (w *world) plan(_ context.Context, name string) (scheduler.Plan, error) {
	w.meddle()
	if w.oneIn(20) {
		time.Sleep(400 * time.Millisecond)
	}
	if w.oneIn(30) {
		return scheduler.Plan{}, errors.New("the plans' database is down")
	}
	plan := tenantNamed(name).plan(w.random())
	markup, ownKeyFree := tenantNamed(name).terms(w.shadow)
	plan.Markup, plan.OwnKeyFree = float64(markup), ownKeyFree
	if w.rush {
		plan.MaxQueued = math.MaxInt
	}
	return plan, nil
}

func (w *world) turnCost(turn scheduler.Turn) int64 {
	if w.meddle(); w.oneIn(10) {
		return -1
	}
	return turn.Duration.Milliseconds()
}

func (w *world) onEvent(_ context.Context, e scheduler.Event) {
	switch {
	case e.Kind == scheduler.EventStarted && w.oneIn(10):
		w.changeWhim()
	case e.Breaker != breaker.Open:
	case e.Kind == scheduler.EventTenantBreaker && !tenantNamed(e.Tenant).sloppy():
		w.ledger.faultf("the breaker of %s opened through no fault of its own", e.Tenant)
	case e.Kind == scheduler.EventProviderBreaker && e.Route == steady && e.Tenant == "":
		w.ledger.faultf("the breaker of a route that had no outage opened")
	}
	w.ledger.events[e.Kind].Add(1)
	w.meddle()
}

func (w *world) startWorkers() {
	w.lasting, w.dismiss = context.WithCancel(w.t.Context())
	w.changeWhim()
	for range w.slots() / 2 {
		random := w.random()
		w.working.Go(w.keepWorking)
		w.working.Go(func() { w.keepPolling(random) })
	}
}

func (w *world) start() {
	w.startWorkers()
	for range w.callers {
		random := w.random()
		w.calling.Go(func() { w.keepCalling(random) })
	}
	for _, trouble := range []func(*rand.Rand){w.operate, w.changeWeather, w.jumpClock, w.stores.freezeOrThaw} {
		random := w.random()
		w.troubling.Go(func() {
			for !w.calmed.Load() {
				trouble(random)
			}
		})
	}
}

// calm ends the faults.
func (w *world) calm() {
	w.calmed.Store(true)
	w.troubling.Wait()
	w.stores.frozen.Store(false)
	for i := range w.weather {
		w.weather[i].Store(int32(fair))
	}
	for id := range tenant(regulars) {
		w.s.ResumeTenant(id.name())
	}
}

func (w *world) stopWorkers() {
	w.dismiss()
	w.working.Wait()
}

// awaitEveryEnd gives the calls far less time than a patient one would wait, so a
// wake-up that is lost does not pass for an expiry.
func (w *world) awaitEveryEnd() {
	for range 120 {
		if time.Sleep(time.Minute); w.ledger.open() == 0 {
			time.Sleep(15 * time.Minute) // for abandoned permits to lapse, and stores to catch up
			synctest.Wait()
			return
		}
	}
	w.ledger.faultf("%d calls never ended: %+v", w.ledger.open(), w.s.Snapshot())
}

// skip lets days go by in an instant.
func (w *world) skip(d time.Duration) {
	w.clock.jump(d)
	w.s.Snapshot()
	time.Sleep(time.Second)
	synctest.Wait()
}

func (w *world) requireNothingHeld() {
	t, snapshot := w.t, w.s.Snapshot()
	assert.Zero(t, snapshot.Waiting, "calls waiting")
	assert.Zero(t, snapshot.Backlogged, "tenants with a backlog")
	assert.Zero(t, snapshot.Unstored, "charges not stored")
	assert.Zero(t, w.stores.openClaims(), "claims open in the store")
	assert.Zero(t, w.tracer.open.Load(), "traces that never ended")
	for _, r := range snapshot.Routes {
		assert.Zero(t, r.QueuedInteractive+r.QueuedBatch, "jobs queued on %s", r.Name)
		assert.Zero(t, r.Quota.InFlight, "slots taken on %s", r.Name)
	}
	for status := range w.s.Tenants() {
		if status.Running != 0 || status.Queued != 0 {
			w.ledger.faultf("a tenant is still busy: %+v", status)
		}
	}
	for id := range tenant(regulars) {
		status, err := w.s.Tenant(t.Context(), id.name())
		assert.NoError(t, err)
		runs, err := w.s.Balances(t.Context(), id.name(), id.runBudgets()...)
		assert.NoError(t, err)
		for _, balance := range append(status.Budgets, runs...) {
			assert.Zero(t, balance.Held, "money held for %s", id.name())
		}
		for _, run := range runs {
			assert.True(t, w.shadow || run.Spent <= run.Budget.Cap, "%s overspent a run: %+v", id.name(), run)
		}
	}
}

// requireFreeSlots has each regular start all the calls that it may have in flight.
func (w *world) requireFreeSlots() {
	for id := range tenant(regulars) {
		w.s.ResetTenantBreaker(id.name())
		var permits []*scheduler.Permit
		for range inFlight {
			p, err := w.s.Acquire(w.t.Context(), scheduler.Call{Tenant: id.name(), Model: steady, MaxOutput: 1, MaxWait: time.Hour})
			if assert.NoError(w.t, err) {
				permits = append(permits, p)
			}
		}
		for _, p := range permits {
			p.Cancel()
		}
	}
}
