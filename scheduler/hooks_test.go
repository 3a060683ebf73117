package scheduler_test

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

func TestCloseWaitsUntilADroppedJobHasBeenReported(t *testing.T) {
	inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		var saved atomic.Bool
		q := scheduler.NewQueue(r.Scheduler, scheduler.OnDrop(func(string, error) {
			<-time.After(time.Minute)
			saved.Store(true)
		}))
		c := batch("a")
		c.MaxWait = time.Millisecond
		require.NoError(t, q.Enqueue(t.Context(), c, "job"))

		require.NoError(t, r.Close(t.Context()))
		assert.True(t, saved.Load())
		pass(time.Minute)
	})
}

func TestHookMayEndAPermitThatHasTimedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		permits := make(chan *scheduler.Permit, 1)
		r := newRig(t, scheduler.Config{
			Stores: scheduler.Stores{Budgets: spendcap.NewMemoryStore(nil)},
			OnEvent: func(_ context.Context, e scheduler.Event) {
				if e.Kind == scheduler.EventTimedOut {
					(<-permits).Cancel()
				}
			},
		})
		permits <- r.acquire(call("a"))
		pass(time.Hour)
		assert.Zero(t, r.spent("a"))
	})
}

func TestFinalRecordNeverOvertakesTheProvisionalOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			mu    sync.Mutex
			costs []spendcap.Money
		)
		s, err := scheduler.New(scheduler.Config{Prices: prices, OnRecord: func(_ context.Context, record spendcap.Record) {
			if record.Provisional {
				<-time.After(time.Second)
			}
			mu.Lock()
			defer mu.Unlock()
			costs = append(costs, record.Cost)
		}})
		require.NoError(t, err)
		p, err := s.Acquire(t.Context(), call("a"))
		require.NoError(t, err)
		<-p.Context().Done()
		p.Report(spendcap.Usage{Input: 100})
		require.NoError(t, p.Done(nil))

		require.NoError(t, s.Close(t.Context()))
		assert.Equal(t, []spendcap.Money{dime, spendcap.Cent}, costs)
	})
}

func TestJobThatTimesOutBeforeItsWorkerWakesCostsNothing(t *testing.T) {
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	var r *rig
	r = onMock(t, scheduler.Config{OnEvent: func(_ context.Context, e scheduler.Event) {
		if e.Kind == scheduler.EventDelayed {
			// The worker is in this hook, so it cannot notice any of this.
			r.ResumeTenant("a")
			r.mock.Add(time.Hour)
			leave()
		}
	}})
	q := r.newJobs()
	q.add(1, batch("a"))
	require.NoError(t, r.PauseTenant("a"))

	_, _, err := q.Next(ctx)
	require.ErrorIs(t, err, context.Canceled)
	assert.Zero(t, r.spent("a"))
	require.NoError(t, r.Close(t.Context()))
	require.Len(t, q.drops(), 1)
	requireRefusal(t, q.drops()[0], scheduler.ErrExpired)
}

func TestNoTimerKeepsAClosedSchedulerInMemory(t *testing.T) {
	mock := clock.NewMock()
	s, err := scheduler.New(scheduler.Config{Clock: mock})
	require.NoError(t, err)
	require.NoError(t, scheduler.NewQueue[int](s).Enqueue(t.Context(), batch("a"), 1))
	require.ErrorIs(t, s.Close(ended()), context.Canceled)

	closed := weak.Make(s)
	runtime.GC()
	runtime.GC() // the first only empties the pools
	assert.Nil(t, closed.Value())
	runtime.KeepAlive(mock)
}

func TestJobWhoseWorkerLeavesAtTheHandoverIsAsIfNeverStarted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, leave := context.WithCancel(t.Context())
		defer leave()
		var r *rig
		r = newRig(t, scheduler.Config{Retry: scheduler.Retry{Attempts: 2}, OnEvent: func(_ context.Context, e scheduler.Event) {
			if e.Kind == scheduler.EventDelayed {
				// The worker is in this hook, so it is given the job and leaves before it can notice either.
				r.ResumeTenant("a")
				leave()
			}
		}})
		r.setPlan("a", scheduler.Plan{
			Limits: admission.Limits{RequestsPerMinute: 1, InFlight: 1}, Budgets: []spendcap.Budget{{Cap: dime}},
		})
		q := r.newJobs()
		q.add(1, batch("a"))
		require.NoError(t, r.PauseTenant("a"))
		_, _, err := q.Next(ctx)
		require.ErrorIs(t, err, context.Canceled)

		status := r.tenant("a")
		assert.Equal(t, 1, status.Queued)
		assert.Zero(t, status.Running)
		assert.Zero(t, status.Budgets[0].Held)
		assert.Zero(t, r.Snapshot().Routes[0].Quota.InFlight)

		var attempts []int
		go func() {
			_ = q.Work(t.Context(), func(_ context.Context, _ string, p *scheduler.Permit) error {
				attempts = append(attempts, p.Attempt())
				return errOutage
			})
		}()
		pass(10 * time.Second)
		require.NoError(t, r.Close(t.Context()))
		assert.Equal(t, []int{1, 2}, attempts)
	})
}

func TestCancelledCallerHearsBeforeASlowOnDrop(t *testing.T) {
	inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		q := scheduler.NewQueue(r.Scheduler, scheduler.OnDrop(func(string, error) { <-time.After(time.Second) }))
		require.NoError(t, r.PauseTenant("a"))
		require.NoError(t, q.Enqueue(t.Context(), batch("a"), "payload"))
		start, blocked := time.Now(), r.begin(t.Context(), batch("a"))
		assert.Equal(t, 2, r.CancelQueued("a"))
		assert.Equal(t, start, (<-blocked).at)
	})
}

func TestAcquireFuncHearsOfItsDeadlineThoughOnDropIsSlow(t *testing.T) {
	inBubble(t, scheduler.Config{MaxInFlight: 1}, func(t *testing.T, r *rig) {
		defer pass(time.Minute)
		q := scheduler.NewQueue(r.Scheduler, scheduler.OnDrop(func(string, error) { <-time.After(5 * time.Millisecond) }))
		c := batch("a")
		c.MaxWait = time.Second
		for range 5000 {
			require.NoError(t, q.Enqueue(t.Context(), c, "payload"))
		}
		defer r.acquire(call("other")).Cancel()
		start, heard := time.Now(), make(chan time.Time, 1)
		r.AcquireFunc(t.Context(), call("a"), func(*scheduler.Permit, error) { heard <- time.Now() })
		assert.Equal(t, 2*time.Second, (<-heard).Sub(start))
	})
}

func TestHookOfAStoreMayEndThePermitThatIsTimingOut(t *testing.T) {
	for kind, delay := range map[scheduler.EventKind]time.Duration{scheduler.EventStoreFailed: time.Hour, scheduler.EventBudgetAlert: 0} {
		t.Run(kind.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var distance atomic.Int64
				var permit atomic.Pointer[scheduler.Permit]
				store := &distantStore{
					MemoryStore: spendcap.NewMemoryStore(nil), delay: func(string) time.Duration { return time.Duration(distance.Load()) },
				}
				r := newRig(t, scheduler.Config{Stores: scheduler.Stores{Budgets: store}, OnEvent: func(_ context.Context, e scheduler.Event) {
					if p := permit.Load(); p != nil && e.Kind == kind && permit.CompareAndSwap(p, nil) {
						distance.Store(0)
						p.Report(spendcap.Usage{Input: 100})
						assert.NoError(t, p.Done(nil))
					}
				}})
				r.setPlan("a", capped(dime))
				permit.Store(r.acquire(call("a")))
				distance.Store(int64(delay))
				pass(time.Hour)
				assert.Equal(t, spendcap.Cent, r.spent("a"))
			})
		})
	}
}
