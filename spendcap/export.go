package spendcap

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"strconv"
	"strings"
	"unicode"
)

// exportVersion is in every exported row. Within a version, fields and columns
// are only ever added, at the end.
const exportVersion = 1

// WriteJSONLines writes one JSON object a line: "v", the format's version, and
// the fields of Record. After an error, what was written is incomplete.
func WriteJSONLines(w io.Writer, records iter.Seq2[Record, error]) error {
	type line struct {
		Version int `json:"v"`
		*Record
	}
	buffered := bufio.NewWriter(w)
	encoder := json.NewEncoder(buffered)
	return export(records, func(r *Record) error { return encoder.Encode(line{exportVersion, r}) }, buffered.Flush)
}

// WriteCSV writes a header and one row a record. Text that a spreadsheet would
// take for a formula, or that starts with an apostrophe, gets an apostrophe in
// front. After an error, what was written is incomplete.
func WriteCSV(w io.Writer, records iter.Seq2[Record, error]) error {
	writer := csv.NewWriter(w)
	cells := make([]string, len(csvColumns))
	for i, column := range csvColumns {
		cells[i] = column.name
	}
	_ = writer.Write(cells) // the writer keeps its error for the flush
	return export(records, func(r *Record) error {
		for i, column := range csvColumns {
			cells[i] = column.cell(r)
		}
		return writer.Write(cells)
	}, func() error {
		writer.Flush()
		return writer.Error()
	})
}

func export(records iter.Seq2[Record, error], write func(*Record) error, flush func() error) error {
	for r, err := range records {
		if err == nil {
			err = write(&r)
		}
		if err != nil {
			return fmt.Errorf("spendcap: export: %w", err)
		}
	}
	if err := flush(); err != nil {
		return fmt.Errorf("spendcap: export: %w", err)
	}
	return nil
}

var csvColumns = []struct {
	name string
	cell func(*Record) string
}{
	{"v", func(*Record) string { return strconv.Itoa(exportVersion) }},
	{"id", func(r *Record) string { return textCell(r.ID) }},
	{"time", func(r *Record) string { return r.Time.UTC().Format("2006-01-02T15:04:05.000000Z") }},
	{"date", func(r *Record) string { return r.Date.String() }},
	{"tenant", func(r *Record) string { return textCell(r.Tenant) }},
	{"model", func(r *Record) string { return textCell(r.Model) }},
	{"route", func(r *Record) string { return textCell(r.Route) }},
	{"batch", func(r *Record) string { return strconv.FormatBool(r.Batch) }},
	{"input_tokens", func(r *Record) string { return intCell(r.Usage.Input) }},
	{"cache_read_tokens", func(r *Record) string { return intCell(r.Usage.CacheRead) }},
	{"cache_write_tokens", func(r *Record) string { return intCell(r.Usage.CacheWrite) }},
	{"output_tokens", func(r *Record) string { return intCell(r.Usage.Output) }},
	{"input_rate", func(r *Record) string { return r.Rates.Input.String() }},
	{"cache_read_rate", func(r *Record) string { return r.Rates.CacheRead.String() }},
	{"cache_write_rate", func(r *Record) string { return r.Rates.CacheWrite.String() }},
	{"output_rate", func(r *Record) string { return r.Rates.Output.String() }},
	{"cost", func(r *Record) string { return r.Cost.String() }},
	{"estimated", func(r *Record) string { return strconv.FormatBool(r.Estimated) }},
	{"unpriced", func(r *Record) string { return strconv.FormatBool(r.Unpriced) }},
	{"provisional", func(r *Record) string { return strconv.FormatBool(r.Provisional) }},
	{"wait_ns", func(r *Record) string { return intCell(r.Wait) }},
	{"duration_ns", func(r *Record) string { return intCell(r.Duration) }},
	{"outcome", func(r *Record) string { return textCell(string(r.Outcome)) }},
	{"shared", func(r *Record) string { return cmp.Or(jsonCell(r.Shared), "[]") }},
	{"tags", func(r *Record) string { return cmp.Or(jsonCell(r.Tags), "{}") }},
	{"note", func(r *Record) string { return textCell(r.Note) }},
	{"request_id", func(r *Record) string { return textCell(r.RequestID) }},
	{"priced_as", func(r *Record) string { return textCell(r.PricedAs) }},
	{"service_tier", func(r *Record) string { return textCell(string(r.ServiceTier)) }},
	{"items", func(r *Record) string { return cmp.Or(jsonCell(r.Items), "[]") }},
	{"user", func(r *Record) string { return textCell(r.User) }},
	{"lifetimes", func(r *Record) string { return cmp.Or(jsonCell(r.Lifetimes), "[]") }},
	{"provider_cost", func(r *Record) string { return r.providerCost().String() }},
}

func intCell[T ~int64](n T) string { return strconv.FormatInt(int64(n), 10) }

func jsonCell[T []string | map[string]string | []Item | []LifetimeAccount](value T) string {
	if len(value) == 0 {
		return ""
	}
	text, _ := json.Marshal(value) // these types always encode
	return string(text)
}

// textCell looks past leading space, which some spreadsheets trim before they
// look for a formula, and knows the full-width signs.
func textCell(text string) string {
	visible := strings.TrimLeftFunc(text, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) })
	if strings.IndexAny(visible, "=+-@'＝＋－＠") == 0 {
		return "'" + text
	}
	return text
}
