package throttle

import (
	"math"
	"time"

	"github.com/llmsched/llmsched/internal/timeline"
)

const (
	// A cold ramp lets this much input go unanswered, but always from
	// minColdCalls to maxColdCalls calls.
	coldInput                  = 8_000
	minColdCalls, maxColdCalls = 3, 50
	// Some providers charge the output limit on arrival, so a call weighs at
	// least one token of input for this many of that.
	outputPerInput = 8
	// With no more slots than this, the caller has bounded the risk already.
	fewSlots = 16
	// coldShare of every known limit may go unanswered too.
	coldShare = 1.0 / 32
	// rampTime is how long a ramp takes to grow e-fold with time alone.
	rampTime = 7 * time.Second
	// maxCatchUp bounds the growth that the first reply to state the limits allows at once.
	maxCatchUp = 8
	// rampIdle is the rest after which batch work starts cold again.
	rampIdle = 2 * time.Minute
)

// ramp is slow start for batch work: it bounds the calls whose reply has
// not come yet. A header cannot tell who else is about to spend the room it
// shows, so that room is taken in steps, each checked by the replies to the last.
type ramp struct {
	out        tally // unanswered batch calls
	load       int64 // their weight
	earned     int64 // weight allowed on top of coldInput
	last       timeline.Instant
	off        bool // replies come at once, or never: there is nothing to wait for
	observed   bool
	growsUntil timeline.Instant // it grows with time until then

	heldLoad  int64 // the weight of calls that were turned away
	heldRoom  int64 // what they and the unanswered may weigh together
	heldUntil timeline.Instant
}

func weight(size tally) int64 {
	return min(max(size.input, size.output/outputPerInput, coldInput/maxColdCalls), coldInput/minColdCalls)
}

// wait lets the ramp grow with time only while replies have lately stated the limits,
// or if eager: silence may be a queue.
func (r *ramp) wait(now timeline.Instant, size tally, meters []*meter, eager bool) Wait {
	if r.off {
		return Wait{}
	}
	if r.heldLoad > 0 && now < r.heldUntil && r.load+r.heldLoad+weight(size) > r.heldRoom {
		return quotaWait(r.heldUntil.Sub(now))
	}
	if r.load+weight(size) <= coldInput+r.earned || withinColdShare(r.out.plus(size), meters) {
		return Wait{}
	}
	next := r.last.Add(rampTime * time.Duration(weight(size)) / time.Duration(r.load))
	if !eager && max(next, now) >= r.growsUntil {
		return Wait{Reason: Slots}
	}
	return quotaWait(next.Sub(now))
}

// holdPlace keeps the place of a call that was turned away.
func (r *ramp) holdPlace(now, until timeline.Instant, size tally, room int64) {
	if now >= r.heldUntil {
		r.heldLoad, r.heldRoom, r.heldUntil = 0, room, until
	}
	r.heldLoad, r.heldRoom = r.heldLoad+weight(size), min(r.heldRoom, room)
}

// withinColdShare reports whether calls are a small part of every limit, and some are known.
func withinColdShare(calls tally, meters []*meter) bool {
	for _, m := range meters {
		if m.charges.cost(Batch, calls.in(m.unit)) > coldShare*m.limit {
			return false
		}
	}
	return len(meters) > 0
}

func (r *ramp) take(now timeline.Instant, size tally) {
	if r.load == 0 && now.Sub(r.last) > rampIdle {
		r.earned = 0
	}
	r.out = r.out.plus(size)
	r.load += weight(size)
	r.earned = max(r.earned, r.load-coldInput)
	r.last = now
}

func (r *ramp) answered(size tally) {
	r.out = r.out.minus(size)
	r.load -= weight(size)
}

func (r *ramp) accepted(now timeline.Instant, h *Hold, stated bool) {
	r.off = now.Sub(h.at) < instantly
	if r.widen(now, h); stated {
		if now >= r.growsUntil && h.priority == Batch {
			// The silence was no queue after all, so some of its growth is made up.
			growth := min(math.Exp(float64(now.Sub(h.at))/float64(rampTime)), maxCatchUp)
			r.earned = max(r.earned, int64(growth*float64(min(r.load, coldInput)))-coldInput)
		}
		r.growsUntil = max(r.growsUntil, now.Add(now.Sub(h.at)))
	} else {
		r.widen(now, h) // there is no header to misread, so it may double
	}
}

// widen grows a ramp that is in use by half with each round of replies, or with
// each second if they come faster.
func (r *ramp) widen(now timeline.Instant, h *Hold) {
	if h.priority == Batch && 2*r.load >= coldInput+r.earned {
		r.earned += weight(h.size()) * int64(min(now.Sub(h.at), time.Second)) / int64(2*time.Second)
	}
}

// unobserved takes note of a call that ended with no reply passed on.
func (r *ramp) unobserved(now timeline.Instant, h *Hold) {
	r.off = r.off || !r.observed
	r.widen(now, h)
}

// restart makes batch work come out of a pause gradually.
func (r *ramp) restart(at timeline.Instant) {
	r.earned, r.last, r.off = min(r.earned, r.load)/2, at, false
}
