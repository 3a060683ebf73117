package scheduler_test

import (
	"context"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/llmsched/llmsched/quota"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/throttle"
)

// tokenBucket is a provider's limit of 600,000 tokens a minute.
type tokenBucket struct {
	mu   sync.Mutex
	full time.Time
}

func (b *tokenBucket) take(tokens int64) http.Header {
	const perToken = time.Minute / 600_000
	b.mu.Lock()
	defer b.mu.Unlock()
	reset := max(time.Until(b.full), 0) + time.Duration(tokens)*perToken
	b.full = time.Now().Add(reset)
	return http.Header{
		"X-Ratelimit-Limit-Tokens":     {"600000"},
		"X-Ratelimit-Remaining-Tokens": {strconv.Itoa(int((time.Minute - reset) / perToken))},
		"X-Ratelimit-Reset-Tokens":     {reset.String()},
	}
}

func TestCallOfHalfTheQuotaHoldsUpNoOtherTenant(t *testing.T) {
	typed := scheduler.Route{Limits: []throttle.Limit{{Unit: quota.Tokens, Max: 600_000}}}
	for _, route := range []scheduler.Route{{}, typed} {
		inBubble(t, scheduler.Config{Routes: map[string]scheduler.Route{"m": route}}, func(t *testing.T, r *rig) {
			ctx, stop := context.WithCancel(t.Context())
			var (
				bucket  tokenBucket
				callers sync.WaitGroup
				served  atomic.Int64
			)
			repeat := func(c scheduler.Call, started func(asked time.Time)) {
				for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
					asked := time.Now()
					_ = r.Do(ctx, c, func(_ context.Context, p *scheduler.Permit) error { // the large call is refused
						started(asked)
						header := bucket.take(c.Input)
						time.Sleep(c.MaxWait / 100)
						if route.Limits == nil {
							p.Observe(http.StatusOK, header)
						}
						return nil
					})
				}
			}
			for range 300 {
				callers.Go(func() {
					repeat(scheduler.Call{Tenant: "import", Model: "m", Priority: scheduler.Batch, Input: 1000, NoOutput: true, MaxWait: 40 * time.Minute}, func(time.Time) {})
				})
			}
			time.Sleep(4 * time.Minute)
			callers.Go(func() {
				repeat(scheduler.Call{Tenant: "large", Model: "m", Input: 300_000, NoOutput: true}, func(time.Time) {})
			})
			callers.Go(func() {
				repeat(scheduler.Call{Tenant: "small", Model: "m", Input: 100, NoOutput: true}, func(asked time.Time) {
					assert.Less(t, time.Since(asked), 100*time.Millisecond)
					served.Add(1)
				})
			})
			time.Sleep(time.Minute)
			stop()
			callers.Wait()
			assert.Greater(t, served.Load(), int64(550))
		})
	}
}
