package scheduler_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/quota"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/throttle"
)

func TestHowACallFindsItsRoute(t *testing.T) {
	r := onMock(t, scheduler.Config{Routes: map[string]scheduler.Route{
		"family": {Models: []string{"m", "m-mini"}},
		"vip":    {Dedicated: true},
	}})
	r.setPlan("pinned", scheduler.Plan{Route: "vip"})
	for want, c := range map[string]scheduler.Call{
		"other":  {Tenant: "a", Model: "other"},
		"family": {Tenant: "a", Model: "m-mini"},
		"vip":    {Tenant: "pinned", Model: "m"},
		"key2":   {Tenant: "pinned", Model: "m", Route: "key2"},
	} {
		assert.Equal(t, want, r.acquire(c).Route())
	}
	_, err := r.Acquire(t.Context(), scheduler.Call{Tenant: "a", Model: "vip"})
	assert.ErrorIs(t, err, scheduler.ErrInvalidCall)

	r.pause(60)
	r.refused(scheduler.Call{Tenant: "a", Model: "m-mini"}, scheduler.ErrRoutePaused)
	r.complete(call("pinned"))
}

func TestOversizedCallIsRefusedAtOnce(t *testing.T) {
	r := onMock(t, scheduler.Config{Routes: map[string]scheduler.Route{
		"m": {Limits: []throttle.Limit{{Unit: quota.Tokens, Max: 100}}},
	}})
	r.setPlan("limited", scheduler.Plan{Limits: admission.Limits{TokensPerMinute: 100}})
	q := r.newJobs()
	for _, big := range []scheduler.Call{
		{Tenant: "a", Model: "m", Input: 190, MaxOutput: 10},
		{Tenant: "limited", Model: "spare", Input: 190, MaxOutput: 10},
	} {
		assert.Zero(t, r.refused(big, scheduler.ErrTooLarge).RetryAfter)
		requireRefusal(t, q.Enqueue(t.Context(), big, ""), scheduler.ErrTooLarge)
	}
	q.add(1, scheduler.Call{Tenant: "a", Model: "m", Input: 5, MaxOutput: 5})
	assert.Len(t, q.run(1), 1)
}

func TestQueuedJobThatTurnsOutTooLargeBlocksNobody(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	q := r.newJobs()
	q.add(1, scheduler.Call{Tenant: "a", Model: "m", Input: 200_000})
	q.add(1, batch("a"))
	p := r.acquire(call("b"))
	p.Observe(200, http.Header{
		"X-Ratelimit-Limit-Tokens":     {"100000"},
		"X-Ratelimit-Remaining-Tokens": {"99000"},
		"X-Ratelimit-Reset-Tokens":     {"600ms"},
	})
	require.NoError(t, p.Done(nil))

	// One header drops nothing. The provider's refusal of such a call does.
	probe := r.acquire(scheduler.Call{Tenant: "b", Model: "m", Input: 200_000})
	assert.Empty(t, q.drops())
	require.NoError(t, probe.Done(&scheduler.Failure{Status: 429, Message: "Request too large for m"}))

	assert.Len(t, q.run(2), 1)
	require.Len(t, q.drops(), 1)
	requireRefusal(t, q.drops()[0], scheduler.ErrTooLarge)
}

func TestRouteAndReserveChangeWhileJobsWait(t *testing.T) {
	inBubble(t, scheduler.Config{MaxInFlight: 2, Reserve: 0.5}, func(t *testing.T, r *rig) {
		r.acquire(batch("a"))
		second, third := r.begin(t.Context(), batch("a")), r.begin(t.Context(), batch("a"))
		assert.Empty(t, second)
		require.NoError(t, r.SetReserve(-1))
		require.NoError(t, (<-second).err)
		assert.Empty(t, third)
		require.NoError(t, r.SetRoute("m", scheduler.Route{MaxInFlight: 3}))
		require.NoError(t, (<-third).err)

		assert.ErrorContains(t, r.SetReserve(1), "Reserve")
		assert.ErrorContains(t, r.SetRoute("m", scheduler.Route{MaxInFlight: -1}), "MaxInFlight")
	})
}

func TestMadeUpModelsFallOnTheirTenant(t *testing.T) {
	inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		for i := range 1024 {
			r.complete(scheduler.Call{Tenant: "inventive", Model: fmt.Sprint(i)})
		}
		r.refused(scheduler.Call{Tenant: "inventive", Model: "one more"}, scheduler.ErrCapacity)
		r.complete(scheduler.Call{Tenant: "other", Model: "new"})

		pass(3 * time.Hour)
		assert.Empty(t, r.Snapshot().Routes)
		r.complete(scheduler.Call{Tenant: "inventive", Model: "one more"})
	})
}

func TestIdleTenantsAreForgottenButNotTheirSpend(t *testing.T) {
	inBubble(t, scheduler.Config{MaxTenants: 3}, func(t *testing.T, r *rig) {
		r.setPlan("a", capped(dime))
		for _, tenant := range []string{"a", "b", "c"} {
			r.complete(call(tenant))
		}
		r.refused(call("d"), scheduler.ErrCapacity)

		pass(time.Minute)
		for _, tenant := range []string{"d", "e", "f"} {
			r.complete(call(tenant))
		}
		pass(time.Minute)
		r.refused(call("a"), scheduler.ErrBudgetExceeded)

		pass(72 * time.Hour)
		assert.Zero(t, r.Snapshot().Tenants)
	})
}
