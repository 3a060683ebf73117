package throttle_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/quota"
	"github.com/llmsched/llmsched/throttle"
)

// limiter is a provider's bucket of requests. It answers at once.
type limiter struct {
	rate, depth float64
	header      func(remaining float64) []quota.Limit

	level           float64
	at              time.Time
	served, refused int
}

func (l *limiter) serve(r route, call throttle.Call) {
	h := r.admit(call)
	l.level, l.at = min(l.level+l.rate*r.clock.now.Sub(l.at).Seconds(), l.depth), r.clock.now
	status := http.StatusTooManyRequests
	if l.level >= 1 {
		l.level, l.served, status = l.level-1, l.served+1, http.StatusOK
	} else {
		l.refused++
	}
	var snapshot quota.Snapshot
	if l.header != nil {
		snapshot.Limits = l.header(l.level)
	}
	h.Observe(status, snapshot)
	h.Settle(throttle.Usage{})
}

// press offers a call whenever the route allows one, and returns how many were served a second.
func (l *limiter) press(r route, call throttle.Call, d time.Duration) float64 {
	l.served, l.refused = 0, 0
	for end := r.clock.now.Add(d); r.clock.now.Before(end); {
		if wait := r.Check(call); wait.Reason == throttle.None {
			l.serve(r, call)
		} else {
			require.Positive(r.tb, wait.For)
			r.pass(wait.For)
		}
	}
	return float64(l.served) / d.Seconds()
}

func inWholeSeconds(limit int64) func(float64) []quota.Limit {
	return func(remaining float64) []quota.Limit {
		return []quota.Limit{{Limit: limit, Remaining: int64(remaining), Reset: time.Second, HasReset: true}}
	}
}

func TestRealRateIsFound(t *testing.T) {
	for name, l := range map[string]*limiter{
		"a limit of 1 and a reset of 1 s": {rate: 1, depth: 1, header: inWholeSeconds(1)},
		"the same header at 10 a second":  {rate: 10, depth: 1, header: inWholeSeconds(1)},
		"6 deep":                          {rate: 10, depth: 6, header: inWholeSeconds(6)},
		"a limit of 1 and no reset":       {rate: 5, depth: 1, header: func(float64) []quota.Limit { return []quota.Limit{{Limit: 1}} }},
		"no headers, 1 deep":              {rate: 10, depth: 1},
		"no headers, 600 deep":            {rate: 10, depth: 600},
		"no headers, 15 a minute":         {rate: 0.25, depth: 15},
		"no headers, 500 a second":        {rate: 500, depth: 100},
	} {
		r := newRoute(t, throttle.Config{})
		l.press(r, batch(100), 5*time.Minute)
		assert.Greater(t, l.press(r, batch(100), 20*time.Minute), 0.85*l.rate, name)
		assert.Less(t, l.refused, l.served/20, name)
	}
}

func TestRateFollowsTheLimit(t *testing.T) {
	r, l := newRoute(t, throttle.Config{}), &limiter{depth: 5}
	for _, l.rate = range []float64{10, 40, 4} {
		l.press(r, batch(100), 4*time.Minute)
		assert.Greater(t, l.press(r, batch(100), 5*time.Minute), 0.85*l.rate)
		assert.Less(t, l.refused, l.served/50)
	}
}

func TestTypedLimitOverridesAGuess(t *testing.T) {
	for name, header := range map[string]func(float64) []quota.Limit{
		"a reset of 1 s": inWholeSeconds(1),
		"no reset":       func(float64) []quota.Limit { return []quota.Limit{{Limit: 1}} },
	} {
		r := newRoute(t, throttle.Config{Limits: []throttle.Limit{{Max: 1, Per: 200 * time.Millisecond}}})
		l := &limiter{rate: 10, depth: 1, header: header}
		assert.InDelta(t, 5, l.press(r, batch(100), time.Minute), 0.1, name)
		assert.Zero(t, l.refused, name)
	}
}

func TestInteractiveCallTakesTheNextSlot(t *testing.T) {
	r, l := newRoute(t, throttle.Config{}), &limiter{rate: 10, depth: 1}
	l.press(r, batch(100), 2*time.Minute)
	r.timeToStart(batch(100), 1)
	wait := r.Check(interactive(100))
	assert.Equal(t, r.Check(batch(100)), wait)
	assert.InDelta(t, 0.11, wait.For.Seconds(), 0.04)
}

func TestDepthIsLearnedApartFromRate(t *testing.T) {
	burst := func(depth float64) (l *limiter) {
		r, l := newRoute(t, throttle.Config{}), &limiter{rate: 10, depth: depth}
		l.press(r, batch(100), 2*time.Minute)
		for range 8 {
			r.pass(20 * time.Second)
			l.served, l.refused = 0, 0
			for l.served < 50 && r.Check(interactive(100)).Reason == throttle.None {
				l.serve(r, interactive(100))
			}
		}
		assert.Greater(t, r.Status().Pace, 7.0)
		assert.Zero(t, l.refused)
		return l
	}
	assert.Equal(t, 50, burst(600).served)
	assert.Equal(t, 1, burst(1).served)
}
