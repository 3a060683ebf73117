package limiters_test

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/examples/limiters"
)

// server is a self-hosted model that queues what it cannot run.
type server struct {
	sequences, replicas int
	speed               speed
	first               time.Duration // to the first token, with no queue
	stream, quick       bool
}

func (s server) String() string {
	name := fmt.Sprintf("%d sequences, speed %s, %v", s.sequences, s.speed, s.first.Round(time.Millisecond))
	if s.stream {
		name += ", streamed"
	}
	if s.replicas > 1 {
		name += fmt.Sprintf(", %d replicas", s.replicas)
	}
	return name
}

func (s server) run(t *testing.T, seed uint64, change func(*limiters.Target)) (outcome limiters.Outcome) {
	work := limiters.Import{Calls: min(200*s.sequences, 10_000), SmallPerSecond: float64(s.sequences) / 32, Stream: s.stream, Seed: seed}
	synctest.Test(t, func(t *testing.T) {
		target := provider{model: queueing(s.sequences, s.speed, s.first)}.target(s.replicas)
		change(&target)
		var err error
		outcome, err = work.Run(t.Context(), target)
		require.NoError(t, err)
	})
	return outcome
}

// ratios compares a run with one in which the server's size was typed in.
type ratios struct {
	median, p99, took float64
	limiters.Outcome
}

func compare(got, typed limiters.Outcome) ratios {
	return ratios{got.Median.Seconds() / typed.Median.Seconds(), got.P99.Seconds() / typed.P99.Seconds(), got.Took.Seconds() / typed.Took.Seconds(), got}
}

func (r ratios) met() bool { return r.median <= 1.6 && r.p99 <= 2.5 && r.took <= 1.1 && r.Lost == 0 }

func (r ratios) String() string {
	return fmt.Sprintf("median %6.2f×  p99 %6.2f×  import %.2f×  lost %4d  learned %3d", r.median, r.p99, r.took, r.Lost, r.Concurrency)
}

// measure also returns the run in which the server's size was typed in.
func (s server) measure(t *testing.T, seed uint64) (ratios, limiters.Outcome) {
	replicas := max(s.replicas, 1)
	typed := s.run(t, seed, func(target *limiters.Target) { target.Config.MaxInFlight = (s.sequences + replicas - 1) / replicas })
	return compare(s.run(t, seed, func(*limiters.Target) {}), typed), typed
}

// quickSeeds is the number of runs by which a quick test judges a server. One run's p99 is
// its third or fourth slowest call, and about one seed in ten misses the target. Any change
// to the scheduler can reshuffle which, but the median of nine misses under once in 1,000.
const quickSeeds = 9

// typical returns the median of each ratio over several seeds, and all the calls that were lost.
func (s server) typical(t *testing.T, seed uint64) (result ratios) {
	var medians, p99s, tooks []float64
	for i := range uint64(quickSeeds) {
		got, _ := s.measure(t, seed+i)
		t.Logf("seed %d: %v", seed+i, got)
		assert.Positive(t, got.Concurrency)
		medians, p99s, tooks = append(medians, got.median), append(p99s, got.p99), append(tooks, got.took)
		result.Lost, result.Concurrency = result.Lost+got.Lost, got.Concurrency
	}
	median := func(values []float64) float64 { slices.Sort(values); return values[len(values)/2] }
	result.median, result.p99, result.took = median(medians), median(p99s), median(tooks)
	return result
}

func (s server) check(t *testing.T, seed uint64, prefix string) {
	t.Run(prefix+s.String(), func(t *testing.T) {
		if !*full {
			got := s.typical(t, seed)
			assert.True(t, got.met(), "got %v", got)
			return
		}
		got, typed := s.measure(t, seed)
		report(t, prefix+s.String(), got, got.met(), prefix == "" || s.replicas <= 1)
		if prefix == "" && *baselines {
			reportBaseline(compare(s.run(t, seed, func(target *limiters.Target) { target.Backoff = true }), typed))
		}
	})
}

func TestServers(t *testing.T) {
	for _, s := range []server{
		{sequences: 8, speed: byLoad, quick: true},
		{sequences: 16, speed: byChance, stream: true, quick: true},
		{sequences: 32, speed: byLoad},
		{sequences: 32, speed: byLoad, stream: true},
		{sequences: 32, speed: constant},
		{sequences: 128, speed: byLoad},
		{sequences: 32, speed: byLoad, replicas: 2},
		{sequences: 32, speed: byLoad, replicas: 4},
	} {
		if s.first = 50 * time.Millisecond; s.quick || *full {
			s.check(t, *firstSeed, "")
		}
	}
}

func TestRandomServers(t *testing.T) {
	if !*full {
		t.Skip("needs -full")
	}
	for i := range *randoms / 2 {
		seed := *firstSeed + i
		random := limiters.NewRandom(seed, 6)
		server{
			sequences: int(between(random, 8, 129)), replicas: []int{1, 1, 2, 4}[seed%4], speed: []speed{byLoad, byChance, constant}[seed%3],
			first: random.Duration(0, 300*time.Millisecond), stream: random.Float() < 0.5,
		}.check(t, seed, fmt.Sprint(seed, ": "))
	}
}
