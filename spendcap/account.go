package spendcap

import (
	"cmp"
	"slices"
)

// account is what a tenant or a shared budget has spent and held, by day. A
// tenant with one model and one day needs no allocation beyond this.
type account struct {
	latest day
	open   int // holds that point here; such an account is not forgotten
	past   *past
	shared *sharedPart // nil for a tenant
}

// past is the part of an account that most calls do not touch.
type past struct {
	days   []day // before account.latest, by date
	claims []claim
	// sums caches the sums of days since the start of the week and of the month.
	sums [2]partialSum
}

type partialSum struct {
	Standing

	from Date
}

// claim is an alert that has fired.
type claim struct {
	from, to Date
	above    Money
	claimant string
}

// day returns the day to write to, which is valid until the next call.
func (a *account) day(date, oldest Date) *day {
	if a.latest.date == date {
		return &a.latest
	}
	return a.otherDay(date, oldest)
}

func (a *account) otherDay(date, oldest Date) *day {
	if date > a.latest.date {
		if !a.latest.empty() {
			p := a.ensurePast()
			p.days = append(p.days, a.latest)
		}
		a.latest = day{date: date}
		a.prune(oldest)
		return &a.latest
	}
	p := a.ensurePast()
	clear(p.sums[:])
	i, found := slices.BinarySearchFunc(p.days, date, func(d day, date Date) int { return cmp.Compare(d.date, date) })
	if !found {
		p.days = slices.Insert(p.days, i, day{date: date})
	}
	return &p.days[i]
}

func (a *account) ensurePast() *past {
	if a.past == nil {
		a.past = new(past)
	}
	return a.past
}

func (a *account) prune(oldest Date) {
	p := a.past
	if p == nil {
		return
	}
	clear(p.sums[:])
	p.days = slices.DeleteFunc(p.days, func(d day) bool { return d.date < oldest })
	p.claims = slices.DeleteFunc(p.claims, func(c claim) bool { return c.to < oldest })
	if len(p.days) == 0 && len(p.claims) == 0 {
		a.past = nil
	}
}

// idle reports whether forgetting the account would change nothing.
func (a *account) idle(oldest Date) bool {
	if a.open > 0 {
		return false
	}
	a.prune(oldest)
	return a.past == nil && (a.latest.date < oldest || a.latest.empty())
}

// standing sums a run of days. A nil account has spent nothing.
func (a *account) standing(from, to Date) Standing {
	var sum Standing
	if a == nil {
		return sum
	}
	if from <= a.latest.date && a.latest.date <= to {
		sum = a.latest.Standing
	}
	switch {
	case a.past == nil || from >= a.latest.date:
		return sum
	case to < a.latest.date:
		return a.past.sum(from, to)
	}
	return sum.plus(a.past.sumSince(from, to))
}

// sumSince is sum for a span that ends after all of p.days.
func (p *past) sumSince(from, to Date) Standing {
	cached := &p.sums[0]
	if to-from >= 7 {
		cached = &p.sums[1]
	}
	if cached.from != from {
		*cached = partialSum{p.sum(from, to), from}
	}
	return cached.Standing
}

func (p *past) sum(from, to Date) (sum Standing) {
	for i := range p.days {
		if d := &p.days[i]; from <= d.date && d.date <= to {
			sum = sum.plus(d.Standing)
		}
	}
	return sum
}

func (s Standing) plus(t Standing) Standing {
	return Standing{clampedAdd(s.Spent, t.Spent), clampedAdd(s.Held, t.Held)}
}

// claim gives an alert to claimant unless it has an owner, and returns the owner.
func (a *account) claim(span Span, above Money, claimant string) (owner string, fresh bool) {
	p, span := a.ensurePast(), span.inMemory()
	for _, c := range p.claims {
		if c.from == span.From && c.to == span.To && c.above == above {
			return c.claimant, false
		}
	}
	p.claims = append(p.claims, claim{span.From, span.To, above, claimant})
	return claimant, true
}
