package limiters_test

import (
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/didip/tollbooth/v8"
	"github.com/go-chi/httprate"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	ulule "github.com/ulule/limiter/v3"
	"github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	"github.com/ulule/limiter/v3/drivers/store/memory"
	"golang.org/x/time/rate"

	"github.com/llmsched/llmsched/examples/limiters"
)

// limiter is a rate limit, enforced by somebody else's code.
type limiter struct {
	name   string
	rate   float64 // calls of the mean size, a second
	tokens bool
	start  func() middleware
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func gcra(perSecond float64, depth int) *throttled.GCRARateLimiterCtx {
	quota := throttled.RateQuota{MaxRate: throttled.PerDuration(1, time.Duration(1e9/perSecond)), MaxBurst: depth - 1}
	return must(throttled.NewGCRARateLimiterCtx(must(memstore.NewCtx(0)), quota))
}

func throttledBucket(perSecond float64, depth int) limiter {
	return limiter{name: fmt.Sprintf("throttled %.3g/s, depth %d", perSecond, depth), rate: perSecond, start: func() middleware {
		return (&throttled.HTTPRateLimiterCtx{RateLimiter: gcra(perSecond, depth)}).RateLimit
	}}
}

func tollboothBucket(perSecond float64) limiter {
	return limiter{name: fmt.Sprintf("tollbooth %.3g/s", perSecond), rate: perSecond, start: func() middleware {
		return tollbooth.HTTPMiddleware(tollbooth.NewLimiter(perSecond, nil))
	}}
}

func slidingWindow(calls int, window time.Duration) limiter {
	return limiter{name: fmt.Sprintf("httprate %d/%v", calls, window), rate: float64(calls) / window.Seconds(), start: func() middleware {
		return httprate.NewRateLimiter(calls, window).Handler
	}}
}

func newUlule(limit int, window time.Duration) *ulule.Limiter {
	return ulule.New(memory.NewStoreWithOptions(ulule.StoreOptions{}), ulule.Rate{Period: window, Limit: int64(limit)})
}

func fixedWindow(calls int, window time.Duration) limiter {
	return limiter{name: fmt.Sprintf("ulule %d/%v", calls, window), rate: float64(calls) / window.Seconds(), start: func() middleware {
		return stdlib.NewMiddleware(newUlule(calls, window)).Handler
	}}
}

// gate makes a middleware of a limiter that has none.
func gate(status int, allow func(http.Header, *http.Request) bool) middleware {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if allow(w.Header(), req) {
				next.ServeHTTP(w, req)
			} else {
				w.WriteHeader(status)
			}
		})
	}
}

func bareBucket(perSecond float64, depth, status int) limiter {
	return limiter{name: fmt.Sprintf("x/time/rate %.3g/s, depth %d, bare %d", perSecond, depth, status), rate: perSecond, start: func() middleware {
		bucket := rate.NewLimiter(rate.Limit(perSecond), depth)
		return gate(status, func(http.Header, *http.Request) bool { return bucket.Allow() })
	}}
}

// flaky answers a share of requests with 503, before its limiter sees them.
func flaky(share float64, l limiter) limiter {
	start := l.start
	l.name = fmt.Sprintf("%s, %.0f%% random 503s", l.name, 100*share)
	l.start = func() middleware {
		limit, random := start(), limiters.NewRandom(1, 9)
		fail := gate(http.StatusServiceUnavailable, func(http.Header, *http.Request) bool { return random.Float() >= share })
		return func(next http.Handler) http.Handler { return fail(limit(next)) }
	}
	return l
}

// The limiters of tokens take their rate in calls of the mean size, and a depth in
// calls of the largest. They use OpenAI's names for their headers.

func stateTokens(h http.Header, limit, remaining, reset int64) {
	h.Set("X-Ratelimit-Limit-Tokens", strconv.FormatInt(limit, 10))
	h.Set("X-Ratelimit-Remaining-Tokens", strconv.FormatInt(remaining, 10))
	h.Set("X-Ratelimit-Reset-Tokens", strconv.FormatInt(reset, 10))
}

func wholeSeconds(d time.Duration) int64 { return int64(math.Ceil(d.Seconds())) }

func throttledTokens(perSecond float64, depth int) limiter {
	return limiter{name: fmt.Sprintf("throttled tokens %.3g/s, depth %d", perSecond, depth), rate: perSecond, tokens: true, start: func() middleware {
		bucket := gcra(perSecond*limiters.MeanTokens, depth*limiters.MostTokens)
		return gate(http.StatusTooManyRequests, func(h http.Header, req *http.Request) bool {
			limited, state, _ := bucket.RateLimitCtx(req.Context(), "", tokensOf(req))
			stateTokens(h, int64(state.Limit), int64(state.Remaining), wholeSeconds(state.ResetAfter))
			if limited {
				h.Set("Retry-After", strconv.FormatInt(wholeSeconds(state.RetryAfter), 10))
			}
			return !limited
		})
	}}
}

func bareTokens(perSecond float64, depth int) limiter {
	return limiter{name: fmt.Sprintf("x/time/rate tokens %.3g/s, depth %d", perSecond, depth), rate: perSecond, tokens: true, start: func() middleware {
		bucket := rate.NewLimiter(rate.Limit(perSecond*limiters.MeanTokens), depth*limiters.MostTokens)
		return gate(http.StatusTooManyRequests, func(_ http.Header, req *http.Request) bool { return bucket.AllowN(time.Now(), tokensOf(req)) })
	}}
}

func slidingTokens(calls int, window time.Duration) limiter {
	return limiter{name: fmt.Sprintf("httprate tokens %d/%v", calls, window), rate: float64(calls) / window.Seconds(), tokens: true, start: func() middleware {
		l := httprate.NewRateLimiter(calls*limiters.MeanTokens, window, httprate.WithResponseHeaders(httprate.ResponseHeaders{
			Limit: "X-Ratelimit-Limit-Tokens", Remaining: "X-Ratelimit-Remaining-Tokens", Reset: "X-Ratelimit-Reset-Tokens", RetryAfter: "Retry-After",
		}))
		return func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				l.Handler(next).ServeHTTP(w, req.WithContext(httprate.WithIncrement(req.Context(), tokensOf(req))))
			})
		}
	}}
}

func fixedTokens(calls int, window time.Duration) limiter {
	return limiter{name: fmt.Sprintf("ulule tokens %d/%v", calls, window), rate: float64(calls) / window.Seconds(), tokens: true, start: func() middleware {
		l := newUlule(calls*limiters.MeanTokens, window)
		return gate(http.StatusTooManyRequests, func(h http.Header, req *http.Request) bool {
			state := must(l.Increment(req.Context(), "", int64(tokensOf(req))))
			stateTokens(h, state.Limit, state.Remaining, state.Reset)
			return !state.Reached
		})
	}}
}
