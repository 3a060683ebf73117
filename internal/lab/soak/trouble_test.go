package soak

import (
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/llmsched/llmsched/quota"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
	"github.com/llmsched/llmsched/spendcap"
	"github.com/llmsched/llmsched/throttle"
)

// weather is how the provider treats the calls to one model.
type weather int32

const (
	fair weather = iota
	storm
	outage
	unpaid
)

// changeWeather brings each kind of trouble once, in a random order.
func (w *world) changeWeather(random *rand.Rand) {
	for _, i := range random.Perm(int(unpaid)) {
		trouble, model := storm+weather(i), random.IntN(len(models))
		if models[model] == steady && trouble != storm {
			model++
		}
		pause(random, 2*time.Second)
		w.weather[model].Store(int32(trouble))
		time.Sleep(time.Second)
		w.weather[model].Store(int32(fair))
	}
}

// operate uses one of the operator's controls or views.
func (w *world) operate(random *rand.Rand) {
	pause(random, 100*time.Millisecond)
	s, ctx := w.s, w.t.Context()
	id, model := tenant(random.IntN(regulars)), models[random.IntN(len(models))]
	must := func(err error) {
		if err != nil {
			w.ledger.faultf("the operator was told: %v", err)
		}
	}
	// Whatever asks the plan function or a store may fail.
	actions := []func(){
		func() { must(s.PauseTenant(id.name())) },
		func() { s.ResumeTenant(id.name()) },
		func() { s.CancelQueued(id.name()) },
		func() { s.ResetTenantBreaker(id.name()) },
		func() { s.ResetProviderBreaker(model) },
		func() { _ = s.Reload(ctx, id.name()) },
		s.ReloadAll,
		func() { must(s.SetReserve(random.Float64() / 2)) },
		func() { must(s.SetPrices(prices())) },
		func() {
			limit := throttle.Limit{Unit: quota.Requests, Max: int64(w.callers * (1 + random.IntN(3))), Per: time.Second}
			if model == pooled {
				model = members[random.IntN(len(members))].Route
			}
			must(s.SetRoute(model, scheduler.Route{Limits: []throttle.Limit{limit}[:random.IntN(2)]}))
		},
		func() {
			if !id.capped() {
				w.ledger.bills[id].cost.Add(int64(spendcap.Cent))
				_ = s.Adjust(ctx, spendcap.Adjustment{Tenant: id.name(), Amount: spendcap.Cent, Budgets: []spendcap.Budget{}})
			}
		},
		func() { _, _ = s.Tenant(ctx, id.name()) },
		func() { _, _ = s.Spent(ctx, id.name()) },
		func() {
			some := [][]scheduler.Member{members[:], members[:1], members[1:]}[random.IntN(3)]
			must(s.SetRoute(pooled, scheduler.Route{Members: some}))
		},
		func() { w.adjustTwice(id, random) },
		func() { w.reserve(id, random) },
		func() { _, _ = s.Balances(ctx, id.name(), id.runBudgets()...) },
		func() {
			// The provider answers for every host, in memory.
			must(w.transport.SetRoute(members[random.IntN(len(members))].Route, transport.Endpoint{BaseURL: "https://member.provider.test/v1"}))
		},
		func() { w.transport.RemoveRoute(members[random.IntN(len(members))].Route) },
		func() { w.quote(model) },
		w.inspect,
	}
	actions[random.IntN(len(actions))]()
}

func (w *world) inspect() {
	for _, r := range w.s.Snapshot().Routes {
		if r.QueuedBatch < 0 || r.QueuedInteractive < 0 || r.Quota.InFlight > quotas(r.Name)*w.slots() && !w.shadow {
			w.ledger.faultf("a route's counts are impossible: %+v", r)
		}
	}
	left := 300
	for status := range w.s.Tenants() {
		if status.Running < 0 || status.Queued > 0 && status.WaitingFor == 0 {
			w.ledger.faultf("a tenant's status is impossible: %+v", status)
		}
		if left--; left == 0 {
			return
		}
	}
}

func (w *world) jumpClock(random *rand.Rand) {
	// The odd nanosecond keeps a jump apart from whatever else happens.
	time.Sleep(2*time.Second + 1)
	if random.IntN(2) == 0 {
		w.clock.jump(-time.Duration(random.IntN(1000)) * time.Millisecond)
	} else {
		w.clock.jump(time.Duration(random.IntN(1<<random.IntN(11))) * time.Second / 2)
	}
}

// jumpyClock can be set either way. As on a machine that was suspended, its
// timers do not notice.
type jumpyClock struct {
	clock.Clock
	offset atomic.Int64
	peak   atomic.Int64 // the latest time from which it has jumped
}

// newJumpyClock returns a clock that is about to pass midnight.
func newJumpyClock() *jumpyClock {
	c := &jumpyClock{Clock: clock.New()}
	c.jump(24*time.Hour - 5*time.Second)
	return c
}

func (c *jumpyClock) Now() time.Time { return time.Now().Add(time.Duration(c.offset.Load())) }

func (c *jumpyClock) jump(d time.Duration) {
	c.peak.Store(c.latest())
	c.offset.Add(int64(d))
}

// latest returns the latest time that the clock has shown.
func (c *jumpyClock) latest() int64 { return max(c.peak.Load(), c.Now().UnixNano()) }
