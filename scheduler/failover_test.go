package scheduler_test

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/quota"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
	"github.com/llmsched/llmsched/throttle"
)

func TestCallNeverExpiresWhileItsFallbackHasRoom(t *testing.T) {
	for name, route := range map[string]scheduler.Route{
		"quota": {Limits: []throttle.Limit{{Max: 1}}},
		"slots": {MaxInFlight: 1},
	} {
		for _, c := range []scheduler.Call{call("a"), batch("a")} {
			inBubble(t, scheduler.Config{Routes: map[string]scheduler.Route{"m": route}}, func(t *testing.T, r *rig) {
				c.MaxWait = 5 * time.Second
				r.acquire(call("b"))
				assert.Equal(t, "spare", r.acquire(withSpare(c)).Route(), name)

				q := r.newJobs()
				q.add(1, withSpare(c))
				_, p, err := q.Next(t.Context())
				require.NoError(t, err)
				assert.Equal(t, "spare", p.Route(), name)

				ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
				defer cancel()
				start := time.Now()
				_, err = r.Acquire(ctx, withSpare(c))
				require.NoError(t, err, name)
				assert.LessOrEqual(t, time.Since(start), 2*time.Second, "it must have time to run")
			})
		}
	}
}

func TestQueuedJobsMoveInTimeForTheWorkersToRunThem(t *testing.T) {
	for name, c := range map[string]struct {
		full bool
		jobs int
		want string
	}{
		"the route is full":           {full: true, jobs: 200, want: "spare"},
		"only the workers are scarce": {jobs: 500, want: "m"},
	} {
		inBubble(t, scheduler.Config{Routes: map[string]scheduler.Route{"m": {MaxInFlight: 5, Reserve: scheduler.NoReserve}}}, func(t *testing.T, r *rig) {
			for i := 0; c.full && i < 5; i++ {
				r.acquire(call("b"))
			}
			job := withSpare(batch("a"))
			job.MaxWait = 5 * time.Minute
			q := r.newJobs()
			q.add(c.jobs, job)
			var ran atomic.Int64
			for range 4 {
				go func() {
					_ = q.Work(t.Context(), func(_ context.Context, _ string, p *scheduler.Permit) error {
						if p.Route() == c.want {
							ran.Add(1)
						}
						time.Sleep(2 * time.Second)
						return nil
					})
				}()
			}
			pass(6 * time.Minute)
			assert.Empty(t, q.drops(), name)
			assert.EqualValues(t, c.jobs, ran.Load(), name)
		})
	}
}

// The route offers each of these calls its fallback, a bounded number at a time. If it
// began again with each batch, it would spin, and time in the bubble would stand still.
func TestCrowdThatCannotMoveLetsTheRouteRest(t *testing.T) {
	inBubble(t, scheduler.Config{Routes: map[string]scheduler.Route{
		"m":     {Limits: []throttle.Limit{{Unit: quota.Tokens, Max: 2000}}},
		"spare": {MaxInFlight: 1},
	}}, func(t *testing.T, r *rig) {
		r.acquire(on("spare", call("b")))
		r.acquire(scheduler.Call{Tenant: "b", Model: "m", Input: 1, MaxOutput: 1999})
		var calls []<-chan outcome
		for i := range 300 {
			calls = append(calls, r.begin(t.Context(), withSpare(call(strconv.Itoa(i)))))
		}
		for _, c := range calls {
			assert.ErrorIs(t, (<-c).err, scheduler.ErrExpired)
		}
	})
}

func TestCallExpiresIfItsFallbackIsFullToo(t *testing.T) {
	inBubble(t, scheduler.Config{MaxInFlight: 1}, func(t *testing.T, r *rig) {
		r.acquire(call("b"))
		r.acquire(on("spare", call("b")))
		start := time.Now()
		r.refused(withSpare(call("a")), scheduler.ErrExpired)
		assert.Equal(t, 2*time.Second, time.Since(start))
	})
}

func TestMissingModelMovesAndOpensNoTenantsBreaker(t *testing.T) {
	inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		for range 30 {
			_, err := r.served(withSpare(call("a")), func(route string) error {
				if route == "m" {
					return &scheduler.Failure{Status: 404, Code: "model_not_found"}
				}
				return nil
			})
			require.NoError(t, err)
		}
		assert.Empty(t, r.heard(scheduler.EventTenantBreaker))
	})
}

func stalling(after time.Duration) scheduler.Config {
	route := scheduler.Route{StallTimeout: after}
	return scheduler.Config{Routes: map[string]scheduler.Route{"m": route, "spare": route, "third": route}}
}

func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestStalledAttemptIsFreeIfAnotherAnswers(t *testing.T) {
	inBubble(t, stalling(5*time.Second), func(t *testing.T, r *rig) {
		r.setPlan("a", scheduler.Plan{Budgets: capped(spendcap.Dollar).Budgets})
		start, c := time.Now(), withSpare(call("a"))
		c.MaxWait = time.Second
		require.NoError(t, r.Do(t.Context(), c, func(ctx context.Context, p *scheduler.Permit) error {
			if p.Model() == "m" {
				return hang(ctx)
			}
			assert.Equal(t, dime, r.spent("a"), "until it is known")
			p.Report(standardUsage)
			return nil
		}))
		assert.Equal(t, 5*time.Second, time.Since(start))
		assert.Equal(t, spendcap.Cent, r.spent("a"))
		record := r.lastRecord()
		assert.Equal(t, "m", record.Model)
		assert.Equal(t, spendcap.TimedOut, record.Outcome)
		assert.False(t, record.Provisional)
		assert.Zero(t, record.Cost)
	})
}

func TestStalledCallMovesOnceAndThenPaysForBoth(t *testing.T) {
	inBubble(t, stalling(5*time.Second), func(t *testing.T, r *rig) {
		c, attempts := withSpare(call("a")), 0
		c.Fallbacks = append(c.Fallbacks, scheduler.Target{Route: "third"})
		err := r.Do(t.Context(), c, func(ctx context.Context, _ *scheduler.Permit) error {
			attempts++
			return hang(ctx)
		})
		require.ErrorIs(t, err, scheduler.ErrStalled)
		assert.Equal(t, 2, attempts)
		assert.Equal(t, dime+spendcap.Cent, r.spent("a"))
	})
}

func TestStallAfterOutputEndsTheCall(t *testing.T) {
	inBubble(t, stalling(5*time.Second), func(t *testing.T, r *rig) {
		start := time.Now()
		err := r.Do(t.Context(), withSpare(call("a")), func(ctx context.Context, p *scheduler.Permit) error {
			p.Observe(http.StatusOK, nil)
			for range 3 {
				<-time.After(4 * time.Second)
				p.Add(spendcap.Usage{Output: 10}, false)
			}
			return hang(ctx)
		})
		require.ErrorIs(t, err, scheduler.ErrStalled)
		assert.Equal(t, 17*time.Second, time.Since(start))
		assert.Equal(t, int64(30), r.lastRecord().Usage.Output)
	})
}

// lostInAHang makes two calls a second for ten minutes, while one route hangs.
func lostInAHang(t *testing.T, r *rig, hung string, warm bool, deadline time.Duration, c func(i int) scheduler.Call) (lost int64) {
	var hanging atomic.Bool
	var failed atomic.Int64
	var calls sync.WaitGroup
	first := 0
	if warm {
		first = -120
	}
	for i := first; i < 1200; i++ {
		hanging.Store(i >= 0)
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), deadline)
			defer cancel()
			if r.Do(ctx, c(i+120), func(ctx context.Context, p *scheduler.Permit) error {
				if p.Route() == hung && hanging.Load() {
					return hang(ctx)
				}
				<-time.After(time.Duration(500+(i+120)*617%4500) * time.Millisecond)
				return nil
			}) != nil {
				failed.Add(1)
			}
		})
		<-time.After(500 * time.Millisecond)
	}
	calls.Wait()
	return failed.Load()
}

func TestRouteThatHasStoppedAnsweringGetsOnlyProbes(t *testing.T) {
	for _, tenants := range []int{1, 7} {
		for _, deadline := range []time.Duration{10 * time.Second, time.Hour} {
			for _, warm := range []bool{true, false} {
				inBubble(t, pooled(0, "a", "b", "c"), func(t *testing.T, r *rig) {
					lost := lostInAHang(t, r, "b", warm, deadline, func(i int) scheduler.Call { return call(fmt.Sprint(i % tenants)) })
					t.Log("lost in a pool:", lost)
					assert.LessOrEqual(t, lost, int64(60))
					assert.Empty(t, r.heard(scheduler.EventTenantBreaker))
				})
			}
			inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
				lost := lostInAHang(t, r, "m", true, deadline, func(i int) scheduler.Call { return withSpare(call(fmt.Sprint(i % tenants))) })
				t.Log("lost with a fallback:", lost)
				assert.LessOrEqual(t, lost, int64(60))
				assert.Empty(t, r.heard(scheduler.EventTenantBreaker))
			})
		}
	}
}

func TestSilentRouteIsStillUsedWithNowhereElseToGo(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	r.complete(call("a"))
	var thinking []*scheduler.Permit
	for range 10 {
		thinking = append(thinking, r.acquire(call("a")))
		r.mock.Add(10 * time.Second)
	}
	assert.True(t, r.route("m").Silent)
	assert.Equal(t, "m", r.acquire(withSpare(call("other"))).Route(), "one tenant's calls are no witness")
	require.NoError(t, thinking[0].Context().Err())
	require.NoError(t, thinking[0].Done(nil))
	assert.False(t, r.route("m").Silent)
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
