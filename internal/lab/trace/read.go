package trace

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"
)

// ReadFile reads the trace at path. Its errors name the file.
func ReadFile(path string, options Options) (Trace, error) {
	file, err := os.Open(path)
	if err != nil {
		return Trace{}, err
	}
	defer file.Close()
	t, err := Read(file, options)
	if err != nil {
		return Trace{}, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

// Read reads a whole trace, which may be gzipped, into memory.
func Read(file io.Reader, options Options) (Trace, error) {
	r := &reader{Options: options}
	text, err := r.decode(file)
	switch {
	case err != nil:
	case strings.TrimSpace(text) == "":
		err = errors.New("the file is empty")
	case jsonStart.MatchString(text):
		err = r.readJSON(text)
	default:
		err = r.readCSV(text)
	}
	if err != nil {
		return Trace{}, err
	}
	return r.trace()
}

// reader first gathers the cells as text and only then reads them, because a
// late row can settle how an early one is spelled.
type reader struct {
	Options
	chosen           map[Field]*column
	lines            []int // where each row begins
	commaIsSeparator bool  // so it is unlikely to be the decimal mark

	notes    []string
	skipped  int
	firstBad *Error
}

// ambiguityError is a fault of the whole file, which skipping rows cannot mend.
type ambiguityError string

func (e ambiguityError) Error() string { return string(e) }

func (r *reader) note(format string, args ...any) {
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

func (r *reader) use(columns []*column, headerLine int) (err error) {
	if r.chosen, err = choose(columns, r.Columns); err != nil {
		return &Error{headerLine, err}
	}
	for _, c := range columns {
		if best := r.chosen[c.field]; best != nil && best != c {
			r.note("The %s was read from %q, not from %q; -column changes that.", c.field, best.name, c.name)
		}
	}
	return nil
}

// reject returns a bad row's error, or nil if the row is to be skipped.
func (r *reader) reject(line int, cause error) error {
	bad := &Error{line, cause}
	if _, ambiguous := errors.AsType[ambiguityError](cause); ambiguous || !r.SkipBad {
		return bad
	}
	if r.skipped++; r.firstBad == nil || line < r.firstBad.Line {
		r.firstBad = bad
	}
	return nil
}

func (r *reader) trace() (Trace, error) {
	if r.Decimal == 0 {
		r.Decimal = r.findDecimal()
	}
	times := newTimeReader(r)
	calls := make([]Call, 0, len(r.lines))
	for row, line := range r.lines {
		call, err := r.call(times, row)
		if err == nil {
			calls = append(calls, call)
		} else if err := r.reject(line, err); err != nil {
			return Trace{}, err
		}
	}
	switch {
	case len(calls) > 0:
	case r.firstBad != nil:
		return Trace{}, r.firstBad
	default:
		return Trace{}, errors.New("the file has a header but no calls")
	}

	slices.SortStableFunc(calls, func(a, b Call) int { return cmp.Compare(a.At, b.At) })
	first := calls[0].At
	for i := range calls {
		calls[i].At -= first
	}
	r.noteAssumptions(times, calls)
	t := Trace{Calls: calls, Notes: r.notes}
	if times.kind != offset {
		t.Start = time.Unix(0, int64(first)).UTC()
	}
	return t, nil
}

func (r *reader) noteAssumptions(times *timeReader, calls []Call) {
	if times.assumed {
		r.note("Column %q names no unit and was read as seconds; -time-unit changes that.", r.chosen[FieldTime].name)
	}
	if r.skipped > 0 {
		r.note("Bad rows left out: %d. The first is %v.", r.skipped, r.firstBad)
	}
	r.noteTenants(calls)
}

var priorities = map[string]Priority{
	"":            Unstated,
	"interactive": Interactive, "realtime": Interactive, "online": Interactive, "high": Interactive,
	"batch": Batch, "background": Batch, "offline": Batch, "low": Batch,
}

func (r *reader) call(times *timeReader, row int) (c Call, err error) {
	if c.At, err = times.read(row); err != nil {
		return c, err
	}
	if c.Input, err = r.tokens(FieldInput, row); err != nil {
		return c, err
	}
	if c.Output, err = r.tokens(FieldOutput, row); err != nil {
		return c, err
	}
	priority, known := priorities[strings.ToLower(r.chosen[FieldPriority].cell(row))]
	if !known {
		return c, r.chosen[FieldPriority].fault(row, errors.New("is neither interactive nor batch"))
	}
	c.Priority = priority
	if c.Tenant, err = r.name(FieldTenant, row); err != nil {
		return c, err
	}
	c.Model, err = r.name(FieldModel, row)
	return c, err
}
