package throttle

import (
	"math"
	"time"

	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/quota"
)

const (
	// nearlyFull is what a batch call waits for when it cannot fit beside the
	// reserve, so that it still gets its turn.
	nearlyFull = 0.95
	// maxMargin is the share of a limit that one reason for caution can hold back.
	maxMargin = 0.45
	// Batch work leaves room for the reserve's share of this many of the largest
	// recent interactive calls: three, by default.
	marginCalls = 15
	// Batch work spends a limit at most this many times faster than it refills,
	// and a short one no faster than in quickest or its own window.
	fastest  = 10
	quickest = 2 * time.Second
	// Batch work never takes the last floorShare of a window. It leaves at most
	// slidingShare of a sliding one, where all that is left is lost.
	floorShare, slidingShare = 0.015, 0.06
	slidingSpeed             = 0.8
	// windowSteps is how often batch work looks again during a fixed window.
	windowSteps = 120
)

// margin is what batch work knows of the other claims on a reported limit.
type margin struct {
	demand      float64          // recent use per window by all but our batch work
	peak        float64          // the cost of the largest recent interactive call
	call        float64          // that of a recent batch call
	usual       float64          // what remained at recent readings
	output      float64          // real output per token of output limit
	spacedUntil timeline.Instant // when the batch calls so far are spread out
}

// fade lets some windows pass.
func (g *margin) fade(windows float64) {
	g.demand /= 1 + windows
	g.peak /= 1 + windows/5
}

// held returns what batch work leaves of the limit: kept for certain, and extra on top,
// which costs next to nothing. A bucket refills as fast at any level short of full, so it
// keeps the whole reserve. What a window has left at its end is lost, so it keeps what
// others are likely to use in the time that remains.
func (m *meter) held(reserve float64, inFlight tally) (kept, extra float64) {
	g, most := &m.margin, maxMargin*m.limit
	kept = reserve * m.limit
	// Some providers charge output only as it is generated.
	due := min(g.output*inFlight.in(m.unit).open, most)
	sharers := max(m.charges.scale[Batch]/m.charges.scale[Interactive], 1)
	switch {
	case m.refill.sliding() || m.unconfirmed:
		share := floorShare + slidingShare*(1-1/sharers)
		return min(kept, slidingShare*m.limit, share*m.limit+(sharers+2)*max(g.peak, g.call)), due
	case m.refill.fixed:
		left := float64(m.refill.end.Sub(m.at)) / float64(m.refill.window)
		expected := min(1.25*g.demand, m.limit-kept/2) * min(left, 1)
		scatter := 2 * math.Sqrt(min(expected, kept)*g.peak)
		// The reserve is gone a little before the end, which is known only roughly.
		left = max(left-float64(2*m.refill.slack)/float64(m.refill.window), 0)
		return 0, due + min(floorShare*m.limit, kept) + max(kept*min(left, 1), expected+scatter)
	}
	// Replicas that each stop at the reserve overshoot it together. They all see
	// the same dip, so they all answer it alike.
	dip := kept - g.usual
	return kept, due + max(min(max(marginCalls*reserve*g.peak, kept+2*dip), most)-kept, 0)
}

// spacing returns the time over which batch work spreads so many units. Calls
// sent at once reach the provider in any order, which would make their headers hard to read.
func (m *meter) spacing(units float64) time.Duration {
	whole := min(max(m.refill.window/fastest, quickest), m.refill.window, time.Minute/fastest)
	if m.refill.sliding() || m.unconfirmed {
		// What is sent in a burst would come back in one.
		whole = time.Duration(float64(m.refill.window) * slidingSpeed)
	} else if m.unit == quota.OutputTokens && !m.refill.fixed {
		whole = min(3*whole, m.refill.window) // output shows in the headers only later
	}
	return duration(min(units/m.limit, 1) * float64(whole))
}

// spacingWait returns how long batch work has to rest, having had a small burst.
func (m *meter) spacingWait() time.Duration {
	return m.margin.spacedUntil.Sub(m.at) - m.spacing(coldShare*m.limit)
}
