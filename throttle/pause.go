package throttle

import (
	"math"
	"slices"
	"time"

	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/quota"
)

// A 429 that names no retry time pauses the route for firstBackoff, doubled
// with each 429 in a row up to maxDoublings times.
const (
	firstBackoff = time.Second
	maxDoublings = 5
)

// More than maxRepeats stops, each within repeatCalls of the last, show that the
// headers are not enough to steer by.
const maxRepeats, repeatCalls = 3, 200

// pause is the stop that follows a 429.
type pause struct {
	asked       timeline.Instant // the end that the provider asked for
	until       timeline.Instant // the same, cut to MaxPause
	after       int64            // the last call sent before the latest stop
	repeats     int              // stops in close succession
	consecutive int              // stops since a call last got through
}

// accepted ends a pause that a call sent during it has disproved.
func (p *pause) accepted(now timeline.Instant, h *Hold) {
	if h.sent.calls > p.after && h.at >= p.until {
		p.consecutive = 0
		p.asked = min(p.asked, now)
	}
}

// Pause stops both priorities for d, as a 429 that another replica saw asks.
// It never shortens a pause.
func (t *Throttle) Pause(d time.Duration) {
	if d <= 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pauseLocked(t.clock.Now(), d)
}

// PausedFor returns what is left of the pause that the provider asked for, even
// where that is longer than MaxPause.
func (t *Throttle) PausedFor() time.Duration {
	t.mu.Lock()
	left := t.pause.asked.Sub(t.clock.Now())
	t.mu.Unlock()
	return max(left, 0)
}

func (t *Throttle) pauseLocked(now timeline.Instant, d time.Duration) {
	p := &t.pause
	if now >= p.until {
		p.asked = 0 // a probe's answer replaces the pause that it tested
	}
	p.asked = max(p.asked, now.Add(d))
	p.until = max(p.until, now.Add(min(d, t.maxPause)))
	t.ramp.restart(p.until)
	t.pacer.holdUntil(now, p.until)
}

// rejectedLocked reacts to a 429. Calls that were already on their way at the
// first one tell of the same event, so they can only lengthen its pause.
func (t *Throttle) rejectedLocked(now timeline.Instant, h *Hold, retryAfter time.Duration) {
	p := &t.pause
	if h.sent.calls > p.after {
		t.pacer.advance(now)
		if t.pacer.passedSome(h) {
			p.consecutive = 0
		}
		if retryAfter <= 0 {
			retryAfter = firstBackoff << min(p.consecutive, maxDoublings)
		}
		if p.repeats++; h.sent.calls-p.after > repeatCalls {
			p.repeats = 1
		}
		explained := slices.ContainsFunc(t.reported, func(m *meter) bool { return !m.tooShort() && m.explains(h.size()) })
		if !explained || t.pacer.on || p.repeats > maxRepeats {
			t.slowDownLocked(now, h, p.consecutive == 0)
		}
		p.after = t.sent.calls
		p.consecutive++
		// A long run of refusals says nothing of the rate to come.
		t.pacer.searching = t.pacer.searching || p.consecutive > maxDoublings
	}
	if retryAfter > 0 {
		t.pauseLocked(now, retryAfter)
	}
}

// slowDownLocked starts the pacer or cuts its rate. If nothing has got through since
// the last refusal, there is no new measure of the rate.
func (t *Throttle) slowDownLocked(now timeline.Instant, h *Hold, passedSome bool) {
	switch {
	case !t.pacer.on:
		t.pacer.start(now, t.sent.calls, t.guessRateLocked(now, h), t.usage.tokens(t.inFlight)/float64(max(t.inFlight.calls, 1)))
	case passedSome || t.pacer.lead > epsilon && h.sent.calls > t.pacer.after+1:
		t.pacer.cut(now, t.sent.calls)
	default:
		t.pacer.skip(now, t.sent.calls)
	}
	for _, m := range t.reported {
		if s := &t.pacer.scale; m.explains(h.size()) {
			if s.stated, s.byTokens = true, 1; m.unit == quota.Requests {
				s.byTokens = 0
			}
		}
	}
}

// guessRateLocked returns the calls a second that the pacer starts from: what a limit
// that is known or that ran out states, or else half of what was being sent.
func (t *Throttle) guessRateLocked(now timeline.Instant, h *Hold) float64 {
	stated := math.Inf(1)
	for i, meters := range [...][]*meter{t.configured, t.reported} {
		for _, m := range meters {
			calls := m.limit / max(m.charges.cost(Batch, h.size().in(m.unit)), 1)
			switch {
			case i == 1 && m.tooShort():
				stated = min(stated, m.limit/max(h.size().in(m.unit).total(), 1)/max(m.refill.longest, time.Second).Seconds())
			case i == 0 || m.explains(h.size()):
				stated = min(stated, calls/m.refill.window.Seconds())
			}
		}
	}
	if !math.IsInf(stated, 1) {
		return stated
	}
	t.recent.advance(now, t.sent.calls)
	return max(float64(t.sent.calls-t.recent.sent[1])/max(now.Sub(t.recent.began[1]), 2*promptly).Seconds()/2, 1)
}
