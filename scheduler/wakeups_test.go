package scheduler_test

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

func TestTenantGoesOnWhenTheJobThatDidNotFitIsGone(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	r.setPlan("a", capped(5*dime))
	q := r.newJobs()
	large := batch("a")
	large.Input = 4900
	ticket, err := q.Submit(t.Context(), large, "large")
	require.NoError(t, err)
	q.add(1, batch("a"))
	r.complete(call("a"))
	require.Empty(t, q.run(1))

	require.True(t, ticket.Cancel())
	assert.Equal(t, []string{"a"}, q.run(1))
}

func TestRefusalThatWasOutdatedOnItsWayParksNobody(t *testing.T) {
	withStore(t, scheduler.Stores{}, nearby, func(t *testing.T, r *rig, _ *distantStore) {
		r.setPlan("a", capped(dime))
		q := r.newJobs()
		q.add(2, batch("a"))
		q.run(1)

		ran := make(chan []string)
		go func() { ran <- q.run(1) }()
		synctest.Wait()
		r.setPlan("a", capped(spendcap.Dollar))
		assert.Len(t, <-ran, 1)
	})
}

func TestPauseStopsAJobThatAStoreIsChecking(t *testing.T) {
	for name, pause := range map[string]func(*rig, *scheduler.Permit){
		"operator": func(r *rig, _ *scheduler.Permit) { require.NoError(r.t, r.PauseTenant("a")) },
		"429 beside an open breaker": func(_ *rig, early *scheduler.Permit) {
			early.Observe(http.StatusTooManyRequests, retryAfter(60))
			go func() { _ = early.Done(&scheduler.Failure{Status: http.StatusPaymentRequired}) }()
		},
	} {
		t.Run(name, func(t *testing.T) {
			withStore(t, scheduler.Stores{}, nearby, func(t *testing.T, r *rig, _ *distantStore) {
				early := r.acquire(call("b"))
				q := r.newJobs()
				q.add(1, batch("a"))
				ran := make(chan []string)
				go func() { ran <- q.run(1) }()
				synctest.Wait()
				pause(r, early)
				assert.Empty(t, <-ran)
				pass(time.Second)
			})
		})
	}
}

func TestFailingPlanIsNotAskedInALoopInShadowMode(t *testing.T) {
	var loads atomic.Int64
	plan := func(context.Context, string) (scheduler.Plan, error) {
		if loads.Add(1) > 100 {
			return scheduler.Plan{}, nil
		}
		return scheduler.Plan{}, errors.New("database is down")
	}
	inBubble(t, scheduler.Config{Shadow: true, Plan: plan}, func(t *testing.T, r *rig) {
		r.newJobs().add(1, batch("a"))
		pass(10 * time.Second)
		assert.Equal(t, int64(11), loads.Load())
	})
}

func TestCallRefusedOnItsFallbackGivesBackTheTenantsProbe(t *testing.T) {
	cfg := scheduler.Config{MaxInFlight: 1}
	cfg.TenantBreaker.MinCalls = 1
	inBubble(t, cfg, func(t *testing.T, r *rig) {
		r.setPlan("a", capped(spendcap.Dollar))
		r.fail(call("a"), &scheduler.Failure{Status: http.StatusBadRequest})
		pass(time.Minute)

		r.fail(call("witness"), errBilling)
		running := r.acquire(call("b"))
		probe := call("a")
		probe.Fallbacks = []scheduler.Target{{Model: "unpriced"}}
		waiting := r.begin(t.Context(), probe)
		require.NoError(t, running.Done(&scheduler.Failure{Status: http.StatusPaymentRequired}))
		requireRefusal(t, (<-waiting).err, scheduler.ErrUnpriced)

		r.complete(scheduler.Call{Tenant: "a", Model: "spare"})
	})
}

func TestMovingToAndFroEarnsNoMoreAttempts(t *testing.T) {
	cfg := scheduler.Config{Retry: scheduler.Retry{Attempts: 2}}
	inBubble(t, cfg, func(t *testing.T, r *rig) {
		c, attempts := batch("a"), 0
		c.Fallbacks = []scheduler.Target{{Model: "spare"}}
		err := r.Do(t.Context(), c, func(_ context.Context, p *scheduler.Permit) error {
			attempts++
			if p.Model() == "m" {
				r.fail(call("b"), errBilling)
				r.fail(call("c"), errBilling)
			} else {
				r.ResetProviderBreaker("m")
			}
			return &scheduler.Failure{Status: http.StatusServiceUnavailable}
		})
		require.Error(t, err)
		assert.Equal(t, 4, attempts)
	})
}

func TestPlanOfAnImpossibleTenantIsAnError(t *testing.T) {
	_, err := onMock(t, scheduler.Config{}).Plan(t.Context(), "")
	assert.ErrorIs(t, err, scheduler.ErrInvalidCall)
}
