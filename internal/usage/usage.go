// Package usage sums what is used under one permit: what its holder reports, and
// what the transport meters for each request.
package usage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/llmsched/llmsched/spendcap"
)

// MaxTokens bounds each count of tokens. It is far above real use.
const MaxTokens = 1 << 40

// ErrInvalid matches the error for a report with an impossible count.
var ErrInvalid = errors.New("scheduler: invalid usage")

// CheckTokens returns an error that names the field, unless n is a possible count.
func CheckTokens(field string, n int64) error {
	if 0 <= n && n <= MaxTokens {
		return nil
	}
	return badCount(field, n)
}

func badCount(field string, n int64) error {
	if n < 0 {
		return fmt.Errorf("%s is negative (%d)", field, n)
	}
	return fmt.Errorf("%s is %d; the limit is %d", field, n, int64(MaxTokens))
}

func validate(u spendcap.Usage) error {
	fields := [...]string{"Usage.Input", "Usage.CacheRead", "Usage.CacheWrite", "Usage.Output"}
	for i, count := range [...]int64{u.Input, u.CacheRead, u.CacheWrite, u.Output} {
		if err := CheckTokens(fields[i], count); err != nil {
			return fmt.Errorf("%w: %w", ErrInvalid, err)
		}
	}
	return nil
}

// Total is what a Sum has come to.
type Total struct {
	Usage spendcap.Usage
	// Known is false while nothing valid has been reported or metered.
	Known     bool
	Estimated bool
	// Used says that there is something to pay for.
	Used bool
	// Err is that of an invalid report.
	Err error

	// Close alone sets these. Bill is nil if Usage says all.
	Bill  *spendcap.Bill
	Doubt error // why a count was not believed
}

// Sum is the usage of one permit. The zero value is empty. It is safe for concurrent use.
type Sum struct {
	mu     sync.Mutex
	own    report
	detail *detail // nil until there is a request or a bill
	closed bool
}

// report is the tokens that the holder has stated.
type report struct {
	usage            spendcap.Usage
	known, estimated bool
	err              error
}

type detail struct {
	bills    spendcap.Bill // the holder's, and the last request's ID
	requests *requests     // since the last Report, if any
	doubt    error

	// Most permits have one request, for which these save allocations.
	room struct {
		requests requests
		list     [1]*Request
		request  Request
		bill     spendcap.Bill
	}
}

type requests struct {
	list                      []*Request
	sum                       spendcap.Usage
	parts, estimates, unknown int
}

// Key is the key under which a permit's context holds its *Sum.
type Key struct{}

// From returns the Sum of the permit that ctx descends from.
func From(ctx context.Context) *Sum {
	sum, _ := ctx.Value(Key{}).(*Sum)
	return sum
}

// Report replaces all that has been counted so far, except the holder's bills.
func (s *Sum) Report(u spendcap.Usage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	if d := s.detail; d != nil && d.requests != nil {
		if r := d.requests; r.sum == u && r.estimates+r.unknown == 0 {
			u = spendcap.Usage{} // the requests say the same, and know their prices
		} else {
			d.requests = nil
		}
	}
	s.own = report{usage: u, known: true, err: validate(u)}
}

// Add adds to what has been counted.
func (s *Sum) Add(u spendcap.Usage, estimated bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.own.err != nil {
		return
	}
	s.own = report{usage: combine(s.own.usage, u, plus), known: true, estimated: s.own.estimated || estimated, err: validate(u)}
	if s.own.err == nil {
		s.own.err = validate(s.own.usage)
	}
}

// AddBill adds a copy of a bill's parts.
func (s *Sum) AddBill(b *spendcap.Bill) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.own.err != nil || b == nil {
		return
	}
	if err := b.Validate(); err != nil {
		s.own.err = fmt.Errorf("%w: %w", ErrInvalid, err)
		return
	}
	if s.own.err = validate(b.Usage()); s.own.err != nil {
		return
	}
	bills := &s.detailLocked().bills
	s.own.known, bills.RequestID = true, cmp.Or(b.RequestID, bills.RequestID)
	for _, p := range b.Parts {
		p.Counts, p.Cost, p.ReportedCost = slices.Clone(p.Counts), clone(p.Cost), clone(p.ReportedCost)
		bills.Parts = append(bills.Parts, p)
	}
}

func clone(m *spendcap.Money) *spendcap.Money {
	if m == nil {
		return nil
	}
	return new(*m)
}

func (s *Sum) detailLocked() *detail {
	if s.detail == nil {
		s.detail = new(detail)
	}
	return s.detail
}

// Total returns the sum so far.
func (s *Sum) Total() Total {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.totalLocked()
}

// Close returns the sum, which then changes no more. The call reserved maxOutput.
func (s *Sum) Close(maxOutput int64) Total {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	// A report may cover many requests, so only an absurd count, such as -1 read as unsigned,
	// is replaced by the estimate.
	if out := s.own.usage.Output; out >= math.MaxInt32 && out/1000 > maxOutput && s.own.err == nil {
		s.detailLocked().doubt = fmt.Errorf("a report of %d output tokens, where %d were reserved", out, maxOutput)
		s.own.usage.Output, s.own.estimated = maxOutput, true
	}
	total := s.totalLocked()
	if s.detail != nil {
		total.Bill, total.Doubt = s.billLocked(total.Known), s.detail.doubt
	}
	return total
}

func (s *Sum) totalLocked() Total {
	total := Total{Usage: s.own.usage, Known: s.own.known, Estimated: s.own.estimated, Err: s.own.err}
	if d := s.detail; d != nil && total.Err == nil {
		total.Usage, total.Used = combine(total.Usage, d.bills.Usage(), bounded), len(d.bills.Parts) > 0
		// Requests of which nothing could be metered leave the permit's estimate standing.
		if r := d.requests; r != nil && (r.parts > 0 || r.unknown == 0) {
			total.Usage, total.Used = combine(total.Usage, r.sum, bounded), total.Used || r.parts > 0
			total.Known, total.Estimated = true, total.Estimated || r.estimates+r.unknown > 0
		}
	}
	total.Known, total.Used = total.Known && total.Err == nil, total.Used || total.Usage != spendcap.Usage{}
	return total
}

// billLocked gathers the parts, unless the holder's tokens are all that there is.
func (s *Sum) billLocked(known bool) *spendcap.Bill {
	d := s.detail
	bill := &d.room.bill
	*bill = spendcap.Bill{RequestID: d.bills.RequestID}
	if !known {
		return bill
	}
	bill.Parts = slices.Clip(d.bills.Parts)
	if d.requests != nil {
		for _, r := range d.requests.list {
			if bill.Parts == nil {
				bill.Parts = slices.Clip(r.charge.Parts)
			} else {
				bill.Parts = append(bill.Parts, r.charge.Parts...)
			}
		}
	}
	if len(bill.Parts) > 0 && s.own.usage != (spendcap.Usage{}) {
		bill.Parts = slices.Insert(bill.Parts, 0, spendcap.Part{Usage: s.own.usage, Estimated: s.own.estimated})
	}
	return bill
}

// Charge is what one request has cost. The zero value is nothing.
type Charge struct {
	// Parts is never changed.
	Parts []spendcap.Part
	// Unknown says that the request may have cost something that cannot be metered.
	Unknown   bool
	RequestID string
	// Doubt says why a count was not believed.
	Doubt error
}

// Request is one request's part of a Sum, whose lock guards it.
type Request struct {
	sum    *Sum
	among  *requests // nil until the first Set
	charge Charge
}

// NewRequest returns a part that counts nothing yet.
func (s *Sum) NewRequest() *Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	if first := &s.detailLocked().room.request; first.sum == nil {
		first.sum = s
		return first
	}
	return &Request{sum: s}
}

// Set replaces the request's part.
func (r *Request) Set(c Charge) {
	s := r.sum
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	d := s.detailLocked()
	d.bills.RequestID, d.doubt = cmp.Or(c.RequestID, d.bills.RequestID), cmp.Or(c.Doubt, d.doubt)
	if r.among == nil {
		switch room := &d.room; {
		case room.requests.list == nil:
			d.requests, room.requests.list = &room.requests, room.list[:0]
		case d.requests == nil:
			d.requests = new(requests)
		}
		r.among = d.requests
		r.among.list = append(r.among.list, r)
	}
	if r.among == d.requests {
		r.among.count(&r.charge, -1)
		r.among.count(&c, 1)
	} else if u := c.usage(); u != r.charge.usage() {
		if raised := combine(s.own.usage, u, larger); raised != s.own.usage {
			// A Report has covered this request, which has since turned out larger.
			s.own.usage, s.own.estimated = raised, c.estimated()
		}
	}
	r.charge = c
}

func (r *requests) count(c *Charge, sign int) {
	r.sum = combine(r.sum, c.usage(), func(sum, n int64) int64 { return sum + int64(sign)*min(n, MaxTokens) })
	r.parts += sign * len(c.Parts)
	r.estimates += sign * count(c.estimated())
	r.unknown += sign * count(c.Unknown)
}

func (c *Charge) usage() spendcap.Usage { return (&spendcap.Bill{Parts: c.Parts}).Usage() }

func (c *Charge) estimated() bool {
	for i := range c.Parts {
		if c.Parts[i].Estimated {
			return true
		}
	}
	return false
}

func combine(a, b spendcap.Usage, op func(a, b int64) int64) spendcap.Usage {
	return spendcap.Usage{
		Input: op(a.Input, b.Input), CacheRead: op(a.CacheRead, b.CacheRead),
		CacheWrite: op(a.CacheWrite, b.CacheWrite), Output: op(a.Output, b.Output),
	}
}

func plus(a, b int64) int64    { return a + b }
func bounded(a, b int64) int64 { return min(a+min(b, MaxTokens), MaxTokens) }
func larger(a, b int64) int64  { return max(a, b) }

func count(b bool) int {
	if b {
		return 1
	}
	return 0
}
