package throttle

import (
	"cmp"
	"time"

	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/quota"
)

// epsilon absorbs the rounding of float sums; it is far below one unit.
const epsilon = 1e-6

// key tells the limits of a route apart.
type key struct {
	unit   quota.Unit
	stated time.Duration // the window, if the provider or the caller names it
	nth    int           // among limits that are otherwise alike
}

// meter models one limit.
type meter struct {
	key
	limit   float64
	guessed bool // limit is only the most that was ever seen to remain
	refill  refill
	charges chargeModel

	// level is what remains at the time at, as each priority sees it. Batch
	// work assumes that whoever shares the limit sends whenever we do.
	level  [2]float64
	at     timeline.Instant
	fullAt [2]int64 // the last call sent before level was last full

	carried     float64 // what was in use when the last window ended
	unconfirmed bool    // no header has shown the window that began then

	last      reading          // the newest header, by the order of sending
	heard     timeline.Instant // when it arrived
	uncounted uncountedCalls   // calls since last that the provider never counted
	round     int              // readings in a row that were whole thousands

	readings int
	latest   float64 // what remained in the last header to arrive, however old its call
	binding  bool    // a call has waited for it since the last header
	doubted  bool    // the last header was set aside
	margin   margin

	// Our estimate of a call may exceed the limit though the provider's count does not.
	admitted float64 // the largest call that was accepted
	refused  amount  // the last one that was refused for its size
}

// reading is what a header said of the moment when its call was sent.
type reading struct {
	at        timeline.Instant
	sent      tally
	remaining float64
	inFlight  float64 // the open part of the calls in flight
	refused   bool
}

func newMeter(k key, now timeline.Instant) *meter {
	return &meter{key: k, at: now, refill: newRefill(k.stated), charges: newChargeModel()}
}

func configuredMeter(limit Limit, now timeline.Instant, sent tally) *meter {
	m := newMeter(key{unit: limit.Unit, stated: cmp.Or(limit.Per, time.Minute)}, now)
	m.limit = float64(limit.Max)
	m.level = [2]float64{m.limit, m.limit}
	m.last.sent = sent
	return m
}

// inherit carries over what was used of the limit that m replaces.
func (m *meter) inherit(old *meter, now timeline.Instant) {
	old.advance(now, 0)
	m.last = old.last
	for p := range m.level {
		m.set(Priority(p), m.limit-(old.limit-old.level[p]))
	}
}

// advance refills the meter up to now; sent is the number of the last call.
func (m *meter) advance(now timeline.Instant, sent int64) {
	if now == m.at {
		return
	}
	r := &m.refill
	m.margin.fade(float64(now.Sub(m.at)) / float64(r.window))
	if (r.fixed || r.sliding()) && now >= r.end {
		ended := r.end
		m.gain(max(ended, m.at), sent)
		r.turnOver(now)
		m.carried = m.limit - m.level[Interactive]
		if r.fixed {
			// Until a window has been seen to come back whole it may be a sliding one,
			// and batch work takes it for that.
			m.unconfirmed = !r.verified && now.Sub(ended) < r.window
			if m.level[Interactive], m.fullAt = m.limit, [2]int64{sent, sent}; !m.unconfirmed {
				m.level[Batch] = m.limit
			}
		}
	}
	m.gain(now, sent)
}

// perWindow returns how much comes back evenly in a window. What a sliding one gives
// back is what was used in the one before.
func (m *meter) perWindow() float64 {
	switch {
	case m.refill.fixed:
		return 0
	case m.refill.sliding():
		return min(max(m.carried, floorShare*m.limit), m.limit)
	}
	return m.limit
}

func (m *meter) gain(now timeline.Instant, sent int64) {
	share := float64(now.Sub(m.at)) / float64(m.refill.window)
	gains := [2]float64{share * m.perWindow(), share * m.perWindow()}
	if m.unconfirmed {
		gains[Batch] = share * m.limit
	}
	m.at = now
	for p, gain := range gains {
		if m.level[p] += gain; gain > 0 && m.level[p] >= m.limit {
			m.level[p], m.fullAt[p] = m.limit, sent
		}
	}
}

// tooShort reports whether the headers are of a limit so short that, with resets in whole
// seconds and replies that take as long, they do not tell its rate. It is left to the pacer.
func (m *meter) tooShort() bool {
	r := &m.refill
	if r.stated > 0 {
		return r.fixed && r.stated < shortWindow
	}
	return r.longest < shortWindow && (r.rounded > 0 || r.fixed) && m.unit != quota.OutputTokens
}

// take charges a call.
func (m *meter) take(p Priority, size tally) {
	a := size.in(m.unit)
	own, deposit := m.charges.cost(Interactive, a), m.charges.deposit*a.open
	m.set(Interactive, m.level[Interactive]-own-deposit)
	m.set(Batch, m.level[Batch]-m.charges.cost(Batch, a)-deposit)
	if p == Batch {
		m.margin.call = own
		// Calls that were let past the spacing leave no backlog of it.
		from := min(max(m.margin.spacedUntil, m.at), m.at.Add(m.spacing(coldShare*m.limit)))
		m.margin.spacedUntil = from.Add(m.spacing(own + deposit))
	} else {
		m.margin.demand += own
		m.margin.peak = max(m.margin.peak, own)
	}
}

// undo reverses take for a call that the provider never counted, unless a
// header has shown that already.
func (m *meter) undo(h *Hold) {
	if !m.awaits(h) {
		return
	}
	m.credit(h.size())
	if own := m.charges.cost(Interactive, h.size().in(m.unit)); h.priority == Batch {
		m.margin.spacedUntil = m.margin.spacedUntil.Add(-m.spacing(own))
	} else {
		m.margin.demand = max(m.margin.demand-own, 0)
	}
}

// awaits reports whether h was sent after the last reading.
func (m *meter) awaits(h *Hold) bool { return h.sent.calls > m.last.sent.calls }

// credit gives back the cost of a tally, which may be negative.
func (m *meter) credit(unused tally) {
	a := unused.in(m.unit)
	for p := range m.level {
		m.set(Priority(p), m.level[p]+m.charges.cost(Priority(p), a))
	}
}

// add moves both levels alike.
func (m *meter) add(units float64) {
	for p := range m.level {
		m.set(Priority(p), m.level[p]+units)
	}
}

// set bounds a debt at one whole limit, so that no count can stall the route.
func (m *meter) set(p Priority, level float64) { m.level[p] = min(max(level, -m.limit), m.limit) }

// exceeds reports whether a call is larger than the whole limit. Its output limit
// counts until the provider is seen not to ask for it.
func (m *meter) exceeds(a amount) bool {
	if !m.charges.takesOutputLimit() {
		a.open = 0
	}
	return !m.guessed && a.total() > m.limit
}

// tooLarge reports whether the provider has refused a call like this one for its size.
func (m *meter) tooLarge(a amount) bool {
	return m.refused.total() > 0 && a.total() >= min(m.refused.total(), 2*m.limit) && m.exceeds(a) && a.total() > m.admitted
}

// untried reports whether only the provider can say if a call fits the limit at all.
func (m *meter) untried(size tally) bool {
	a := size.in(m.unit)
	return m.exceeds(a) && m.admitted <= m.limit
}

// shortfall returns how much more must remain before a call may start. A batch
// call leaves kept, and extra on top where that is possible.
func (m *meter) shortfall(p Priority, a amount, kept, extra float64) float64 {
	need := m.charges.cost(Interactive, a) + m.charges.deposit*a.open
	if need > m.limit {
		need = nearlyFull * m.limit
	}
	if p == Batch {
		most := max(need, nearlyFull*m.limit)
		if need += kept; need > m.limit+epsilon {
			need = most
		}
		need = max(need, min(need+extra, most))
	}
	short := need - m.level[p]
	if short <= epsilon {
		return short - epsilon
	}
	return short // in full, or the wait for it would end early
}

// timeToGain returns how long the limit takes to give back so much.
func (m *meter) timeToGain(units float64) time.Duration {
	switch {
	case units <= 0:
		return 0
	case m.unconfirmed:
		return min(duration(units/m.limit*float64(m.refill.window)), m.refill.end.Sub(m.at))
	case m.refill.fixed:
		return m.refill.end.Sub(m.at)
	case m.refill.sliding():
		// After the end of this window, it comes back at the full rate.
		return min(duration(units/m.perWindow()*float64(m.refill.window)), max(m.refill.end.Sub(m.at), 0)+duration(units/m.limit*float64(m.refill.window)))
	default:
		return duration(units / m.limit * float64(m.refill.window))
	}
}

// explains reports whether this limit was low enough to have caused a 429.
func (m *meter) explains(size tally) bool {
	return min(m.last.remaining, m.latest) < 1.5*size.in(m.unit).total()+m.roundingStep()/2
}

// roundingStep returns the step to which the provider seems to round what remains.
func (m *meter) roundingStep() float64 {
	if m.round > 0 {
		return 1000
	}
	return 1
}
