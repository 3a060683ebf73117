package scheduler_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

func TestMemberThatAnswersAllWithAnOddStatusIsLeft(t *testing.T) {
	for _, status := range []int{404, 405, 410, 421} {
		for _, tenants := range []int{1, 5} {
			eachInBubble(t, pooled(0, "a", "b", "c"), func(t *testing.T, r *rig) {
				lost := 0
				for i := range 300 {
					if _, err := r.served(call(fmt.Sprint(i%tenants)), func(route string) error {
						if route == "b" {
							return &scheduler.Failure{Status: status, Message: "Resource not found"}
						}
						return nil
					}); err != nil {
						lost++
					}
					pass(500 * time.Millisecond)
				}
				assert.LessOrEqual(t, lost, 15, "status %d, %d tenants", status, tenants)
			})
		}
	}
}

func TestBoundCallOfABarredTenantHoldsUpNoOther(t *testing.T) {
	inBubble(t, pooled(0, "a", "b"), func(t *testing.T, r *rig) {
		r.fail(on("a", call("x")), &scheduler.Failure{Status: 429, RetryAfter: 5 * time.Minute})
		start := time.Now()
		r.begin(t.Context(), on("a", batch("x")))
		free := <-r.begin(t.Context(), batch("x"))
		require.NoError(t, free.err)
		assert.Zero(t, free.at.Sub(start), "b was idle")
	})
}

func TestOneBlipIsRetriedWhileTheOtherMemberIsFull(t *testing.T) {
	inBubble(t, pooled(1, "a", "b"), func(t *testing.T, r *rig) {
		r.acquire(on("b", call("y")))
		attempts := 0
		_, err := r.served(call("x"), func(string) error {
			if attempts++; attempts == 1 {
				return errOutage
			}
			return nil
		})
		assert.NoError(t, err, "a is idle, and alone it would have been tried again")
	})
}

func TestFallbackPoolWithABoundCallWaitingHasRoom(t *testing.T) {
	cfg := scheduler.Config{MaxInFlight: 1, Reserve: scheduler.NoReserve, Routes: map[string]scheduler.Route{"spare": poolOf("a", "b")}}
	inBubble(t, cfg, func(t *testing.T, r *rig) {
		r.acquire(call("y"))
		r.acquire(on("a", call("y")))
		pinned := on("a", call("y"))
		pinned.MaxWait = time.Minute
		r.begin(t.Context(), pinned)
		_, err := r.Acquire(t.Context(), withSpare(call("x")))
		assert.NoError(t, err, "b is idle")
	})
}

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

type appError struct{ Code int }

func (appError) Error() string { return "saving the answer failed" }

func TestOwnErrorAfterAnAnswerIsNotTheProviders(t *testing.T) {
	inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		attempts := 0
		_ = r.Do(t.Context(), batch("a"), func(_ context.Context, p *scheduler.Permit) error {
			attempts++
			p.Observe(http.StatusOK, nil)
			p.Report(standardUsage)
			return appError{Code: 500}
		})
		assert.Equal(t, 1, attempts)
		assert.Equal(t, dime, r.spent("a"))
	})
}

func TestAbandonedAttemptIsSettledWhenTheNextNeverStarts(t *testing.T) {
	cfg := stalling(5 * time.Second)
	cfg.MaxInFlight = 1
	inBubble(t, cfg, func(t *testing.T, r *rig) {
		r.acquire(on("spare", call("b")))
		err := r.Do(t.Context(), withSpare(call("a")), func(ctx context.Context, _ *scheduler.Permit) error { return hang(ctx) })
		require.ErrorIs(t, err, scheduler.ErrExpired)
		pass(time.Second)
		assert.False(t, r.lastRecord().Provisional)
		assert.Len(t, r.heard(scheduler.EventFinished), 1)
	})
}

// eachInBubble lets a loop go on after a case has failed.
func eachInBubble(t *testing.T, cfg scheduler.Config, test func(*testing.T, *rig)) {
	t.Run("", func(t *testing.T) { inBubble(t, cfg, test) })
}

var chaosMembers = []string{"a", "b", "c", "d"}

// anyCall returns a call of either priority, which may be bound to a member or have fallbacks.
func anyCall(tenant string, random *rand.Rand) scheduler.Call {
	c := []scheduler.Call{call(tenant), batch(tenant)}[random.IntN(2)]
	c.MaxWait, c.Stateful = 3*time.Second, random.IntN(7) == 0
	if random.IntN(5) == 0 {
		c.Route = chaosMembers[random.IntN(4)]
	}
	if random.IntN(2) == 0 {
		c.Fallbacks = []scheduler.Target{{Route: chaosMembers[random.IntN(4)]}, {Model: "spare"}}
	}
	return c
}

func TestPoolLeaksNothingUnderFailuresStallsAndChanges(t *testing.T) {
	for seed := range uint64(8) {
		cfg := pooled(2, chaosMembers...)
		if seed%2 == 0 {
			cfg.Stores.Budgets = spendcap.NewMemoryStore(nil)
		}
		eachInBubble(t, cfg, func(t *testing.T, r *rig) { chaos(t, r, seed) })
	}
}

func chaos(t *testing.T, r *rig, seed uint64) {
	var ended atomic.Int64
	var streams atomic.Uint64
	newRandom := func() *rand.Rand { return rand.New(rand.NewPCG(seed, streams.Add(1))) }
	work := func(ctx context.Context, _ *scheduler.Permit) error {
		if random := newRandom(); random.IntN(4) == 0 {
			return mischief(ctx, random)
		}
		<-time.After(100 * time.Millisecond)
		return nil
	}
	q := scheduler.NewQueue[int](r.Scheduler)
	var callers, workers sync.WaitGroup
	for i := range 4 {
		r.setPlan(fmt.Sprint(i), scheduler.Plan{Timeout: 5 * time.Second, Budgets: capped(1000 * spendcap.Dollar).Budgets})
		workers.Go(func() {
			_ = q.Work(t.Context(), func(ctx context.Context, _ int, p *scheduler.Permit) error { return work(ctx, p) })
		})
	}
	for i := range 16 {
		callers.Go(func() {
			for n := range 20 {
				c := anyCall(fmt.Sprint(i%4), newRandom())
				_ = q.Enqueue(t.Context(), c, n)
				_ = r.Do(t.Context(), c, work)
				ended.Add(1)
				<-time.After(100 * time.Millisecond)
			}
		})
	}
	for order, random := slices.Clone(chaosMembers), newRandom(); ended.Load() < 320; <-time.After(100 * time.Millisecond) {
		random.Shuffle(4, func(i, j int) { order[i], order[j] = order[j], order[i] })
		pool := poolOf(order[:1+random.IntN(4)]...)
		pool.StallTimeout = time.Second
		require.NoError(t, r.SetRoute("m", pool))
		r.Snapshot()
	}
	callers.Wait()
	pass(5 * time.Minute)
	for _, route := range r.Snapshot().Routes {
		assert.Zero(t, route.Quota.InFlight+route.QueuedBatch, route.Name)
	}
	for i := range 4 {
		assert.Zero(t, r.tenant(fmt.Sprint(i)).Budgets[0].Held)
	}
	require.NoError(t, r.Close(t.Context()))
	workers.Wait()
}
