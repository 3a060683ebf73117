package spendcap

import (
	"sort"
	"time"
)

// calendar holds the periods of one day. It is worked out once a day and never
// changed, so a call keeps the one that it was admitted under.
type calendar struct {
	today   Date
	periods [Month + 1]period
	kept    Date // earlier days are forgotten
	leap    leap
}

type period struct {
	from, to Date
	resets   time.Time
}

func newCalendar(now time.Time, zone *time.Location) *calendar {
	today := DateOf(now.In(zone))
	civil := today.utc()
	monday := today - Date((civil.Weekday()+6)%7)
	first := civil.AddDate(0, 0, 1-civil.Day())
	between := func(from, to Date) period { return period{from, to, startOf(to+1, zone)} }
	return &calendar{today: today, periods: [...]period{
		Day:   between(today, today),
		Week:  between(monday, monday+6),
		Month: between(DateOf(first), DateOf(first.AddDate(0, 1, -1))),
	}}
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

func (c *calendar) span(b *Budget) Span {
	p := &c.periods[b.Period]
	return Span{Shared: b.Shared, From: p.from, To: p.to}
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
