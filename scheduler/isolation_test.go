package scheduler_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/scheduler"
)

// These tests show that one tenant's backlog, hooks and expiries cost others a bounded step.

func TestSlowHooksOfExpiredJobsDelayNoOtherTenant(t *testing.T) {
	const expiring = 5000
	inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		var reported atomic.Int64
		q := scheduler.NewQueue(r.Scheduler, scheduler.OnDrop(func(string, error) {
			<-time.After(5 * time.Millisecond)
			reported.Add(1)
		}))
		doomed := batch("importer")
		doomed.MaxWait = time.Minute
		for range expiring {
			require.NoError(t, q.Enqueue(t.Context(), doomed, "importer"))
		}
		<-time.After(time.Minute)

		start := time.Now()
		r.complete(call("other"))
		r.complete(batch("other"))
		require.NoError(t, q.Enqueue(t.Context(), batch("other"), "other"))
		tenant, p, err := q.Next(t.Context())
		require.NoError(t, err)
		require.NoError(t, p.Done(nil))
		assert.Equal(t, "other", tenant)
		assert.Zero(t, time.Since(start))

		require.NoError(t, r.Close(t.Context()))
		assert.EqualValues(t, expiring, reported.Load())
	})
}

// tickless is a mock clock whose timers never fire, so that only calls apply what is due.
type tickless struct {
	*clock.Mock
	timers *clock.Mock
}

func (c tickless) AfterFunc(d time.Duration, f func()) *clock.Timer { return c.timers.AfterFunc(d, f) }

func TestCallThatFindsAMassExpiryLeavesItToTheBackground(t *testing.T) {
	const expiring = 9000
	synctest.Test(t, func(t *testing.T) {
		now := tickless{clock.NewMock(), clock.NewMock()}
		r := newRig(t, scheduler.Config{Clock: now})
		q := r.newJobs()
		q.add(expiring, batch("importer"))
		now.Add(2 * time.Hour)

		r.complete(call("other"))
		synctest.Wait() // no call is made from here on
		assert.Len(t, q.drops(), expiring)
		assert.Zero(t, r.Snapshot().Waiting)
	})
}

func TestHookThatHangsHoldsUpOnlyItsOwnTenantsReports(t *testing.T) {
	inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		release, heard := make(chan struct{}), make(chan string, 1)
		defer close(release)
		q := scheduler.NewQueue(r.Scheduler, scheduler.OnDrop(func(tenant string, _ error) {
			if tenant == "stuck" {
				<-release
			} else {
				heard <- tenant
			}
		}))
		for i, tenant := range []string{"stuck", "stuck", "other"} {
			c := batch(tenant)
			c.MaxWait = time.Duration(i+1) * time.Second
			require.NoError(t, q.Enqueue(t.Context(), c, tenant))
		}
		pass(3 * time.Second)
		assert.Len(t, heard, 1)
	})
}

func TestSpreadingJobsOverManyModelsGainsNoWorkers(t *testing.T) {
	for _, weight := range []float64{1, 3} {
		r := onMock(t, scheduler.Config{})
		r.setPlan("plain", scheduler.Plan{Weight: weight})
		q := r.newJobs()
		for model := range 100 {
			c := batch("spreader")
			c.Model = fmt.Sprint("model-", model)
			q.add(10, c)
		}
		q.add(1000, batch("plain"))
		assert.InDelta(t, 400*weight/(weight+1), count(q.run(400))["plain"], 4)
	}
}

func TestJobsOnAThousandRoutesAllRun(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	q := r.newJobs()
	for model := range 1000 {
		c := batch(fmt.Sprint("tenant-", model%10))
		c.Model = fmt.Sprint("model-", model)
		q.add(2, c)
	}
	for tenant, jobs := range count(q.run(1000)) {
		assert.InDelta(t, 100, jobs, 1, tenant)
	}
	assert.Len(t, q.run(2000), 1000)
}

func TestJobsWaitOutAnEmptyAccountWhoseFallbackIsEmptyToo(t *testing.T) {
	const waiting = 2000
	inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		dry, spare, movable := &scheduler.Failure{Status: http.StatusPaymentRequired}, call("a"), batch("a")
		spare.Model, movable.Fallbacks = "spare", []scheduler.Target{{Model: "spare"}}
		q := r.newJobs()
		q.add(waiting, movable)
		var running []*scheduler.Permit
		for i := range 20 {
			running = append(running, r.acquire(call(fmt.Sprint("tenant-", i))))
		}
		r.fail(spare, dry)
		for _, p := range running {
			require.NoError(t, p.Done(dry))
			synctest.Wait()
		}
		assert.Empty(t, r.heard(scheduler.EventRerouted))
		assert.Empty(t, q.run(1))

		r.ResetProviderBreaker("spare")
		pass(time.Minute)
		assert.Len(t, q.run(waiting), waiting)
		assert.Empty(t, q.drops())
	})
}

func TestFullRouteIsSharedEquallyWhateverItsTenantsRunElsewhere(t *testing.T) {
	const workers, counted = 20, 2000
	inBubble(t, scheduler.Config{MaxInFlight: 12, Reserve: scheduler.NoReserve}, func(t *testing.T, r *rig) {
		q, spare := r.newJobs(), batch("spreader")
		spare.Model = "spare"
		q.add(counted, batch("plain"))
		q.add(counted, batch("spreader"))
		q.add(counted, spare)
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		var started, plain, shared atomic.Int64
		var loops sync.WaitGroup
		for range workers {
			loops.Go(func() {
				_ = q.Work(ctx, func(_ context.Context, tenant string, p *scheduler.Permit) error {
					n := started.Add(1)
					if n > counted {
						stop()
					} else if p.Model() != spare.Model {
						if shared.Add(1); tenant == "plain" {
							plain.Add(1)
						}
					}
					<-time.After(time.Duration(100+n*37%100) * time.Millisecond)
					return nil
				})
			})
		}
		loops.Wait()
		assert.InDelta(t, 0.5, float64(plain.Load())/float64(shared.Load()), 0.02)
		assert.InDelta(t, 12.0/workers, float64(shared.Load())/counted, 0.05, "the other workers go to the route that has room")
	})
}
