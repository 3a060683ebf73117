package quota

import (
	"math"
	"net/http"
	"strings"
	"time"
)

// A bare reset this large is an instant: no limit lasts 31 years.
const (
	firstEpochSecond = 1e9
	firstEpochMilli  = 1e12
)

// dateLag is how far Date may trail a correct local clock: it is cut to whole
// seconds, and the response has to travel.
const dateLag = 2 * time.Second

// providerClock turns the provider's instants into waits.
type providerClock struct {
	header  http.Header
	now     time.Time
	checked bool // now has been compared with Date; few dialects need that
}

func (c *providerClock) until(t time.Time) (time.Duration, bool) {
	if !c.checked {
		c.checked = true
		if date, ok := earliestDate(c.header); ok && (c.now.Before(date) || c.now.Sub(date) > dateLag) {
			c.now = date
		}
	}
	return roundWait(t.Sub(c.now))
}

// isNear reports whether an epoch second is within a year of a clock that is well past
// 1970. That of testing/synctest starts in 2000, before firstEpochSecond.
func (c *providerClock) isNear(second int64) bool {
	const year = 366 * 24 * 3600
	return second > 10*year && max(second-c.now.Unix(), c.now.Unix()-second) < year
}

// earliestDate takes the earliest of repeated Dates, which gives the longest waits.
func earliestDate(h http.Header) (earliest time.Time, found bool) {
	lines := h["Date"]
	if lines == nil {
		lines = anyCase(h, "date")
	}
	for value := range values(lines) {
		if date, err := http.ParseTime(value); err == nil && (!found || date.Before(earliest)) {
			earliest, found = date, true
		}
	}
	return earliest, found
}

func anyCase(h http.Header, want string) []string {
	var found []string
	for name, lines := range h {
		if equalFold(name, want) {
			found = append(found, lines...)
		}
	}
	return found
}

// roundWait rounds up to the millisecond. A time already past is no wait, and
// one at the end of Duration's range has overflowed.
func roundWait(d time.Duration) (time.Duration, bool) {
	if d > math.MaxInt64-time.Millisecond {
		return 0, false
	}
	return (max(d, 0) + time.Millisecond - 1).Truncate(time.Millisecond), true
}

// parseReset reads seconds to go, an epoch time, a Go duration, an RFC 3339
// time or an HTTP date. The value is not empty.
func parseReset(value string, clock *providerClock) (time.Duration, bool) {
	if number, ok := parseDecimal(value); ok {
		return bareReset(number, clock)
	}
	switch {
	case leadingDigits(value) == 4 && strings.HasPrefix(value[4:], "-"):
		t, err := time.Parse(time.RFC3339, value)
		if err != nil {
			return 0, false
		}
		return clock.until(t)
	case isDigit(value[0]) || value[0] == '-':
		d, err := time.ParseDuration(value)
		if err != nil {
			return 0, false
		}
		return roundWait(d)
	default:
		return untilDate(value, clock)
	}
}

func bareReset(number decimal, clock *providerClock) (time.Duration, bool) {
	switch {
	case number.whole >= firstEpochMilli || clock.isNear(number.whole/1000):
		return clock.until(time.UnixMilli(number.whole).Add(time.Duration(number.billionths / 1000)))
	case number.whole >= firstEpochSecond || clock.isNear(number.whole):
		return clock.until(time.Unix(number.whole, number.billionths))
	default:
		return number.times(time.Second)
	}
}

// parseRetry reads a number of units or, where the unit is a second, an HTTP date.
func parseRetry(value string, unit time.Duration, clock *providerClock) (time.Duration, bool) {
	if wait, ok := parseSpan(value, unit); ok || unit != time.Second {
		return wait, ok
	}
	return untilDate(value, clock)
}

func untilDate(value string, clock *providerClock) (time.Duration, bool) {
	t, err := http.ParseTime(value)
	if err != nil {
		return 0, false
	}
	return clock.until(t)
}
