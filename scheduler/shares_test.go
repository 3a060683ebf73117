package scheduler_test

import (
	"context"
	"fmt"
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

type contender struct {
	name   string
	weight float64
	tokens int64
}

func TestSharesAreTheSameWithAStore(t *testing.T) {
	for name, pair := range map[string][2]contender{
		"sizes":   {{"a", 1, 500}, {"b", 1, 20_000}},
		"weights": {{"a", 9, 1000}, {"b", 1, 1000}},
	} {
		for _, scarce := range []string{"workers", "slots"} {
			for _, trip := range []time.Duration{0, 10 * time.Millisecond} {
				t.Run(fmt.Sprint(name, "/", scarce, "/", trip), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						due := pair[0].weight / (pair[0].weight + pair[1].weight)
						assert.InDelta(t, due, shareOfFirst(t, pair, scarce == "slots", trip), 0.03)
					})
				})
			}
		}
	}
}

// shareOfFirst runs both tenants' backlogs, 100 jobs at a time, and returns the
// first one's share of the tokens.
func shareOfFirst(t *testing.T, pair [2]contender, scarceSlots bool, trip time.Duration) float64 {
	const atOnce, backlog, counted = 100, 1200, 1000
	cfg, workers := scheduler.Config{Reserve: scheduler.NoReserve, OnEvent: func(context.Context, scheduler.Event) {}}, atOnce
	if scarceSlots {
		cfg.MaxInFlight, workers = atOnce, 2*atOnce
	}
	if trip > 0 {
		cfg.Stores.Budgets = &distantStore{MemoryStore: spendcap.NewMemoryStore(nil), delay: func(string) time.Duration { return trip }}
	}
	r := newRig(t, cfg)
	q := scheduler.NewQueue[int](r.Scheduler)
	for i, c := range pair {
		r.setPlan(c.name, scheduler.Plan{Weight: c.weight})
		for range backlog {
			require.NoError(t, q.Enqueue(t.Context(), scheduler.Call{Tenant: c.name, Model: "m", Input: c.tokens, NoOutput: true}, i))
		}
	}

	ctx, stop := context.WithCancel(t.Context())
	var started atomic.Int64
	var tokens [2]atomic.Int64
	var loops sync.WaitGroup
	for range workers {
		loops.Go(func() {
			_ = q.Work(ctx, func(_ context.Context, i int, _ *scheduler.Permit) error {
				n := started.Add(1)
				if n > counted {
					stop()
					return nil
				}
				tokens[i].Add(pair[i].tokens)
				<-time.After(time.Duration(100+n*37%100) * time.Millisecond)
				return nil
			})
		})
	}
	loops.Wait()
	stop()
	_ = r.Close(ended())
	pass(time.Second) // holds that were being given back
	return float64(tokens[0].Load()) / float64(tokens[0].Load()+tokens[1].Load())
}
