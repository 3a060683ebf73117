// Package scoreboard measures the scheduler and three baselines on the same
// work, against simulated providers.
package scoreboard

import (
	"cmp"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/llmsched/llmsched/internal/lab/sim"
	"github.com/llmsched/llmsched/internal/lab/sim/provider"
)

const model = "model"

// Score is how a policy did.
type Score struct {
	Used        float64       // of all that the provider could have given
	RateLimited float64       // 429s per call sent
	Refused     float64       // interactive calls not served, for any reason
	P99         time.Duration // the wait of interactive calls that were served
	Stall       time.Duration // the longest time with no call served
}

// Worst returns the worse of each figure.
func (s Score) Worst(other Score) Score {
	return Score{
		min(s.Used, other.Used), max(s.RateLimited, other.RateLimited), max(s.Refused, other.Refused),
		max(s.P99, other.P99), max(s.Stall, other.Stall),
	}
}

// Meets reports whether every figure reaches the target.
func (s Score) Meets(t Target) bool {
	return s.Used >= t.Used && s.RateLimited <= cmp.Or(t.RateLimited, 1) && s.Refused <= cmp.Or(t.Refused, 1) &&
		s.P99 <= cmp.Or(t.P99, math.MaxInt64) && s.Stall <= cmp.Or(t.Stall, math.MaxInt64)
}

// Trial is one run of a scenario.
type Trial struct {
	Scenario
	Policy sim.Policy
	Sizes  Sizes
	// Seed also sets the interactive share of the quota: 10% for seed 1, rising
	// evenly to 20% for seed 5, and round again.
	Seed     uint64
	Duration time.Duration
}

type run struct {
	Trial
	sim     *sim.Sim
	backlog func() Size
	scale   float64 // of the limits, by now

	waits      []time.Duration
	refused    int
	lastServed time.Duration
	stall      time.Duration
}

// Run simulates the trial from a cold start. Nothing is left out as warm-up.
func (t Trial) Run() (Score, error) {
	r := &run{Trial: t, scale: 1}
	r.Provider.Limits = t.limits()
	r.Replicas = max(t.Replicas, 1)
	var err error
	r.sim, err = sim.New(sim.Config{
		Policy: t.Policy, Provider: r.Provider, Replicas: r.Replicas, Seed: t.Seed,
		Latency: t.Latency, PerToken: t.PerToken, OnResult: r.record,
	})
	if err != nil {
		return Score{}, err
	}
	r.start()
	if err := r.sim.Run(t.Duration); err != nil {
		return Score{}, err
	}
	return Score{
		Used:        r.sim.Provider(model).Used(t.Duration - 1), // a window that opens at the end is not on offer
		RateLimited: float64(r.sim.RateLimited) / float64(max(r.sim.Sent, 1)),
		Refused:     float64(r.refused) / float64(max(r.refused+len(r.waits), 1)),
		P99:         p99(r.waits),
		Stall:       max(r.stall, t.Duration-r.lastServed),
	}, nil
}

func (r *run) start() {
	random := func(stream uint64) *rand.Rand { return rand.New(rand.NewPCG(r.Seed, stream)) }
	r.backlog = r.Sizes.stream(random(2))
	for worker := range cmp.Or(r.Workers, 256) {
		r.offerBatch(worker)
	}
	users := random(3)
	r.arrivals(users, 0.1+0.025*float64((r.Seed+4)%5), func(call sim.Call) {
		call.Tenant, call.Replica = "users", users.IntN(r.Replicas)
		r.sim.Offer(call)
	})
	if r.Unseen > 0 {
		var reply provider.Reply
		r.arrivals(random(4), r.Unseen, func(call sim.Call) {
			p := r.sim.Provider(model)
			if p.Arrive(r.sim.Now(), request(call), &reply); reply.Accepted {
				p.Finish(r.sim.Now(), request(call))
			}
		})
	}
	if r.Resize > 0 {
		r.sim.After(r.Duration/3, func() {
			r.scale = r.Resize
			r.sim.Provider(model).Scale(r.sim.Now(), r.Resize)
		})
	}
}

// arrivals makes calls at random times, for a share of the quota.
func (r *run) arrivals(random *rand.Rand, share float64, arrive func(sim.Call)) {
	next, perSecond := r.Sizes.stream(random), share*r.capacity()
	var again func()
	again = func() {
		r.sim.After(pause(random, perSecond*r.scale), func() {
			arrive(r.call(next()))
			again()
		})
	}
	again()
}

func (r *run) offerBatch(replica int) {
	call := r.call(r.backlog())
	call.Tenant, call.Batch, call.Replica = "import", true, replica
	r.sim.Offer(call)
}

func (r *run) record(result sim.Result) {
	if result.Outcome == sim.Served {
		r.stall, r.lastServed = max(r.stall, result.End-r.lastServed), result.End
	}
	switch {
	case result.Batch:
		rest := time.Millisecond
		if result.Outcome != sim.Served && result.Outcome != sim.Rejected {
			rest = time.Second // a worker that is turned away unsent does not spin
		}
		r.sim.After(rest, func() { r.offerBatch(result.Replica) })
	case result.Outcome == sim.Served:
		r.waits = append(r.waits, result.Wait)
	default:
		r.refused++
	}
}

func (t Trial) call(size Size) sim.Call {
	input := size.Input * max(t.Prompts, 1)
	return sim.Call{
		Model: model, Input: input, Output: size.Output,
		Estimate:  int64(math.Ceil(float64(input) * cmp.Or(t.Estimate, 1))),
		MaxOutput: max(t.MaxOutput, 64, 1<<bits.Len64(uint64(size.Output))),
	}
}

func request(c sim.Call) provider.Request {
	return provider.Request{Input: c.Input, MaxOutput: c.MaxOutput, Output: c.Output}
}

// meanCharge returns what the provider charges for a call, on average.
func (t Trial) meanCharge(unit provider.Unit) float64 {
	return t.Sizes.mean(func(size Size) int64 {
		r := request(t.call(size))
		return unit.Count(r.Input, t.Provider.Charging.Final(r))
	})
}

func (t Trial) limits() []provider.Limit {
	limits := slices.Clone(t.Provider.Limits)
	for i, limit := range limits {
		if t.InCalls && limit.Unit != provider.Requests {
			limits[i].Max = 1000 * int64(math.Ceil(float64(limit.Max)*t.meanCharge(limit.Unit)/1000))
		}
	}
	return limits
}

// capacity returns the calls per second that the tightest limit allows.
func (r *run) capacity() float64 {
	least := math.Inf(1)
	for _, limit := range r.Provider.Limits {
		window := min(cmp.Or(limit.Window, time.Minute), r.Duration)
		least = min(least, float64(limit.Max)/window.Seconds()/r.meanCharge(limit.Unit))
	}
	return least
}

func p99(waits []time.Duration) time.Duration {
	if len(waits) == 0 {
		return 0
	}
	slices.Sort(waits)
	return waits[(len(waits)*99+99)/100-1]
}
