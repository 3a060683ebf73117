package scoreboard

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/llmsched/llmsched/internal/lab/sim"
	"github.com/llmsched/llmsched/internal/lab/sim/provider"
)

// The fairness targets.
const (
	// MinSpeedup is how many times shorter than under FIFO the wait behind an import must be.
	MinSpeedup = 100
	// MaxSpread is how far backlogged tenants' tokens per unit of weight may differ.
	MaxSpread = 0.05
)

// WaitBehindImport returns the p99 wait of the small tenants' calls, as batch
// jobs, when another tenant has just queued 10,000.
func WaitBehindImport(t Traffic, policy sim.Policy, seed uint64) (time.Duration, error) {
	const importer, jobs = "the import", 10_000
	next := t.Chat.stream(rand.New(rand.NewPCG(seed, 2)))
	calls := make([]sim.Call, 0, jobs+len(t.Tenants))
	for range jobs {
		size := next()
		calls = append(calls, sim.Call{Tenant: importer, Input: size.Input, Output: size.Output})
	}
	calls = append(calls, t.Tenants...)
	for i := range calls {
		calls[i].Model, calls[i].Batch, calls[i].MaxOutput = model, true, 1024
	}

	var waits []time.Duration
	err := sim.Replay(context.Background(), sim.Config{
		Policy: policy, Provider: speaking(provider.OpenAI, perMinute), Seed: seed,
		OnResult: func(r sim.Result) {
			if r.Tenant != importer && r.Outcome == sim.Served {
				waits = append(waits, r.Wait)
			}
		},
	}, calls)
	if err == nil && len(waits) != len(t.Tenants) {
		err = fmt.Errorf("%v served only %d of %d calls behind the import", policy, len(waits), len(t.Tenants))
	}
	return p99(waits), err
}

// rival is a backlogged tenant.
type rival struct {
	weight    float64
	size      float64 // multiplies real sizes
	estimate  float64 // of input, as a share of the truth
	maxOutput int64   // 0: the truth
}

var rivals = []rival{
	{weight: 1, size: 1, estimate: 1},
	{weight: 1, size: 0.1, estimate: 1, maxOutput: 4096},
	{weight: 1, size: 8, estimate: 1},
	{weight: 1, size: 1, estimate: 0.25},
	{weight: 2, size: 1, estimate: 4},
	{weight: 3, size: 0.5, estimate: 1, maxOutput: 1024},
}

// ShareSpread keeps six tenants backlogged, with unlike weights, sizes and
// errors in their estimates. It returns by how much the most real tokens per
// unit of weight exceed the fewest.
func ShareSpread(sizes Sizes, policy sim.Policy, seed uint64, duration time.Duration) (float64, error) {
	const workers = 256
	next := sizes.stream(rand.New(rand.NewPCG(seed, 2)))
	byName, weights, served := map[string]rival{}, map[string]float64{}, map[string]float64{}
	for i, r := range rivals {
		byName[fmt.Sprint(i)], weights[fmt.Sprint(i)] = r, r.weight
	}

	var s *sim.Sim
	offer := func(tenant string) { s.Offer(byName[tenant].call(tenant, next())) }
	s, err := sim.New(sim.Config{
		Policy: policy, Provider: speaking(provider.OpenAI, perMinute), Seed: seed, Weights: weights,
		OnResult: func(r sim.Result) {
			if r.Outcome == sim.Served {
				served[r.Tenant] += float64(r.Input + r.Output)
			}
			s.After(time.Millisecond, func() { offer(r.Tenant) })
		},
	})
	if err != nil {
		return 0, err
	}
	for i := range workers * len(rivals) {
		offer(fmt.Sprint(i % len(rivals)))
	}
	err = s.Run(duration)

	least, most := math.Inf(1), 0.0
	for tenant, weight := range weights {
		least, most = min(least, served[tenant]/weight), max(most, served[tenant]/weight)
	}
	return most/least - 1, err
}

func (r rival) call(tenant string, size Size) sim.Call {
	scaled := func(n int64, by float64) int64 { return int64(math.Ceil(float64(n) * by)) }
	call := sim.Call{Tenant: tenant, Model: model, Batch: true, Input: scaled(size.Input, r.size)}
	call.Output = scaled(size.Output, min(r.size, 1))
	call.Estimate, call.MaxOutput = scaled(call.Input, r.estimate), max(r.maxOutput, call.Output)
	return call
}
