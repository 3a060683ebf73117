package limiters

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Import is one tenant's batch of calls, all offered at once, while small tenants
// make interactive calls. Its calls have 50 to 400 tokens of output, and theirs 20 to 100.
type Import struct {
	Calls int
	// SmallPerSecond is the rate of the small tenants' calls.
	SmallPerSecond float64
	Stream         bool
	Seed           uint64
}

// Outcome is how an Import fared.
type Outcome struct {
	// Median and P99 are the small tenants' latency, waiting included.
	Median, P99 time.Duration
	// Took is how long the import did.
	Took time.Duration
	// Lost counts the import's calls that failed or timed out, and SmallLost the others'.
	Lost, SmallLost int
	// Concurrency is what the replicas had learned by the end, together.
	Concurrency int
}

func (o Outcome) String() string {
	return fmt.Sprintf("median %7.2fs  p99 %7.2fs  import %6.1fs  lost %d and %d  learned %d",
		o.Median.Seconds(), o.P99.Seconds(), o.Took.Seconds(), o.Lost, o.SmallLost, o.Concurrency)
}

// Run offers the work to a target.
func (m Import) Run(ctx context.Context, target Target) (Outcome, error) {
	sizes, users := NewRandom(m.Seed, 1), NewRandom(m.Seed, 2)
	f, err := target.start()
	if err != nil {
		return Outcome{}, err
	}
	var (
		batch, small    sync.WaitGroup
		lost, smallLost atomic.Int64
		mu              sync.Mutex
		latencies       []time.Duration
	)
	began := time.Now()
	for i := range m.Calls {
		call := Call{Tenant: "import", Batch: true, Stream: m.Stream, Input: 40, Output: sizes.Int(50, 400), random: sizes.Fork()}
		batch.Go(func() {
			if f.do(ctx, i, call) != nil {
				lost.Add(1)
			}
		})
		stagger()
	}
	importing, stop := context.WithCancel(ctx)
	small.Go(func() {
		users.arrivals(importing, m.SmallPerSecond, func() {
			call := Call{Tenant: fmt.Sprint("user", users.Int(1, 5)), Stream: m.Stream, Input: 40, Output: users.Int(20, 100), random: users.Fork()}
			replica := users.Int(0, len(f.clients)-1)
			small.Go(func() {
				start := time.Now()
				if f.do(ctx, replica, call) != nil {
					smallLost.Add(1)
				}
				mu.Lock()
				defer mu.Unlock()
				latencies = append(latencies, time.Since(start))
			})
		})
	})
	batch.Wait()
	o := Outcome{Took: time.Since(began), Lost: int(lost.Load())}
	stop()
	small.Wait()

	o.SmallLost = int(smallLost.Load())
	if slices.Sort(latencies); len(latencies) > 0 {
		o.Median, o.P99 = latencies[len(latencies)/2], latencies[len(latencies)*99/100]
	}
	for _, s := range f.schedulers {
		for _, route := range s.Snapshot().Routes {
			o.Concurrency += route.Quota.Concurrency
		}
	}
	return o, cmp.Or(ctx.Err(), f.close())
}
