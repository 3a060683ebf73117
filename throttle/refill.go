package throttle

import (
	"cmp"
	"math"
	"time"

	"github.com/llmsched/llmsched/internal/timeline"
)

// usualWindows are the windows that providers use, the likeliest first.
var usualWindows = [...]time.Duration{time.Minute, 24 * time.Hour, time.Second, time.Hour, 10 * time.Second}

// shortWindow is the reset from which headers in whole seconds are of use.
const shortWindow = 3500 * time.Millisecond

// span is a range of nanoseconds in which an unknown value lies.
type span struct{ lo, hi float64 }

func (s span) holds(d time.Duration) bool { return s.lo <= float64(d) && float64(d) <= s.hi }

// narrow intersects s with other. If they disagree, other replaces s.
func (s *span) narrow(other span) (agreed bool) {
	both := span{max(s.lo, other.lo), min(s.hi, other.hi)}
	if both.lo > both.hi {
		*s = other
		return false
	}
	*s = both
	return true
}

// resetSample is one reset header. The reset counts from some moment between sent
// and heard: from the first if the provider gave a duration, from the second if
// it gave a time.
type resetSample struct {
	sent, heard      timeline.Instant
	reset            time.Duration
	usedMin, usedMax float64 // the share of the limit in use; 0 if unknown
}

// refill learns how a limit comes back. If it is a bucket, then reset divided
// by the share in use is always the same: its window. If it is a fixed window,
// then resets keep pointing at the same moment. Each header tests both ideas.
type refill struct {
	fixed  bool
	window time.Duration
	end    timeline.Instant // of the current window, if fixed

	stated   time.Duration
	guess    time.Duration // the window while the headers give no clue
	doubts   int           // while positive, resets do not tell when the limit is whole again
	seen     bool
	rounded  int  // above 0 if most recent resets were in whole seconds
	verified bool // a window that was well used has come back whole
	steady   bool // the evidence is for a fixed window

	windows span // as a bucket
	drained bool // half of it has been seen in use

	// As a fixed window: where resets point, counted from sending and from hearing.
	early, late moments
	slack       time.Duration // the rounding of resets
	longest     time.Duration
	fromSending bool
	turn        time.Duration // the shortest time from one end to the next; 0 before any
}

// moments is the range of the moments seen.
type moments struct{ first, last timeline.Instant }

func (m *moments) add(at timeline.Instant) { m.first, m.last = min(m.first, at), max(m.last, at) }
func (m moments) spread() time.Duration    { return m.last.Sub(m.first) }

func newRefill(stated time.Duration) refill {
	return refill{stated: stated, guess: time.Minute, window: cmp.Or(stated, time.Minute), windows: span{0, math.Inf(1)}}
}

func (r *refill) known() bool { return r.stated > 0 || r.seen && r.doubts == 0 }

func (r *refill) lacksResets() bool { return r.stated == 0 && !r.seen }

// sliding reports whether the limit has resets like a window's, but is not whole after them.
func (r *refill) sliding() bool { return r.doubts > 0 }

// judge takes note of the shares of the limit in use before and after a reset. Once it
// was not whole, it has to be so several times before resets are believed again.
func (r *refill) judge(before, after float64) {
	switch {
	case after > max(0.6*before, 0.2):
		r.doubts, r.verified = 3, false
	case before > 0.3:
		r.doubts, r.verified = max(r.doubts-1, 0), true
	}
}

// halveGuess halves a guessed window, for a limit that comes back faster.
func (r *refill) halveGuess() {
	r.guess = max(r.guess/2, 100*time.Millisecond)
	r.decide()
}

// learn takes in a reset header, and reports whether a fixed window has turned over
// since the one before.
func (r *refill) learn(s resetSample) (turned bool) {
	s.reset = min(s.reset, 400*24*time.Hour)
	r.slack = rounding(s)
	if r.slack == time.Second {
		r.rounded = min(r.rounded+1, minMemory)
	} else {
		r.rounded = max(r.rounded-1, -minMemory)
	}
	r.longest = max(r.longest, s.reset)
	early, late := s.sent.Add(s.reset), s.heard.Add(s.reset)

	bucket := r.windows.narrow(r.impliedWindows(s)) && s.usedMax > 0
	r.drained = s.usedMin+s.usedMax >= 1 || r.drained && bucket
	sameEnd := r.seen && early <= r.late.first.Add(2*r.slack) && r.early.last <= late.Add(2*r.slack)
	wasOver := s.sent.Add(2*r.slack) >= r.early.last
	switch {
	case !r.seen:
		r.steady = !bucket || !r.likelyBucket(s)
	case sameEnd:
		r.steady = r.steady || !bucket
	case wasOver:
		turned = r.steady
		r.steady = r.steady && (!bucket || !r.likelyBucket(s))
		r.turn = min(cmp.Or(r.turn, math.MaxInt64), max(late.Sub(r.late.first), time.Millisecond))
		r.fromSending = r.fromSending || turned && s.sent.Add(2*r.slack) < r.late.first
	default:
		r.steady = false
	}
	if !sameEnd {
		r.early, r.late = moments{early, early}, moments{late, late}
	}
	r.early.add(early)
	r.late.add(late)
	if r.steady && (r.late.spread()-r.early.spread()).Abs() > 2*r.slack {
		r.fromSending = r.late.spread() > r.early.spread()
	}
	r.seen = true
	return turned
}

// rounding returns how far a reset may be off.
func rounding(s resetSample) time.Duration {
	endsOnSecond := time.Duration(s.heard.Add(s.reset))%time.Second <= time.Millisecond
	if s.reset%time.Second == 0 || endsOnSecond {
		return time.Second
	}
	return jitter
}

func (r *refill) impliedWindows(s resetSample) span {
	windows := span{0, math.Inf(1)}
	if s.usedMax > 0 {
		windows.lo = float64(max(s.reset-r.slack, 0)) / s.usedMax
	}
	if s.usedMin > 0 {
		windows.hi = float64(s.reset+r.slack+s.heard.Sub(s.sent)) / s.usedMin
	}
	return windows
}

// usualWindow returns the stated or usual window that fits a bucket, or 0.
func (r *refill) usualWindow() time.Duration {
	for _, window := range usualWindows {
		if window = cmp.Or(r.stated, window); r.windows.holds(window) {
			return window
		}
	}
	return 0
}

// likelyBucket reports whether a usual window fits s. When little is in use,
// the allowance for rounding lets any long window fit, so a long one must also
// fit the count as it is stated.
func (r *refill) likelyBucket(s resetSample) bool {
	window := r.usualWindow()
	if window <= time.Minute || r.stated > 0 {
		return window > 0
	}
	used := (s.usedMin + s.usedMax) / 2
	return used > 0 && 0.9*used*float64(window) <= float64(s.reset+r.slack+s.heard.Sub(s.sent))
}

// decide draws fixed, window and end from the evidence.
func (r *refill) decide() {
	r.fixed = r.steady && r.doubts == 0
	switch {
	case r.stated > 0:
		r.window = r.stated
	case r.lacksResets():
		r.window = r.guess
	case r.fixed || r.doubts > 0:
		r.window = r.period()
	default:
		middle := min((r.windows.lo+r.windows.hi)/2, 2*r.windows.lo)
		r.window = cmp.Or(r.usualWindow(), duration(middle))
		// Rounding weighs most on a short window, and too long a one is never found out,
		// since it draws no 429. Once much of it is in use, the shortest that fits is close.
		short := duration(r.windows.lo) + 2*jitter
		if r.drained && r.window < time.Minute/2 && (r.window != r.usualWindow() || r.window > short+short/4) {
			r.window = min(r.window, short)
		}
		r.window = max(r.window, time.Millisecond)
	}
	r.end = r.late.first
	if r.fromSending {
		r.end = r.early.last
	}
	if r.early.spread() > 0 || r.late.spread() > 0 {
		r.end = r.end.Add(r.slack) // the resets may have been rounded down
	}
}

// period returns the length of a window: a usual one if that fits. Until a window has
// been seen to turn over, it is no less than a minute.
func (r *refill) period() time.Duration {
	longest := r.longest - r.slack
	if r.turn == 0 {
		longest = max(longest, time.Minute)
	}
	best := max(r.longest, 24*time.Hour)
	for _, window := range usualWindows {
		if window >= longest {
			best = min(best, window)
		}
	}
	if r.turn == 0 && best == time.Hour && r.longest < best/6 {
		return r.longest
	}
	if r.turn >= longest && r.turn < best-2*r.slack {
		return max(r.turn, time.Millisecond)
	}
	return best
}

// turnOver moves on to the fixed window that holds now, and reports a move.
func (r *refill) turnOver(now timeline.Instant) bool {
	if now < r.end {
		return false
	}
	r.end = now.Add(r.window - now.Sub(r.end)%r.window)
	return true
}
