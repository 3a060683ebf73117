package scheduler_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/breaker"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// try runs a call that fails on model m and works on any other, and returns the
// models that it was sent to.
func (r *rig) try(c scheduler.Call, failure error) (models []string, err error) {
	err = r.Do(r.t.Context(), c, func(_ context.Context, p *scheduler.Permit) error {
		if models = append(models, p.Model()); p.Model() == "m" {
			return failure
		}
		p.Report(standardUsage)
		return nil
	})
	return models, err
}

func withSpare(c scheduler.Call) scheduler.Call {
	c.Fallbacks = []scheduler.Target{{Model: "spare"}}
	return c
}

func TestWhatIsRetriedAndWhatFallsBack(t *testing.T) {
	for name, test := range map[string]struct {
		failure   error
		attempts  int
		fallsBack bool
	}{
		"outage":      {errOutage, 4, true},
		"rate limit":  {&scheduler.Failure{Status: 429, RetryAfter: time.Second}, 4, true},
		"billing":     {errBilling, 1, true},
		"credentials": {&scheduler.Failure{Status: 401}, 1, true},
		"too large":   {&scheduler.Failure{Status: 413}, 1, true},
		"bad request": {errBadCall, 1, false},
		"unknown":     {errors.New("odd"), 1, false},
		"marked":      {scheduler.NoRetry(errOutage), 1, false},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
				models, err := r.try(batch("a"), test.failure)
				assert.ErrorIs(t, err, test.failure)
				assert.Len(t, models, test.attempts)
			})
			inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
				models, err := r.try(withSpare(batch("a")), test.failure)
				assert.Equal(t, test.attempts, count(models)["m"])
				assert.Equal(t, test.fallsBack, err == nil, err)
				if test.fallsBack {
					assert.Equal(t, spendcap.Cent, r.spent("a"), "at the fallback's price")
					assert.Equal(t, "spare", r.lastRecord().Route)
				}
			})
		})
	}
}

func TestClassifierCanBeReplaced(t *testing.T) {
	errFlaky := errors.New("flaky")
	cfg := scheduler.Config{Classify: func(err error) scheduler.Class {
		if errors.Is(err, errFlaky) {
			return scheduler.ClassOutage
		}
		return scheduler.Classify(err)
	}}
	inBubble(t, cfg, func(t *testing.T, r *rig) {
		models, _ := r.try(call("a"), errFlaky)
		assert.Len(t, models, 4)
	})
}

func TestProviderBreakerCountsCallsNotAttempts(t *testing.T) {
	inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		for range 3 {
			models, _ := r.try(call("a"), errOutage)
			require.Len(t, models, 4)
		}
		models, err := r.try(withSpare(call("a")), errOutage)
		require.NoError(t, err)
		assert.Equal(t, []string{"spare"}, models)
	})
}

func TestRetriesStayInsideTheDeadline(t *testing.T) {
	inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		slowly := func(attempts *int) func(context.Context, *scheduler.Permit) error {
			return func(context.Context, *scheduler.Permit) error {
				*attempts++
				<-time.After(6 * time.Second)
				return errOutage
			}
		}
		var bounded, unbounded int
		c := call("a")
		require.Error(t, r.Do(t.Context(), c, slowly(&unbounded)))
		assert.Equal(t, 4, unbounded, "the default bounds only the waiting")
		c.MaxWait = 10 * time.Second
		require.Error(t, r.Do(t.Context(), c, slowly(&bounded)))
		assert.Equal(t, 2, bounded)
	})
}

func TestRetryWaitsForTheProvidersHint(t *testing.T) {
	for _, status := range []int{429, 503} {
		inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
			start := time.Now()
			require.NoError(t, r.Do(t.Context(), batch("a"), func(_ context.Context, p *scheduler.Permit) error {
				if p.Attempt() > 1 {
					return nil
				}
				p.Observe(status, retryAfter(20))
				return errors.New("an SDK's error")
			}))
			assert.InDelta(t, 21, time.Since(start).Seconds(), 1)
		})
	}
}

func TestOutageIsNotAmplified(t *testing.T) {
	inBubble(t, scheduler.Config{ProviderBreaker: breaker.ProviderConfig{Failures: 1000}}, func(t *testing.T, r *rig) {
		sent := 0
		for range 200 {
			models, _ := r.try(call("a"), errOutage)
			sent += len(models)
		}
		assert.InDelta(t, 220, sent, 2)
	})
}

func TestRetriedJobKeepsItsTurnAndCountsOnce(t *testing.T) {
	inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		r.setPlan("a", scheduler.Plan{Limits: admission.Limits{RequestsPerMinute: 3, FixedWindow: true}})
		q := scheduler.NewQueue[int](r.Scheduler)
		for i := range 3 {
			require.NoError(t, q.Enqueue(t.Context(), batch("a"), i))
		}
		var order []int
		go func() {
			_ = q.Work(t.Context(), func(_ context.Context, i int, p *scheduler.Permit) error {
				if order = append(order, i); len(order) == 1 {
					p.Observe(429, retryAfter(5))
					return errors.New("limited")
				}
				return nil
			})
		}()
		start := time.Now()
		require.NoError(t, r.Close(t.Context()))
		assert.Equal(t, []int{0, 0, 1, 2}, order)
		assert.Less(t, time.Since(start), time.Minute)
	})
}

func TestRefusedRetryKeepsBothErrors(t *testing.T) {
	inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		r.setPlan("a", capped(dime))
		err := r.Do(t.Context(), call("a"), func(_ context.Context, p *scheduler.Permit) error {
			p.Report(standardUsage)
			return errOutage
		})
		assert.ErrorIs(t, err, errOutage)
		requireRefusal(t, err, scheduler.ErrBudgetExceeded)
	})
}

func TestWaitingCallsLeaveARouteThatGoesDown(t *testing.T) {
	inBubble(t, scheduler.Config{MaxInFlight: 1}, func(t *testing.T, r *rig) {
		r.setPlan("user", capped(spendcap.Dollar))
		r.fail(call("witness"), errBilling)
		holder := r.acquire(call("a"))
		stuck := r.begin(t.Context(), batch("a"))
		behind := r.begin(t.Context(), withSpare(batch("a")))
		user := r.begin(t.Context(), withSpare(call("user")))

		require.NoError(t, holder.Done(errBilling))
		for range 2 {
			var moved outcome
			select {
			case moved = <-user:
				assert.Equal(t, spendcap.Cent, r.tenant("user").Budgets[0].Held, "held anew at the fallback's price")
			case moved = <-behind:
			}
			require.NoError(t, moved.err)
			assert.Equal(t, "spare", moved.permit.Model())
			moved.permit.Cancel()
		}
		synctest.Wait()
		assert.Empty(t, stuck)
		assert.Len(t, r.heard(scheduler.EventRerouted), 2)
	})
}

func TestWaitingCallsLeaveARouteThatIsPausedPastTheirDeadline(t *testing.T) {
	inBubble(t, scheduler.Config{MaxInFlight: 1}, func(t *testing.T, r *rig) {
		holder := r.acquire(call("a"))
		patient := r.begin(t.Context(), batch("a"))
		hurried := withSpare(batch("a"))
		hurried.MaxWait = 10 * time.Second
		behind := r.begin(t.Context(), hurried)

		holder.Observe(429, retryAfter(30))
		synctest.Wait()
		require.Len(t, behind, 1, "it need not reach the head to leave")
		assert.Equal(t, "spare", (<-behind).permit.Model())
		assert.Empty(t, patient)
	})
}

func TestSuccessesEarnRetriesBack(t *testing.T) {
	cfg := scheduler.Config{ProviderBreaker: breaker.ProviderConfig{Failures: 1000}, Retry: scheduler.Retry{Backoff: time.Millisecond}}
	inBubble(t, cfg, func(t *testing.T, r *rig) {
		attempts := func() int {
			models, _ := r.try(call("a"), errOutage)
			return len(models)
		}
		for range 7 {
			attempts()
		}
		require.Equal(t, 1, attempts(), "the route's 20 retries are spent")
		for range 4 {
			r.complete(call("a"))
		}
		assert.Equal(t, 3, attempts())
	})
}

func TestAJobThatFallsBackLeavesItsLikeWhereTheyAre(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	q, c := r.newJobs(), batch("a")
	c.Fallbacks = []scheduler.Target{{Model: "spare"}}
	q.add(3, c)
	next := func() *scheduler.Permit {
		_, p, err := q.TryNext(t.Context())
		require.NoError(t, err)
		return p
	}
	running := next()
	require.NoError(t, next().Done(&scheduler.Failure{Status: 402}))

	moved := next()
	assert.Equal(t, "spare", moved.Model())
	assert.Equal(t, "spare", moved.Route())
	assert.Equal(t, "m", running.Model())
	assert.Equal(t, "m", running.Route())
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
