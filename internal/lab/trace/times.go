package trace

import (
	"errors"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Dates, and numbers that count as Unix times, lie between these.
var (
	earliest = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	latest   = time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)
)

// timeKind is what a time counts from. Kinds cannot be mixed in one file.
type timeKind string

const (
	offset  timeKind = "a count from the trace's own start"
	instant timeKind = "a Unix time or a date with a zone"
	local   timeKind = "a date without a zone"
)

// timeReader reads a column of times as nanoseconds.
type timeReader struct {
	*reader
	unit    time.Duration
	kind    timeKind // of the first row
	layouts []layout // the last that fitted comes first
	assumed bool     // that plain numbers are seconds
}

func newTimeReader(r *reader) *timeReader {
	t := &timeReader{reader: r, unit: r.TimeUnit}
	if t.unit == 0 {
		t.unit = r.chosen[FieldTime].unit
	}
	if t.DateOrder == 0 {
		t.DateOrder = t.findDateOrder()
	}
	t.layouts = layouts(t.DateOrder)
	return t
}

// text joins a time of day to its date, if the file keeps them apart.
func (t *timeReader) text(row int) string {
	text := t.chosen[FieldTime].cell(row)
	if date := t.chosen[FieldDate].cell(row); date != "" && timeOfDay.MatchString(text) {
		return date + " " + text
	}
	return text
}

func (t *timeReader) read(row int) (time.Duration, error) {
	parse := t.parseCount
	text := t.text(row)
	if strings.Contains(text, ":") {
		parse = t.parseDate
	}
	at, kind, err := parse(text)
	if err == nil && t.kind != "" && kind != t.kind {
		err = errors.New("is " + string(kind) + ", but the first row's is " + string(t.kind))
	}
	if err != nil {
		return 0, t.chosen[FieldTime].fault(row, err)
	}
	t.kind = kind
	return at, nil
}

func (t *timeReader) parseCount(text string) (time.Duration, timeKind, error) {
	unit := t.unit
	if digits := strings.TrimRight(text, "abcdefghijklmnopqrstuvwxyzµ"); timeUnits[text[len(digits):]] != 0 {
		text, unit = strings.TrimSpace(digits), timeUnits[text[len(digits):]]
	}
	n, err := t.number(text)
	if errors.Is(err, errNotNumber) {
		err = errors.New("is neither a number nor a date with a time of day, such as 2024-01-31 15:04:05")
	}
	if err == nil && unit == 0 {
		unit, err = t.guessUnit(n.whole)
	}
	if err != nil {
		return 0, "", err
	}
	if n.whole >= latest.UnixNano()/int64(unit) {
		return 0, "", errors.New("is too large for a count of " + unit.String() + "; check -time-unit")
	}
	at := time.Duration(n.whole)*unit + time.Duration(math.Round(n.fraction*float64(unit)))
	if unit <= time.Second && plausible(time.Unix(0, int64(at))) {
		return at, instant, nil
	}
	return at, offset, nil
}

func plausible(t time.Time) bool { return !t.Before(earliest) && t.Before(latest) }

// guessUnit goes by size: a Unix time of this century is plausible in only one unit.
func (t *timeReader) guessUnit(count int64) (time.Duration, error) {
	for unit := time.Second; unit > 0; unit /= 1000 {
		if plausible(time.Unix(count/int64(time.Second/unit), 0)) {
			return unit, nil
		}
	}
	const firstSerial, lastSerial = 36526, 73050 // this century, as spreadsheets number its days
	const year = 366 * 24 * 3600
	switch {
	case t.kind == "" && count >= firstSerial && count <= lastSerial:
		return 0, ambiguityError("could be seconds or a spreadsheet's day number; give -time-unit s or -time-unit d")
	case count > year:
		return 0, ambiguityError("has no unit and is no Unix time; give -time-unit")
	}
	t.assumed = true
	return time.Second, nil
}

var (
	timeOfDay = regexp.MustCompile(`^\d\d?:\d\d`)
	yearLast  = regexp.MustCompile(`^(\d\d?)[/.-](\d\d?)[/.-](\d\d|\d{4})[ ,T]`)
)

// dateOrder returns the order that a date proves, and whether order matters to it.
func dateOrder(text string) (order DateOrder, matters bool) {
	if len(text) < 3 || !strings.ContainsAny(text[1:3], "/.-") {
		return 0, false
	}
	parts := yearLast.FindStringSubmatch(text)
	if parts == nil {
		return 0, false
	}
	first, _ := strconv.Atoi(parts[1])
	second, _ := strconv.Atoi(parts[2])
	switch {
	case first > 12:
		order = DayFirst
	case second > 12:
		order = MonthFirst
	}
	return order, first != second
}

func (t *timeReader) findDateOrder() DateOrder {
	for row := range t.lines {
		if order, _ := dateOrder(t.text(row)); order != 0 {
			return order
		}
	}
	return 0
}

func (t *timeReader) parseDate(text string) (time.Duration, timeKind, error) {
	if t.DateOrder == 0 {
		if _, matters := dateOrder(text); matters {
			return 0, "", ambiguityError("could begin with the day or the month; give -date-order dmy or -date-order mdy")
		}
	}
	// Month names match in any case; T, Z and PM only in capitals.
	text = strings.ReplaceAll(strings.ToUpper(text), "\u202f", " ")
	for i, l := range t.layouts {
		at, err := time.Parse(l.text, text)
		if err != nil {
			continue
		}
		copy(t.layouts[1:], t.layouts[:i])
		t.layouts[0] = l
		if !plausible(at) {
			return 0, "", errors.New("is not between the years 2000 and 2099")
		}
		return time.Duration(at.UnixNano()), l.kind, nil
	}
	return 0, "", errors.New("is not a valid date and time; write it like 2024-01-31 15:04:05, with any zone as Z or +01:00")
}

type layout struct {
	text string
	kind timeKind
}

// layouts lists the spellings of a date and time. Zone names other than UTC
// and GMT are left out, since many stand for several zones.
func layouts(order DateOrder) []layout {
	dates := []string{"2006-1-2", "2006/1/2", "2006.1.2", "2 Jan 2006", "2-Jan-2006", "Jan 2 2006", "Jan 2, 2006", "2 January 2006", "January 2, 2006", "Mon, 2 Jan 2006"}
	numeric := []string{"2/1/2006", "2.1.2006", "2-1-2006", "2/1/06", "2.1.06"}
	if order == MonthFirst {
		numeric = []string{"1/2/2006", "1.2.2006", "1-2-2006", "1/2/06", "1.2.06"}
	}
	var all []layout
	for _, date := range slices.Concat(dates, numeric) {
		for _, clock := range []string{" 15:04:05", "T15:04:05", ", 15:04:05", " 15:04", "T15:04", " 3:04:05 PM", ", 3:04:05 PM", " 3:04 PM", ", 3:04 PM"} {
			all = append(all, layout{date + clock, local})
			for _, zone := range []string{"Z07:00", "Z0700", "Z07", " Z07:00", " Z0700", " UTC", " GMT", " -0700 MST"} {
				all = append(all, layout{date + clock + zone, instant})
			}
		}
	}
	return all
}
