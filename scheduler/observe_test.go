package scheduler_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

func TestEventsCarryTheCallsContext(t *testing.T) {
	type traceKey struct{}
	var traced []scheduler.EventKind
	r := onMock(t, scheduler.Config{OnEvent: func(ctx context.Context, e scheduler.Event) {
		if ctx.Value(traceKey{}) != nil {
			traced = append(traced, e.Kind)
		}
	}})
	q := r.newJobs()
	require.NoError(t, q.Enqueue(context.WithValue(t.Context(), traceKey{}, true), batch("a"), "a"))
	q.run(1)
	assert.Equal(t, []scheduler.EventKind{scheduler.EventQueued, scheduler.EventStarted, scheduler.EventFinished}, traced)
}

func TestFinishedEventDescribesTheCall(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	q := r.newJobs()
	q.add(1, batch("a"))
	r.mock.Add(3 * time.Second)
	_, p, err := q.TryNext(t.Context())
	require.NoError(t, err)
	r.mock.Add(time.Second)
	p.Observe(200, nil)
	p.Report(spendcap.Usage{Input: 100})
	require.NoError(t, p.Done(nil))

	e := r.heard(scheduler.EventFinished)[0]
	assert.True(t, e.Time.Equal(r.mock.Now()))
	assert.Equal(t, scheduler.Event{
		Kind: scheduler.EventFinished, CallID: 1, Last: true, Time: e.Time, Tenant: "a", Model: "m", Route: "m", Priority: scheduler.Batch, Attempt: 1,
		Estimate: standardUsage, Usage: spendcap.Usage{Input: 100}, Cost: spendcap.Cent, Status: 200,
		Wait: 3 * time.Second, Duration: time.Second,
	}, e)
}

func TestTenantViewEstimatesTheTimeToDrain(t *testing.T) {
	inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		r.setPlan("a", capped(100*spendcap.Dollar))
		q := r.newJobs()
		q.add(300, batch("a"))
		for range 100 {
			q.run(1)
			pass(time.Second)
		}
		status := r.tenant("a")
		assert.Equal(t, 200, status.Queued)
		assert.Equal(t, 100*time.Second, status.OldestAge)
		assert.InDelta(t, 200, status.DrainsIn.Seconds(), 10)
		assert.InDelta(t, 60_000, status.RecentTokens, 2000)
		assert.Equal(t, 90*spendcap.Dollar, status.Budgets[0].Left())
		assert.Equal(t, time.Second, r.Snapshot().Routes[0].BatchStalled)
	})
}

func TestListingTenantsHoldsNoLock(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	for i := range 1000 {
		r.complete(call(fmt.Sprint(i)))
	}
	seen := make(map[string]bool)
	for status := range r.Tenants() {
		r.complete(call(status.Name))
		seen[status.Name] = true
	}
	assert.Len(t, seen, 1000)
	for range r.Tenants() {
		break
	}
	r.complete(call("a"))
}

func TestShadowModeReportsButNeverDelaysOrRefuses(t *testing.T) {
	inBubble(t, scheduler.Config{Shadow: true, MaxInFlight: 1}, func(t *testing.T, r *rig) {
		r.setPlan("capped", capped(dime))
		r.setPlan("limited", scheduler.Plan{Limits: admission.Limits{RequestsPerMinute: 1}, MaxQueued: 1})
		start := time.Now()
		for range 3 {
			r.complete(call("capped"))
			r.complete(call("limited"))
		}
		holder := r.acquire(batch("a"))
		r.complete(batch("a"))
		r.pause(60)
		r.complete(call("a"))
		q := r.newJobs()
		q.add(2, batch("limited"))
		assert.Len(t, q.run(2), 2)
		assert.Zero(t, time.Since(start))
		assert.Equal(t, 3*dime, r.spent("capped"))

		would := make(map[string]int)
		for _, e := range append(r.heard(scheduler.EventRefused), r.heard(scheduler.EventDelayed)...) {
			require.True(t, e.Shadow)
			would[fmt.Sprint(e.Kind, " ", e.Reason)]++
		}
		assert.Equal(t, map[string]int{
			"refused budget": 2, "refused rate_limited": 2, "delayed slots": 2,
			"refused route_paused": 1, "refused queue_full": 1, "delayed route_paused": 1,
		}, would)

		pass(time.Hour)
		assert.NoError(t, holder.Context().Err())
	})
}

func TestShadowModeReportsAPauseAndWaitsOnlyForWorkers(t *testing.T) {
	r := onMock(t, scheduler.Config{Shadow: true})
	require.NoError(t, r.PauseTenant("a"))
	r.complete(batch("a"))
	delays := r.heard(scheduler.EventDelayed)
	require.Len(t, delays, 1)
	assert.Equal(t, scheduler.ReasonTenantPaused, delays[0].Reason)

	r.pause(60)
	r.newJobs().add(1, batch("a"))
	assert.Equal(t, scheduler.ReasonWorkers, r.tenant("a").WaitingFor)
}
