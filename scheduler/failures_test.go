package scheduler_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/llmsched/llmsched/breaker"
	"github.com/llmsched/llmsched/scheduler"
)

var (
	errOutage  = &scheduler.Failure{Status: 503}
	errBadCall = &scheduler.Failure{Status: 400}
	errBilling = &scheduler.Failure{Status: 429, Code: "insufficient_quota"}
)

func TestOneTenantCannotTripEveryone(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	for range 50 {
		r.fail(call("bad"), context.DeadlineExceeded)
		r.fail(call("bad"), context.Canceled)
	}
	for range 10 {
		r.fail(call("bad"), errBadCall)
	}
	assert.Equal(t, time.Minute, r.refused(call("bad"), scheduler.ErrTenantBreaker).RetryAfter)
	r.complete(call("good"))
	assert.Empty(t, r.heard(scheduler.EventProviderBreaker))

	r.mock.Add(time.Minute)
	r.complete(call("bad"))
	assert.Equal(t, breaker.Closed, r.tenant("bad").Breaker.State)
}

func TestOutageBlamesNoTenant(t *testing.T) {
	for _, failure := range []error{errOutage, &scheduler.Failure{Status: 401}} {
		r := onMock(t, scheduler.Config{TenantBreaker: breaker.TenantConfig{MinCalls: 1}})
		for _, tenant := range []string{"a", "a", "c"} {
			r.fail(call(tenant), failure)
		}
		for _, prober := range []string{"a", "c"} {
			assert.Equal(t, 30*time.Second, r.refused(call("b"), scheduler.ErrProviderBreaker).RetryAfter)
			r.mock.Add(30 * time.Second)
			r.fail(call(prober), failure)
		}
		assert.Empty(t, r.heard(scheduler.EventTenantBreaker))
		r.complete(scheduler.Call{Tenant: "a", Model: "spare"})

		r.ResetProviderBreaker("m")
		r.complete(call("b"))
	}
}

func TestUnclassedErrorCountsAgainstItsTenantUnlessOthersFail(t *testing.T) {
	errOdd := errors.New("odd")
	r := onMock(t, scheduler.Config{})
	for range 10 {
		r.fail(call("a"), errOdd)
		r.complete(call("b"))
	}
	r.refused(call("a"), scheduler.ErrTenantBreaker)
	r.ResetTenantBreaker("a")
	r.complete(call("a"))

	r = onMock(t, scheduler.Config{})
	for range 30 {
		for _, tenant := range []string{"a", "b", "c"} {
			r.fail(call(tenant), errOdd)
		}
	}
	assert.Empty(t, r.heard(scheduler.EventTenantBreaker))
}

func TestRateLimitsTripNoBreaker(t *testing.T) {
	inBubble(t, scheduler.Config{TenantBreaker: breaker.TenantConfig{MinCalls: 1}}, func(t *testing.T, r *rig) {
		for range 12 {
			r.fail(batch("a"), &scheduler.Failure{Status: 429})
		}
		assert.NotEmpty(t, r.heard(scheduler.EventRoutePaused))
		assert.Empty(t, r.heard(scheduler.EventTenantBreaker))
		assert.Empty(t, r.heard(scheduler.EventProviderBreaker))
	})
}

func TestStuckProbeIsReplaced(t *testing.T) {
	inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		for range 3 {
			r.fail(call("a"), errOutage)
		}
		start := time.Now()
		r.acquire(batch("a")).Cancel()
		r.acquire(batch("a")) // hangs
		assert.Equal(t, 30*time.Second, time.Since(start))
		r.complete(batch("a"))
		assert.Equal(t, time.Minute, time.Since(start))
		assert.Equal(t, breaker.Closed, r.Snapshot().Routes[0].Breaker.State)
	})
}

func TestNobodyLeavesAPauseEarly(t *testing.T) {
	inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		r.pause(30)
		start := time.Now()
		assert.GreaterOrEqual(t, r.refused(call("user"), scheduler.ErrRoutePaused).RetryAfter, 30*time.Second)

		starts := make(chan time.Duration)
		for i := range 200 {
			go func() {
				assert.NoError(t, r.Do(t.Context(), batch(fmt.Sprint(i)), func(_ context.Context, p *scheduler.Permit) error {
					starts <- time.Since(start)
					<-time.After(time.Second)
					p.Observe(200, nil)
					return nil
				}))
			}()
		}
		atOnce := 0
		for range 200 {
			at := <-starts
			require.GreaterOrEqual(t, at, 30*time.Second)
			if at < 31*time.Second {
				atOnce++
			}
		}
		assert.Less(t, atOnce, 50)
		pass(time.Second)
	})
}

func TestNoSecondWaveFollowsAPause(t *testing.T) {
	inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		// The provider allows 60 calls a minute, and has none left at first.
		provider := rate.NewLimiter(1, 60)
		require.True(t, provider.AllowN(time.Now(), 60))
		r.pause(30)

		var limited atomic.Int64
		send := func(_ context.Context, p *scheduler.Permit) error {
			allowed := provider.Allow()
			left := provider.Tokens()
			header := http.Header{
				"X-Ratelimit-Limit-Requests":     {"60"},
				"X-Ratelimit-Remaining-Requests": {fmt.Sprint(int(left))},
				"X-Ratelimit-Reset-Requests":     {fmt.Sprintf("%.3fs", 60-left)},
			}
			<-time.After(time.Second)
			if !allowed {
				limited.Add(1)
				p.Observe(http.StatusTooManyRequests, header)
				return &scheduler.Failure{Status: http.StatusTooManyRequests}
			}
			p.Observe(http.StatusOK, header)
			return nil
		}
		start := time.Now()
		var wg sync.WaitGroup
		for i := range 200 {
			wg.Go(func() { assert.NoError(t, r.Do(t.Context(), batch(fmt.Sprint(i)), send)) })
		}
		wg.Wait()
		assert.Zero(t, limited.Load())
		assert.Less(t, time.Since(start), 230*time.Second, "200 calls and the reserve take 212 s to refill")
	})
}

func TestLongPauseFailsAtOnceAndIsVisible(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	r.pause(3 * 24 * 3600)
	c := batch("a")
	c.MaxWait = time.Minute
	r.refused(c, scheduler.ErrRoutePaused)
	assert.Equal(t, 72*time.Hour, r.Snapshot().Routes[0].Quota.PausedFor)

	c.Fallbacks = []scheduler.Target{{Model: "spare"}}
	assert.Equal(t, "spare", r.acquire(c).Route())
}

func TestRetryHintOnASuccessPausesNothing(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	p := r.acquire(call("a"))
	p.Observe(200, retryAfter(55))
	require.NoError(t, p.Done(nil))
	r.complete(batch("a"))
}

func TestBillingErrorStopsTheRouteUntilAProbeSucceeds(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	p := r.acquire(call("a"))
	p.ObserveFailure(*errBilling)
	p.Observe(429, nil)
	require.NoError(t, p.Done(errors.New("an SDK's error")))
	r.refused(call("a"), scheduler.ErrOutOfCredit)
	r.fail(call("c"), errBilling)
	r.refused(call("b"), scheduler.ErrOutOfCredit)
	assert.Empty(t, r.heard(scheduler.EventRoutePaused))

	r.mock.Add(30 * time.Second)
	r.complete(call("b"))
	assert.False(t, r.Snapshot().Routes[0].OutOfCredit)
}
