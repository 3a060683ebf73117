// Package timeline turns an injected clock into time that only moves forward.
package timeline

import (
	"math"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"
)

// Instant is a point in time, in nanoseconds. It starts at the clock's Unix
// time and then follows the clock's monotonic reading.
type Instant int64

// Never is later than every other Instant.
const Never Instant = math.MaxInt64

// Add returns i+d, or Never if that would overflow.
func (i Instant) Add(d time.Duration) Instant {
	if d > 0 && i > Never-Instant(d) {
		return Never
	}
	return i + Instant(d)
}

// Sub returns the time from earlier to i.
func (i Instant) Sub(earlier Instant) time.Duration { return time.Duration(i - earlier) }

// Reader reads a clock. After the clock steps back, time stands still until the
// clock has caught up, so that no step mints quota. It is safe for concurrent use.
type Reader struct {
	clock  clock.Clock
	step   *Step // set when clock is a Step, which has done the work already
	system bool  // the clock is the system's, whose monotonic half is cheaper to read alone
	start  time.Time
	origin Instant
	latest atomic.Int64
}

var systemClock = reflect.TypeOf(clock.New())

// NewReader returns a Reader of c, or of the system clock if c is nil.
func NewReader(c clock.Clock) *Reader {
	if c == nil {
		c = clock.New()
	}
	step, _ := c.(*Step)
	start := c.Now()
	r := &Reader{clock: c, step: step, system: reflect.TypeOf(c) == systemClock, start: start, origin: Instant(max(start.UnixNano(), 0))}
	r.latest.Store(int64(r.origin))
	return r
}

// Now returns the latest time that the clock has shown.
func (r *Reader) Now() Instant {
	if r.step != nil {
		return Instant(r.step.now.Load())
	}
	if r.system {
		return r.origin.Add(time.Since(r.start))
	}
	return raise(&r.latest, r.locate(r.clock.Now()))
}

// IsSystem reports whether the clock is the system's, which nobody moves by hand.
func (r *Reader) IsSystem() bool { return r.system }

// raise returns the later of two instants, and leaves it in the first.
func raise(stored *atomic.Int64, now Instant) Instant {
	for {
		if latest := stored.Load(); latest >= int64(now) || stored.CompareAndSwap(latest, int64(now)) {
			return max(now, Instant(latest))
		}
	}
}

// Until returns how long the clock itself has to run to reach at.
func (r *Reader) Until(at Instant) time.Duration {
	now := r.locate(r.clock.Now())
	if now < 0 {
		return at.Add(time.Duration(-now)).Sub(0)
	}
	return at.Sub(now)
}

// locate keeps clear of Never, which must stay in the future.
func (r *Reader) locate(t time.Time) Instant {
	return min(r.origin.Add(t.Sub(r.start)), Never-1)
}
