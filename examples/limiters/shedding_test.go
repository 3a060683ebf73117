package limiters_test

import (
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/llmsched/llmsched/examples/limiters"
)

// A lone tenant's 503s set no pace until one of its retries has succeeded.
func TestBacklogDoesNotRushALimiterBeforeThePaceIsSet(t *testing.T) {
	for seed := range uint64(4) {
		synctest.Test(t, func(t *testing.T) {
			var refused atomic.Int64
			bucket := rate.NewLimiter(10, 10)
			limit := gate(http.StatusServiceUnavailable, func(http.Header, *http.Request) bool {
				allowed := bucket.Allow()
				if !allowed {
					refused.Add(1)
				}
				return allowed
			})
			alone := limiters.Import{Calls: 2000, SmallPerSecond: 1e-6, Seed: seed}
			got, err := alone.Run(t.Context(), provider{limit: limit, model: anyTime}.target(1))
			require.NoError(t, err)
			assert.Zero(t, got.Lost, "seed %d", seed)
			assert.Less(t, refused.Load(), int64(200), "seed %d", seed)
		})
	}
}

// With these seeds, the first calls at the new pace are refused before any gets through.
func TestRefusalWithNothingPassedDoesNotEndTheSearch(t *testing.T) {
	for _, seed := range []uint64{8, 15, 16, 35} {
		synctest.Test(t, func(t *testing.T) {
			work := limiters.Backlog{Rate: 10, Duration: 2 * time.Minute, WarmUp: 20 * time.Second, Seed: seed}
			limit := bareBucket(10, 11, http.StatusServiceUnavailable).start()
			got, err := work.Run(t.Context(), provider{limit: limit, model: anyTime}.target(1))
			require.NoError(t, err)
			assert.Greater(t, got.Used, 0.9, "seed %d", seed)
		})
	}
}
