package throttle

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/llmsched/llmsched/internal/timeline"
)

// recheck is the wait given when only the end of some call can help.
const recheck = 100 * time.Millisecond

// Throttle models the quota of one route. Create it with [New].
type Throttle struct {
	mu    sync.Mutex
	clock *timeline.Reader

	reserve        float64
	slots          [2]int // by priority; 0: no ceiling
	bounded        bool   // the caller's own bounds stand in for the ramp
	learning       bool   // concurrency is found from latency
	freeCacheReads bool
	maxPause       time.Duration

	sent          tally // every call so far; sent.calls numbers them
	inFlight      tally // calls that have not ended
	batchInFlight int   // those of them that are batch calls
	unanswered    int   // those of them whose headers may still come
	probe         int64 // the number of the probe in flight, or 0

	recent recent

	// What headers and the caller state.
	configured []*meter
	reported   []*meter
	usage      usageRatios
	// What refusals show.
	pause    pause
	pacer    pacer
	overload overload
	// What the time to a reply shows.
	ramp        ramp
	concurrency concurrency
}

// New returns a Throttle that knows nothing of its provider yet.
func New(cfg Config) (*Throttle, error) {
	t := &Throttle{clock: timeline.NewReader(cfg.Clock), concurrency: concurrency{clearRounds: fastGrowthRounds}}
	if err := t.Reconfigure(cfg); err != nil {
		return nil, err
	}
	return t, nil
}

// Reconfigure applies everything in cfg but its Clock. What was learned stays,
// and so does the use of a configured limit that keeps its Unit and Per.
func (t *Throttle) Reconfigure(cfg Config) error {
	if err := cfg.validate(); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.clock.Now()

	t.reserve = cfg.reserve()
	reserved := int(t.reserve*float64(cfg.MaxInFlight) + epsilon)
	t.slots = [2]int{cfg.MaxInFlight, max(cfg.MaxInFlight-reserved, min(cfg.MaxInFlight, 1))}
	t.bounded = len(cfg.Limits) > 0 || 0 < cfg.MaxInFlight && t.slots[Batch] <= fewSlots
	t.learning = cfg.MaxInFlight == 0 && !cfg.IgnoreLatency
	t.freeCacheReads = cfg.FreeCacheReads
	t.maxPause = cmp.Or(cfg.MaxPause, defaultMaxPause)

	old := t.configured
	t.configured = nil
	for _, limit := range cfg.Limits {
		m := configuredMeter(limit, now, t.sent)
		if i := slices.IndexFunc(old, func(o *meter) bool { return o.key == m.key }); i >= 0 {
			m.inherit(old[i], now)
			old = slices.Delete(old, i, i+1)
		}
		t.configured = append(t.configured, m)
	}
	return nil
}

// Check says whether the call may start now and, if not, when to ask again. It
// takes nothing. Any Observe, Settle or Cancel can change the answer.
func (t *Throttle) Check(call Call) Wait {
	t.mu.Lock()
	wait, _ := t.checkLocked(t.clock.Now(), min(call.Priority, Batch), call.tally())
	t.mu.Unlock()
	return wait
}

// Admit counts the call as sent now, or returns a [*Refusal] and takes nothing.
func (t *Throttle) Admit(call Call) (Hold, error) {
	if err := call.validate(); err != nil {
		return Hold{}, err
	}
	size := call.tally()
	t.mu.Lock()
	now := t.clock.Now()
	wait, probe := t.checkLocked(now, call.Priority, size)
	if wait.Reason != None && !call.Force {
		t.mu.Unlock()
		if wait.Reason == Slots {
			wait.For = recheck
		}
		return Hold{}, &Refusal{Reason: wait.Reason, RetryAfter: wait.For}
	}
	if call.Observed && !t.ramp.observed {
		t.expectRepliesLocked(firstWindow)
	}
	t.takeLocked(now, call.Priority, size)
	if probe {
		t.probe = t.sent.calls
	}
	hold := Hold{
		throttle: t, at: now, sent: t.sent, input: size.input, output: size.output, inFlight: t.inFlight.output,
		priority: call.Priority, ahead: uint16(min(t.unanswered-1, math.MaxUint16)), unspaced: t.ramp.off, promised: call.Observed,
	}
	t.mu.Unlock()
	return hold, nil
}

// checkLocked also reports whether the call would start only as a probe:
// against something that the provider said more than maxPause ago.
func (t *Throttle) checkLocked(now timeline.Instant, p Priority, size tally) (wait Wait, probe bool) {
	if len(t.configured)+len(t.reported) > 0 || now < t.pause.asked || t.pacer.on {
		if wait, probe = t.providerWaitLocked(now, p, size); wait.Reason != None {
			return wait, false
		}
	}
	// Interactive calls count too, so batch work always leaves the reserved slots free.
	if t.slots[p] > 0 && t.inFlight.calls >= int64(t.slots[p]) {
		return Wait{Reason: Slots}, false
	}
	// A guess must not let interactive calls shut batch work out altogether.
	if p == Batch && t.learning && t.batchInFlight > 0 && t.concurrency.full(t.inFlight.calls) {
		return Wait{Reason: Slots}, false
	}
	if p == Batch && !t.bounded {
		wait = t.ramp.wait(now, size, t.reported, !t.learning)
	}
	return wait, probe && wait.Reason == None
}

func (t *Throttle) providerWaitLocked(now timeline.Instant, p Priority, size tally) (wait Wait, probe bool) {
	for _, m := range t.configured {
		m.advance(now, t.sent.calls)
		wait = wait.longer(t.configuredWaitLocked(m, p, size))
	}
	for _, m := range t.reported {
		m.advance(now, t.sent.calls)
		w := t.reportedWaitLocked(m, p, size)
		if w.Reason != None && t.staleLocked(m, now) || w.Reason != TooLarge && m.untried(size) {
			probe = true
			continue
		}
		wait = wait.longer(w)
	}
	if now < t.pause.asked {
		if left := t.pause.until.Sub(now); left > 0 {
			wait = wait.longer(Wait{Reason: Paused, For: left, AtLeast: left})
		} else {
			probe = true
		}
	}
	if probe && t.probe != 0 {
		wait = wait.longer(Wait{Reason: Quota, For: time.Second})
	}
	if d := t.pacer.wait(now, p); d > 0 {
		t.concurrency.limited = t.concurrency.limited || !t.pacer.searching
		wait = wait.longer(quotaWait(min(d, t.maxPause)))
	}
	return wait, probe
}

func (t *Throttle) configuredWaitLocked(m *meter, p Priority, size tally) Wait {
	a := size.in(m.unit)
	if a.open > m.limit || a.total() > m.limit && !t.freeCacheReads {
		return Wait{Reason: TooLarge}
	}
	short := m.shortfall(p, a, t.reserve*m.limit, 0)
	if short <= 0 {
		return Wait{}
	}
	t.concurrency.limited = true
	refundable := t.inFlight.in(m.unit).total()
	return Wait{Reason: Quota, For: m.timeToGain(short), AtLeast: m.timeToGain(short - refundable)}
}

func (t *Throttle) reportedWaitLocked(m *meter, p Priority, size tally) Wait {
	a := size.in(m.unit)
	if m.tooLarge(a) {
		return Wait{Reason: TooLarge}
	}
	if m.tooShort() || !m.refill.known() && slices.ContainsFunc(t.configured, func(c *meter) bool { return c.unit == m.unit }) {
		return Wait{} // the pacer or the caller knows better
	}
	if p == Batch && m.last.refused && m.refill.sliding() && t.unanswered > 0 {
		return Wait{Reason: Slots} // others may have taken what came back during the pause
	}
	var kept, extra float64
	if p == Batch {
		kept, extra = m.held(t.reserve, t.inFlight)
	}
	short := m.shortfall(p, a, kept, extra)
	if short <= 0 {
		if p == Batch && !t.ramp.off {
			return quotaWait(min(m.spacingWait(), t.maxPause))
		}
		return Wait{}
	}
	m.binding, t.concurrency.limited = true, true
	stale := m.heard.Add(t.maxPause).Sub(m.at)
	wait := Wait{Reason: Quota, For: min(m.timeToGain(short), stale)}
	certain := m.shortfall(p, a, kept, 0)
	switch {
	case t.unanswered == 0:
		wait.AtLeast = min(m.timeToGain(certain), stale)
	case m.readings >= minMemory:
		// Replies can give back no more than the calls since the last header took.
		since, inFlight := t.sent.minus(m.last.sent).in(m.unit), t.inFlight.in(m.unit)
		wait.AtLeast = min(m.timeToGain(certain-max(m.charges.cost(p, since), 0)-m.charges.deposit*inFlight.open), stale)
	}
	if m.refill.fixed && certain <= 0 {
		// What is held back shrinks as the window passes.
		wait.For = min(wait.For, max(m.refill.window/windowSteps, time.Millisecond))
	}
	return wait
}

// staleLocked reports whether m has gone unconfirmed for too long to stop a probe.
func (t *Throttle) staleLocked(m *meter, now timeline.Instant) bool {
	return now.Sub(m.heard) >= t.maxPause
}

func (t *Throttle) takeLocked(now timeline.Instant, p Priority, size tally) {
	t.recent.advance(now, t.sent.calls)
	t.recent.unanswered[0]++
	t.sent = t.sent.plus(size)
	t.inFlight = t.inFlight.plus(size)
	t.concurrency.peak = max(t.concurrency.peak, t.inFlight.calls)
	if t.pacer.on {
		t.pacer.take(now, p, t.sent.calls, t.usage.tokens(size))
	}
	t.unanswered++
	for _, m := range t.configured {
		m.take(p, size)
	}
	for _, m := range t.reported {
		m.take(p, size)
	}
	if p == Batch {
		t.batchInFlight++
		t.ramp.take(now, size)
	}
}

func quotaWait(d time.Duration) Wait {
	if d <= 0 {
		return Wait{}
	}
	return Wait{Reason: Quota, For: d}
}

// longer returns the wait that satisfies both, with the more serious reason.
func (w Wait) longer(other Wait) Wait {
	reason := max(w.Reason, other.Reason)
	if reason == TooLarge {
		return Wait{Reason: TooLarge}
	}
	return Wait{Reason: reason, For: max(w.For, other.For), AtLeast: max(w.AtLeast, other.AtLeast)}
}

// duration rounds nanoseconds up, and keeps far from overflow.
func duration(ns float64) time.Duration {
	return time.Duration(math.Ceil(min(max(ns, 0), 1<<60)))
}
