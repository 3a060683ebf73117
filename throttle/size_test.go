package throttle_test

import (
	"math"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/quota"
	"github.com/llmsched/llmsched/throttle"
)

func refuseSize(h *throttle.Hold) {
	h.Observe(http.StatusRequestEntityTooLarge, quota.Snapshot{})
	h.Settle(throttle.Usage{})
}

func TestCallAboveAConfiguredLimitIsRefusedAtOnce(t *testing.T) {
	r := newRoute(t, limited(quota.Tokens, 100))
	for _, call := range []throttle.Call{batch(200), {Input: 60, MaxOutput: 60}, interactive(math.MaxInt64)} {
		_, err := r.Admit(call)
		assert.Equal(t, &throttle.Refusal{Reason: throttle.TooLarge}, err)
		assert.ErrorIs(t, err, throttle.ErrTooLarge)
	}
	assert.Zero(t, r.Check(batch(10)))
}

func TestPromptThatMayBeCachedIsTried(t *testing.T) {
	cfg := limited(quota.Tokens, 80_000)
	cfg.FreeCacheReads = true
	typed, reported := newRoute(t, cfg), newRoute(t, throttle.Config{FreeCacheReads: true})
	reported.tell(bucket(quota.InputTokens, 80_000, 80_000, time.Minute))
	refuseSize(reported.admit(interactive(90_000))) // that one was not cached
	for _, r := range []route{typed, reported} {
		r.admit(interactive(90_000)).Settle(throttle.Usage{Input: 10, CacheRead: 89_990, Known: true})
	}
	assert.Zero(t, typed.Check(batch(90_000)))
	assert.Equal(t, throttle.TooLarge, typed.Check(throttle.Call{MaxOutput: 90_000}).Reason, "output is never cached")
}

func TestCallAboveAReportedLimitIsDroppedOnlyOnceTheProviderConfirms(t *testing.T) {
	for name, refuse := range map[string]func(*throttle.Hold){
		"413":                      refuseSize,
		"429 with the limit whole": func(h *throttle.Hold) { reject(h, time.Minute, tokens(1000, 1000)) },
	} {
		r := newRoute(t, throttle.Config{})
		r.tell(tokens(1000, 300))
		probes := r.fill(batch(1500))
		require.Len(t, probes, 1, name)
		refuse(probes[0])
		assert.Equal(t, throttle.TooLarge, r.Check(batch(1500)).Reason, name)
		assert.Zero(t, r.Check(interactive(10)), "%s: it holds up nobody", name)
		assert.Zero(t, r.Check(batch(1100)), "%s: our estimate of a smaller one may be too high", name)

		r.tell(tokens(5000, 5000))
		assert.Zero(t, r.Check(batch(1500)), "%s: the limit has grown", name)
	}
}

func TestRefusalWhileTheLimitIsLowConfirmsNothing(t *testing.T) {
	r := newRoute(t, throttle.Config{})
	r.tell(tokens(30_000, 5000))
	call := throttle.Call{Input: 15_000, MaxOutput: 16_384}
	reject(r.admit(call), 20*time.Second, tokens(30_000, 5000))
	r.pass(20 * time.Second)
	answer(r.admit(call), tokens(30_000, 0))
	r.pass(time.Minute)
	assert.Zero(t, r.Check(call), "the provider counts the larger of the two")
}

func TestOneOddHeaderChangesNothing(t *testing.T) {
	r := newRoute(t, throttle.Config{})
	r.tell(tokens(400_000, 390_000))
	r.tell(tokens(1000, 900))
	assert.Zero(t, r.Check(batch(2000)))
	assert.EqualValues(t, 400_000, r.Status().Limits[0].Limit)
	r.tell(tokens(1000, 900))
	assert.EqualValues(t, 1000, r.Status().Limits[0].Limit, "the second is believed")
}

func TestLargeCallIsToldThatItCannotStartSoon(t *testing.T) {
	r := newRoute(t, throttle.Config{})
	for range 10 {
		r.tell(tokens(60_000, 12_000))
	}
	r.admit(interactive(1000))
	assert.InDelta(t, 18, r.Check(interactive(30_000)).AtLeast.Seconds(), 1, "though a reply is still to come")
}
