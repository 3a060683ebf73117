package scheduler_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/llmsched/llmsched/scheduler"
)

func TestOneTenantsHangsCostAnotherNoCall(t *testing.T) {
	cfg := pooled(0, "a", "b")
	cfg.Routes["b"] = scheduler.Route{MaxInFlight: 1}
	inBubble(t, cfg, func(t *testing.T, r *rig) {
		r.complete(on("a", call("good")))
		r.acquire(on("b", call("good")))
		for range 3 {
			r.acquire(call("bad"))
		}
		pass(6 * time.Second)
		r.acquire(call("good")) // it will answer in 3 s
		_, err := r.Acquire(t.Context(), call("good"))
		assert.NoError(t, err)
	})
}

func TestOneTenantsHangsMoveNobodyElse(t *testing.T) {
	inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		r.complete(call("good"))
		for range 3 {
			r.acquire(call("bad"))
		}
		pass(6 * time.Second)
		r.acquire(call("good"))
		assert.Equal(t, "m", r.acquire(withSpare(call("good"))).Route(), "a call 0 s old is no witness")
	})
}

func TestHangWithSlowerAnswers(t *testing.T) {
	for name, c := range map[string]struct {
		takes    func(i int) time.Duration
		deadline time.Duration
	}{
		"5 to 30 s": {func(i int) time.Duration { return time.Duration(5000+i*617%25000) * time.Millisecond }, time.Hour},
		"2 s, one in 50 takes 60 s, 30 s deadlines": {func(i int) time.Duration {
			if i%50 == 0 {
				return time.Minute
			}
			return 2 * time.Second
		}, 30 * time.Second},
	} {
		eachInBubble(t, pooled(0, "a", "b", "c"), func(t *testing.T, r *rig) {
			var lost atomic.Int64
			var calls sync.WaitGroup
			for i := range 1800 {
				calls.Go(func() {
					deadline := c.deadline
					if c.takes(i) > deadline {
						deadline = time.Hour
					}
					ctx, cancel := context.WithTimeout(t.Context(), deadline)
					defer cancel()
					if r.Do(ctx, call(fmt.Sprint(i%7)), func(ctx context.Context, p *scheduler.Permit) error {
						if p.Route() == "b" && i >= 600 {
							return hang(ctx)
						}
						<-time.After(c.takes(i))
						return nil
					}) != nil {
						lost.Add(1)
					}
				})
				<-time.After(500 * time.Millisecond)
			}
			calls.Wait()
			assert.LessOrEqual(t, lost.Load(), int64(60), name)
		})
	}
}
