package throttle_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/llmsched/llmsched/quota"
	"github.com/llmsched/llmsched/throttle"
)

// window is a provider's limit of 600 requests a minute. A sliding one counts the
// minute before too, by the part of it that is less than a minute ago.
type window struct {
	sliding      bool
	began        time.Time
	used, before float64
}

// drain sends all that batch work may for d, and returns the count and the least that remained.
func (w *window) drain(r route, d time.Duration) (sent int, least float64) {
	least = 600
	for range d / (100 * time.Millisecond) {
		if r.clock.now.Sub(w.began) >= time.Minute {
			w.began, w.used, w.before = r.clock.now, 0, w.used
		}
		left := time.Minute - r.clock.now.Sub(w.began)
		for ; r.Check(batch(1)).Reason == throttle.None; sent++ {
			w.used++
			remaining := 600 - w.used
			if w.sliding {
				remaining -= w.before * left.Minutes()
			}
			least = min(least, remaining)
			answer(r.admit(batch(1)), quota.Limit{Limit: 600, Remaining: int64(max(remaining, 0)), Reset: left, HasReset: true})
		}
		r.pass(100 * time.Millisecond)
	}
	return sent, least
}

func TestReserveShrinksAsAWindowRunsOut(t *testing.T) {
	r, w := newRoute(t, throttle.Config{}), new(window)
	for _, want := range []float64{120, 90, 60} {
		_, least := w.drain(r, time.Second)
		assert.InDelta(t, want, least, 12)
		w.drain(r, 14*time.Second)
	}
	_, least := w.drain(r, 15*time.Second)
	assert.InDelta(t, 10, least, 5)
}

func TestWindowIsFilledAndNeverOverrun(t *testing.T) {
	for _, sliding := range []bool{false, true} {
		r, w := newRoute(t, throttle.Config{}), &window{sliding: sliding}
		sent, least := w.drain(r, 10*time.Minute)
		assert.Greater(t, sent, 5700, "sliding: %v", sliding)
		assert.Positive(t, least, "sliding: %v", sliding)
	}
}
