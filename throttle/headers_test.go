package throttle_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/quota"
	"github.com/llmsched/llmsched/throttle"
)

func TestLaterCallsAreReplayedOnAHeader(t *testing.T) {
	r := newRoute(t, throttle.Config{})
	first := r.admit(interactive(100))
	r.admit(interactive(200))
	r.admit(interactive(50)).Cancel()
	r.pass(6 * time.Second)
	answer(first, tokens(6000, 1100))
	assert.InDelta(t, 1100+600-200, r.remaining(), 10)
}

func TestCancelledCallsLeaveNoTrace(t *testing.T) {
	r := newRoute(t, throttle.Config{})
	r.tell(tokens(6000, 5500))
	before, answered := r.admit(interactive(300)), r.admit(interactive(100))
	after := r.admit(interactive(20))
	r.admit(interactive(0))
	after.Cancel()
	for range 1000 {
		r.admit(interactive(70)).Cancel()
	}
	before.Cancel()
	assert.EqualValues(t, 5400, r.remaining())
	answer(answered, tokens(6000, 5400))
	assert.EqualValues(t, 5400, r.remaining())
}

func TestReplyToAnOlderCallIsIgnored(t *testing.T) {
	r := newRoute(t, throttle.Config{})
	older, newer := r.admit(interactive(100)), r.admit(interactive(100))
	answer(newer, tokens(1000, 300))
	answer(older, tokens(1000, 900))
	assert.EqualValues(t, 300, r.remaining())
}

func TestSecondReplyUnderOneHoldOnlyLowers(t *testing.T) {
	r := newRoute(t, throttle.Config{})
	h := r.admit(interactive(10))
	for _, c := range [][2]int64{{500, 500}, {900, 500}, {100, 100}} {
		h.Observe(http.StatusOK, quota.Snapshot{Limits: []quota.Limit{tokens(1000, c[0])}})
		assert.Equal(t, c[1], r.remaining())
	}
}

func TestRefillLostToAFullBucketIsNotCounted(t *testing.T) {
	r := newRoute(t, throttle.Config{})
	r.tell(tokens(1000, 999))
	slow := r.admit(interactive(1))
	r.pass(time.Minute)
	r.admit(interactive(900))
	answer(slow, tokens(1000, 998))
	assert.EqualValues(t, 100, r.remaining())
}

func TestEveryUnitAppliesAtOnce(t *testing.T) {
	for unit, want := range map[quota.Unit]int{quota.Requests: 600, quota.Tokens: 12, quota.InputTokens: 30, quota.OutputTokens: 20} {
		var limits []quota.Limit
		for u := range quota.OutputTokens + 1 {
			limits = append(limits, bucket(u, 1e6, 1e6, time.Minute))
		}
		limits[unit] = bucket(unit, 1000, 600, time.Minute)
		r := newRoute(t, throttle.Config{})
		r.tell(limits...)
		assert.Len(t, r.fill(throttle.Call{Input: 20, MaxOutput: 30}), want, unit)
	}
}

func TestTwoLimitsInOneUnitAreKeptApart(t *testing.T) {
	r := newRoute(t, throttle.Config{})
	r.tell(tokens(1000, 900), bucket(quota.Tokens, 50_000, 200, 24*time.Hour))
	assert.Len(t, r.fill(interactive(100)), 2)
	r.pass(time.Minute)
	assert.Empty(t, r.fill(interactive(100)))
}

func TestWindowIsLearnedFromTheReset(t *testing.T) {
	for _, window := range []time.Duration{time.Second, time.Minute, time.Hour, 24 * time.Hour} {
		r := newRoute(t, throttle.Config{})
		r.tell(bucket(quota.Requests, 10_000, 6123, window))
		assert.Equal(t, []throttle.LimitStatus{{Limit: 10_000, Remaining: 6123, Window: window}}, r.Status().Limits)
	}
}

func TestFixedWindowComesBackOnlyAtItsEnd(t *testing.T) {
	for _, limit := range []int64{100, 0} {
		r := newRoute(t, throttle.Config{})
		r.tell(quota.Limit{Limit: limit, Remaining: 5, Reset: 40 * time.Second, HasReset: true})
		for _, h := range r.fill(interactive(1)) {
			answer(h)
		}
		assert.Equal(t, throttle.Wait{Reason: throttle.Quota, For: 40 * time.Second, AtLeast: 40 * time.Second}, r.Check(interactive(1)))
		r.pass(39 * time.Second)
		assert.Empty(t, r.fill(interactive(1)))
		r.pass(time.Second)
		assert.Len(t, r.fill(interactive(1)), int(max(limit, 6)), "the limit holds after the reset too")
	}
}

func TestWaitIsNotCertainWhileAReplyMayCome(t *testing.T) {
	r := newRoute(t, throttle.Config{})
	r.tell(tokens(1000, 100))
	h := r.admit(interactive(100))
	wait := r.Check(interactive(500))
	assert.InDelta(t, 30*time.Second, wait.For, 1e6)
	assert.Zero(t, wait.AtLeast)
	answer(h, tokens(1000, 0))
	assert.InDelta(t, 30*time.Second, r.Check(interactive(500)).AtLeast, 1e6)
}

func TestNonsenseHeadersStallNothing(t *testing.T) {
	for _, value := range []string{"-1", "0", "None"} {
		header := http.Header{}
		header.Set("X-Ratelimit-Limit-Tokens", value)
		header.Set("X-Ratelimit-Remaining-Tokens", value)
		header.Set("X-Ratelimit-Reset-Tokens", "0")
		r := newRoute(t, throttle.Config{})
		limits := quota.Parse(header, r.clock.now).Limits
		r.tell(limits...)
		holds := r.fill(batch(1000))
		require.Len(t, holds, 10_000, value)
		reject(holds[0], 0, limits...)
		assert.Equal(t, time.Second, r.PausedFor(), "a 429 still backs off")
	}
}

func TestNoHeaderStallsARouteForGood(t *testing.T) {
	for name, lie := range map[string]quota.Limit{
		"nothing for a year": {Limit: 10, Reset: 365 * 24 * time.Hour, HasReset: true},
		"nothing for a day":  bucket(quota.Tokens, 10, 0, 24*time.Hour),
	} {
		r := newRoute(t, throttle.Config{})
		r.tell(lie)
		r.pass(defaultMaxPause - 1)
		require.Empty(t, r.fill(batch(10)), name)
		r.pass(1)
		probes := r.fill(batch(10))
		require.Len(t, probes, 1, name)

		probes[0].Cancel()
		probes = r.fill(batch(10))
		require.Len(t, probes, 1, "a cancelled probe is replaced")
		answer(probes[0])
		assert.Len(t, r.fill(batch(10)), 10_000, name)
	}
}
