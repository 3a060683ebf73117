package throttle

import "math"

const (
	// A queue is too long when calls spend this share of their time in it.
	queueShare = 0.1
	// highScatter is a scatter beyond what a short queue causes.
	highScatter = 0.15
	// maxProviderDelay is the delay, in seconds, that a first round may owe to the provider.
	maxProviderDelay = 3
	// batchSlowdown is how much slower a server that is full may run than an empty one.
	batchSlowdown = 2
	// providerSlowdown is a rise in the time per token, from one round to the next, that is the provider's.
	providerSlowdown = 1.5
	// firstRounds is the number of rounds in which the baseline is still a rough guess.
	firstRounds = 3
)

// round is what the calls of one round show, in seconds. Their latency is fitted as
// delay + perToken × output. A queue adds to the delay, a fuller batch to perToken, and
// longer answers to neither.
type round struct {
	latency, delay, perToken float64

	sloped      bool    // outputs differed enough to tell the delay from the rest
	base        float64 // the delay that is expected without a queue
	queue       float64 // the delay beyond that
	uncertainty float64 // twice the standard error of the delay
	scatter     float64 // the variance of latency that output does not explain, over its square
	tolerated   float64 // the longest queue that is left alone
}

// baseline is what is known of a server's latency without a queue, in seconds.
type baseline struct {
	rounds   int
	delay    float64
	perToken float64
	fastest  float64 // the lowest mean latency of a round
	lowest   float64 // the lowest delay of a round
	former   float64 // delay, before a higher one was accepted; 0: none
	tested   bool    // by a cut, or by accepting a higher delay

	scatter, memory float64 // of recent rounds, and the calls that it rests on
	quiet           fit     // recent rounds in which a cut seemed to have ended the queue
}

// measure evaluates the calls of a round so far. Scattered latency normally raises the queue
// that is tolerated. On a server that is known to queue it does not, unless the scatter is so
// high that the cuts which seemed to help may have been luck.
func (b *baseline) measure(f *fit, stated, known bool) round {
	r := round{latency: f.latency / f.n}
	r.delay, r.uncertainty, r.scatter, r.sloped = f.intercept()
	// A few calls often miss the rare slow ones, so earlier rounds count too.
	pooled := (b.scatter*b.memory + r.scatter*f.n) / (b.memory + f.n)
	if r.scatter > 0 && pooled > r.scatter {
		r.uncertainty *= math.Sqrt(pooled / r.scatter)
	}
	r.scatter, r.tolerated = pooled, max(queueShare, 2*pooled)*r.latency
	if known && pooled < highScatter || !b.tested && r.delay > maxProviderDelay && !stated {
		r.tolerated = queueShare * r.latency
	}
	if b.rounds == 0 {
		if b.delay, b.fastest = max(r.delay+r.uncertainty, 0), r.latency; !stated {
			b.delay = min(b.delay, max(r.latency/3, maxProviderDelay))
		}
		b.lowest = b.delay
	}
	// A provider that slows down does so for each token too, which a queue does not.
	r.base = b.delay
	if rest := r.latency - r.delay; r.sloped && rest > r.uncertainty {
		if r.perToken = rest / max(f.output/f.n, 1); b.perToken > 0 && r.perToken > providerSlowdown*b.perToken {
			r.base *= r.perToken / b.perToken
		}
	}
	if r.queue = r.delay - r.base; !r.sloped {
		r.queue = r.delay - batchSlowdown*b.fastest
	}
	if r.latency < instantly.Seconds() {
		r.queue, r.uncertainty = 0, 0
	}
	return r
}

// learn takes in a finished round of so many calls.
func (b *baseline) learn(r round, calls float64) {
	b.rounds, b.scatter, b.memory = b.rounds+1, r.scatter, min(b.memory+calls, maxRound)
	b.fastest = min(b.fastest, r.latency+1.5*r.uncertainty)
	switch {
	case r.base > b.delay:
		b.perToken, b.former = r.perToken, 0
	case b.perToken == 0:
		b.perToken = r.perToken
	case r.perToken > 0 && r.queue < r.tolerated:
		b.perToken += (r.perToken - b.perToken) / 4
	}
	if r.sloped {
		b.delay, b.lowest = max(min(r.base, r.delay+1.5*r.uncertainty), 0), max(min(b.lowest, r.delay), 0)
	}
}

// confirm takes in a round in which a cut seemed to have ended the queue. One alone may be
// too noisy to show that the baseline is too low, so that every unlucky round brings a cut.
func (b *baseline) confirm(f fit) {
	if b.quiet.merge(f); b.quiet.n < maxRound/2 {
		return
	}
	if delay, uncertainty, _, sloped := b.quiet.intercept(); sloped {
		if delay-uncertainty/2-b.delay > queueShare*b.quiet.latency/b.quiet.n {
			b.delay, b.former = delay, 0
		}
	}
	b.quiet = fit{}
}

// suspects reports whether one of the first rounds probably shows a queue. That is enough to
// try a cut: by the time that a round is sure, the window has grown by half once more, to
// over twice the size of a small server.
func (b *baseline) suspects(r round) bool {
	early := !b.tested && 1 < b.rounds && b.rounds <= firstRounds
	return early && r.sloped && r.scatter < highScatter && r.base < maxProviderDelay && r.queue > r.tolerated
}

// accept takes a round's delay for the provider's own.
func (b *baseline) accept(r round) {
	b.delay, b.fastest, b.tested = r.delay+r.uncertainty, r.latency, true
}

// test returns the queue that a cut is to shorten. If the first cut comes early, the
// rounds that gave the baseline may have met a queue already.
func (b *baseline) test(r round) float64 {
	const early = 8
	if !b.tested && r.sloped && b.rounds <= early {
		if b.delay = b.lowest; b.rounds <= firstRounds || b.lowest > 2*queueShare*r.latency {
			b.delay = 0
		}
		r.queue = r.delay - b.delay
	}
	b.tested = true
	return max(r.queue-r.uncertainty, r.tolerated)
}

// fit is a weighted least-squares line through latency against output. Long answers
// weigh less, since their latency varies more.
type fit struct {
	n, latency, output  float64
	w, x, y, xx, xy, yy float64
}

func (f *fit) add(x, y float64) {
	w := 1 / (x + 32)
	f.n, f.latency, f.output = f.n+1, f.latency+y, f.output+x
	f.w, f.x, f.y = f.w+w, f.x+w*x, f.y+w*y
	f.xx, f.xy, f.yy = f.xx+w*x*x, f.xy+w*x*y, f.yy+w*y*y
}

func (f *fit) merge(g fit) {
	f.n, f.latency, f.output = f.n+g.n, f.latency+g.latency, f.output+g.output
	f.w, f.x, f.y = f.w+g.w, f.x+g.x, f.y+g.y
	f.xx, f.xy, f.yy = f.xx+g.xx, f.xy+g.xy, f.yy+g.yy
}

// intercept returns the latency at no output, twice its standard error, and the scatter.
// If the outputs are too alike to tell, it returns those of the mean latency, and false.
func (f *fit) intercept() (value, uncertainty, scatter float64, ok bool) {
	x, y := f.x/f.w, f.y/f.w
	xx, xy, yy := f.xx/f.w-x*x, f.xy/f.w-x*y, f.yy/f.w-y*y
	if xx <= 0.02*x*x+1 {
		return y, 2 * math.Sqrt(max(yy, 0)/(f.n-1)), max(yy, 0) / (y * y), false
	}
	slope := xy / xx
	residual := max(yy-slope*xy, 0) / (f.n - 2)
	return y - slope*x, 2 * math.Sqrt(residual*(1+x*x/xx)), residual * f.n / (y * y), true
}
