package route_test

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/internal/failure"
	"github.com/llmsched/llmsched/internal/gate"
	"github.com/llmsched/llmsched/internal/route"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/internal/timer"
	"github.com/llmsched/llmsched/spendcap"
	"github.com/llmsched/llmsched/throttle"
)

// loop is a clock that wakes nobody, so a test decides when alarms ring.
type loop struct{ *clock.Mock }

func (loop) WakeAfter(time.Duration, func()) {}

type rig struct {
	*route.Route
	table           *route.Table
	clock           loop
	timer           *timer.Timer
	decided         []route.Decision
	stranded, seats int
}

func newRig(t *testing.T, slots int) *rig {
	t.Helper()
	r := &rig{clock: loop{clock.NewMock()}}
	r.timer = timer.New(r.clock)
	var err error
	r.table, err = route.NewTable(route.Config{Clock: r.clock, Timer: r.timer, MaxInFlight: slots, Reserve: -1})
	require.NoError(t, err)
	r.Route, err = r.table.Find("a", "m", "", 0)
	require.NoError(t, err)
	return r
}

// tenant stands for all of one tenant's waiters.
type tenant struct {
	rig      *rig
	name     string
	gate     gate.Gate
	priority throttle.Priority
}

func (r *rig) tenant(name string) *tenant {
	t := &tenant{rig: r, name: name}
	t.gate.SetBounds(1000, 1000)
	return t
}

func (t *tenant) Name() string                                  { return t.name }
func (t *tenant) Weight() float64                               { return 1 }
func (t *tenant) Gate() *gate.Gate                              { return &t.gate }
func (t *tenant) Tenant() gate.Tenant                           { return t }
func (t *tenant) Workers() route.Workers                        { return nil }
func (t *tenant) Granted(timeline.Instant)                      {}
func (t *tenant) Stranded(*route.Route, bool, timeline.Instant) { t.rig.stranded++ }

func (t *tenant) Ask() route.Ask {
	return route.Ask{Call: route.Call{Priority: t.priority, Input: 1000}, Route: t.rig.Route, Tenant: t.name}
}

func (t *tenant) Decided(d route.Decision, _ timeline.Instant) {
	t.rig.decided = append(t.rig.decided, d)
}

func (t *tenant) enter(n int, priority throttle.Priority, movable bool) {
	t.priority = priority
	for range n {
		now := t.rig.timer.Now()
		e := &route.Entry{Call: route.Call{Priority: priority, Input: 1000}, Waiter: t, Deadline: now.Add(time.Hour), Movable: movable}
		if d := t.rig.Enter(e, route.Last, nil, now); d.Entry != nil {
			t.Decided(d, now)
		}
	}
}

func (r *rig) occupy(t *testing.T) *route.Seat {
	t.Helper()
	seat := new(route.Seat)
	require.True(t, (&route.Ask{Route: r.Route, Tenant: strconv.Itoa(r.seats)}).Admit(seat, r.timer.Now()))
	r.seats++
	return seat
}

func (r *rig) settle(seat *route.Seat, blame failure.Blame) {
	seat.Settle(&route.Ending{Estimated: true, Blame: blame}, r.timer.Now())
	r.Serve(r.timer.Now())
}

// order cancels the seat, ends each one that is then given, and returns whose they were.
func (r *rig) order(seat *route.Seat) (tenants string) {
	seat.Cancel(0)
	for r.Serve(0); len(r.decided) > 0; {
		d := r.decided[0]
		r.decided, tenants = r.decided[1:], tenants+d.Entry.Waiter.Tenant().Name()
		d.Seat.Settle(&route.Ending{Usage: spendcap.Usage{Input: d.Entry.Input}}, 0)
		r.Serve(0)
	}
	return tenants
}

func TestInteractiveCallsGoFirstAndTenantsTakeTurns(t *testing.T) {
	r := newRig(t, 1)
	seat := r.occupy(t)
	r.tenant("a").enter(3, throttle.Batch, false)
	r.tenant("b").enter(2, throttle.Batch, false)
	r.tenant("I").enter(1, throttle.Interactive, false)
	assert.Equal(t, "Iababa", r.order(seat))
}

func TestShutTenantIsPassedOverUntilItsGateOpens(t *testing.T) {
	r := newRig(t, 1)
	seat, shut := r.occupy(t), r.tenant("a")
	shut.gate.SetShut(true)
	shut.enter(1, throttle.Batch, false)
	r.tenant("b").enter(2, throttle.Batch, false)
	assert.Equal(t, "bb", r.order(seat))
	shut.gate.SetShut(false)
	shut.gate.Wake("a")
	assert.Len(t, r.decided, 1)
}

func TestOneCallDoesABoundedStepForOthers(t *testing.T) {
	r := newRig(t, 0)
	r.Pause(time.Hour, 0)
	r.tenant("a").enter(1000, throttle.Batch, true)
	r.clock.Add(2 * time.Hour)
	r.Serve(r.timer.Now())
	assert.Empty(t, r.decided, "expiries are left to the timer")

	r.timer.Drain()
	require.Len(t, r.decided, 1000)
	assert.True(t, r.decided[999].Expired)
}

func TestTenantWithOneExpiredEntryDoesNotWaitOutAnothersThousand(t *testing.T) {
	r := newRig(t, 0)
	r.Pause(time.Minute, 0)
	r.tenant("importer").enter(1000, throttle.Batch, true)
	other := r.tenant("other")
	r.clock.Add(time.Second)
	other.enter(1, throttle.Batch, true)
	r.clock.Add(time.Second)
	other.enter(1, throttle.Batch, true)
	r.clock.Add(time.Hour - time.Second)

	r.timer.Drain()
	require.Len(t, r.decided, 1002)
	seated := slices.IndexFunc(r.decided, func(d route.Decision) bool { return !d.Expired })
	require.GreaterOrEqual(t, seated, 0)
	assert.Less(t, seated, 10)
}

func TestEntriesWithAFallbackAreWalkedOnceForEachOutage(t *testing.T) {
	const waiting, slots = 1000, 20
	r := newRig(t, slots)
	var seats []*route.Seat
	for range slots {
		seats = append(seats, r.occupy(t))
	}
	r.tenant("a").enter(waiting, throttle.Batch, true)
	for _, seat := range seats {
		r.settle(seat, failure.Account)
	}
	assert.LessOrEqual(t, r.stranded, slots, "the end of a call asks only the head")

	r.timer.Drain()
	assert.GreaterOrEqual(t, r.stranded, waiting)
	assert.LessOrEqual(t, r.stranded, 2*waiting+slots)
}

func TestDedicatedRouteIsNotFoundByAModelsName(t *testing.T) {
	r := newRig(t, 0)
	own, err := r.table.Set("own", route.Settings{Dedicated: true, Models: []string{"listed"}})
	require.NoError(t, err)
	_, err = r.table.Find("a", "own", "", 0)
	require.ErrorIs(t, err, route.ErrDedicated)
	found, err := r.table.Find("a", "listed", "", 0)
	require.NoError(t, err)
	assert.Same(t, own[0], found)
}
