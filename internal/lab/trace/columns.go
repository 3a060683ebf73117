package trace

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
)

// Field is a part of a call that a column can hold.
type Field string

// The fields. Date is for files that keep the day apart from the time of day.
const (
	FieldTime     Field = "time"
	FieldDate     Field = "date"
	FieldTenant   Field = "tenant"
	FieldInput    Field = "input"
	FieldOutput   Field = "output"
	FieldModel    Field = "model"
	FieldPriority Field = "priority"
)

var fields = []Field{FieldTime, FieldDate, FieldTenant, FieldInput, FieldOutput, FieldModel, FieldPriority}

// usualNames are folded column names in groups, the surest group first. Two
// columns from one group are ambiguous.
var usualNames = map[Field][]string{
	FieldTime: {
		"time timestamp datetime ts at arrival arrivaltime arrivedat requesttime eventtime start starttime startedat",
		"created createdat t offset",
	},
	FieldDate: {"date day"},
	FieldTenant: {
		"tenant tenantid", "tenantname",
		"customer customerid client clientid org orgid organization organizationid organisation account accountid team teamid workspace workspaceid",
		"user userid",
	},
	FieldInput: {
		"inputtokens prompttokens contexttokens requesttokens tokensin intokens inputtokencount prompttokencount inputlength",
		"input in",
	},
	FieldOutput: {
		"outputtokens completiontokens generatedtokens responsetokens tokensout outtokens outputtokencount candidatestokencount outputlength",
		"output out",
	},
	FieldModel:    {"model", "modelname modelid"},
	FieldPriority: {"priority"},
}

var timeUnits = map[string]time.Duration{
	"ns": time.Nanosecond, "nanos": time.Nanosecond, "nanoseconds": time.Nanosecond,
	"us": time.Microsecond, "µs": time.Microsecond, "micros": time.Microsecond, "microseconds": time.Microsecond,
	"ms": time.Millisecond, "millis": time.Millisecond, "milliseconds": time.Millisecond,
	"s": time.Second, "sec": time.Second, "secs": time.Second, "seconds": time.Second,
	"min": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hours": time.Hour,
	"d": 24 * time.Hour, "days": 24 * time.Hour,
}

// column is a column that may hold a field.
type column struct {
	name  string
	field Field
	rank  int           // the lowest of a field's columns is read; 0: the user named it
	unit  time.Duration // that the header gives a time; 0: none
	cells []string
}

// cell is empty for a field that has no column.
func (c *column) cell(row int) string {
	if c == nil || row >= len(c.cells) {
		return ""
	}
	return c.cells[row]
}

// fault says what is wrong with a cell.
func (c *column) fault(row int, cause error) error {
	return fmt.Errorf("%s %.60q %w", c.name, c.cell(row), cause)
}

// recognize returns nil for a name that is no field's. Of a nested name, such
// as usage.prompt_tokens, the last part counts.
func recognize(name string, named map[Field]string) *column {
	words := splitWords(name[strings.LastIndexByte(name, '.')+1:])
	if len(words) == 0 {
		return nil
	}
	c := &column{name: name}
	last := words[len(words)-1]
	c.unit = timeUnits[last]
	whole, stem := strings.Join(words, ""), strings.Join(words[:len(words)-1], "")
	for _, c.field = range fields {
		if strings.EqualFold(named[c.field], name) {
			return c
		}
	}
	for _, c.field = range fields {
		if named[c.field] != "" {
			continue
		}
		qualified := c.field == FieldTime && (c.unit != 0 || last == "utc")
		c.rank = 1 + slices.IndexFunc(usualNames[c.field], func(group string) bool {
			names := strings.Fields(group)
			return slices.Contains(names, whole) || qualified && slices.Contains(names, stem)
		})
		if c.rank > 0 {
			return c
		}
	}
	return nil
}

// splitWords reads startTime, start_time and "Start Time" alike.
func splitWords(name string) []string {
	var spaced strings.Builder
	var previous rune
	for _, r := range name {
		if unicode.IsUpper(r) && unicode.IsLower(previous) {
			spaced.WriteByte(' ')
		}
		spaced.WriteRune(unicode.ToLower(r))
		previous = r
	}
	return strings.FieldsFunc(spaced.String(), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
}

// choose picks each field's column.
func choose(columns []*column, named map[Field]string) (map[Field]*column, error) {
	chosen := map[Field]*column{}
	ranked := slices.SortedStableFunc(slices.Values(columns), func(a, b *column) int { return a.rank - b.rank })
	for _, c := range ranked {
		switch best := chosen[c.field]; {
		case best == nil:
			chosen[c.field] = c
		case best.rank == c.rank:
			return nil, fmt.Errorf("both %q and %q could be the %s; choose with -column %[3]s=NAME", best.name, c.name, c.field)
		}
	}
	if chosen[FieldTime] == nil && named[FieldTime] == "" {
		chosen[FieldTime], chosen[FieldDate] = chosen[FieldDate], nil
	}
	for _, field := range fields {
		switch {
		case chosen[field] != nil:
		case named[field] != "" && field != FieldDate:
			return nil, fmt.Errorf("there is no column %q for the %s", named[field], field)
		case field == FieldTime:
			return nil, fmt.Errorf("there is no column for the time; call it time or timestamp, or give -column %s=NAME", field)
		case field == FieldInput, field == FieldOutput:
			return nil, fmt.Errorf("there is no column for the %s tokens; call it %[1]s_tokens, or give -column %[1]s=NAME", field)
		}
	}
	return chosen, nil
}
