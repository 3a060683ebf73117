package trace

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// maxDepth is how deep a field may be nested, as in response.usage.input_tokens.
const maxDepth = 3

// jsonTable turns objects into rows, with a column for each key that is met.
type jsonTable struct {
	*reader
	byPath  map[string]*column // nil for a key that is no field's
	columns []*column
}

// jsonStart allows for comments, so that they are reported as bad JSON and
// not as a missing CSV header.
var jsonStart = regexp.MustCompile("^(\\s*(//|#|```).*\n)*\\s*\\[?\\s*\\{")

// readJSON reads objects that follow each other or stand in one array.
func (r *reader) readJSON(text string) error {
	t := jsonTable{reader: r, byPath: map[string]*column{}}
	r.commaIsSeparator = true
	objects := json.NewDecoder(strings.NewReader(text))
	array := strings.HasPrefix(strings.TrimSpace(text), "[")
	if array {
		if _, err := objects.Token(); err != nil {
			return err
		}
	}
	line, counted := 1, 0
	nextLine := func() int {
		start := len(text) - len(strings.TrimLeft(text[objects.InputOffset():], ", \t\n"))
		line += strings.Count(text[counted:start], "\n")
		counted = start
		return line
	}
	var raw json.RawMessage
	for objects.More() {
		line := nextLine()
		if err := objects.Decode(&raw); err != nil {
			return &Error{line, fmt.Errorf("not valid JSON: %w", err)}
		}
		if raw[0] != '{' {
			return &Error{line, errors.New("not a JSON object")}
		}
		r.lines = append(r.lines, line)
		t.addObject(gjson.ParseBytes(raw), "", 1)
	}
	if rest := strings.TrimSpace(text[objects.InputOffset():]); array && rest != "]" || !array && rest != "" {
		return &Error{nextLine(), errors.New("not valid JSON: the brackets do not match, or text follows them")}
	}
	return r.use(joinAlternatives(t.columns), r.lines[0])
}

// joinAlternatives makes one column of two names for a count that no row has
// both of, as in a log of two providers' replies.
func joinAlternatives(columns []*column) (joined []*column) {
	for _, c := range columns {
		i := slices.IndexFunc(joined, c.alternatesWith)
		if i < 0 {
			joined = append(joined, c)
			continue
		}
		cells := make([]string, max(len(c.cells), len(joined[i].cells)))
		for row := range cells {
			cells[row] = c.cell(row) + joined[i].cell(row)
		}
		joined[i].name, joined[i].cells = joined[i].name+" or "+c.name, cells
	}
	return joined
}

func (c *column) alternatesWith(other *column) bool {
	if c.field != other.field || c.rank != other.rank || c.field != FieldInput && c.field != FieldOutput {
		return false
	}
	for row, cell := range c.cells {
		if cell != "" && other.cell(row) != "" {
			return false
		}
	}
	return true
}

func (t *jsonTable) addObject(object gjson.Result, prefix string, depth int) {
	object.ForEach(func(key, value gjson.Result) bool {
		path := prefix + key.Str
		if value.IsObject() {
			if depth < maxDepth {
				t.addObject(value, path+".", depth+1)
			}
		} else if c := t.column(path); c != nil {
			row := len(t.lines) - 1
			c.cells = append(c.cells, make([]string, row+1-len(c.cells))...)
			c.cells[row] = cellText(value)
		}
		return true
	})
}

func (t *jsonTable) column(path string) *column {
	c, seen := t.byPath[path]
	if !seen {
		path = strings.Clone(path)
		if c = recognize(path, t.Columns); c != nil {
			t.columns = append(t.columns, c)
		}
		t.byPath[path] = c
	}
	return c
}

// cellText copies, so that a prompt beside the value is not kept in memory.
func cellText(value gjson.Result) string {
	if value.Type == gjson.String || value.Type == gjson.Null {
		return strings.Clone(strings.TrimSpace(value.Str))
	}
	return strings.Clone(value.Raw)
}
