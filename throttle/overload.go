package throttle

import (
	"time"

	"github.com/llmsched/llmsched/internal/timeline"
)

const (
	// A limiter refuses within promptly. It is also the length of a period in recent.
	promptly = time.Second
	// A pace begins when there have been denseCount more 503s than denseShare of the calls.
	denseCount, denseShare = 5, 0.25
	// Slowing down is judged each time that the rate has fallen to stepDown of what it
	// was. After futileSteps that only lowered what got through, it is given up.
	stepDown, futileSteps = 0.8, 2
	// What is known of such 503s fades over this many calls.
	noiseMemory = 1000
)

// recent counts the calls of this period and the one before.
type recent struct {
	began      [2]timeline.Instant // this period first
	sent       [2]int64            // the last call before each
	unanswered [2]int
}

func (r *recent) advance(now timeline.Instant, sent int64) {
	switch age := now.Sub(r.began[0]); {
	case age >= 2*promptly || sent == 0 && r.unanswered[0] == 0:
		*r = recent{began: [2]timeline.Instant{now, now}, sent: [2]int64{sent, sent}}
	case age >= promptly:
		*r = recent{[2]timeline.Instant{now, r.began[0]}, [2]int64{sent, r.sent[0]}, [2]int{0, r.unanswered[0]}}
	}
}

func (r *recent) answered(h *Hold) {
	if h.sent.calls > r.sent[0] {
		r.unanswered[0]--
	} else if h.sent.calls > r.sent[1] {
		r.unanswered[1]--
	}
}

// overload tells the 503s of a limiter from those of an outage, and from those that
// come at random. A limiter's are prompt, others get through meanwhile, and slowing
// down stops them.
type overload struct {
	began, last timeline.Instant // the current run of 503s
	from        int64            // its first call
	passing     timeline.Instant // calls are taken to be getting through until then
	relieved    bool             // one that was sent during the run has succeeded

	pacing bool    // the pace is set by 503s, so each of them counts
	excess float64 // 503s beyond the share that is tolerated
	noise  float64 // the share of calls that draw one at any pace

	step   step
	futile int     // steps in a row
	before float64 // the rate before them
}

// step is a stretch over which 503s have kept lowering the rate.
type step struct {
	began   timeline.Instant
	sent    int64
	rate    float64
	refused float64
	passed  float64 // calls a second, in the step before
}

func (o *overload) noisy() bool { return o.noise > 1.0/noiseMemory }

func (o *overload) running(now timeline.Instant) bool {
	return o.from > 0 && now.Sub(o.last) < batchMemory
}

func (o *overload) accepted(now timeline.Instant, h *Hold, rate float64) {
	if o.from == 0 {
		return
	}
	gap := promptly // the next success may take so long
	if o.pacing {
		gap = min(max(duration(maxEarlySlots/rate*1e9), 2*promptly), batchMemory)
	}
	if h.at >= o.began {
		o.passing, o.relieved = max(o.passing, now.Add(gap)), true
	}
	tolerated := 1.5 * o.noise
	if !o.pacing {
		tolerated = max(tolerated, denseShare)
	}
	o.excess = max(o.excess-tolerated/(1-min(o.noise, 0.9)), 0)
	o.noise *= 1 - 1.0/noiseMemory
}

// unavailableLocked takes note of a 503, and reports whether it looks like a limiter's.
func (t *Throttle) unavailableLocked(now timeline.Instant, h *Hold) bool {
	o := &t.overload
	if now.Sub(h.at) >= promptly {
		return false
	}
	if !o.running(now) {
		o.began, o.from, o.relieved = h.at, h.sent.calls, false
		if t.unanswered > 1 {
			o.passing = now.Add(promptly) // the others have yet to show how they fare
		}
	}
	o.last = now
	o.step.refused++
	t.recent.advance(now, t.sent.calls)
	waiting := t.recent.unanswered[1]
	if h.sent.calls <= t.recent.sent[0] {
		waiting--
	}
	shed := now < o.passing || waiting > 0
	switch {
	case !shed || h.priority != Batch:
	case !o.relieved:
		// Otherwise a whole backlog would use up its attempts before one success came.
		t.ramp.holdPlace(now, now.Add(min(max(now.Sub(o.began), promptly/2), batchMemory/2)), h.size(), coldInput/4)
	case !o.pacing:
		// Otherwise each 503 would let the next call out at once, until a pace is set.
		t.ramp.holdPlace(now, now.Add(promptly/2), h.size(), coldInput+t.ramp.earned)
	}
	return shed
}

// Shed reports whether the call drew a 503 that looks like a limiter's, as nginx's
// does: it came promptly, while other calls were getting through. Such a reply is no
// sign of an outage.
func (h *Hold) Shed() bool { return h.reply == shed }

// ConfirmShed makes a 503 for which [Hold.Shed] is true slow the route, as a 429 does. Call it
// before Settle, once you know that the request itself is not to blame: another
// tenant has drawn a 503 too, or a request has succeeded when it was tried again.
// The pace falls only while 503s are frequent, and only if that reduces them.
func (h *Hold) ConfirmShed() {
	t := h.throttle
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if h.reply != shed || h.ended {
		return
	}
	now, o, p := t.clock.Now(), &t.overload, &t.pacer
	t.giveBackLocked(now, h, true)
	h.reply = rejected
	o.pacing = p.advance(now) > 0 && o.pacing
	if o.pacing && h.sent.calls <= p.after {
		return
	}
	o.excess++
	if o.excess < denseCount && (!o.pacing || o.noisy()) {
		return
	}
	began, rose := !o.pacing, p.gain() > 1/lightestCut
	o.excess, o.pacing = 0, true
	t.slowDownLocked(now, h, p.passedSome(h))
	// Amid noise, cuts are rare enough for the rate to rise a little between them. They must
	// still be judged, or they would wear it down for good.
	if began || rose && (!o.noisy() || p.base >= o.step.rate) {
		o.step, o.futile = step{began: now, sent: t.sent.calls, rate: p.base}, 0
	} else if o.slowingFailed(now, t.sent.calls, p.base) {
		p.base, p.searching = o.before, true
	}
}

// slowingFailed reports whether slowing down has failed. Under a limiter, as much gets through
// at the lower rate as at the higher.
func (o *overload) slowingFailed(now timeline.Instant, sent int64, rate float64) bool {
	s, calls := o.step, float64(sent-o.step.sent)
	if rate > stepDown*s.rate || calls-s.refused < minMemory {
		return false
	}
	passed := (calls - s.refused) / max(now.Sub(s.began).Seconds(), epsilon)
	if o.futile++; passed > (1+stepDown)/2*s.passed {
		o.futile, o.before = 0, s.rate
	}
	o.step = step{began: now, sent: sent, rate: rate, passed: passed}
	if o.futile < futileSteps {
		return false
	}
	o.noise, o.pacing = s.refused/calls, false
	return true
}
