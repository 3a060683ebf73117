package wire

import (
	"bytes"
	"math"
	"strconv"

	"github.com/tidwall/gjson"

	"github.com/llmsched/llmsched/spendcap"
)

// A document is what one JSON document of a reply has said so far. Its numbers
// reach the tally when it closes.
type document struct {
	terms  *Terms // the tally's own
	counts counts
	stated []spendcap.Count // units that it gives a number for
	shown  []spendcap.Count // units that were counted in its body
	passes []Pass
	links  int64 // to images, which may be in the body as well

	at         role // of its usage object
	partial    bool // its counts are those of one step
	silent     bool // it shows that no text was written
	wrote      bool // it holds text that was not weighed
	searched   bool // it is the event of one web search
	impossible bool // one count is, so none is believed
}

func (d *document) reset() {
	if d.counts.known != 0 {
		d.counts = counts{}
	}
	d.stated, d.shown, d.passes, d.links = d.stated[:0], d.shown[:0], nil, 0
	d.at, d.partial, d.silent, d.wrote, d.searched, d.impossible = noRole, false, false, false, false, false
}

// update replaces the counts that the document gave, and reports whether it gave any.
// Units are running totals, so they only rise.
func (d *document) update(t *tally) bool {
	if d.impossible {
		t.garbled = true
		return false
	}
	for _, list := range [...][]spendcap.Count{d.stated, d.shown} {
		for _, c := range list {
			t.units = raised(t.units, c.Unit, c.N)
		}
	}
	if d.searched {
		t.searches++
	}
	if d.passes != nil {
		t.passes = d.passes
	}
	if d.silent && !d.counts.has(output) {
		d.counts.set(output, 0)
	}
	if d.counts.known == 0 {
		return false
	}
	for k := range counters {
		if d.counts.has(k) {
			t.counts.set(k, d.counts.value[k])
		}
	}
	return true
}

// whole returns a count, which has digits and at most a fraction of zeros.
func (d *document) whole(v value) (n int64) {
	digits, fraction, _ := bytes.Cut(v.raw, []byte("."))
	if v.first < '0' || v.first > '9' || len(bytes.Trim(fraction, "0")) > 0 {
		d.impossible = true
		return 0
	}
	for _, c := range digits {
		if n = n*10 + int64(c-'0'); c < '0' || c > '9' || n > MaxTokens {
			d.impossible = true
			return 0
		}
	}
	return n
}

// wholeIn is whole for a member of a list. One that is missing or null is 0.
func (d *document) wholeIn(object gjson.Result, path string) int64 {
	member := object.Get(path)
	if member.Type == gjson.Null {
		return 0
	}
	return d.whole(value{member.Raw[0], []byte(member.Raw)})
}

// decimal returns a number, which may be quoted, in parts of which scale make 1. Up to
// the limit, a float64 holds the product to well within one part.
func decimal(v value, scale float64) (int64, bool) {
	const limit = 1e15
	n, err := strconv.ParseFloat(string(v.raw), 64)
	if n *= scale; err != nil || !(n >= 0 && n <= limit) {
		return 0, false
	}
	return int64(math.Round(n)), true
}

func (d *document) state(unit spendcap.Unit, n int64) {
	if n > 0 {
		d.stated = withCount(d.stated, unit, n)
	}
}

func (d *document) show(unit spendcap.Unit, n int64) {
	d.shown = withCount(d.shown, unit, CountOf(d.shown, unit)+n)
}

// These make the readers that the APIs' tables are written in.

func count(k counter) replyReadFunc {
	return func(d *document, v value) { d.counts.set(k, d.whole(v)) }
}

// amount reads how many there are of a unit.
func amount(unit spendcap.Unit) replyReadFunc {
	return func(d *document, v value) { d.state(unit, d.whole(v)) }
}

// each counts one of a unit for every value but an empty string.
func each(unit spendcap.Unit) replyReadFunc {
	return func(d *document, v value) {
		if v.first != '"' || len(v.raw) > 0 {
			d.show(unit, 1)
		}
	}
}

// eachPresent is each for a path that ends in "?" or "[]".
func eachPresent(unit spendcap.Unit) replyReadFunc {
	return func(d *document, _ value) { d.show(unit, 1) }
}

// once counts one of a unit, however many values there are.
func once(unit spendcap.Unit) replyReadFunc {
	return func(d *document, _ value) { d.state(unit, 1) }
}

// dollars reads money, in units of which perDollar make a dollar.
func dollars(k counter, perDollar float64) replyReadFunc {
	return func(d *document, v value) {
		if n, ok := decimal(v, float64(spendcap.Dollar)/perDollar); ok {
			d.counts.set(k, n)
		}
	}
}

func soundSeconds(d *document, v value) {
	if n, ok := decimal(v, 1000); ok {
		d.state(spendcap.Milliseconds, min(n, MaxTokens))
	}
}

func noOutput(d *document, _ value)   { d.silent = true }
func servedTier(d *document, v value) { setTier(&d.terms.ServiceTier, v) }

func servedModel(d *document, v value) {
	if len(v.raw) > 0 && !v.is(d.terms.Model) {
		d.terms.Model = v.name()
	}
}

func replyID(d *document, v value) {
	if d.terms.RequestID == "" {
		d.terms.RequestID = v.name()
	}
}

// list returns the elements of an array at a whole place.
func list(v value) []gjson.Result {
	if v.first != '[' {
		return nil
	}
	return gjson.ParseBytes(v.raw).Array()
}
