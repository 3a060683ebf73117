package throttle_test

import (
	"math"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/quota"
	"github.com/llmsched/llmsched/throttle"
)

func TestBadConfigNamesTheField(t *testing.T) {
	for field, cfg := range map[string]throttle.Config{
		"Reserve is 1":   {Reserve: 1},
		"Reserve is NaN": {Reserve: math.NaN()},
		"MaxInFlight":    {MaxInFlight: -1},
		"MaxPause":       {MaxPause: -1},
		"Limits[0].Unit": {Limits: []throttle.Limit{{Unit: 9, Max: 1}}},
		"Limits[1].Max":  {Limits: []throttle.Limit{{Max: 1}, {}}},
		"Limits[0].Per":  {Limits: []throttle.Limit{{Max: 1, Per: -1}}},
	} {
		_, err := throttle.New(cfg)
		assert.ErrorContains(t, err, field)
	}
}

func TestBadCallNamesTheField(t *testing.T) {
	r := newRoute(t, throttle.Config{})
	for field, call := range map[string]throttle.Call{"Priority": {Priority: 2}, "Input": {Input: -1}, "MaxOutput": {MaxOutput: -1}} {
		_, err := r.Admit(call)
		assert.ErrorContains(t, err, field)
	}
	assert.True(t, r.Idle())
}

func TestColdStart(t *testing.T) {
	for name, c := range map[string]struct {
		cfg  throttle.Config
		call throttle.Call
		want int
	}{
		"interactive calls are not held":     {call: interactive(5000), want: 10_000},
		"small batch calls":                  {call: batch(100), want: 50},
		"usual batch calls":                  {call: batch(1000), want: 8},
		"huge batch calls":                   {call: batch(100_000), want: 3},
		"few slots are bound enough":         {throttle.Config{MaxInFlight: 20}, batch(5000), 16},
		"a configured limit is bound enough": {limited(quota.Requests, 100), batch(5000), 80},
	} {
		assert.Len(t, newRoute(t, c.cfg).fill(c.call), c.want, name)
	}
}

func TestSilenceDoesNotWidenTheRamp(t *testing.T) {
	r := newRoute(t, throttle.Config{})
	r.fill(batch(1000))
	r.pass(time.Hour)
	assert.Equal(t, throttle.Wait{Reason: throttle.Slots}, r.Check(batch(1000)))

	r = newRoute(t, throttle.Config{})
	holds := r.fill(batch(1000))
	r.pass(time.Second)
	answer(holds[0], tokens(1e6, 1e6-1000))
	for range 600 {
		r.fill(batch(1000))
		r.pass(time.Second)
	}
	assert.Less(t, r.Status().InFlight, 50, "one reply vouches for a moment only")
}

func TestRampGrowsWithTimeIfLatencyIsIgnored(t *testing.T) {
	r := newRoute(t, throttle.Config{IgnoreLatency: true})
	for r.Status().InFlight < 1000 {
		r.fill(batch(1000))
		wait := r.Check(batch(1000))
		require.Positive(t, wait.For)
		require.Less(t, wait.For, time.Second)
		r.pass(wait.For)
	}
}

func TestCallerThatNeverObservesIsNotHeldBack(t *testing.T) {
	r := newRoute(t, throttle.Config{})
	first := r.admit(batch(1000))
	r.pass(time.Second)
	first.Settle(throttle.Usage{})
	assert.Len(t, r.fill(batch(1000)), 10_000)
}

func TestBatchLeavesTheReserve(t *testing.T) {
	for reserve, want := range map[float64]int{0: 80, 0.5: 50, 0.97: 3, -1: 100} {
		r := newRoute(t, throttle.Config{Reserve: reserve})
		r.tell(tokens(1000, 1000))
		assert.Len(t, r.fill(batch(10)), want, "reserve %v", reserve)
		assert.InDelta(t, 0, r.Status().ReserveInUse, 1e-6)
		assert.Len(t, r.fill(interactive(10)), 100-want, "reserve %v", reserve)
	}
}

func TestReserveCoversSlots(t *testing.T) {
	r := newRoute(t, throttle.Config{MaxInFlight: 10})
	assert.Len(t, r.fill(batch(1)), 8)
	assert.Equal(t, throttle.Wait{Reason: throttle.Slots}, r.Check(batch(1)))
	assert.Len(t, r.fill(interactive(1)), 2)
	assert.InDelta(t, 1, r.Status().ReserveInUse, 0)

	_, err := r.Admit(interactive(1))
	var refusal *throttle.Refusal
	require.ErrorAs(t, err, &refusal)
	assert.ErrorIs(t, err, throttle.ErrSlots)
	assert.Positive(t, refusal.RetryAfter)

	assert.Len(t, newRoute(t, throttle.Config{MaxInFlight: 1}).fill(batch(1)), 1, "batch work needs one slot")
}

func TestSlotsComeBackHoweverCallsEnd(t *testing.T) {
	r := newRoute(t, throttle.Config{MaxInFlight: 10})
	for i := range 100 {
		h := r.admit(interactive(1))
		switch i % 3 {
		case 0:
			h.Cancel()
		case 1:
			h.Observe(http.StatusBadGateway, quota.Snapshot{})
		}
		h.Settle(throttle.Usage{})
		h.Cancel()
	}
	assert.Len(t, r.fill(interactive(1)), 10)
}

func TestSlotsOfSilentCallsAreNotReclaimed(t *testing.T) {
	r := newRoute(t, throttle.Config{MaxInFlight: 2})
	holds := r.fill(interactive(1))
	r.pass(time.Hour)
	assert.Equal(t, throttle.Slots, r.Check(interactive(1)).Reason)
	holds[0].Settle(throttle.Usage{})
	assert.Zero(t, r.Check(interactive(1)))
}

func TestRealUsageCorrectsAConfiguredLimit(t *testing.T) {
	r := newRoute(t, limited(quota.Tokens, 10_000))
	h := r.admit(throttle.Call{Input: 1000, MaxOutput: 3000})
	h.Settle(throttle.Usage{Input: 400, Output: 100, Known: true})
	h.Settle(throttle.Usage{Known: true})
	assert.EqualValues(t, 9500, r.remaining())
	r.admit(interactive(1000)).Settle(throttle.Usage{Input: 3000, Known: true})
	assert.EqualValues(t, 6500, r.remaining())
	r.admit(interactive(1000)).Settle(throttle.Usage{})
	assert.EqualValues(t, 5500, r.remaining(), "with no usage the estimate stands")
}

func TestSettingSaysWhetherCacheReadsCount(t *testing.T) {
	for free, want := range map[bool]int64{false: 9000, true: 9800} {
		cfg := limited(quota.InputTokens, 10_000)
		cfg.FreeCacheReads = free
		r := newRoute(t, cfg)
		r.admit(interactive(1000)).Settle(throttle.Usage{Input: 100, CacheWrite: 100, CacheRead: 800, Output: 7, Known: true})
		assert.Equal(t, want, r.remaining())
	}
}

func TestRefusedCallUsesNoQuota(t *testing.T) {
	r := newRoute(t, limited(quota.Requests, 10))
	assert.Len(t, r.fill(interactive(1)), 10)
	for range 10 {
		_, err := r.Admit(interactive(1))
		assert.Equal(t, &throttle.Refusal{Reason: throttle.Quota, RetryAfter: 6 * time.Second}, rounded(err))
	}
	require.NoError(t, r.Reconfigure(limited(quota.Requests, 20)))
	assert.Len(t, r.fill(interactive(1)), 10)
}

func rounded(err error) error {
	if refusal, ok := err.(*throttle.Refusal); ok { //nolint:errorlint // Admit wraps nothing.
		refusal.RetryAfter = refusal.RetryAfter.Round(time.Millisecond)
	}
	return err
}

func TestQueriesPerSecond(t *testing.T) {
	r := newRoute(t, throttle.Config{Limits: []throttle.Limit{{Unit: quota.Requests, Max: 1, Per: time.Second}}})
	started := 0
	for range 1000 {
		started += len(r.fill(batch(1)))
		r.pass(10 * time.Millisecond)
	}
	assert.Equal(t, 10, started)
}

func TestOutputLimitThatWasAcceptedIsNotTooLarge(t *testing.T) {
	r := newRoute(t, throttle.Config{})
	call := throttle.Call{Input: 10, MaxOutput: 16_000}
	answer(r.admit(call), bucket(quota.OutputTokens, 8000, 8000, time.Minute))
	assert.Zero(t, r.Check(call))
}

func TestCallTooLargeForTheReserveGetsItsTurn(t *testing.T) {
	r := newRoute(t, throttle.Config{})
	r.tell(tokens(1000, 500))
	wait := r.Check(batch(900))
	require.Equal(t, throttle.Quota, wait.Reason)
	assert.LessOrEqual(t, wait.For, 30*time.Second)
	r.pass(wait.For)
	assert.Zero(t, r.Check(batch(900)))
}

func TestForcedCallIsCounted(t *testing.T) {
	r := newRoute(t, throttle.Config{MaxInFlight: 1})
	r.Pause(time.Minute)
	r.admit(throttle.Call{Force: true})
	r.admit(throttle.Call{Force: true})
	assert.Equal(t, 2, r.Status().InFlight)
}

func TestClockSteppingBackMintsNothing(t *testing.T) {
	r := newRoute(t, limited(quota.Requests, 10))
	r.fill(interactive(1))
	r.pass(-time.Hour)
	assert.Empty(t, r.fill(interactive(1)))
	r.pass(time.Hour)
	assert.Empty(t, r.fill(interactive(1)))
}

func TestIdleOnlyWhenNothingWouldBeForgiven(t *testing.T) {
	r := newRoute(t, limited(quota.Requests, 10))
	h := r.admit(interactive(1))
	r.pass(time.Minute)
	assert.False(t, r.Idle(), "a call is in flight")
	h.Settle(throttle.Usage{})
	assert.True(t, r.Idle())
	r.admit(interactive(1)).Settle(throttle.Usage{})
	assert.False(t, r.Idle(), "quota is in use")
	r.Pause(2 * time.Minute)
	r.pass(time.Minute)
	assert.False(t, r.Idle(), "the route is paused")
}

func TestZeroHoldDoesNothing(t *testing.T) {
	var h throttle.Hold
	assert.NotPanics(t, func() {
		h.Observe(http.StatusOK, quota.Snapshot{})
		h.Settle(throttle.Usage{})
		h.Cancel()
	})
}

func TestRacingCallsNeverPassALimit(t *testing.T) {
	r := newRoute(t, limited(quota.Requests, 100))
	started := make(chan struct{}, 400)
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			for range 50 {
				if h, err := r.Admit(interactive(1)); err == nil {
					started <- struct{}{}
					answer(&h)
				}
			}
		})
	}
	group.Wait()
	assert.Len(t, started, 100)
}

func TestWholeCallDoesNotAllocate(t *testing.T) {
	r := newRoute(t, limited(quota.Requests, 1000))
	snapshot := quota.Snapshot{Limits: []quota.Limit{tokens(1e6, 9e5)}}
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		h, _ := r.Admit(batch(100))
		r.pass(time.Second)
		h.Observe(http.StatusOK, snapshot)
		h.Settle(throttle.Usage{Input: 100, Known: true})
	}))
}
