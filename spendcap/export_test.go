package spendcap_test

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/spendcap"
)

// yielding yields records and then failure, if there is one.
func yielding(failure error, records ...spendcap.Record) iter.Seq2[spendcap.Record, error] {
	return func(yield func(spendcap.Record, error) bool) {
		for _, r := range records {
			if !yield(r, nil) {
				return
			}
		}
		if failure != nil {
			yield(spendcap.Record{}, failure)
		}
	}
}

func fixture(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	return data
}

var exports = map[string]func(io.Writer, iter.Seq2[spendcap.Record, error]) error{
	"records_v1.jsonl": spendcap.WriteJSONLines,
	"records_v1.csv":   spendcap.WriteCSV,
}

func TestExportFormatsAreKept(t *testing.T) {
	var records []spendcap.Record
	for line := range bytes.Lines(fixture(t, "records_v1.jsonl")) {
		var r spendcap.Record
		require.NoError(t, json.Unmarshal(line, &r))
		records = append(records, r)
	}
	require.Equal(t, -5*dollar, records[1].Cost)
	for name, write := range exports {
		var out strings.Builder
		require.NoError(t, write(&out, yielding(nil, records...)))
		want := string(fixture(t, name))
		if header, rows, _ := strings.Cut(want, "\n"); strings.HasSuffix(name, ".csv") {
			want = header + ",request_id,priced_as,service_tier,items,user,lifetimes,provider_cost\n" +
				fmt.Sprintf(strings.ReplaceAll(rows, "\n", ",,,,[],,[],%s\n"), "0.019656", "0.00")
		}
		require.Equal(t, want, out.String(), "new columns go at the end")
	}
}

func TestExportReportsEitherSideFailing(t *testing.T) {
	for _, write := range exports {
		require.ErrorIs(t, write(io.Discard, yielding(io.ErrUnexpectedEOF, spendcap.Record{})), io.ErrUnexpectedEOF)
		reader, writer := io.Pipe()
		require.NoError(t, reader.Close())
		require.ErrorIs(t, write(writer, yielding(nil, spendcap.Record{})), io.ErrClosedPipe)
	}
}

func FuzzCSVCellStaysText(f *testing.F) {
	for _, name := range []string{"acme", "=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1", "'quoted", "a,\"b\"\n=c"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		var out bytes.Buffer
		require.NoError(t, spendcap.WriteCSV(&out, yielding(nil, spendcap.Record{Tenant: name})))
		rows, err := csv.NewReader(&out).ReadAll()
		require.NoError(t, err)
		require.Len(t, rows, 2)
		cell := rows[1][4]
		require.NotRegexp(t, `^\s*[=+@-]`, cell)
		require.Equal(t, strings.ReplaceAll(name, "\r\n", "\n"), strings.TrimPrefix(cell, "'"))
	})
}
