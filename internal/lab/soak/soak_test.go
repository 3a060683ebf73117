package soak

import (
	"context"
	"flag"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/llmsched/llmsched/scheduler"
)

var (
	full = flag.Bool("soak.full", false, "run with 10,000 goroutines and up to 1,000,000 tenants")
	most = flag.Int("soak.tenants", 1_000_000, "the most tenants of any scenario")
	seed = flag.Uint64("soak.seed", 1, "seed of the random mix; 0 picks one")
)

func TestMain(m *testing.M) {
	flag.Parse()
	if *seed == 0 {
		*seed = rand.Uint64()
	}
	slog.SetDefault(slog.New(slog.DiscardHandler)) // hooks panic on purpose
	goleak.VerifyTestMain(m)
}

// scenario is one way to set a scheduler up, and the size of the load on it.
type scenario struct {
	name           string
	remote, shadow bool
	rush           bool // queues are long, and calls take no time
	timeShared     bool // TurnCost shares time, not tokens
	callers        int
	tenants        int // the storm lasts until all of them have called
}

func scenarios() []scenario {
	if *full {
		return []scenario{
			{name: "memory", callers: 10_000, tenants: 1_000_000},
			{name: "stores", remote: true, timeShared: true, callers: 10_000, tenants: 100_000},
			{name: "shadow", shadow: true, timeShared: true, callers: 10_000, tenants: 50_000},
			{name: "shadow with stores", shadow: true, remote: true, callers: 10_000, tenants: 20_000},
		}
	}
	return []scenario{
		{name: "memory", callers: 100, tenants: 4000},
		{name: "stores", remote: true, timeShared: true, callers: 100, tenants: 2000},
		{name: "shadow", shadow: true, timeShared: true, callers: 100, tenants: 1000},
		{name: "shadow with stores", shadow: true, remote: true, callers: 100, tenants: 500},
	}
}

// forEachScenario runs test in a bubble, which fails if any goroutine stays behind.
func forEachScenario(t *testing.T, test func(*testing.T, scenario)) {
	t.Helper()
	for _, sc := range scenarios() {
		sc.tenants = min(sc.tenants, *most)
		t.Run(sc.name, func(t *testing.T) {
			t.Logf("seed %d", *seed)
			synctest.Test(t, func(t *testing.T) { test(t, sc) })
		})
	}
}

func TestStormLeavesExactBooksAndNothingElse(t *testing.T) {
	forEachScenario(t, func(t *testing.T, sc scenario) {
		w := newWorld(t, sc)
		before := liveHeap()

		w.start()
		w.calling.Wait()
		w.calm()
		w.awaitEveryEnd()
		w.requireNothingHeld()
		w.ledger.requireVariety(sc)

		w.skip(48 * time.Hour)
		assert.Zero(t, w.s.Snapshot().Tenants, "idle tenants are remembered")
		w.ledger.audit(w.s, sc)
		w.requireFreeSlots()

		w.stores.empty()
		w.skip(70 * 24 * time.Hour)
		w.stopWorkers()
		kept := liveHeap() - before
		t.Logf("%d calls; heap after retention: %+d bytes", w.ledger.begun.Load(), kept)
		// The runtime keeps a record of each goroutine, and maps their first buckets.
		assert.Less(t, kept, int64(500_000+2000*sc.callers+10*sc.tenants))
		require.NoError(t, w.s.Close(t.Context()))
	})
}

func TestCloseInMidStormLosesNothing(t *testing.T) {
	forEachScenario(t, func(t *testing.T, sc scenario) {
		sc.tenants, sc.timeShared = min(sc.tenants/2, 50_000), !sc.timeShared
		w := newWorld(t, sc)
		w.start()
		<-w.halfway

		patience := time.Duration(w.random().IntN(3)) * time.Second
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		if err := w.s.Close(ctx); err != nil {
			t.Logf("Close after %v: %.100s", patience, err)
		}
		_, err := w.s.Acquire(t.Context(), scheduler.Call{Tenant: "late", Model: steady})
		require.ErrorIs(t, err, scheduler.ErrClosed)

		w.calling.Wait()
		w.working.Wait()
		w.calm()
		w.awaitEveryEnd()
		require.NoError(t, w.s.Close(t.Context()))
		w.requireNothingHeld()
		w.ledger.audit(w.s, sc)
	})
}

// In a storm queues are short and every call sleeps, so a worker is seldom choosing
// a job just as another's ends. Here they do little else.
func TestRushOfWorkersRunsEveryJobOnce(t *testing.T) {
	forEachScenario(t, func(t *testing.T, sc scenario) {
		jobs := min(2*sc.tenants, 50_000)
		sc.rush, sc.callers, sc.tenants = true, 100, 0
		w := newWorld(t, sc)
		w.calm()
		random := w.random()
		for range jobs {
			w.enqueueUnbound(random)
		}
		w.startWorkers()
		require.NoError(t, w.s.Close(t.Context()))
		w.stopWorkers()
		assert.Zero(t, w.ledger.open(), "jobs that never ended")
		assert.EqualValues(t, jobs, w.ledger.events[scheduler.EventFinished].Load())
		w.requireNothingHeld()
		w.ledger.audit(w.s, sc)
	})
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // the first only empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
