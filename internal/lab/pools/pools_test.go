package pools

import (
	"context"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
)

var full = flag.Bool("pools.full", false, "run for 20 simulated minutes beside round robin, and print the figures")

func duration() time.Duration {
	if *full {
		return 20 * time.Minute
	}
	return 5 * time.Minute
}

// figure is one measurement, and the range in which the pool's must lie.
type figure struct {
	name               string
	value, least, most float64
}

// compare runs a scenario on the pool and, in a full run, on round robin.
func compare(t *testing.T, ranks [len(limits)]int, scenario func(*testing.T, *world) []figure) {
	run := func(pooled bool) (figures []figure) {
		synctest.Test(t, func(t *testing.T) { figures = scenario(t, newWorld(t, pooled, ranks)) })
		return figures
	}
	pool := run(true)
	for _, f := range pool {
		t.Logf("%s: %.2f%%", f.name, 100*f.value)
		assert.True(t, f.least <= f.value && f.value <= f.most, "%+v", f)
	}
	if *full {
		for i, other := range run(false) {
			fmt.Printf("%-62s pool %6.2f%%   round robin %6.2f%%\n", other.name, 100*pool[i].value, 100*other.value)
		}
	}
}

// gapAt returns the mean time between calls that use this share of all the quota.
func gapAt(load float64) time.Duration {
	return time.Duration(float64(time.Minute) * meanTokens / totalLimit / load)
}

func TestFull(t *testing.T) {
	compare(t, [len(limits)]int{}, func(t *testing.T, w *world) []figure {
		ctx, cancel := context.WithDeadline(transport.WithPriority(context.Background(), scheduler.Batch), w.end.Add(time.Minute))
		defer cancel()
		weights := []float64{1, 2, 5}
		tokens := make([]atomic.Int64, len(weights))
		for worker := range 255 {
			tenant, random := worker%len(weights), rand.New(rand.NewPCG(3, uint64(worker)))
			w.calls.Go(func() {
				for time.Now().Before(w.end) {
					if _, used := w.call(ctx, fmt.Sprint(weights[tenant]), random); w.measures(time.Now()) {
						tokens[tenant].Add(used)
					}
				}
			})
		}
		w.calls.Wait()
		var sum, unfairness float64
		for i := range tokens {
			sum += float64(tokens[i].Load())
		}
		for i, weight := range weights {
			unfairness = max(unfairness, math.Abs(float64(tokens[i].Load())/sum/(weight/8)-1))
		}
		used, turnedAway := w.score()
		assert.Positive(t, sum)
		return []figure{
			{"backlog: quota used, on the key that used least", slices.Min(used[:]), 0.97, math.Inf(1)},
			{"backlog: requests that drew a 429", turnedAway, 0, 0.002},
			{"backlog: worst error in the shares of weights 1, 2 and 5", unfairness, 0, 0.05},
		}
	})
}

func TestConversationsStay(t *testing.T) {
	const turns = 8
	compare(t, [len(limits)]int{}, func(_ *testing.T, w *world) []figure {
		var later, stayed atomic.Int64
		w.arrive(turns*gapAt(0.6), func(n int, random *rand.Rand) {
			ctx := transport.WithAffinity(context.Background(), strconv.Itoa(n))
			home, _ := w.call(ctx, "", random)
			for range turns - 1 {
				<-time.After(time.Duration(2+random.IntN(10)) * time.Second)
				if key, _ := w.call(ctx, "", random); w.measures(time.Now()) {
					if later.Add(1); key == home && key >= 0 {
						stayed.Add(1)
					}
				}
			}
		})
		return []figure{{"60% load: later turns on their conversation's first key", float64(stayed.Load()) / float64(later.Load()), 0.95, 1}}
	})
}

func TestLowerRankFills(t *testing.T) {
	compare(t, [len(limits)]int{1, 0, 1}, func(_ *testing.T, w *world) []figure {
		var calls, late atomic.Int64
		w.arrive(gapAt(0.4), func(_ int, random *rand.Rand) {
			start := time.Now()
			if key, _ := w.call(context.Background(), "", random); key < 0 || time.Since(start) > 5*time.Second { // the longest reply
				late.Add(1)
			}
			calls.Add(1)
		})
		used, _ := w.score()
		return []figure{
			{"40% load: quota used on the key of the lower rank", used[1], 0.9, math.Inf(1)},
			{"40% load: calls failed or kept waiting", float64(late.Load()) / float64(calls.Load()), 0, 0.002},
		}
	})
}

func TestHang(t *testing.T) {
	compare(t, [len(limits)]int{}, func(_ *testing.T, w *world) []figure {
		w.end = w.start.Add(10 * time.Minute)
		time.AfterFunc(warmUp, func() { w.hung.Store(w.keys[2]) })
		var calls, lost atomic.Int64
		w.arrive(500*time.Millisecond, func(n int, random *rand.Rand) {
			ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
			defer cancel()
			measured := w.measures(time.Now())
			if key, _ := w.call(ctx, strconv.Itoa(1+n%5), random); measured {
				if calls.Add(1); key < 0 {
					lost.Add(1)
				}
			}
		})
		return []figure{{"2 calls a second: lost while the largest key hangs for 10 min", float64(lost.Load()) / float64(calls.Load()), 0, 0.05}}
	})
}
