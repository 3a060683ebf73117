package throttle_test

import (
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/llmsched/llmsched/quota"
	"github.com/llmsched/llmsched/throttle"
)

func TestTimeWithoutCallsIsNoMeasureOfTheRate(t *testing.T) {
	pause := func(r route, d time.Duration) { reject(r.admit(interactive(1)), d) }
	for name, spell := range map[string]func(route){
		"one long pause": func(r route) { pause(r, 5*time.Minute) },
		"a short pause, then no work": func(r route) {
			pause(r, 5*time.Second)
			r.pass(8 * time.Minute)
		},
		"a minute of bare 429s":    func(r route) { new(limiter).press(r, batch(100), time.Minute) },
		"ten minutes of bare 429s": func(r route) { new(limiter).press(r, batch(100), 10*time.Minute) },
	} {
		for _, depth := range []float64{1, 5, 100} {
			r, l := newRoute(t, throttle.Config{}), &limiter{rate: 10, depth: depth}
			l.press(r, batch(100), time.Minute)
			spell(r)
			r.pass(r.PausedFor())
			l.press(r, batch(100), time.Minute)
			assert.Greater(t, l.press(r, batch(100), 5*time.Minute), 0.8*l.rate, "%s, depth %v", name, depth)
		}
	}
}

func TestIdleTimeBetweenTwoPausesIsNoWindow(t *testing.T) {
	r, l := newRoute(t, throttle.Config{}), &limiter{rate: 10, depth: 100}
	reject(r.admit(batch(100)), 5*time.Second)
	l.press(r, batch(100), 20*time.Second)
	r.pass(8 * time.Minute)
	reject(r.admit(batch(100)), 5*time.Second)
	assert.Greater(t, r.Status().Pace, 1.0)
}

func TestRefusalOfATinyCallDoesNotMakeOthersHuge(t *testing.T) {
	r := newRoute(t, throttle.Config{})
	reject(r.admit(interactive(1)), time.Second)
	r.pass(time.Second)
	answer(r.admit(batch(2000)))
	assert.Less(t, r.Check(interactive(1)).For, 5*time.Second)
}

// On each of these seeds, unlucky rounds lead to cuts and lucky ones seem to bear them out.
func TestErraticLatencyNeverStopsARoute(t *testing.T) {
	for _, seed := range []uint64{112, 364} {
		random := rand.New(rand.NewPCG(seed, 1))
		r, s := newRoute(t, throttle.Config{}), newServer(200, seed)
		s.latency = func(int64) time.Duration { return time.Duration((0.5 + 4.5*random.Float64()) * 1e9) }
		s.load(r, 4*time.Minute)
		assert.Greater(t, s.load(r, 2*time.Minute), 0.95*200, seed)
	}
}

func TestCallerWhoPassesOnOnlyFailuresStaysUnlimited(t *testing.T) {
	for _, status := range []int{http.StatusBadRequest, http.StatusInternalServerError} {
		r, s := newRoute(t, throttle.Config{}), newServer(200, 1)
		h := r.admit(batch(1))
		r.pass(time.Second)
		h.Observe(status, quota.Snapshot{})
		h.Settle(throttle.Usage{})
		s.silent = true
		s.load(r, 2*time.Minute)
		assert.InDelta(t, 200, s.load(r, time.Minute), 0, status)
	}
}

func TestCallerWhoStopsPassingOnRepliesIsNotHeldBack(t *testing.T) {
	r, s := newRoute(t, throttle.Config{}), newServer(200, 1)
	s.load(r, 5*time.Second)
	s.silent = true
	s.load(r, 3*time.Minute)
	assert.InDelta(t, 200, s.load(r, time.Minute), 0)
}
