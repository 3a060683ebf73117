package scheduler_test

import (
	"context"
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

// distantStore is the memory store at a distance that depends on the tenant.
type distantStore struct {
	*spendcap.MemoryStore
	delay    func(tenant string) time.Duration
	reserves atomic.Int64
}

func (s *distantStore) travel(ctx context.Context, tenant string) error {
	select {
	case <-time.After(s.delay(tenant)):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *distantStore) Reserve(ctx context.Context, e spendcap.Entry) (spendcap.Reply, error) {
	s.reserves.Add(1)
	if err := s.travel(ctx, e.Record.Tenant); err != nil {
		return spendcap.Reply{}, err
	}
	return s.MemoryStore.Reserve(ctx, e)
}

func (s *distantStore) Settle(ctx context.Context, e spendcap.Entry) (spendcap.Reply, error) {
	if err := s.travel(ctx, e.Record.Tenant); err != nil {
		return spendcap.Reply{}, err
	}
	return s.MemoryStore.Settle(ctx, e)
}

func withStore(t *testing.T, stores scheduler.Stores, delay func(string) time.Duration, test func(*testing.T, *rig, *distantStore)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		store := &distantStore{MemoryStore: spendcap.NewMemoryStore(nil), delay: delay}
		stores.Budgets = store
		test(t, newRig(t, scheduler.Config{Stores: stores}), store)
	})
}

func nearby(string) time.Duration { return time.Millisecond }

func TestSlowStoreAnswerHoldsUpNoOtherTenant(t *testing.T) {
	delay := func(tenant string) time.Duration {
		return map[string]time.Duration{"slow": 900 * time.Millisecond}[tenant]
	}
	withStore(t, scheduler.Stores{}, delay, func(t *testing.T, r *rig, _ *distantStore) {
		q := r.newJobs()
		q.add(3, batch("slow"))
		q.add(100, batch("quick"))
		for range 2 {
			go func() {
				_ = q.Work(t.Context(), func(context.Context, string, *scheduler.Permit) error { return nil })
			}()
		}
		synctest.Wait()
		assert.Equal(t, 100*dime, r.spent("quick"))
		require.NoError(t, r.Close(t.Context()))
		assert.Equal(t, 3*dime, r.spent("slow"))
	})
}

func TestFrozenStoreIsDecidedByPolicyAndRecovers(t *testing.T) {
	for _, failOpen := range []bool{false, true} {
		var frozen atomic.Bool
		delay := func(string) time.Duration {
			if frozen.Load() {
				return time.Hour
			}
			return 0
		}
		withStore(t, scheduler.Stores{FailOpen: failOpen}, delay, func(t *testing.T, r *rig, _ *distantStore) {
			r.setPlan("a", capped(spendcap.Dollar))
			running := r.acquire(call("a"))
			frozen.Store(true)

			start := time.Now()
			p, err := r.Acquire(t.Context(), call("a"))
			assert.LessOrEqual(t, time.Since(start), time.Second)
			want := dime
			if failOpen {
				require.NoError(t, err)
				require.ErrorIs(t, p.Done(nil), spendcap.ErrStore)
				want += dime
			} else {
				requireRefusal(t, err, scheduler.ErrStore)
			}
			require.ErrorIs(t, running.Done(nil), spendcap.ErrStore)
			assert.NotEmpty(t, r.heard(scheduler.EventStoreFailed))
			assert.Positive(t, r.Snapshot().Unstored)

			frozen.Store(false)
			pass(5 * time.Second)
			assert.Equal(t, want, r.spent("a"))
			r.complete(call("a"))
		})
	}
}

func TestLongBacklogDoesNotHoldCloseBeyondItsContext(t *testing.T) {
	var delay atomic.Int64
	withStore(t, scheduler.Stores{}, func(string) time.Duration { return time.Duration(delay.Load()) }, func(t *testing.T, r *rig, _ *distantStore) {
		var permits []*scheduler.Permit
		for range 50 {
			permits = append(permits, r.acquire(call("a")))
		}
		delay.Store(int64(time.Hour))
		for _, p := range permits {
			require.ErrorIs(t, p.Done(nil), spendcap.ErrStore)
		}
		delay.Store(int64(300 * time.Millisecond))

		start := time.Now()
		require.Error(t, r.Close(ended()))
		assert.Less(t, time.Since(start), 3*time.Second)
		assert.Positive(t, r.spent("a"))
		require.NoError(t, r.Close(t.Context()))
		assert.Equal(t, 50*dime, r.spent("a"))
	})
}

func TestLeavingWhileTheStoreAnswersHoldsNothing(t *testing.T) {
	withStore(t, scheduler.Stores{}, nearby, func(t *testing.T, r *rig, _ *distantStore) {
		r.setPlan("a", capped(spendcap.Dollar))
		q := r.newJobs()
		q.add(1, batch("a"))
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond/2)
		defer cancel()
		caller := r.begin(ctx, call("a"))
		_, _, err := q.Next(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, (<-caller).err, context.DeadlineExceeded)

		pass(2 * time.Second)
		assert.Zero(t, r.tenant("a").Budgets[0].Held)
		assert.Len(t, q.run(2), 1)
	})
}

func TestBlockedTenantDoesNotKeepAskingTheStore(t *testing.T) {
	withStore(t, scheduler.Stores{}, nearby, func(t *testing.T, r *rig, store *distantStore) {
		r.setPlan("a", capped(dime))
		q := r.newJobs()
		q.add(5, batch("a"))
		q.add(5, scheduler.Call{Tenant: "a", Model: "spare"})
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() { _ = q.Work(ctx, func(context.Context, string, *scheduler.Permit) error { return nil }) })
		}
		wg.Wait()
		assert.Less(t, store.reserves.Load(), int64(15))
	})
}

func TestLateDoneReplacesTheStoresProvisionalCharge(t *testing.T) {
	withStore(t, scheduler.Stores{}, nearby, func(t *testing.T, r *rig, _ *distantStore) {
		p := r.acquire(call("a"))
		<-p.Context().Done()
		p.Report(spendcap.Usage{Input: 100})
		require.NoError(t, p.Done(nil))
		assert.Equal(t, spendcap.Cent, r.spent("a"))
	})
}

// pauseHub is a PauseStore for schedulers in one process.
type pauseHub struct {
	mu       sync.Mutex
	watchers []func(string, time.Duration)
}

func (h *pauseHub) Pause(_ context.Context, route string, d time.Duration) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, paused := range h.watchers {
		paused(route, d)
	}
	return nil
}

func (h *pauseHub) Watch(ctx context.Context, paused func(string, time.Duration)) error {
	h.mu.Lock()
	h.watchers = append(h.watchers, paused)
	h.mu.Unlock()
	<-ctx.Done()
	return ctx.Err()
}

func TestPauseReachesOtherReplicas(t *testing.T) {
	cfg := scheduler.Config{Stores: scheduler.Stores{Pauses: new(pauseHub)}}
	inBubble(t, cfg, func(t *testing.T, first *rig) {
		second := newRig(t, cfg)
		synctest.Wait()
		first.pause(30)
		synctest.Wait()
		second.refused(call("a"), scheduler.ErrRoutePaused)
		assert.Len(t, first.heard(scheduler.EventRoutePaused), 1)
	})
}

func TestCloseKeepsTryingAFrozenStoreUntilItsContextEnds(t *testing.T) {
	const calls = 200
	for _, freeze := range []time.Duration{5 * time.Second, time.Hour} {
		var thaw atomic.Pointer[time.Time]
		thaw.Store(new(time.Time))
		delay := func(string) time.Duration { return time.Until(*thaw.Load()) }
		withStore(t, scheduler.Stores{}, delay, func(t *testing.T, r *rig, _ *distantStore) {
			var running []*scheduler.Permit
			for range calls {
				running = append(running, r.acquire(call("a")))
			}
			start := time.Now()
			thaw.Store(new(start.Add(freeze)))
			for _, p := range running {
				go func() { assert.ErrorIs(t, p.Done(nil), spendcap.ErrStore) }()
			}
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			defer cancel()
			err := r.Close(ctx)

			if freeze < 30*time.Second {
				require.NoError(t, err)
				assert.Equal(t, calls*dime, r.spent("a"))
				return
			}
			require.ErrorIs(t, err, spendcap.ErrStore)
			require.ErrorContains(t, err, "200 charges of 20.00 in all")
			assert.InDelta(t, 30.5, time.Since(start).Seconds(), 0.5)
		})
	}
}

func TestShortCloseGivesTheSumOfChargesOnTheirWayToAFrozenStore(t *testing.T) {
	var frozen atomic.Int64
	delay := func(string) time.Duration { return time.Duration(frozen.Load()) }
	withStore(t, scheduler.Stores{}, delay, func(t *testing.T, r *rig, _ *distantStore) {
		defer pass(time.Minute)
		p := r.acquire(call("a"))
		frozen.Store(int64(time.Hour))
		go func() { _ = p.Done(nil) }()
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		assert.ErrorContains(t, r.Close(ctx), "0.10")
	})
}

func TestPausedTenantsCallNeverStartsUnmeteredInShadowMode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &distantStore{MemoryStore: spendcap.NewMemoryStore(nil), delay: nearby}
		r := newRig(t, scheduler.Config{Shadow: true, Stores: scheduler.Stores{Budgets: store}})
		require.NoError(t, r.PauseTenant("a"))
		ctx, leave := context.WithCancel(t.Context())
		result := r.begin(ctx, batch("a"))
		leave()
		require.ErrorIs(t, (<-result).err, context.Canceled)

		r.complete(batch("a"))
		assert.Equal(t, dime, r.spent("a"))
	})
}
