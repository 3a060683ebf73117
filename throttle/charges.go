package throttle

import "github.com/llmsched/llmsched/quota"

const (
	// The bounds on how much a unit of ours is taken to move a limit.
	minScale, maxScale = 0.1, 64
	// A chargeModel remembers this share of a limit, and at least minMemory readings.
	memory    = 0.3
	minMemory = 8
	// readingError is the share of a limit by which a reading may be off, because calls
	// overtake each other on their way.
	readingError = 1.0 / 64
)

// chargeModel learns what our calls cost against one limit, from how far the limit
// drops for what we send. One ratio covers every reason for a difference: a
// provider that ignores the output limit or counts more tokens than we do, a
// window that we misjudge, and others who use the same key.
type chargeModel struct {
	scale   [2]float64 // by priority; only batch work answers for others' use
	output  float64    // the share of the output limit that is charged for good
	deposit float64    // the share of it that is held only while the call runs

	// Recent sums, which fade alike.
	drop                 float64
	sent                 amount
	covariance, variance float64 // for the slope of our error against output in flight
}

// change is what happened between two readings.
type change struct {
	drop     float64
	sent     amount
	inFlight float64 // the growth in the output limits of calls in flight
}

func newChargeModel() chargeModel { return chargeModel{scale: [2]float64{1, 1}, output: 1} }

func (t *chargeModel) cost(p Priority, a amount) float64 {
	return t.scale[p]*a.firm + max(t.scale[p], 1)*t.output*a.open
}

// takesOutputLimit reports whether a call is charged its whole output limit on arrival.
func (t *chargeModel) takesOutputLimit() bool { return t.output+t.deposit >= 0.9 }

// learn takes in one change. used is real usage per unit estimated.
func (t *chargeModel) learn(c change, limit float64, used amount) {
	keep := 1 - min(max(c.drop, t.cost(Interactive, c.sent))/(memory*limit), 1.0/minMemory)
	t.covariance = t.covariance*keep + (c.drop-t.cost(Batch, c.sent))*c.inFlight
	t.variance = t.variance*keep + c.inFlight*c.inFlight
	t.drop = t.drop*keep + c.drop - t.deposit*c.inFlight
	t.sent = amount{t.sent.firm*keep + c.sent.firm, t.sent.open*keep + c.sent.open}
	if t.sent.total() <= 0 {
		return
	}

	// Only a difference beyond that error makes calls cheaper than their estimates.
	drop := max(t.drop, min(t.drop+readingError*limit, t.sent.total()))
	t.output = 1
	if t.sent.open > 0 {
		t.output = min(max((drop-t.sent.firm*used.firm)/t.sent.open, used.open), 1)
	}
	if t.variance > 0 {
		t.deposit = max(min(t.covariance/t.variance, 1-t.output), 0)
	}
	scale := min(max(drop/(t.sent.firm+t.output*t.sent.open), minScale), maxScale)
	t.scale = [2]float64{min(scale, max(used.firm, 1)), scale}
}

// dropDiscount ends a discount when a call of size a is rejected for want of room.
// The sums start again from the estimates, so that one odd reading does not
// bring the discount back.
func (t *chargeModel) dropDiscount(a amount, limit float64) {
	if t.scale[Interactive] >= 1 || a.total() <= 0 {
		return
	}
	calls := max(memory*limit/a.total(), minMemory)
	t.scale = [2]float64{1, 1}
	t.sent = amount{calls * a.firm, calls * a.open}
	t.drop = t.cost(Interactive, t.sent)
}

// usageRatios compares what recent calls used with their estimates.
type usageRatios struct {
	estimated, used amount
	calls           float64
}

const (
	usageDecay = 0.99
	// Short replies end first, so the first calls understate output. Until they
	// have faded, this many more are taken to have used their whole limit.
	assumedFullCalls = 20
)

func (h *usageRatios) learn(estimated, used tally) {
	h.estimated = amount{h.estimated.firm*usageDecay + float64(estimated.input), h.estimated.open*usageDecay + float64(estimated.output)}
	h.used = amount{h.used.firm*usageDecay + float64(used.input), h.used.open*usageDecay + float64(used.output)}
	h.calls = h.calls*usageDecay + 1
}

// tokens returns how many a call is likely to use, and at least 1.
func (h *usageRatios) tokens(size tally) float64 {
	return 1 + float64(size.input) + h.in(quota.Tokens).open*float64(size.output)
}

// in returns real usage per unit estimated, for each part of an amount.
func (h *usageRatios) in(unit quota.Unit) amount {
	ratio := amount{firm: 1, open: 0.01}
	if unit != quota.Requests && h.estimated.firm >= 1 {
		ratio.firm = min(h.used.firm/h.estimated.firm, 4)
	}
	if h.estimated.open >= 1 {
		doubt := assumedFullCalls * max(1-h.calls*(1-usageDecay), 0)
		ratio.open = min(max((h.calls*h.used.open/h.estimated.open+doubt)/(h.calls+doubt), 0.001), 1)
	}
	return ratio
}
