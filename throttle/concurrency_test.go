package throttle_test

import (
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/llmsched/llmsched/quota"
	"github.com/llmsched/llmsched/throttle"
)

// server runs so many calls at once, and queues the rest.
type server struct {
	free    []time.Time // when each sequence is
	output  func() int64
	latency func(output int64) time.Duration
	silent  bool // the caller passes on no replies
	flying  []flight
}

type flight struct {
	hold   *throttle.Hold
	output int64
	ends   time.Time
}

func newServer(sequences int, seed uint64) *server {
	random := rand.New(rand.NewPCG(seed, 0))
	return &server{
		free:   make([]time.Time, sequences),
		output: func() int64 { return 50 + random.Int64N(350) },
		latency: func(output int64) time.Duration {
			return 50*time.Millisecond + time.Duration(output)*20*time.Millisecond
		},
	}
}

// load keeps up to 200 batch calls on offer for d, and returns the mean number in flight.
func (s *server) load(r route, d time.Duration) float64 {
	const tick = 100 * time.Millisecond
	call, sum := throttle.Call{Priority: throttle.Batch, Input: 50, MaxOutput: 400, Observed: !s.silent}, 0
	for range d / tick {
		for len(s.flying) < 200 && r.Check(call).Reason == throttle.None {
			output, next := s.output(), slices.MinFunc(s.free, time.Time.Compare)
			ends := r.clock.now.Add(max(next.Sub(r.clock.now), 0) + s.latency(output))
			s.free[slices.Index(s.free, next)] = ends
			s.flying = append(s.flying, flight{r.admit(call), output, ends})
		}
		sum += len(s.flying)
		r.pass(tick)
		s.flying = slices.DeleteFunc(s.flying, func(f flight) bool {
			if f.ends.After(r.clock.now) {
				return false
			}
			if !s.silent {
				f.hold.Observe(http.StatusOK, quota.Snapshot{})
			}
			f.hold.Settle(throttle.Usage{Output: f.output, Known: true})
			return true
		})
	}
	return float64(sum) / float64(d/tick)
}

func TestConcurrencyOfAServerThatQueuesIsFound(t *testing.T) {
	for _, sequences := range []int{1, 2, 8, 32, 128} {
		r, s := newRoute(t, throttle.Config{}), newServer(sequences, 1)
		s.load(r, 10*time.Minute)
		assert.InDelta(t, sequences, s.load(r, 10*time.Minute), max(0.15*float64(sequences), 0.5))
		assert.InDelta(t, sequences, r.Status().Concurrency, max(0.5*float64(sequences), 1))
		assert.Zero(t, r.Check(interactive(1)), "it holds back batch calls only")
	}
}

func TestStartSeldomFloodsASmallServer(t *testing.T) {
	flooded := 0
	for seed := range uint64(100) {
		r, s, most := newRoute(t, throttle.Config{}), newServer(8, seed), 0.0
		for range 90 {
			most = max(most, s.load(r, time.Second))
		}
		if most >= 16 {
			flooded++
		}
	}
	assert.LessOrEqual(t, flooded, 8)
}

func TestConcurrencyFollowsTheServer(t *testing.T) {
	r, s := newRoute(t, throttle.Config{}), newServer(32, 1)
	s.load(r, 5*time.Minute)
	s.free = append(s.free, make([]time.Time, 64)...)
	s.load(r, 3*time.Minute)
	assert.InEpsilon(t, 96, s.load(r, 5*time.Minute), 0.15)
	s.free = s.free[:16]
	s.load(r, 5*time.Minute)
	assert.InEpsilon(t, 16, s.load(r, 5*time.Minute), 0.15)
}

func TestAnswersOfOneLengthStillBoundTheQueue(t *testing.T) {
	r, s := newRoute(t, throttle.Config{}), newServer(16, 1)
	s.output = func() int64 { return 200 }
	s.load(r, 5*time.Minute)
	assert.InDelta(t, 28, s.load(r, 20*time.Minute), 12)
}

func TestProviderThatNeverQueuesIsNotHeldBack(t *testing.T) {
	for seed := range uint64(2) {
		random, slowness := rand.New(rand.NewPCG(seed, 1)), 1.0
		for name, seconds := range map[string]func(output float64) float64{
			"a second to the first token": func(output float64) float64 { return 1 + output*(0.015+0.015*random.Float64()) },
			"any time at all":             func(float64) float64 { return 0.5 + 4.5*random.Float64() },
			"a long tail":                 func(output float64) float64 { return math.Exp(random.NormFloat64()*0.7) * (0.5 + output*0.01) },
		} {
			r, s := newRoute(t, throttle.Config{}), newServer(200, seed)
			s.latency = func(output int64) time.Duration { return time.Duration(slowness * seconds(float64(output)) * 1e9) }
			slowness = 1
			s.load(r, 2*time.Minute)
			assert.Greater(t, s.load(r, 5*time.Minute), 0.95*200, "%s, seed %d", name, seed)
			slowness = 3
			s.load(r, 5*time.Minute) // in which a few cuts may be tried
			assert.Greater(t, s.load(r, 5*time.Minute), 0.95*200, "%s, seed %d, slower", name, seed)
		}
	}
}

func TestConcurrencyIsLearnedOnlyWhereItIsWanted(t *testing.T) {
	for name, c := range map[string]struct {
		cfg    throttle.Config
		silent bool
	}{
		"turned off":           {cfg: throttle.Config{IgnoreLatency: true}},
		"typed in":             {cfg: throttle.Config{MaxInFlight: 500}},
		"no replies passed on": {silent: true},
	} {
		r, s := newRoute(t, c.cfg), newServer(8, 1)
		s.silent = c.silent
		s.load(r, 5*time.Minute)
		assert.InDelta(t, 200, s.load(r, time.Minute), 0, name)
		assert.Zero(t, r.Status().Concurrency, name)
	}
}

func TestInteractiveCallsCannotShutBatchWorkOut(t *testing.T) {
	r := newRoute(t, throttle.Config{})
	for range 20 {
		r.admit(throttle.Call{Observed: true})
	}
	assert.Len(t, r.fill(batch(1)), 1)
}

func TestStoppedClockBoundsNothing(t *testing.T) {
	r, call := newRoute(t, throttle.Config{}), throttle.Call{Priority: throttle.Batch, Observed: true}
	holds := r.fill(call)
	assert.Len(t, holds, 8)
	answer(holds[0])
	assert.Len(t, r.fill(call), 10_000)
}
