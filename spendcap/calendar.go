package spendcap

import (
	"math"
	"sort"
	"time"
)

// calendar holds the periods of one day. It is worked out once a day and never
// changed, so a call keeps the one that it was admitted under.
type calendar struct {
	today   Date
	periods [Lifetime + 1]period
	months  [maxMonth + 1]period // by Budget.StartDay
	kept    Date                 // earlier days are forgotten
	leap    leap
}

const (
	maxMonth = 31 // days
	// allTime is the one day of a lifetime account in memory. No retention reaches it.
	allTime Date = math.MaxInt32
)

type period struct {
	from, to Date
	resets   time.Time
}

func newCalendar(now time.Time, zone *time.Location) *calendar {
	today := DateOf(now.In(zone))
	civil := today.utc()
	monday := today - Date((civil.Weekday()+6)%7)
	between := func(from, to Date) period { return period{from, to, startOf(to+1, zone)} }
	c := &calendar{today: today, periods: [...]period{
		Day:      between(today, today),
		Week:     between(monday, monday+6),
		Lifetime: {from: allTime, to: allTime},
	}}
	for day := 1; day <= maxMonth; day++ {
		start := func(monthsOn time.Month) Date {
			first := DateOf(time.Date(civil.Year(), civil.Month()+monthsOn, 1, 0, 0, 0, 0, time.UTC))
			last := DateOf(first.utc().AddDate(0, 1, -1))
			return min(first+Date(day)-1, last)
		}
		if start(0) <= today {
			c.months[day] = between(start(0), start(1)-1)
		} else {
			c.months[day] = between(start(-1), start(0)-1)
		}
	}
	c.periods[Month] = c.months[1]
	return c
}

// startOf searches for the first second of d, because daylight saving gives
// some days no midnight and others two.
func startOf(d Date, zone *time.Location) time.Time {
	earliest := d.utc().Unix() - secondsPerDay
	offset := sort.Search(2*secondsPerDay, func(i int) bool {
		return DateOf(time.Unix(earliest+int64(i), 0).In(zone)) >= d
	})
	return time.Unix(earliest+int64(offset), 0).In(zone)
}

func (c *calendar) period(b *Budget) *period {
	if b.StartDay > 0 {
		return &c.months[b.StartDay]
	}
	return &c.periods[b.Period]
}

func (c *calendar) span(account string, b *Budget) Span {
	if b.Period == Lifetime {
		return Span{Shared: account, Lifetime: true}
	}
	p := c.period(b)
	return Span{Shared: account, From: p.from, To: p.to}
}

// holdsAt reports whether c is still the calendar to go by.
func (c *calendar) holdsAt(now time.Time) bool {
	return now.Before(c.periods[Day].resets) && !c.leap.undoneAt(now)
}

// next returns the calendar that follows c, which is nil before the first.
func (c *calendar) next(now time.Time, zone *time.Location, retained Date) *calendar {
	next := newCalendar(now, zone)
	// No retention cuts into a current period.
	next.kept = min(next.today-retained+1, next.periods[Week].from, next.periods[Month].from)
	if c != nil {
		next.leap = c.leap
		next.leap.note(c.today, next.today, zone)
	}
	return next
}

// leap is the time that the date last skipped: from the day that it left to the
// eve of the one that it reached. A clock that comes back into it was wrong, and
// keeping its date would stop every reset until that date came.
type leap struct{ from, until time.Time }

func (l *leap) undoneAt(now time.Time) bool { return now.Before(l.until) && !now.Before(l.from) }

// note is told of each change of date.
func (l *leap) note(was, is Date, zone *time.Location) {
	switch {
	case is < was:
		*l = leap{}
	case is > was+1:
		*l = leap{startOf(was, zone), startOf(is-1, zone)}
	}
}
