package limiters

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// Backlog is endless batch work against a rate limit, with interactive calls at
// random for a tenth of the limit.
type Backlog struct {
	// Rate is the limit in calls a second, of the mean size.
	Rate float64
	// Tokens says that the limit counts tokens, not calls.
	Tokens bool
	// Varied gives calls 100 to 900 tokens in and 50 to 250 out, not the mean of those.
	Varied bool
	// Workers is the number of batch callers. 0 means 256.
	Workers int
	// Duration includes WarmUp, which is not measured.
	Duration, WarmUp time.Duration
	Seed             uint64
}

// The sizes of a Backlog's calls, in tokens.
const (
	MeanTokens = meanInput + meanOutput
	MostTokens = 900 + 250

	meanInput, meanOutput = 500, 150
)

// Usage is how a Backlog fared. Each figure is a share from 0 to 1.
type Usage struct {
	Used       float64 // of the limit, by calls that were served
	TurnedAway float64 // of the requests sent
	Failed     float64 // of the interactive calls
}

func (u Usage) String() string {
	return fmt.Sprintf("used %5.1f%%  turned away %5.2f%%  interactive failed %5.2f%%", 100*u.Used, 100*u.TurnedAway, 100*u.Failed)
}

func (b Backlog) call(random *Random, tenant string) Call {
	if b.Varied {
		return Call{Tenant: tenant, Input: random.Int(100, 900), Output: random.Int(50, 250), random: random.Fork()}
	}
	return Call{Tenant: tenant, Input: meanInput, Output: meanOutput, random: random.Fork()}
}

// Run offers the work to a target.
func (b Backlog) Run(ctx context.Context, target Target) (Usage, error) {
	workers, users := NewRandom(b.Seed, 1), NewRandom(b.Seed, 2)
	f, err := target.start()
	if err != nil {
		return Usage{}, err
	}
	ctx, stop := context.WithCancel(ctx)
	var served, asked, failed atomic.Int64
	do := func(replica int, call Call) bool {
		if f.do(ctx, replica, call) != nil {
			return false
		}
		if b.Tokens {
			served.Add(int64(call.Input + call.Output))
		} else {
			served.Add(MeanTokens)
		}
		return true
	}
	var group sync.WaitGroup
	for worker := range cmp.Or(b.Workers, 256) {
		random := workers.Fork()
		group.Go(func() {
			for ctx.Err() == nil {
				call := b.call(random, "import")
				if call.Batch = true; !do(worker, call) {
					Sleep(ctx, time.Second+time.Duration(worker)) // those that fail together return in order
				}
			}
		})
		stagger()
	}
	group.Go(func() {
		users.arrivals(ctx, b.Rate/10, func() {
			call, replica := b.call(users, fmt.Sprint("user", users.Int(1, 5))), users.Int(0, len(f.clients)-1)
			group.Go(func() {
				if !do(replica, call) {
					failed.Add(1)
				}
				asked.Add(1)
			})
		})
	})

	Sleep(ctx, b.WarmUp)
	for _, count := range []*atomic.Int64{&served, &asked, &failed, &f.sent, &f.rejected} {
		count.Store(0)
	}
	Sleep(ctx, b.Duration-b.WarmUp)
	usage := Usage{
		Used:       float64(served.Load()) / MeanTokens / (b.Rate * (b.Duration - b.WarmUp).Seconds()),
		TurnedAway: float64(f.rejected.Load()) / float64(max(f.sent.Load(), 1)),
		Failed:     float64(failed.Load()) / float64(max(asked.Load(), 1)),
	}
	err = ctx.Err()
	stop()
	group.Wait()
	return usage, cmp.Or(err, f.close())
}
