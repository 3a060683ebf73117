package throttle

import (
	"net/http"
	"slices"

	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/quota"
)

// maxMeters bounds the limits followed at once, whatever the headers name.
const maxMeters = 32

// Hold is an admitted call. End it with Settle or Cancel: the first wins, and
// later ones do nothing, as do all methods of the zero Hold. Do not use two
// copies of one Hold.
type Hold struct {
	throttle      *Throttle
	at            timeline.Instant
	sent          tally // the throttle's total, this call included
	input, output int64
	inFlight      int64  // the output limits of the calls in flight, this one included
	ahead         uint16 // earlier calls that were unanswered, which this one may overtake
	priority      Priority
	unspaced      bool // nothing spread it out from them
	promised      bool // see Call.Observed
	reply         reply
	ended         bool
}

// reply is what the provider first said to a call.
type reply uint8

const (
	unanswered reply = iota
	accepted
	rejected // for want of room, so it used none
	shed     // perhaps so: see Hold.Shed
	failed
)

func (h *Hold) size() tally { return tally{1, h.input, h.output} }

// Observe passes on the provider's reply. Call it as soon as the headers
// arrive. Status 429 pauses the route; a retry hint with any other does not.
// Status 413 says that the call was too large. For 503, see [Hold.Shed].
// The limits of a second reply under the same Hold can only lower the model.
func (h *Hold) Observe(status int, snapshot quota.Snapshot) {
	t := h.throttle
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.clock.Now()

	size, outcome := h.size(), failed
	oversized := status == http.StatusRequestEntityTooLarge && t.oversizedLocked(size)
	if h.reply == unanswered && (status == http.StatusTooManyRequests || oversized) {
		outcome = rejected
		t.giveBackLocked(now, h, true)
	}
	t.readLocked(now, h, outcome == rejected, snapshot.Limits)
	first := !t.ramp.observed
	if first {
		t.expectRepliesLocked(max(t.inFlight.calls, firstWindow))
	}
	// Where headers state the limits, the ramp is the better start.
	if c := &t.concurrency; len(t.reported) > 0 && !c.queues || first && now == h.at {
		c.window = 0
	}
	t.concurrency.stated = len(t.reported) > 0
	switch {
	case status == http.StatusRequestEntityTooLarge:
		t.refusedSizeLocked(size, false)
	case status == http.StatusTooManyRequests:
		if !t.refusedSizeLocked(size, true) {
			t.rejectedLocked(now, h, snapshot.RetryAfter)
		}
	case h.reply != unanswered:
	case status == http.StatusServiceUnavailable && t.unavailableLocked(now, h):
		outcome = shed
	case status < http.StatusBadRequest:
		outcome = accepted
		t.acceptedLocked(now, h)
		t.ramp.accepted(now, h, len(t.reported) > 0)
		for _, m := range t.reported {
			m.admitted = max(m.admitted, size.in(m.unit).total())
		}
	}
	t.answerLocked(h, outcome)
}

// expectRepliesLocked starts the search for the concurrency, for a caller who passes
// on replies. Configured limits stand in for a slow start.
func (t *Throttle) expectRepliesLocked(window int64) {
	t.ramp.observed = true
	if !t.bounded && !t.ramp.off {
		t.concurrency.window = float64(window)
	}
}

func (t *Throttle) oversizedLocked(size tally) bool {
	return slices.ContainsFunc(t.reported, func(m *meter) bool { return m.exceeds(size.in(m.unit)) })
}

// refusedSizeLocked reports whether a refusal confirms that a call exceeds a reported
// limit. One that is ambiguous does so only if the limit was nearly whole.
func (t *Throttle) refusedSizeLocked(size tally, ambiguous bool) (confirmed bool) {
	for _, m := range t.reported {
		a := size.in(m.unit)
		if !m.exceeds(a) || ambiguous && m.latest < nearlyFull*m.limit {
			continue
		}
		confirmed = true
		if !t.freeCacheReads || a.firm == 0 { // otherwise the next prompt may be cached
			m.refused, m.admitted = a, min(m.admitted, m.limit)
		}
	}
	return confirmed
}

// Settle ends a call that was sent, frees its slot and corrects the configured
// limits by its real usage. Reported limits follow the provider's own count.
func (h *Hold) Settle(usage Usage) {
	t := h.throttle
	if t == nil {
		return
	}
	t.mu.Lock()
	if !h.ended {
		t.settleLocked(h, usage)
		t.endLocked(h)
	}
	t.mu.Unlock()
}

// Cancel ends a call that was never sent, and gives back all that it took.
func (h *Hold) Cancel() {
	t := h.throttle
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if h.ended {
		return
	}
	if h.reply != rejected {
		t.giveBackLocked(t.clock.Now(), h, false)
	}
	t.endLocked(h)
}

func (t *Throttle) settleLocked(h *Hold, usage Usage) {
	if h.reply == rejected {
		return
	}
	now := t.clock.Now()
	switch {
	case h.reply == unanswered:
		t.acceptedLocked(now, h)
		t.ramp.unobserved(now, h)
		if !h.promised {
			t.concurrency.unobserved()
		}
	case h.reply == accepted && t.learning:
		t.concurrency.sample(now, h, bounded(usage.Output), t.sent.calls, t.inFlight.calls)
	}
	if !usage.Known || len(t.configured)+len(t.reported) == 0 && !t.pacer.on {
		return
	}
	used := tally{1, bounded(usage.Input) + bounded(usage.CacheWrite), bounded(usage.Output)}
	if !t.freeCacheReads {
		used.input += bounded(usage.CacheRead)
	}
	t.usage.learn(h.size(), used)
	for _, m := range t.configured {
		m.advance(now, t.sent.calls)
		if m.awaits(h) {
			m.credit(h.size().minus(used))
		}
	}
}

// acceptedLocked lets a call that got through overrule what the provider said
// before it was sent.
func (t *Throttle) acceptedLocked(now timeline.Instant, h *Hold) {
	t.pause.accepted(now, h)
	t.pacer.accepted(h)
	t.overload.accepted(now, h, t.pacer.base)
	if len(t.reported) > 0 {
		t.reported = slices.DeleteFunc(t.reported, func(m *meter) bool { return t.staleLocked(m, h.at) })
	}
}

// giveBackLocked undoes the charge for a call that the provider did not count.
func (t *Throttle) giveBackLocked(now timeline.Instant, h *Hold, refused bool) {
	// The newest call can simply leave the running total, if nothing refers to it.
	erased := !refused && h.reply == unanswered && h.sent == t.sent && h.sent.calls > max(t.pause.after, t.pacer.after, t.recent.sent[0])
	if erased {
		t.sent = t.sent.minus(h.size())
	}
	for _, m := range t.configured {
		m.advance(now, t.sent.calls)
		m.undo(h)
	}
	for _, m := range t.reported {
		m.advance(now, t.sent.calls)
		m.undo(h)
		if !erased && m.awaits(h) {
			m.uncounted.add(h)
		}
	}
	t.pacer.giveBack(h, t.usage.tokens(h.size()), refused)
}

func (t *Throttle) answerLocked(h *Hold, outcome reply) {
	if h.reply != unanswered {
		return
	}
	h.reply = outcome
	t.unanswered--
	t.recent.answered(h)
	if h.priority == Batch {
		t.ramp.answered(h.size())
	}
	if t.probe == h.sent.calls {
		t.probe = 0
	}
}

func (t *Throttle) endLocked(h *Hold) {
	t.answerLocked(h, failed)
	h.ended = true
	t.inFlight = t.inFlight.minus(h.size())
	if h.priority == Batch {
		t.batchInFlight--
	}
	for _, m := range t.reported {
		m.add(m.charges.deposit * h.size().in(m.unit).open)
	}
}

// readLocked hands each reported limit to its meter.
func (t *Throttle) readLocked(now timeline.Instant, h *Hold, refused bool, limits []quota.Limit) {
	var last key
	for i, limit := range limits {
		k := key{unit: limit.Unit, stated: max(limit.Window, 0)}
		if i > 0 && k.unit == last.unit && k.stated == last.stated {
			k.nth = last.nth + 1
		}
		last = k
		if limit.Remaining < 0 || limit.Unit > quota.OutputTokens {
			continue
		}
		m := t.meterLocked(k, now, limit)
		if m == nil {
			continue
		}
		m.advance(now, t.sent.calls)
		m.latest = float64(limit.Remaining)
		if h.reply != unanswered && m.limit > 0 {
			m.lowerTo(float64(limit.Remaining))
		} else {
			m.read(h, refused, limit, t.sent, t.inFlight, t.usage.in(m.unit))
		}
	}
}

// meterLocked finds or starts the meter for a limit. All zeros start none: that
// is how some gateways say that they do not know.
func (t *Throttle) meterLocked(k key, now timeline.Instant, limit quota.Limit) *meter {
	for _, m := range t.reported {
		if m.key == k {
			return m
		}
	}
	if len(t.reported) == maxMeters || limit.Limit <= 0 && limit.Remaining == 0 && limit.Reset <= 0 {
		return nil
	}
	m := newMeter(k, now)
	t.reported = append(t.reported, m)
	return m
}
