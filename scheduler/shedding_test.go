package scheduler_test

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/llmsched/llmsched/breaker"
	"github.com/llmsched/llmsched/scheduler"
)

// proxy answers some calls with a prompt 503, and the others after a second.
type proxy struct {
	refuses               func(tenant string) bool
	served, refused, lost atomic.Int64
}

// run keeps 50 batch calls of each tenant on offer for d.
func (x *proxy) run(t *testing.T, r *rig, d time.Duration, tenants ...string) {
	ctx, stop := context.WithCancel(t.Context())
	attempt := func(_ context.Context, p *scheduler.Permit) error {
		if x.refuses(p.Tenant()) {
			time.Sleep(20 * time.Millisecond)
			x.refused.Add(1)
			return &scheduler.Failure{Status: http.StatusServiceUnavailable}
		}
		time.Sleep(time.Second)
		p.Observe(http.StatusOK, nil)
		x.served.Add(1)
		return nil
	}
	var workers sync.WaitGroup
	for i := range 50 * len(tenants) {
		workers.Go(func() {
			for ctx.Err() == nil {
				if r.Do(ctx, batch(tenants[i%len(tenants)]), attempt) != nil && ctx.Err() == nil {
					x.lost.Add(1)
					time.Sleep(100 * time.Millisecond)
				}
			}
		})
	}
	time.Sleep(d)
	stop()
	workers.Wait()
}

// tenASecond refuses a call that comes within 100 ms of the last that it let through.
func tenASecond() func(string) bool {
	var (
		mu   sync.Mutex
		next time.Time
	)
	return func(string) bool {
		mu.Lock()
		defer mu.Unlock()
		if time.Now().Before(next) {
			return true
		}
		next = time.Now().Add(100 * time.Millisecond)
		return false
	}
}

func TestProxyThatRefusesTheExcessWith503SetsThePace(t *testing.T) {
	for _, tenants := range [][]string{{"a"}, {"a", "b"}} {
		inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
			x := &proxy{refuses: tenASecond()}
			x.run(t, r, 5*time.Minute, tenants...)
			assert.Greater(t, x.served.Load(), int64(2400))
			assert.Less(t, x.lost.Load(), int64(10))
			assert.InDelta(t, 10, r.Snapshot().Routes[0].Quota.Pace, 2)
			assert.Empty(t, r.heard(scheduler.EventProviderBreaker))
		})
	}
}

func TestOneTenantsOwn503sSlowNobody(t *testing.T) {
	inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		x := &proxy{refuses: func(tenant string) bool { return tenant == "bad" }}
		x.run(t, r, 2*time.Minute, "bad", "good")
		assert.Greater(t, x.served.Load(), int64(50*110))
		assert.Zero(t, r.Snapshot().Routes[0].Quota.Pace)
	})
}

func TestOutageBehindAProxyThatShedsOpensTheBreaker(t *testing.T) {
	inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		limit, from := tenASecond(), time.Now().Add(time.Minute)
		x := &proxy{refuses: func(tenant string) bool {
			return time.Since(from) > 0 && time.Since(from) < time.Minute || limit(tenant)
		}}
		state := make(chan breaker.State, 1)
		time.AfterFunc(time.Minute+20*time.Second, func() { state <- r.Snapshot().Routes[0].Breaker.State })
		time.AfterFunc(4*time.Minute, func() { x.served.Store(0) })
		x.run(t, r, 5*time.Minute, "a", "b")
		assert.Equal(t, breaker.Open, <-state)
		assert.Greater(t, x.served.Load(), int64(450), "the pace is back")
	})
}
