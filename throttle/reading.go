package throttle

import (
	"time"

	"github.com/llmsched/llmsched/quota"
)

// instantly is a reply time so short that nobody else can have acted in it.
const instantly = 10 * time.Millisecond

// jitter is how much longer one call may take to reach the provider than the next.
const jitter = 50 * time.Millisecond

// likelyReplicas bounds the number of replicas that is inferred from a first header.
const likelyReplicas = 16

// read applies a header at the moment when its call was sent, and replays the
// later calls on top. The header of an earlier call than the last says nothing new.
func (m *meter) read(h *Hold, refused bool, header quota.Limit, sent, inFlight tally, used amount) {
	if !m.awaits(h) {
		return
	}
	over := m.refill.fixed && header.HasReset && header.Reset == 0 && h.at < m.refill.end.Add(-m.refill.window)
	if over || !refused && m.doubts(header) {
		return
	}
	m.readings++
	next := reading{at: h.at, sent: h.sent, remaining: float64(header.Remaining), inFlight: tally{output: h.inFlight}.in(m.unit).open, refused: refused}
	between := h.sent.minus(m.last.sent).minus(m.uncounted.takeUpTo(h.sent.calls)).in(m.unit)
	first, resized := m.last.sent.calls == 0, m.resize(h, header)
	if m.round++; header.Remaining%1000 != 0 || m.unit == quota.Requests {
		m.round = 0
	}

	next.remaining -= m.debt(header)
	turned := m.learnRefill(h, header, next, between, resized)

	instant := m.at.Sub(h.at) < instantly
	overtaking := h.ahead > 0 && (instant || h.unspaced)
	if !instant && !overtaking {
		m.margin.output = used.open
		m.margin.usual += (next.remaining - m.margin.usual) / 4
		if first {
			m.guessCharges(next, between, used)
		} else if !resized && !turned && !refused {
			m.learnCharges(next, between, used)
		}
	}
	if a := h.size().in(m.unit); refused && next.remaining < a.total() {
		m.charges.dropDiscount(a, m.limit)
	}
	expected := m.expected(sent, first)
	m.replay(next, sent, inFlight, first)
	if overtaking {
		m.allowForOvertaking(h, expected)
	}
	m.last, m.heard = next, m.at
}

// learnRefill takes in what a header shows of how the limit comes back, and reports
// whether a window has turned over since the last one.
func (m *meter) learnRefill(h *Hold, header quota.Limit, next reading, between amount, resized bool) (turned bool) {
	r, ended := &m.refill, m.refill.late.first
	switch {
	case !header.HasReset || next.remaining < 0:
	case header.Reset > 0:
		turned = r.learn(m.resetSample(h, header))
	case r.fixed && h.at > r.end.Add(2*r.slack-r.window) && m.at.Add(2*r.slack) < r.end:
		r.steady = false // a window that is still open would not have been reset
	case !m.guessed && next.remaining <= m.limit/2:
		r.rounded = min(r.rounded+1, minMemory) // the window was over before the reply came
	}
	if turned && !resized {
		// A reset that gave little back was not the end of a fixed window.
		ours := max(m.charges.cost(Batch, between), between.firm)
		before, after := m.limit-m.last.remaining, m.limit-next.remaining-ours
		if m.last.refused || h.at.Sub(ended) > r.window/4 {
			before = 0 // a sliding one may have emptied since
		}
		r.judge(before/m.limit, after/m.limit)
		m.carried, m.unconfirmed = m.limit-next.remaining, false
	}
	r.decide()
	if m.binding && r.lacksResets() && !next.refused && m.limit == 1 {
		r.halveGuess() // what remains of a limit of 1 shows nothing, so only trying can
	}
	m.binding, m.unconfirmed = false, m.unconfirmed && r.fixed
	return turned
}

// expected returns what would remain by our own count, as far as there is one.
func (m *meter) expected(sent tally, first bool) [2]float64 {
	if !first {
		return m.level
	}
	left := m.limit
	if !m.guessed {
		left -= sent.in(m.unit).total()
	}
	return [2]float64{left, left}
}

// allowForOvertaking doubts a header that shows more than was expected. Calls
// sent in one burst arrive in any order, so it may lack those sent before h.
func (m *meter) allowForOvertaking(h *Hold, expected [2]float64) {
	share := min(float64(h.ahead)/float64(h.sent.calls), 1)
	for p, level := range m.level {
		missing := share * m.charges.cost(Priority(p), h.sent.in(m.unit))
		m.set(Priority(p), max(min(level, expected[p]), level-missing))
	}
}

// debt returns how far a bucket is overdrawn. It then says that 0 remain, but
// takes longer than its window to refill.
func (m *meter) debt(header quota.Limit) float64 {
	windows := float64(header.Reset)/float64(m.refill.window) - 1
	if header.Remaining > 0 || m.refill.fixed || !m.refill.known() || windows <= 0 || windows > 1 {
		return 0
	}
	return m.limit * windows
}

// lowerTo applies a header that describes no known moment.
func (m *meter) lowerTo(remaining float64) {
	m.level = [2]float64{min(m.level[0], remaining), min(m.level[1], remaining)}
}

// doubts reports whether a header is the first to say that the limit has fallen to
// less than half. The next one will tell.
func (m *meter) doubts(header quota.Limit) bool {
	m.doubted = !m.doubted && header.Limit > 0 && float64(header.Limit) < m.limit/2
	return m.doubted
}

// resize takes the size of the limit from a header, and reports a change.
func (m *meter) resize(h *Hold, header quota.Limit) bool {
	old := m.limit
	if header.Limit > 0 {
		m.limit, m.guessed = float64(max(header.Limit, header.Remaining)), false
	} else if seen := float64(header.Remaining) + max(h.size().in(m.unit).firm, 1); seen > m.limit {
		m.limit, m.guessed = seen, true
	}
	if m.limit == old {
		return false
	}
	m.margin.usual, m.admitted, m.refused = m.limit, 0, amount{}
	return true
}

func (m *meter) resetSample(h *Hold, header quota.Limit) resetSample {
	s := resetSample{sent: h.at, heard: m.at, reset: header.Reset}
	if !m.guessed {
		used := m.limit - float64(header.Remaining)
		s.usedMin, s.usedMax = (used-m.roundingStep())/m.limit, (used+m.roundingStep())/m.limit
	}
	return s
}

// guessCharges takes what is missing at the first reading for the work of
// replicas that started with us. If it is not, later readings soon outweigh it.
func (m *meter) guessCharges(first reading, sent, used amount) {
	if ours := sent.total(); ours <= m.limit {
		drop := max(min(m.limit-first.remaining, likelyReplicas*ours), ours)
		m.charges.learn(change{drop: drop, sent: sent}, m.limit, used)
	}
}

// learnCharges compares what left the limit between two readings with what we
// sent between them.
func (m *meter) learnCharges(next reading, sent, used amount) {
	if sent.firm < 0 || sent.open < 0 {
		return
	}
	refilled := m.perWindow() * float64(next.at.Sub(m.last.at)) / float64(m.refill.window)
	// Refill that met a full bucket was lost, not used, so the drop is known
	// only within bounds. Inside them, nothing speaks against our own count.
	most := m.last.remaining + refilled - next.remaining
	least := min(most, m.limit-next.remaining)
	inFlight := next.inFlight - m.last.inFlight
	own := m.charges.cost(Interactive, sent) + m.charges.deposit*inFlight
	drop := min(max(own, least), most)
	if !m.refill.known() && drop < -m.limit/4 {
		return // a window that we know nothing of has turned over
	}
	m.margin.demand = max(m.margin.demand+drop-own, 0)
	m.charges.learn(change{drop, sent, inFlight}, m.limit, used)
	if m.refill.lacksResets() && sent.firm > 0 && m.charges.scale[Batch] < 0.6*min(used.firm, 1) {
		m.refill.halveGuess()
		m.charges = newChargeModel()
	}
	if m.unit == quota.Requests && m.refill.known() {
		m.charges.scale = [2]float64{1, max(m.charges.scale[Batch], 1)} // no request is less than one
	}
}

// replay sets the level from a reading and the calls sent after it.
func (m *meter) replay(r reading, sent, inFlight tally, first bool) {
	since := sent.minus(r.sent).minus(m.uncounted.total()).in(m.unit)
	base := r.remaining - m.charges.deposit*(inFlight.in(m.unit).open-r.inFlight)
	if m.round >= 8 {
		base -= m.roundingStep() / 2
	}
	if !m.refill.fixed {
		base += m.perWindow() * float64(max(m.at.Sub(r.at)-jitter, 0)) / float64(m.refill.window)
	} else if m.refill.turnOver(m.at) {
		if !first {
			return // the reading is of a window that is over
		}
		base = m.limit
	}
	for p := range m.level {
		// If the bucket has been full since, part of the refill was lost.
		ceiling := m.limit
		if !first && !m.refill.fixed && m.fullAt[p] >= r.sent.calls {
			ceiling = min(ceiling, m.level[p])
		}
		m.set(Priority(p), min(base-m.charges.cost(Priority(p), since), ceiling))
	}
}
