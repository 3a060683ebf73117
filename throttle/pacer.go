package throttle

import (
	"math"
	"time"

	"github.com/llmsched/llmsched/internal/timeline"
)

const (
	// A refusal cuts the rate to what got through since the last, within these bounds.
	deepestCut, lightestCut = 0.7, 0.96
	// A shallow limiter refuses as soon as its rate is passed, so a light cut is enough.
	// The lower bound moves up by cutStep after a cut that lasted, and down after one that did not.
	cutStep, lastingCut = 0.12, 15.0
	// The rate then grows by exp((t/horizon)³): it stays long near the rate of
	// the last refusal, and rises quickly once it is well past. A horizon lasts for so many
	// seconds, calls and pauses, so that both refusals and pauses stay rare.
	minHorizon, maxHorizon      = 120.0, 360.0
	horizonCalls, horizonPauses = 180, 8
	// Where each refusal costs more than longPause seconds, the rate falls to longPauseCut times what got through.
	longPause, longPauseCut = 2, 0.88
	// A pacer that is searching for the rate doubles it in this many seconds.
	searchDoubling = 5.0
	// The pacer switches off at giveUp times its base rate, or forget after a refusal.
	giveUp = 256
	forget = 10 * time.Minute
	// slowestPace keeps a run of refusals from stalling the route.
	slowestPace = 1.0 / 60
	// lateness is how long after its slot a call may start without delaying the next.
	lateness = 5 * time.Millisecond
	// maxEarlySlots is how many slots interactive calls may take before their time.
	maxEarlySlots = 4
	// A depth that has not been cut for this long is doubled, to test it.
	depthRetest = 5 * time.Minute
	// batchMemory is how long batch work counts as present after a call of its.
	batchMemory = 10 * time.Second
	// No call counts as more than this many of the mean size.
	maxWeight = 64
)

// pacer finds a limit that no header describes, from the refusals that it draws.
// It gives out slots at an even rate, which every kind of limiter accepts, and
// raises the rate for as long as calls wait and none is refused.
//
// The depth is learned apart from the rate. It is how many slots interactive calls
// may use at once, of those that went unused or, if need be, of those to come.
type pacer struct {
	on        bool
	searching bool    // base may be far too low
	base      float64 // calls of the mean size, a second
	waited    float64 // the seconds of slots used back to back since the last cut
	pauses    float64 // the longest recent pause in seconds, fading
	least     float64 // the share of the rate that the next cut leaves for certain
	depth     float64
	deepened  timeline.Instant // when depth last changed

	at      timeline.Instant
	level   float64 // unused slots as of at; negative until the next is due
	ahead   float64 // the slots that even spacing would still be waiting for
	lead    float64 // what ahead was when the last call started
	started timeline.Instant
	batch   timeline.Instant // batch work is present until then

	since, resume timeline.Instant // the last refusal, and the end of its pause
	after         int64            // the last call sent before it
	first         timeline.Instant // when the next one was
	calls, tokens float64          // sent since then and not refused
	idle          time.Duration    // since then, for want of work
	interval      interval
	scale         scale
}

// interval is the calls between the last two refusals, if the first cost a long pause. If the
// second does too, the limit is likely a window, and they are all that it holds.
type interval struct {
	began         timeline.Instant
	calls, passed float64 // passed: a second, counting the pause before them
}

// scale weighs calls. A refusal does not say whether requests or tokens are short,
// but if it is tokens, then refusals come after large calls.
type scale struct {
	mean        float64 // tokens in a call
	byTokens    float64 // from 0, when all calls weigh 1, to 1, when they weigh their size
	stated      bool    // a header has said which
	usual, last float64 // the size of recent calls, and of the last
	surplus     float64 // how far the few before the last were above the usual, relative to it
	variance    float64 // of surplus
}

func (s *scale) weigh(calls, tokens float64) float64 {
	return (1-s.byTokens)*calls + s.byTokens*min(tokens/s.mean, maxWeight*calls)
}

func (s *scale) note(tokens float64) {
	s.surplus = 0.5*s.surplus + min(s.last/s.usual, maxWeight) - 1
	s.usual, s.last = s.usual+(s.last-s.usual)/16, tokens
	s.variance += (s.surplus*s.surplus - s.variance) / 32
}

func (s *scale) refused() {
	if !s.stated && s.variance > epsilon {
		// The weight is drawn toward 0 or 1, so that chance alone seldom moves it far.
		z := min(max(s.surplus/math.Sqrt(s.variance), -2), 2)
		s.byTokens = min(max(s.byTokens+0.25*(z+s.byTokens-0.5), 0), 1)
	}
}

// deepest returns the depth that is assumed until a refusal shows less: a minute's worth.
func deepest(rate float64) float64 { return max(60*rate, maxEarlySlots) }

// gain returns the rate relative to base.
func (p *pacer) gain() float64 {
	if p.searching {
		return math.Exp2(p.waited / searchDoubling)
	}
	x := p.waited / min(max(minHorizon, horizonCalls/p.base, horizonPauses*p.pauses), maxHorizon)
	return math.Exp(x * x * x)
}

// advance brings the pacer up to now, and returns its calls a second or 0 if it is off.
func (p *pacer) advance(now timeline.Instant) float64 {
	if !p.on {
		return 0
	}
	gain := p.gain()
	if gain >= giveUp || now.Sub(p.resume) >= forget {
		p.on = false
		return 0
	}
	if now.Sub(p.deepened) >= depthRetest {
		p.depth, p.deepened = min(2*p.depth+1, deepest(p.base)), now
	}
	rate := gain * p.base
	if now > p.at {
		slots := rate * now.Sub(p.at).Seconds()
		p.level = min(p.level+slots, p.depth+rate*lateness.Seconds())
		p.ahead, p.at = max(p.ahead-slots, 0), now
	}
	return rate
}

// wait returns the time to the call's slot. Batch work leaves no room to run ahead
// in, so beside it an interactive call takes the next slot, unless slots are far apart.
func (p *pacer) wait(now timeline.Instant, priority Priority) time.Duration {
	rate := p.advance(now)
	if rate == 0 {
		return 0
	}
	short := -p.level
	if priority == Interactive {
		early := float64(maxEarlySlots)
		if now < p.batch {
			early = math.Floor(maxEarlySlots * max(1-rate, 0))
		}
		short -= min(early, p.depth)
	}
	if short <= epsilon {
		return 0
	}
	return duration(short / rate * 1e9)
}

func (p *pacer) take(now timeline.Instant, priority Priority, number int64, tokens float64) {
	rate := p.advance(now)
	if rate == 0 {
		return
	}
	if p.searching && !p.scale.stated {
		// The mean may rest on one tiny call, beside which this one would take many slots.
		p.scale.mean = max(p.scale.mean, tokens/(2*maxEarlySlots))
	}
	weight := p.scale.weigh(1, tokens)
	if p.level < 1+rate*lateness.Seconds() || now.Sub(p.started) < 2*jitter {
		p.waited += min(weight/rate, now.Sub(max(p.started, p.resume)).Seconds())
	}
	p.idle += max(now.Sub(max(p.started, p.resume))-duration(maxEarlySlots*weight/rate*1e9)-batchMemory, 0)
	if priority == Batch {
		p.level, p.batch = min(p.level, rate*lateness.Seconds()), now.Add(batchMemory)
	}
	if number == p.after+1 {
		p.first = now
	}
	p.lead, p.started = p.ahead-2*rate*lateness.Seconds(), now
	p.level, p.ahead = max(p.level-weight, -maxWeight), min(p.ahead+weight, p.depth+maxWeight)
	p.calls, p.tokens = p.calls+1, p.tokens+tokens
	p.scale.note(tokens)
}

// accepted lets interactive calls through for as long as they succeed, while the
// rate is only a guess.
func (p *pacer) accepted(h *Hold) {
	if p.on && p.searching && h.priority == Interactive && h.sent.calls > p.after && p.level < p.depth {
		p.level += 2
	}
}

// giveBack uncounts a call that the provider did not accept.
func (p *pacer) giveBack(h *Hold, tokens float64, refused bool) {
	if p.on && h.sent.calls > p.after {
		if weight := p.scale.weigh(1, tokens); !refused {
			p.level, p.ahead = p.level+weight, max(p.ahead-weight, 0)
		}
		p.calls, p.tokens = p.calls-1, p.tokens-tokens
	}
}

func (p *pacer) holdUntil(now, end timeline.Instant) {
	if p.on {
		p.resume, p.at, p.level = max(p.resume, end), max(p.at, end), 0
		p.pauses = max(p.pauses, end.Sub(now).Seconds())
		if s := p.interval; s.calls > 0 && end.Sub(now).Seconds() > longPause {
			// Either pause may have been an outage, so the one that gives more counts.
			rate := max(s.passed, s.calls/end.Sub(s.began).Seconds())
			p.base = max(min(p.base, longPauseCut*rate), slowestPace)
		}
	}
}

// passedSome reports whether a call sent since the last cut, and well before h, has
// not been refused. Its reply may be a long time coming.
func (p *pacer) passedSome(h *Hold) bool {
	return p.on && h.sent.calls > p.after+1 && h.at.Sub(p.first) > lateness
}

// start begins a search from a guess at the rate. sent is the number of the last call.
func (p *pacer) start(now timeline.Instant, sent int64, rate, meanTokens float64) {
	*p = pacer{
		on: true, searching: true, base: max(rate, slowestPace), depth: deepest(rate), deepened: now, batch: p.batch, least: deepestCut,
		scale: scale{mean: meanTokens, usual: meanTokens, last: meanTokens, byTokens: 0.5, variance: 0.1},
	}
	p.restart(now, sent)
}

// cut answers a refusal that came after some calls got through. The limiter had no
// room left at either refusal, so what it accepted in between is its rate.
func (p *pacer) cut(now timeline.Instant, sent int64) {
	rate := p.advance(now)
	if p.calls >= minMemory {
		mean := p.tokens / p.calls
		rate /= p.scale.weigh(1, mean)
		p.scale.mean = mean
	}
	passed := p.scale.weigh(p.calls, p.tokens) / max((now.Sub(p.since)-p.idle).Seconds(), epsilon)
	if p.interval = (interval{}); p.pauses > longPause && p.calls >= minMemory {
		p.interval = interval{p.resume.Add(p.idle), p.scale.weigh(p.calls, p.tokens), passed}
	}
	switch {
	case p.lead > epsilon && p.interval.calls == 0:
		// The call was early, so this says more of the depth than of the rate.
		p.depth, p.deepened = math.Floor(min(p.depth, p.lead)/2), now
		p.base = lightestCut * rate
	default:
		if p.waited < lastingCut || p.searching {
			p.least = max(p.least-cutStep/2, deepestCut)
		} else {
			p.least = min(p.least+cutStep*math.Pow(p.gain(), 2), lightestCut-0.02)
		}
		p.base, p.searching = min(max(passed, p.least*rate), lightestCut*rate), false
		p.scale.refused()
	}
	p.base = max(p.base, slowestPace)
	p.pauses *= 0.8
	p.restart(now, sent)
}

// restart begins a new measure of the rate.
func (p *pacer) restart(now timeline.Instant, sent int64) {
	p.since, p.waited, p.idle, p.calls, p.tokens = now, 0, 0, 0, 0
	p.skip(now, sent)
}

// skip lets one slot pass after a refusal.
func (p *pacer) skip(now timeline.Instant, sent int64) {
	p.resume, p.at, p.after, p.level, p.ahead = now, now, sent, -1, 0
}
