package throttle

import (
	"math"

	"github.com/llmsched/llmsched/internal/timeline"
)

const (
	// firstWindow is the concurrency that is tried first.
	firstWindow = 8
	// A round has as many calls as the window, within these bounds.
	minRound, maxRound = 12, 64
	// A queue is too long when calls spend this share of their time in it, and is
	// absent at a third of that.
	tooLong = 0.1
	// A cut has given no relief if this share of the queue is still there.
	noRelief = 0.75
	// mostTries bounds the cuts in a row that give none.
	mostTries = 5
	// mostRises is how many rounds the delay may rise under a rate limit before that is a queue.
	mostRises = 2
	// The window grows by this share for each round in a row without a queue, and
	// by half at most: all that it overshoots by will wait in the server's queue.
	growth, mostGrowth = 0.03, 0.5
	// brisk is the number of such rounds from which it grows its fastest.
	brisk = 17
	// A round ends after fewestCalls if they show a queue of blatant times their latency.
	fewestCalls, blatant = 6, 0.3
	// batching is how much slower a server that is full may run than an empty one.
	batching = 2
)

// concurrency finds how many calls a server runs at once, if it queues the rest.
//
// In each round it fits latency = delay + b × output. A queue adds to the delay, while a
// fuller batch adds to b, and longer answers to neither. A delay that rises is met by
// narrowing the window. If that does not lower it, it is the provider's own.
type concurrency struct {
	window float64 // batch calls wait while this many calls are in flight; 0: no bound
	stated bool    // headers state limits, as a hosted provider's do: a queue is unlikely
	queues bool    // a queue has been seen

	base    float64 // the delay with no queue, in seconds
	lowest  float64 // the lowest delay before the first cut
	fastest float64 // the lowest mean latency of a round
	reliefs int     // cuts that shortened the queue
	rises   int     // rounds in a row in which the delay rose under a rate limit
	rounds  int
	calm    int // rounds in a row without a queue

	// Of the cuts in a row, if the last round ended with one.
	futile        int
	queue, widest float64 // before the last of them, and before the first

	after   int64 // the last call sent before this round
	surplus int   // calls that have to end before the window holds
	peak    int64 // the most calls in flight in it
	limited bool  // a rate limit has held calls back
	fit     fit
}

func (c *concurrency) full(flying int64) bool { return c.window > 0 && float64(flying+1) > c.window }

// unbound lifts the window until a queue is seen.
func (c *concurrency) unbound(lift bool) {
	if lift {
		c.window = 0
	}
}

// sample takes in a call that succeeded.
func (c *concurrency) sample(now timeline.Instant, h *Hold, output, sent, flying int64) {
	if c.surplus > 0 {
		c.surplus, c.after = c.surplus-1, sent
	}
	if c.unbound(now == h.at); now == h.at || h.sent.calls <= c.after {
		return
	}
	c.fit.add(float64(output), now.Sub(h.at).Seconds())
	size := c.window
	if size == 0 {
		size = float64(c.peak)
	}
	if c.fit.n < fewestCalls {
		return
	}
	r := c.measure()
	switch enough := c.fit.n >= min(max(size, minRound), maxRound); {
	case c.queue > 0:
		// Whether a cut has helped decides much, so it is worth waiting to be sure.
		if !enough || c.fit.n < 2*maxRound && r.doubt > max(math.Abs(r.queue-tooLong*r.latency), 2*tooLong*r.latency) {
			return
		}
	case !enough && (c.rounds == 0 && !r.sloped || r.queue-2*r.doubt < blatant*r.latency):
		return
	}
	c.judge(r)
	c.after, c.peak, c.limited, c.fit = sent, flying, false, fit{}
}

// round is what the calls of one round show, in seconds.
type round struct {
	latency, delay float64
	sloped         bool    // outputs differed enough to tell the delay from the rest
	queue          float64 // the part of the delay that is taken for a queue
	doubt          float64 // twice the standard error of both
}

func (c *concurrency) measure() round {
	r := round{latency: c.fit.latency / c.fit.n}
	r.delay, r.doubt, r.sloped = c.fit.intercept()
	if c.rounds == 0 {
		c.base, c.lowest, c.fastest, c.calm = r.latency/3, r.latency/3, r.latency, brisk
		if c.stated {
			c.base = r.delay + r.doubt
		}
	}
	if r.queue = r.delay - c.base; !r.sloped {
		r.queue = r.delay - batching*c.fastest
	}
	if r.latency < instantly.Seconds() {
		r.queue, r.doubt = 0, 0
	}
	return r
}

// judge ends a round.
func (c *concurrency) judge(r round) {
	c.rounds++
	c.fastest = min(c.fastest, r.latency+1.5*r.doubt)
	if r.sloped {
		c.base = max(min(c.base, r.delay+1.5*r.doubt), 0)
		if c.lowest < math.Inf(1) {
			c.lowest = max(min(c.lowest, r.delay), 0)
		}
	}
	share := min((r.queue-r.doubt)/r.latency, 0.5)
	c.queues = c.queues && (!c.limited || c.full(c.peak))
	if c.futile++; c.queue == 0 || r.queue <= noRelief*c.queue || share <= tooLong/3 {
		c.futile = 0
	}
	long := share > tooLong && (share > blatant || c.queues || !c.stated)
	switch {
	case c.futile >= min(2+c.reliefs, mostTries):
		// Replicas that share a server take up some of the room that a cut makes, so
		// a server that has shown its queue before gets more tries.
		c.window, c.queues, c.reliefs = c.widest, false, 0
		c.accept(r)
	case long && c.limited && !c.queues && c.rises < mostRises:
		// At a steady rate a queue keeps growing, while a provider that has slowed does not.
		c.accept(r)
		c.rises++
	case long || c.futile > 0:
		c.narrow(r, share)
	default:
		if c.queue > 0 {
			c.reliefs++
		}
		c.widen(share)
	}
}

// accept takes a round's delay for the provider's own.
func (c *concurrency) accept(r round) {
	c.base, c.fastest, c.calm, c.queue, c.futile = r.delay+r.doubt, r.latency, brisk, 0, 0
}

func (c *concurrency) narrow(r round, share float64) {
	if c.queue == 0 {
		c.widest = c.window
	}
	c.queues, c.queue, c.calm = true, r.queue-r.doubt, 0
	if c.rounds <= 3 {
		c.lowest = 0 // the first round may have met a queue already
	}
	if r.sloped && c.lowest < c.base {
		c.queue, c.base = c.queue+c.base-c.lowest, c.lowest
	}
	c.lowest = math.Inf(1)
	used := float64(c.peak)
	if c.window > 0 {
		used = min(used, c.window)
	}
	c.window = max(used*min(0.8, 0.9*(1-share)), 1)
	c.surplus = int(used - c.window)
}

func (c *concurrency) widen(share float64) {
	if c.queue, c.rises = 0, 0; share > tooLong/3 {
		c.calm = 0
	}
	if c.calm++; c.full(c.peak) {
		c.window += max(c.window*min(growth*float64(c.calm), mostGrowth), 0.5)
	}
}

// fit is a weighted least-squares line through latency against output. Long answers
// weigh less, since their latency varies more.
type fit struct {
	n, latency          float64
	w, x, y, xx, xy, yy float64
}

func (f *fit) add(x, y float64) {
	w := 1 / (x + 32)
	f.n, f.latency = f.n+1, f.latency+y
	f.w, f.x, f.y = f.w+w, f.x+w*x, f.y+w*y
	f.xx, f.xy, f.yy = f.xx+w*x*x, f.xy+w*x*y, f.yy+w*y*y
}

// intercept returns the latency at no output, and twice its standard error. If the
// outputs are too alike to tell, it returns those of the mean latency, and false.
func (f *fit) intercept() (value, doubt float64, ok bool) {
	x, y := f.x/f.w, f.y/f.w
	xx, xy, yy := f.xx/f.w-x*x, f.xy/f.w-x*y, f.yy/f.w-y*y
	if xx <= 0.02*x*x+1 {
		return y, 2 * math.Sqrt(max(yy, 0)/(f.n-1)), false
	}
	slope := xy / xx
	residual := max(yy-slope*xy, 0) / (f.n - 2)
	return y - slope*x, 2 * math.Sqrt(residual*(1+x*x/xx)), true
}
