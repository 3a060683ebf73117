// Package usage sums what is used under one permit: what its holder reports, and
// what the transport meters for each request.
package usage

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/llmsched/llmsched/spendcap"
)

// MaxTokens bounds each count of tokens. It is far above real use.
const MaxTokens = 1 << 40

// ErrInvalid matches the error for a report with an impossible count.
var ErrInvalid = errors.New("scheduler: invalid usage")

// CheckTokens returns an error that names the field, unless n is a possible count.
func CheckTokens(field string, n int64) error {
	switch {
	case n < 0:
		return fmt.Errorf("%s is negative (%d)", field, n)
	case n > MaxTokens:
		return fmt.Errorf("%s is %d; the limit is %d", field, n, int64(MaxTokens))
	}
	return nil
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
	// Err is that of an invalid report.
	Err error
}

// Sum is the usage of one permit. The zero value is empty. It is safe for concurrent use.
type Sum struct {
	mu       sync.Mutex
	own      Total     // the holder's part
	requests *requests // since the last Report, if any
	closed   bool
}

type requests struct {
	sum       spendcap.Usage
	estimates int
}

// Key is the key under which a permit's context holds its *Sum.
type Key struct{}

// From returns the Sum of the permit that ctx descends from.
func From(ctx context.Context) *Sum {
	sum, _ := ctx.Value(Key{}).(*Sum)
	return sum
}

// Report replaces all that has been counted so far.
func (s *Sum) Report(u spendcap.Usage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.own, s.requests = Total{Usage: u, Known: true, Err: validate(u)}, nil
	}
}

// Add adds to what has been counted.
func (s *Sum) Add(u spendcap.Usage, estimated bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.own.Err != nil {
		return
	}
	s.own = Total{Usage: combine(s.own.Usage, u, plus), Known: true, Estimated: s.own.Estimated || estimated, Err: validate(u)}
	if s.own.Err == nil {
		s.own.Err = validate(s.own.Usage)
	}
}

// Total returns the sum so far.
func (s *Sum) Total() Total {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.totalLocked()
}

// Close returns the sum, which then changes no more.
func (s *Sum) Close() Total {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	return s.totalLocked()
}

func (s *Sum) totalLocked() Total {
	total, r := s.own, s.requests
	// Requests of which nothing could be metered leave the permit's estimate standing.
	if r != nil && total.Err == nil && (r.sum != spendcap.Usage{} || r.estimates == 0) {
		total.Usage = combine(total.Usage, r.sum, func(a, b int64) int64 { return min(a+b, MaxTokens) })
		total.Known, total.Estimated = true, total.Estimated || r.estimates > 0
	}
	total.Known = total.Known && total.Err == nil
	return total
}

// Request is one request's part of a Sum, whose lock guards it.
type Request struct {
	sum       *Sum
	among     *requests // nil until the first Set
	usage     spendcap.Usage
	estimated bool
}

// NewRequest returns a part that counts nothing yet.
func (s *Sum) NewRequest() *Request { return &Request{sum: s} }

// Set replaces the request's part.
func (r *Request) Set(u spendcap.Usage, estimated bool) {
	s := r.sum
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || r.among != nil && u == r.usage && estimated == r.estimated {
		return
	}
	if r.among == nil {
		if s.requests == nil {
			s.requests = new(requests)
		}
		r.among = s.requests
	}
	if r.among == s.requests {
		r.among.sum = combine(combine(r.among.sum, r.usage, minus), u, plus)
		r.among.estimates += count(estimated) - count(r.estimated)
	} else if raised := combine(s.own.Usage, u, larger); raised != s.own.Usage {
		// A Report has covered this request, which has since turned out larger.
		s.own.Usage, s.own.Estimated = raised, estimated
	}
	r.usage, r.estimated = u, estimated
}

func combine(a, b spendcap.Usage, op func(a, b int64) int64) spendcap.Usage {
	return spendcap.Usage{
		Input: op(a.Input, b.Input), CacheRead: op(a.CacheRead, b.CacheRead),
		CacheWrite: op(a.CacheWrite, b.CacheWrite), Output: op(a.Output, b.Output),
	}
}

func plus(a, b int64) int64   { return a + b }
func minus(a, b int64) int64  { return a - b }
func larger(a, b int64) int64 { return max(a, b) }

func count(b bool) int {
	if b {
		return 1
	}
	return 0
}
