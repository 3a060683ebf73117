package scheduler_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

func TestFullQueueRefusesThatTenantAlone(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	q := r.newJobs()
	q.add(9_999, batch("big"))
	q.add(1, scheduler.Call{Tenant: "big", Model: "spare"})
	requireRefusal(t, q.Enqueue(t.Context(), batch("big"), ""), scheduler.ErrQueueFull)
	q.add(1, batch("small"))
	r.complete(call("big"))
}

func TestTotalBoundFallsOnTheTenantThatCausedIt(t *testing.T) {
	q := onMock(t, scheduler.Config{MaxQueuedTotal: 100}).newJobs()
	q.add(100, batch("big"))
	requireRefusal(t, q.Enqueue(t.Context(), batch("big"), ""), scheduler.ErrQueueFull)
	q.add(50, batch("small"))
	requireRefusal(t, q.Enqueue(t.Context(), batch("small"), ""), scheduler.ErrQueueFull)
	for i := range 50 {
		q.add(1, batch(fmt.Sprint(i)))
	}
	requireRefusal(t, q.Enqueue(t.Context(), batch("one more"), ""), scheduler.ErrQueueFull)
}

func TestJobHoldsNothingUntilAWorkerAsks(t *testing.T) {
	r := onMock(t, scheduler.Config{MaxInFlight: 1})
	r.setPlan("a", capped(spendcap.Dollar))
	q := r.newJobs()
	q.add(5, batch("a"))
	r.complete(batch("b"))
	status := r.tenant("a")
	assert.Zero(t, status.Budgets[0].Held)
	assert.Equal(t, scheduler.ReasonWorkers, status.WaitingFor)

	_, _, err := q.TryNext(t.Context())
	require.NoError(t, err)
	assert.Equal(t, dime, r.tenant("a").Budgets[0].Held)
}

func TestJobOutlivesTheContextThatBroughtIt(t *testing.T) {
	inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		q := r.newJobs()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.NoError(t, q.Enqueue(ctx, call("a"), "a"))
		pass(time.Minute)
		assert.Len(t, q.run(1), 1)
	})
}

func TestDeadEntriesDoNotClogAQueue(t *testing.T) {
	inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		r.setPlan("a", scheduler.Plan{MaxQueued: 1000})
		r.pause(300)
		q := r.newJobs()
		brief := batch("a")
		brief.MaxWait = time.Minute
		q.add(500, brief)
		ctx, cancel := context.WithCancel(t.Context())
		var blocked []<-chan outcome
		for range 500 {
			blocked = append(blocked, r.begin(ctx, batch("a")))
		}
		r.refused(batch("a"), scheduler.ErrQueueFull)

		cancel()
		pass(time.Minute)
		for _, result := range blocked {
			require.ErrorIs(t, (<-result).err, context.Canceled)
		}
		require.Len(t, q.drops(), 500)
		requireRefusal(t, q.drops()[0], scheduler.ErrExpired)
		assert.ErrorIs(t, q.drops()[0], scheduler.ErrRoutePaused)
		assert.Zero(t, r.Snapshot().Waiting)
		assert.Equal(t, 500, r.tenant("a").Expired)
		assert.Zero(t, r.spent("a"))
		q.add(1000, batch("a"))
	})
}

func TestExpiryIsSeenAtOnceOnAMockClock(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	q := r.newJobs()
	q.add(1, batch("a"))
	r.mock.Add(time.Hour - time.Nanosecond)
	assert.Equal(t, 1, r.Snapshot().Waiting)
	r.mock.Add(time.Nanosecond)
	assert.Empty(t, q.run(1))
	assert.Zero(t, r.Snapshot().Waiting)
}

func TestTicketCancelsOnlyAWaitingJob(t *testing.T) {
	q := onMock(t, scheduler.Config{}).newJobs()
	first, err := q.Submit(t.Context(), batch("a"), "first")
	require.NoError(t, err)
	second, err := q.Submit(t.Context(), batch("a"), "second")
	require.NoError(t, err)

	assert.True(t, first.Cancel())
	assert.False(t, first.Cancel())
	assert.Equal(t, []string{"second"}, q.run(2))
	assert.False(t, second.Cancel())
	assert.False(t, scheduler.Ticket{}.Cancel())
	require.Len(t, q.drops(), 1)
	requireRefusal(t, q.drops()[0], scheduler.ErrCancelled)
}

func TestWorkerThatLeavesLosesNoJob(t *testing.T) {
	r := newRig(t, scheduler.Config{})
	q := r.newJobs()
	const total = 500
	var taken atomic.Int64
	for range total {
		ctx, cancel := context.WithCancel(t.Context())
		var wg sync.WaitGroup
		wg.Go(func() {
			if _, p, err := q.Next(ctx); err == nil {
				taken.Add(1)
				p.Cancel()
			}
		})
		wg.Go(cancel)
		q.add(1, batch("a"))
		wg.Wait()
	}
	assert.Equal(t, total, int(taken.Load())+len(q.run(total)))
	assert.Empty(t, q.drops())
}

func TestWorkReportsFailuresAndPanicsAndGoesOn(t *testing.T) {
	inBubble(t, scheduler.Config{MaxInFlight: 1}, func(t *testing.T, r *rig) {
		q := r.newJobs()
		for _, tenant := range []string{"panics", "fails", "works"} {
			q.add(1, batch(tenant))
		}
		errBad := errors.New("bad")
		done := make(chan error)
		go func() {
			done <- q.Work(t.Context(), func(_ context.Context, tenant string, _ *scheduler.Permit) error {
				switch tenant {
				case "panics":
					panic("boom")
				case "fails":
					return errBad
				}
				return nil
			})
		}()
		synctest.Wait()
		require.NoError(t, r.Close(t.Context()))
		assert.ErrorIs(t, <-done, scheduler.ErrClosed)

		require.Len(t, q.drops(), 2)
		assert.ErrorIs(t, q.drops()[0], scheduler.ErrPanic)
		assert.ErrorIs(t, q.drops()[1], errBad)
		assert.Equal(t, dime, r.spent("panics"))
		assert.Equal(t, dime, r.spent("works"))
	})
}

func TestCloseDrainsThroughTheWorkers(t *testing.T) {
	inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		q := r.newJobs()
		q.add(20, batch("a"))
		go func() {
			for {
				_, p, err := q.Next(t.Context())
				if err != nil {
					return
				}
				<-time.After(5 * time.Second)
				_ = p.Done(nil)
			}
		}()
		require.NoError(t, r.Close(t.Context()))
		assert.Equal(t, 20*dime, r.spent("a"))
		assert.Empty(t, q.drops())
		r.refused(call("a"), scheduler.ErrClosed)
		requireRefusal(t, q.Enqueue(t.Context(), batch("a"), ""), scheduler.ErrClosed)
		assert.NoError(t, r.Close(t.Context()))
	})
}

func TestCloseGivesBackWhatIsLeftWhenItsContextEnds(t *testing.T) {
	inBubble(t, scheduler.Config{MaxInFlight: 1}, func(t *testing.T, r *rig) {
		running := r.acquire(call("a"))
		blocked := r.begin(t.Context(), batch("a"))
		q := r.newJobs()
		q.add(3, batch("a"))
		worker := make(chan error, 1)
		go func() { _, _, err := q.Next(t.Context()); worker <- err }()

		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		err := r.Close(ctx)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "4 jobs given back and 1 calls unfinished")
		requireRefusal(t, (<-blocked).err, scheduler.ErrClosed)
		requireRefusal(t, <-worker, scheduler.ErrClosed)
		require.Len(t, q.drops(), 3)
		requireRefusal(t, q.drops()[2], scheduler.ErrClosed)

		require.NoError(t, running.Done(nil))
		assert.Equal(t, dime, r.spent("a"))
	})
}

func TestCloseDoesNotWaitForAQueueWithNoWorker(t *testing.T) {
	inBubble(t, scheduler.Config{}, func(t *testing.T, r *rig) {
		heard := r.newJobs()
		heard.add(2, batch("a"))
		require.NoError(t, scheduler.NewQueue[int](r.Scheduler).Enqueue(t.Context(), batch("a"), 1))

		start := time.Now()
		assert.ErrorContains(t, r.Close(t.Context()), "1 jobs had no worker")
		assert.LessOrEqual(t, time.Since(start), time.Second)
		assert.Len(t, heard.drops(), 2)
	})
}

func TestOperatorPausesResumesAndEmptiesAQueue(t *testing.T) {
	r := onMock(t, scheduler.Config{})
	q := r.newJobs()
	require.NoError(t, r.PauseTenant("a"))
	q.add(5, batch("a"))
	q.add(2, batch("b"))
	assert.Equal(t, []string{"b", "b"}, q.run(7))
	assert.Equal(t, scheduler.ReasonTenantPaused, r.tenant("a").WaitingFor)
	r.complete(call("a"))
	assert.Empty(t, q.run(1))

	r.ResumeTenant("a")
	assert.Len(t, q.run(2), 2)
	assert.Equal(t, 3, r.CancelQueued("a"))
	assert.Len(t, q.drops(), 3)
	assert.Empty(t, q.run(1))
}

// It takes two cores to settle a turn in the middle of another worker's pick.
func TestWorkersDrainAQueueWhileOthersSettle(t *testing.T) {
	const tenants, each, workers = 4, 2000, 8
	for round := 0; round < 10 && !t.Failed(); round++ {
		s, err := scheduler.New(scheduler.Config{})
		require.NoError(t, err)
		q, random := scheduler.NewQueue[int64](s), rand.New(rand.NewPCG(uint64(round), 0))
		for i := range tenants * each {
			require.NoError(t, q.Enqueue(t.Context(), batch(fmt.Sprint("tenant-", i%tenants)), random.Int64N(2000)))
		}
		ctx, stop := context.WithCancel(t.Context())
		var ran atomic.Int64
		var loops sync.WaitGroup
		for range workers {
			loops.Go(func() {
				defer stop()
				assert.NotPanics(t, func() {
					_ = q.Work(ctx, func(_ context.Context, tokens int64, p *scheduler.Permit) error {
						p.Observe(200, nil)
						if p.Report(spendcap.Usage{Input: tokens}); ran.Add(1) == tenants*each {
							stop()
						}
						return nil
					})
				})
			})
		}
		loops.Wait()
		stop()
		assert.EqualValues(t, tenants*each, ran.Load(), "round %d", round)
		_ = s.Close(ended())
	}
}

func TestUnreportedDropsCountAgainstTheQueuesBound(t *testing.T) {
	const bound = 100
	inBubble(t, scheduler.Config{MaxQueuedTotal: bound}, func(t *testing.T, r *rig) {
		stuck, unstick := context.WithCancel(t.Context())
		defer unstick()
		q := scheduler.NewQueue(r.Scheduler, scheduler.OnDrop(func(string, error) { <-stuck.Done() }))
		c, kept := batch("a"), 0
		c.MaxWait = time.Second
		for range 50 {
			for range bound {
				if q.Enqueue(t.Context(), c, "payload") == nil {
					kept++
				}
			}
			pass(time.Second)
		}
		assert.Equal(t, 2*bound, kept)
		require.NoError(t, q.Enqueue(t.Context(), batch("other"), "payload"))

		unstick()
		synctest.Wait()
		require.NoError(t, q.Enqueue(t.Context(), c, "payload"))
	})
}
