package scheduler_test

import (
	"context"
	"fmt"
	"math/rand/v2"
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
