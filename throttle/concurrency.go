package throttle

import (
	"math"

	"github.com/llmsched/llmsched/internal/timeline"
)

const (
	// firstWindow is the concurrency that is tried first.
	firstWindow = 8
	// A round is the sample of calls from which one decision is made. It has as many
	// calls as the window, within these bounds.
	minRound, maxRound = 12, 64
	// It ends after minRoundCalls if they show a queue of obviousQueue times their latency.
	minRoundCalls, obviousQueue = 6, 0.3
	// A cut has not helped if this share of the queue is still there.
	unhelpedShare = 0.75
	// maxUnhelpfulCuts bounds the cuts in a row that do not help.
	maxUnhelpfulCuts = 5
	// maxRises is how many rounds the delay may rise under a rate limit before that is a queue.
	maxRises = 2
	// The window grows by this share for each round in a row without a queue, and
	// by half at most: all that it overshoots by will wait in the server's queue.
	growth, maxGrowth = 0.03, 0.5
	// fastGrowthRounds is the number of such rounds from which it grows its fastest.
	fastGrowthRounds = 17
)

// concurrency finds how many calls a server runs at once, if it queues the rest. It
// raises a bound on the calls in flight, the window, until their latency shows a queue, and
// then cuts it. A delay that cuts do not shorten is taken for the provider's own.
type concurrency struct {
	window   float64 // batch calls wait while this many calls are in flight; 0: no bound
	stated   bool    // headers state limits, as a hosted provider's do: a queue is unlikely
	queues   bool    // one has been seen
	baseline baseline

	clearRounds int     // rounds in a row without a queue
	rises       int     // rounds in a row in which the delay rose under a rate limit
	helpfulCuts int     // cuts that shortened the queue
	futile      int     // cuts in a row that did not
	widest      float64 // the window before those
	queue       float64 // what the last round's cut is to shorten; 0: it made none

	unobservedCalls int // calls in a row that ended with no reply passed on

	after   int64 // the last call sent before this round
	surplus int   // calls that have to end before the window holds, and the round begins
	peak    int64 // the most calls in flight in it
	limited bool  // a rate limit has held calls back
	fit     fit
}

func (c *concurrency) full(inFlight int64) bool {
	return c.window > 0 && float64(inFlight+1) > c.window
}

// sample takes in a call that succeeded.
func (c *concurrency) sample(now timeline.Instant, h *Hold, output, sent, inFlight int64) {
	c.unobservedCalls = 0
	if now == h.at {
		c.window = 0 // the clock is stopped
		return
	}
	if c.surplus > 0 {
		c.surplus, c.after = c.surplus-1, sent
	}
	if h.sent.calls <= c.after {
		return
	}
	if c.fit.add(float64(output), now.Sub(h.at).Seconds()); c.fit.n < minRoundCalls {
		return
	}
	if r := c.baseline.measure(&c.fit, c.stated, c.helpfulCuts > 1); c.complete(r) {
		c.baseline.learn(r, c.fit.n)
		c.judge(r)
		c.after, c.peak, c.limited, c.fit = sent, inFlight, false, fit{}
	}
}

// unobserved takes note of a call whose reply was neither promised nor passed on. Only
// replies widen the window, so a round of such calls lifts it.
func (c *concurrency) unobserved() {
	if c.unobservedCalls++; c.unobservedCalls >= minRound {
		c.window, c.queues, c.unobservedCalls = 0, false, 0
	}
}

// complete reports whether a round has seen enough.
func (c *concurrency) complete(r round) bool {
	size := c.window
	if size == 0 {
		size = float64(c.peak)
	}
	enough := c.fit.n >= min(max(size, minRound), maxRound)
	if c.queue > 0 {
		// Whether a cut has helped decides much, so it is worth waiting to be sure.
		sure := r.uncertainty <= max(math.Abs(r.queue-r.tolerated), 2*queueShare*r.latency)
		return enough && (sure || c.fit.n >= min(6*size, 2*maxRound))
	}
	return enough || r.queue-2*r.uncertainty >= obviousQueue*r.latency
}

func (c *concurrency) judge(r round) {
	share := min((r.queue-r.uncertainty)/r.latency, 0.5)
	c.queues = c.queues && (!c.limited || c.full(c.peak))
	long := r.queue-r.uncertainty > r.tolerated && (share > obviousQueue || c.queues || !c.stated)
	if !c.stated && !c.limited && c.baseline.suspects(r) {
		long, share = true, max(share, 0)
	}
	futile := c.queue > 0 && r.queue > unhelpedShare*c.queue && (long || c.helpfulCuts == 0 && r.queue+r.uncertainty/2 > r.tolerated)
	if c.futile++; !futile {
		c.futile = 0
	}
	switch {
	case c.window > 0 && c.window < 2 && r.queue > max(r.uncertainty/2, queueShare*r.latency):
		// One call cannot queue behind itself, so any cuts that seemed to help were luck.
		c.baseline.former = 0
		c.window, c.queues, c.helpfulCuts = max(c.widest, firstWindow), false, 0
		c.accept(r)
	case c.futile >= c.tries(r):
		c.baseline.former = c.baseline.delay + epsilon
		c.window, c.queues, c.helpfulCuts = c.widest, false, 0
		c.accept(r)
	case long && c.limited && !c.queues && c.rises < maxRises:
		// At a steady rate a queue keeps growing, while a provider that has slowed does not.
		c.accept(r)
		c.rises++
	case long || futile:
		c.narrow(r, share)
	default:
		c.widen(r)
	}
}

// tries returns how many cuts in a row may fail to help. Replicas that share a server
// take up some of the room that a cut makes, so the likelier a queue is, the more it gets.
func (c *concurrency) tries(r round) int {
	if r.delay > maxProviderDelay {
		return min(3+c.helpfulCuts, maxUnhelpfulCuts)
	}
	return min(2+c.helpfulCuts, maxUnhelpfulCuts)
}

func (c *concurrency) accept(r round) {
	c.baseline.accept(r)
	c.clearRounds, c.queue, c.futile = fastGrowthRounds, 0, 0
}

func (c *concurrency) narrow(r round, share float64) {
	if c.futile == 0 {
		c.widest = c.window
	}
	c.queues, c.queue, c.clearRounds = true, c.baseline.test(r), 0
	used := float64(c.peak)
	if c.window > 0 {
		used = min(used, c.window)
	}
	c.window = max(used*min(0.8, 0.9*(1-share)), 1)
	c.surplus = int(used - c.window)
}

func (c *concurrency) widen(r round) {
	if b := &c.baseline; c.queue > 0 {
		c.helpfulCuts++
		if b.former > 0 && r.uncertainty < c.queue-r.queue {
			b.delay, b.former = min(b.delay, b.former), 0 // there is a queue after all
		}
		if c.window < firstWindow/2 { // above that, what is left may be the queue of other replicas
			b.confirm(c.fit)
		}
	}
	if c.queue, c.rises = 0, 0; r.queue-r.uncertainty > r.tolerated/3 {
		c.clearRounds = 0
	}
	if c.clearRounds++; c.full(c.peak) {
		c.window += max(c.window*min(growth*float64(c.clearRounds), maxGrowth), 0.5)
	}
}
