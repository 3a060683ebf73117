package scheduler_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/breaker"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// mischief fails a call in any way but a short rate limit, with statuses that nobody has seen too.
func mischief(ctx context.Context, random *rand.Rand) error {
	switch random.IntN(8) {
	case 0:
		<-ctx.Done()
		return ctx.Err()
	case 1:
		return &net.OpError{Op: "read", Err: io.EOF}
	case 2:
		return errors.New("nobody knows")
	case 3:
		return &scheduler.Failure{Status: 429, RetryAfter: 6 * time.Hour}
	}
	statuses := []int{401, 402, 403, 404, 412, 500, 502, 503, 430 + random.IntN(170)}
	codes := []string{"", "insufficient_quota", "model_not_found", "overloaded_error", "invalid_api_key", "new"}
	return &scheduler.Failure{Status: statuses[random.IntN(len(statuses))], Code: codes[random.IntN(len(codes))]}
}

func TestNoMixOfOneTenantsFailuresCostsAnotherACall(t *testing.T) {
	for seed := range uint64(40) {
		cfg := []scheduler.Config{{}, pooled(0, "a", "b")}[seed%2]
		cfg.TenantBreaker.MinCalls, cfg.ProviderBreaker.OpenFor = 1000, time.Duration(1+seed%3*15)*time.Second
		inBubble(t, cfg, func(t *testing.T, r *rig) {
			r.setPlan("bad", scheduler.Plan{Timeout: 20 * time.Second})
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
			defer cancel()
			var bad sync.WaitGroup
			for i := range uint64(6) {
				random, c := rand.New(rand.NewPCG(seed, i)), []scheduler.Call{call("bad"), batch("bad")}[i%2]
				bad.Go(func() {
					for ctx.Err() == nil {
						_ = r.Do(ctx, c, func(ctx context.Context, _ *scheduler.Permit) error { return mischief(ctx, random) })
						<-time.After(time.Duration(1+random.IntN(2000)) * time.Millisecond)
					}
				})
			}
			for random := rand.New(rand.NewPCG(seed, 99)); ctx.Err() == nil; {
				start := time.Now()
				_, err := r.served([]scheduler.Call{call("good"), batch("good")}[random.IntN(2)], healthy)
				assert.NoError(t, err, "seed %d", seed)
				assert.Less(t, time.Since(start), 2*time.Second, "seed %d", seed)
				<-time.After(time.Duration(random.IntN(40_000)) * time.Millisecond)
			}
			bad.Wait()
		})
	}
}

func TestLoneTenantsOutageStopsItsCalls(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	for range 3 {
		r.fail(call("a"), errOutage)
	}
	assert.Equal(t, 30*time.Second, r.refused(call("a"), scheduler.ErrProviderBreaker).RetryAfter)
	assert.Equal(t, breaker.Open, r.route("m").Breaker.State, "for all that is known, it is down")
	assert.Equal(t, "a", r.heard(scheduler.EventProviderBreaker)[0].Tenant)

	r.complete(call("b"))
	assert.Equal(t, breaker.Closed, r.route("m").Breaker.State)
	assert.Equal(t, breaker.Closed, r.heard(scheduler.EventProviderBreaker)[1].Breaker)
	assert.Equal(t, 1, r.route("m").HeldBack)
	r.refused(call("a"), scheduler.ErrProviderBreaker)

	r.mock.Add(30 * time.Second)
	r.complete(call("a"))
	assert.Len(t, r.heard(scheduler.EventHeldBack), 2)
}

func TestOutageDrawsFewCalls(t *testing.T) {
	for _, tenants := range []int{1, 2, 50} {
		inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
			var sent atomic.Int64
			var calls sync.WaitGroup
			for i := range 600 {
				calls.Go(func() {
					tried, _ := r.served(call(fmt.Sprint(i%tenants)), func(string) error { return errOutage })
					sent.Add(int64(len(tried)))
				})
				<-time.After(200 * time.Millisecond)
			}
			calls.Wait()
			assert.LessOrEqual(t, sent.Load(), int64(60), tenants)
			pass(30 * time.Second)
			r.complete(call("0"))
		})
	}
}

func TestBarredTenantsJobsWaitAndThenRun(t *testing.T) {
	inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		start := time.Now()
		r.fail(call("a"), errBilling)
		own := r.begin(t.Context(), batch("a"))
		r.complete(batch("b"))
		assert.Equal(t, scheduler.ReasonOutOfCredit, r.tenant("a").WaitingFor)
		assert.Equal(t, 30*time.Second, (<-own).at.Sub(start))
	})
}

func TestTenantsThatAlwaysFailCannotKeepARouteShut(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	for _, tenant := range []string{"a", "a", "a", "b"} {
		r.fail(call(tenant), errOutage)
	}
	for _, probers := range [][]string{{"a", "b"}, {"a", "b"}} {
		r.refused(call("c"), scheduler.ErrProviderBreaker)
		r.mock.Add(30 * time.Second)
		for _, tenant := range probers {
			r.fail(call(tenant), errOutage)
		}
	}
	r.complete(call("c"))
}

func TestWitnessMustFailAlike(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	for range 3 {
		r.fail(call("a"), &scheduler.Failure{Status: 403})
	}
	r.fail(call("b"), errOutage)
	r.complete(call("c"))
}

func TestHangsBesideSuccessesShutNothing(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	for _, tenant := range []string{"a", "b", "c", "d"} {
		r.acquire(call(tenant))
	}
	r.mock.Add(time.Second)
	r.complete(call("e"))
	r.mock.Add(time.Hour)
	r.complete(call("e"))
	assert.Len(t, r.heard(scheduler.EventTimedOut), 4)
}

func TestLongWaitBindsOthersOnlyOnceASecondTenantDrawsIt(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	for _, tenant := range []string{"a", "b"} {
		r.complete(call("c"))
		p := r.acquire(call(tenant))
		p.Observe(429, retryAfter(7200))
		require.NoError(t, p.Done(&scheduler.Failure{Status: 429}))
		r.refused(call(tenant), scheduler.ErrRoutePaused)
	}
	r.refused(call("c"), scheduler.ErrRoutePaused)
}

func TestTiersRateLimitLeavesStandardCallsAlone(t *testing.T) {
	for tier, refusal := range map[spendcap.ServiceTier]*scheduler.Failure{
		spendcap.ServiceTierFlex: {Status: 429, Code: "resource_unavailable", RetryAfter: 20 * time.Second},
		spendcap.ServiceTierFast: {Status: 429, Code: "rate_limit_error", RetryAfter: 20 * time.Second},
	} {
		inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
			start, special := time.Now(), batch("a")
			special.Bill = &spendcap.Bill{Parts: []spendcap.Part{{ServiceTier: tier, Usage: standardUsage}}}
			r.fail(special, refusal)
			waiting := r.begin(t.Context(), special)
			r.complete(batch("a"))
			r.complete(call("b"))
			assert.Zero(t, time.Since(start))
			assert.Equal(t, 20*time.Second, (<-waiting).at.Sub(start))
		})
	}
}

func TestFirstOutputOfAProbeClosesTheBreaker(t *testing.T) {
	for _, tenants := range [][]string{{"a", "a", "a"}, {"a", "b", "a"}} {
		for _, output := range []func(*scheduler.Permit){
			func(p *scheduler.Permit) { p.Observe(200, nil) },
			func(p *scheduler.Permit) { p.Add(spendcap.Usage{Output: 1}, false) },
		} {
			r := onMock(t, scheduler.Config{})
			for _, tenant := range tenants {
				r.fail(call(tenant), errOutage)
			}
			r.mock.Add(30 * time.Second)
			probe := r.acquire(call("a"))
			r.refused(call("a"), scheduler.ErrProviderBreaker)
			output(probe)
			r.complete(call("a"))
		}
	}
}

func TestRepliesThatWereMisread(t *testing.T) {
	for want, failures := range map[scheduler.Class][]scheduler.Failure{
		scheduler.ClassRateLimit: {
			{Status: 429, Code: "insufficient_quota", Message: "Allocated quota exceeded, please increase your quota limit."},
			{Status: 429, Message: "Rate limit exceeded: limit_rpm/x. High demand for x, limited to 8 requests per minute."},
		},
		scheduler.ClassBilling:     {{Status: 429, Code: "1113", Message: "Insufficient balance or no resource package."}},
		scheduler.ClassCredentials: {{Status: 400, Message: "Incorrect API key provided: xa***."}},
	} {
		for _, f := range failures {
			assert.Equal(t, want, scheduler.Classify(&f), f.Message)
		}
	}
}

type sdkError struct {
	StatusCode int
	Code       string
	Response   *http.Response
}

func (*sdkError) Error() string { return "an SDK's error" }

func TestSDKsOwnRateLimitIsFreeAndBlamesNobody(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	for range 12 {
		r.fail(call("a"), fmt.Errorf("asking: %w", &sdkError{StatusCode: 429, Response: &http.Response{Header: retryAfter(7)}}))
		assert.GreaterOrEqual(t, r.refused(call("b"), scheduler.ErrRoutePaused).RetryAfter, 7*time.Second)
		r.mock.Add(time.Minute)
	}
	assert.Zero(t, r.spent("a"))
	assert.Empty(t, r.heard(scheduler.EventTenantBreaker))
}

func TestLongWaitOfHoursAgoIsNoWitness(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	r.fail(call("a"), &scheduler.Failure{Status: 429, RetryAfter: 6 * time.Hour})
	for range 10 {
		r.mock.Add(30 * time.Minute)
		r.complete(call("c"))
	}
	r.fail(call("b"), &scheduler.Failure{Status: 429, RetryAfter: 6 * time.Hour})
	_, err := r.Acquire(t.Context(), call("c"))
	assert.NoError(t, err)
}

func TestStreamsUnderWayAreSuccesses(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	for _, tenant := range []string{"a", "b", "a"} {
		p := r.acquire(call("c"))
		p.Observe(http.StatusOK, nil)
		p.Add(spendcap.Usage{Output: 5}, false)
		r.fail(call(tenant), &scheduler.Failure{Status: 500})
		r.mock.Add(time.Second)
	}
	_, err := r.Acquire(t.Context(), call("c"))
	assert.NoError(t, err)
}

func TestLongWaitOfATierBindsOnlyThatTier(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	fast := call("a")
	fast.Bill = &spendcap.Bill{Parts: []spendcap.Part{{ServiceTier: spendcap.ServiceTierFast, Usage: standardUsage}}}
	r.fail(fast, &scheduler.Failure{Status: 429, Message: "fast mode", RetryAfter: 2 * time.Minute})
	_, err := r.Acquire(t.Context(), call("a"))
	assert.NoError(t, err)
}
