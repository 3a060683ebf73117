package sqlstore

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/llmsched/llmsched/spendcap"
)

// This file is the state machine that [spendcap.Store] describes.

// markerLife is how long a repeated cancellation or count is recognised.
const markerLife = 7 * 24 * time.Hour

type state int

const (
	unknown state = iota
	held
	provisional
	ended // final or cancelled
)

// state returns the call's state and what it counts in each of its accounts.
func (s *sheet) state(id string) (state, spendcap.Standing) {
	l, c := s.leases[callLease(id)], s.charges[id]
	switch {
	case c.exists && c.provisional:
		return provisional, spendcap.Standing{Spent: c.cost}
	case c.exists:
		return ended, spendcap.Standing{Spent: c.cost}
	case l.isHold:
		return held, spendcap.Standing{Held: l.held}
	case l.exists:
		return ended, spendcap.Standing{}
	}
	return unknown, spendcap.Standing{}
}

func (s *sheet) reserve(e *spendcap.Entry) error {
	r := &e.Record
	refuses := func(l spendcap.Limit) bool { return !l.Admits(s.standing(r.Tenant, l.Span), r.Cost) }
	if was, _ := s.state(r.ID); was != unknown || slices.ContainsFunc(e.Limits, refuses) {
		return nil
	}
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if err := s.recount(r, spendcap.Standing{}, spendcap.Standing{Held: r.Cost}); err != nil {
		return err
	}
	s.leases[callLease(r.ID)] = &lease{
		exists: true, isHold: true, held: r.Cost,
		changed: true, ends: s.now + e.Lease.Microseconds(), record: string(text),
	}
	return nil
}

func (s *sheet) settle(e *spendcap.Entry) error {
	r := &e.Record
	was, counted := s.state(r.ID)
	if was == ended || was == provisional && r.Provisional {
		return nil
	}
	if err := s.recount(r, counted, spendcap.Standing{Spent: r.Cost}); err != nil {
		return err
	}
	if was == held {
		s.dropLease(callLease(r.ID))
	}
	s.putCharge(r)
	return nil
}

func (s *sheet) cancel(e *spendcap.Entry) error {
	r := &e.Record
	was, counted := s.state(r.ID)
	if was == ended {
		return nil
	}
	if err := s.recount(r, counted, spendcap.Standing{}); err != nil {
		return err
	}
	if was == provisional {
		s.charges[r.ID] = &charge{changed: true}
	}
	s.putMarker(callLease(r.ID))
	return nil
}

// lapse charges a hold at its estimate. Nobody is there to take an error, so a
// total that would overflow stops at its bound, where it blocks every cap.
func (s *sheet) lapse(r *spendcap.Record) {
	for _, d := range s.daysOf(r) {
		d.Standing, _ = replace(d.Standing, spendcap.Standing{Held: r.Cost}, spendcap.Standing{Spent: r.Cost})
		d.changed = true
	}
	s.keep(r, 0)
	r.Provisional = true
	s.putCharge(r)
}

func (s *sheet) countRefusals(batch spendcap.RefusalBatch) {
	id := refusalLease(batch.ID)
	if s.leases[id].exists {
		return
	}
	s.putMarker(id)
	for _, count := range batch.Counts {
		d := s.accounts[accountOf(count.Tenant, "")].day(count.Date)
		d.refused, _ = add(d.refused, count.Count)
		d.changed = true
	}
}

func (s *sheet) putCharge(r *spendcap.Record) {
	s.charges[r.ID] = &charge{exists: true, provisional: r.Provisional, cost: r.Cost, changed: true, record: r}
}

func (s *sheet) putMarker(id string) {
	s.leases[id] = &lease{exists: true, changed: true, ends: s.now + markerLife.Microseconds()}
}

func (s *sheet) dropLease(id string) { s.leases[id] = &lease{changed: true} }

// daysOf returns the days that a record counts in.
func (s *sheet) daysOf(r *spendcap.Record) []*day {
	days := []*day{s.accounts[accountOf(r.Tenant, "")].day(r.Date)}
	for _, shared := range r.Shared {
		if d := s.accounts[accountOf(r.Tenant, shared)].day(r.Date); !slices.Contains(days, d) {
			days = append(days, d)
		}
	}
	for _, lifetime := range r.Lifetimes {
		if d := s.accounts[lifetimeOf(lifetime.Name)].day(lastDate); !slices.Contains(days, d) {
			days = append(days, d)
		}
	}
	return days
}

// keep puts off the forgetting of a record's lifetime accounts, and makes no row for one.
func (s *sheet) keep(r *spendcap.Record, lease time.Duration) {
	for _, lifetime := range r.Lifetimes {
		d, until := s.accounts[lifetimeOf(lifetime.Name)].day(lastDate), int64(math.MaxInt64)
		if lifetime.ForgetAfter > 0 {
			until = s.now + lease.Microseconds() + lifetime.ForgetAfter.Microseconds()
		}
		if (d.changed || d.forget > 0) && until > d.forget {
			d.forget, d.changed = until, true
		}
	}
}

// earlier returns the cost at which a call is final already, or 0.
func (s *sheet) earlier(id string) spendcap.Money {
	if was, counted := s.state(id); was == ended {
		return counted.Spent
	}
	return 0
}

// recount replaces what a call counts, in all of its accounts or in none.
func (s *sheet) recount(r *spendcap.Record, before, after spendcap.Standing) error {
	if before == after {
		return nil
	}
	days := s.daysOf(r)
	replaced := func(d *day) (spendcap.Standing, bool) {
		if s.isForgotten(r, d) {
			return after, true // what the call counted went with the account
		}
		return replace(d.Standing, before, after)
	}
	for _, d := range days {
		if _, exact := replaced(d); !exact {
			return fmt.Errorf("totals of tenant %q: %w", r.Tenant, spendcap.ErrOverflow)
		}
	}
	for _, d := range days {
		d.Standing, _ = replaced(d)
		d.changed = true
	}
	return nil
}

// isForgotten reports whether d is one of the record's lifetime accounts, and has no row.
func (s *sheet) isForgotten(r *spendcap.Record, d *day) bool {
	return d.forget == 0 && !d.changed && slices.ContainsFunc(r.Lifetimes, func(a spendcap.LifetimeAccount) bool {
		return s.accounts[lifetimeOf(a.Name)].day(lastDate) == d
	})
}

func (s *sheet) standing(tenant string, span spendcap.Span) spendcap.Standing {
	var sum spendcap.Standing
	id, span := locate(tenant, span)
	for _, d := range s.accounts[id].days {
		if span.From <= d.date && d.date <= span.To {
			sum, _ = replace(sum, spendcap.Standing{}, d.Standing)
		}
	}
	return sum
}

// review answers a step, and claims the alerts that are due.
func (s *sheet) review(e *spendcap.Entry) spendcap.Reply {
	now, _ := s.state(e.Record.ID)
	reply := spendcap.Reply{Refused: now == unknown, Standings: make([]spendcap.Standing, len(e.Limits))}
	for i, limit := range e.Limits {
		reply.Standings[i] = s.standing(e.Record.Tenant, limit.Span)
		for _, above := range limit.AlertAbove {
			if reply.Standings[i].Spent <= above {
				break
			}
			id, span := locate(e.Record.Tenant, limit.Span)
			if s.accounts[id].day(span.From).claim(claim{To: span.To, Above: int64(above), Claimant: e.Claimant}) {
				reply.Crossings = append(reply.Crossings, spendcap.Crossing{Limit: i, Above: above})
			}
		}
	}
	return reply
}

// claim is an alert that has fired. It is kept with the first day of its span,
// which every step reads anyway.
type claim struct {
	To       spendcap.Date `json:"to"`
	Above    int64         `json:"above"`
	Claimant string        `json:"claimant"`
}

// claim reports whether the alert belongs to c's claimant, now or from before.
func (d *day) claim(c claim) bool {
	var claims []claim
	if json.Unmarshal([]byte(d.alerts), &claims) != nil {
		claims = nil // none yet; or damaged, and a repeated alert beats a lost one
	}
	for _, earlier := range claims {
		if earlier.To == c.To && earlier.Above == c.Above {
			return earlier.Claimant == c.Claimant
		}
	}
	d.alerts, d.changed = jsonText(append(claims, c)), true
	return true
}

// replace returns sum - before + after. before is an estimate, so not negative.
func replace(sum, before, after spendcap.Standing) (result spendcap.Standing, exact bool) {
	spent, ok1 := add(sum.Spent, -before.Spent)
	spent, ok2 := add(spent, after.Spent)
	held, ok3 := add(sum.Held-before.Held, after.Held)
	return spendcap.Standing{Spent: spent, Held: held}, ok1 && ok2 && ok3
}

// add stops at the bounds of an int64.
func add[T ~int64](a, b T) (sum T, exact bool) {
	switch sum = a + b; {
	case b > 0 && sum < a:
		return math.MaxInt64, false
	case b < 0 && sum > a:
		return math.MinInt64, false
	}
	return sum, true
}
