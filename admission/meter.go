package admission

import (
	"math"
	"math/bits"
	"time"

	"github.com/llmsched/llmsched/internal/timeline"
)

const minute = int64(time.Minute)

// meter counts use against one per-minute limit. Use drains away at rate a
// minute, so the level at time t is used - rate*(t-since)/minute. Nothing is
// rounded, because since moves only by whole minutes or when the meter is empty.
// In a fixed window, since is the window's start and nothing drains within it.
//
// Requests are counted in 32 bits to keep a tenant small.
type meter[N uint32 | int64] struct {
	since timeline.Instant
	used  N
	rate  N
}

// advance brings the meter up to now. It reports whether time has taken away
// what earlier calls were charged, so that nothing is left to refund.
func (m *meter[N]) advance(now timeline.Instant, fixed bool) (renewed bool) {
	if elapsed := int64(now - m.since); elapsed >= minute {
		minutes := elapsed / minute
		m.used -= N(min(int64(m.used), mulDivUp(int64(m.rate), minutes, 1)))
		m.since += timeline.Instant(minutes * minute)
		renewed = fixed
	}
	if !fixed && m.hasDrained(int64(m.used), now) {
		renewed = true
		m.used, m.since = 0, now
	}
	return renewed
}

// hasDrained reports whether n units have drained between since and now.
func (m *meter[N]) hasDrained(n int64, now timeline.Instant) bool {
	haveHigh, haveLow := product(int64(m.rate), int64(now-m.since))
	wantHigh, wantLow := product(n, minute)
	return haveHigh > wantHigh || haveHigh == wantHigh && haveLow >= wantLow
}

// adopt changes the rate or the kind of an advanced meter and keeps its level.
// With no limit the old rate stays, so that a debt goes on being paid.
func (m *meter[N]) adopt(rate int64, now timeline.Instant, wasFixed, fixed bool) {
	if rate == 0 {
		rate = int64(m.rate)
	}
	if rate == int64(m.rate) && wasFixed == fixed {
		return
	}
	var fraction int64 // of the next unit to drain, times minute
	if !wasFixed {
		var whole int64
		whole, fraction = mulDiv(int64(m.rate), int64(now-m.since), minute)
		m.used -= N(whole)
	}
	m.rate = N(rate)
	if fixed {
		m.since = now - now%timeline.Instant(minute)
	} else {
		m.since = now - timeline.Instant(fraction/max(rate, 1))
	}
}

// wait returns the time until n more units fit. n is at most rate.
func (m *meter[N]) wait(n int64, now timeline.Instant, fixed bool) time.Duration {
	excess := int64(m.used) + n - int64(m.rate)
	if excess <= 0 || !fixed && m.hasDrained(excess, now) {
		return 0
	}
	if fixed {
		windows := mulDivUp(excess, 1, int64(m.rate))
		return time.Duration(mulDivUp(windows, minute, 1)) - now.Sub(m.since)
	}
	return time.Duration(mulDivUp(excess, minute, int64(m.rate))) - now.Sub(m.since)
}

// add changes the level by n, which may be negative, within 0 and most.
func (m *meter[N]) add(n, most int64) { m.used = N(min(max(int64(m.used)+n, 0), most)) }

// isEmpty leaves the meter as it is.
func (m *meter[N]) isEmpty(now timeline.Instant, fixed bool) bool {
	later := *m
	later.advance(now, fixed)
	return later.used == 0
}

func product(a, b int64) (high, low uint64) {
	return bits.Mul64(uint64(a), uint64(b))
}

// mulDiv returns a*b/c and the remainder, or MaxInt64 if that is less.
func mulDiv(a, b, c int64) (quotient, remainder int64) {
	high, low := product(a, b)
	divisor := uint64(c)
	if high >= divisor {
		return math.MaxInt64, 0
	}
	q, r := bits.Div64(high, low, divisor)
	if q >= math.MaxInt64 {
		return math.MaxInt64, 0
	}
	return int64(q), int64(r)
}

// mulDivUp is mulDiv, rounded up.
func mulDivUp(a, b, c int64) int64 {
	quotient, remainder := mulDiv(a, b, c)
	if remainder > 0 {
		quotient++
	}
	return quotient
}
