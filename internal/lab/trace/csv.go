package trace

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// maxTitleLines is how far down the header may stand.
const maxTitleLines = 50

type header struct {
	line      int
	rest      string // of the file
	separator rune
	names     []string
	columns   map[int]*column // by position
}

func newCSVReader(text string, separator rune) *csv.Reader {
	records := csv.NewReader(strings.NewReader(text))
	records.Comma = separator
	records.FieldsPerRecord = -1
	records.TrimLeadingSpace = separator != '\t' // it would swallow empty cells
	records.ReuseRecord = true
	return records
}

// trimRecord drops the space around cells and the empty cells at the end.
func trimRecord(record []string) []string {
	end := 0
	for i, cell := range record {
		if record[i] = strings.TrimSpace(cell); record[i] != "" {
			end = i + 1
		}
	}
	return record[:end]
}

// findHeader returns the line and separator that name the most fields.
func findHeader(text string, named map[Field]string) header {
	best := header{line: 1}
	for number := 1; number <= maxTitleLines && text != ""; number++ {
		var line string
		line, text, _ = strings.Cut(text, "\n")
		for _, separator := range ",;\t|" {
			names, _ := newCSVReader(line, separator).Read() // a title need not be CSV
			h := header{number, text, separator, trimRecord(names), map[int]*column{}}
			for i, name := range h.names {
				if c := recognize(name, named); c != nil {
					h.columns[i] = c
				}
			}
			if len(h.columns) > len(best.columns) {
				best = h
			}
		}
		if len(best.columns) >= 3 && strings.ContainsFunc(line, unicode.IsDigit) {
			break // a header that can serve, and the data has begun
		}
	}
	return best
}

func (r *reader) readCSV(text string) error {
	h := findHeader(text, r.Columns)
	var columns []*column
	for i := range h.names {
		if c := h.columns[i]; c != nil {
			columns = append(columns, c)
		}
	}
	if len(columns) == 0 {
		return &Error{1, errors.New("there is no header; begin the file with a line such as time,tenant,input_tokens,output_tokens")}
	}
	if err := r.use(columns, h.line); err != nil {
		return err
	}
	r.commaIsSeparator = h.separator == ','

	for records := newCSVReader(h.rest, h.separator); ; {
		record, err := records.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		// Broken quoting can hide any number of rows, so it is never skipped.
		if broken, ok := errors.AsType[*csv.ParseError](err); ok {
			return &Error{h.line + broken.StartLine, broken.Err}
		}
		line, _ := records.FieldPos(0)
		if err := r.addRecord(&h, h.line+line, record); err != nil {
			return err
		}
	}
}

func (r *reader) addRecord(h *header, line int, record []string) error {
	filled := trimRecord(record)
	switch {
	case len(filled) == 0, slices.Equal(filled, h.names):
		return nil
	case len(record) < len(h.names) && strings.HasPrefix(filled[0], "#"):
		return nil
	case len(record) < len(h.names):
		return r.reject(line, fmt.Errorf("only %d of the %d cells that line %d names", len(record), len(h.names), h.line))
	case len(filled) > len(h.names):
		return r.reject(line, fmt.Errorf("%d cells, but line %d names %d; a cell that holds %q needs quotes",
			len(filled), h.line, len(h.names), h.separator))
	case len(r.lines) == 0 && r.readUnits(h, record):
		return nil
	case isTotal(h, record):
		r.note("Line %d is a row of totals; it was left out.", line)
		return nil
	}
	r.lines = append(r.lines, line)
	for i, c := range h.columns {
		c.cells = append(c.cells, record[i])
	}
	return nil
}

// readUnits reports whether record is a row of units under the header.
func (r *reader) readUnits(h *header, record []string) bool {
	clock := r.chosen[FieldTime]
	unit := clock.unit
	for i, c := range h.columns {
		word := strings.ToLower(strings.Trim(record[i], "()[]-"))
		if c == clock && timeUnits[word] != 0 {
			unit = timeUnits[word]
		} else if word != "" && word != "tokens" {
			return false
		}
	}
	clock.unit = unit
	return true
}

var totalLabel = regexp.MustCompile(`(?i)^(grand |sub)?(totals?|sum):?$`)

// isTotal tells a row of totals from a call by a tenant named Total.
func isTotal(h *header, record []string) bool {
	for i, c := range h.columns {
		if c.field == FieldTime && strings.ContainsFunc(record[i], unicode.IsDigit) {
			return false
		}
	}
	return totalLabel.MatchString(record[0])
}
