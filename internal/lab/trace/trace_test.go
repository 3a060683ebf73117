package trace_test

import (
	"bytes"
	"compress/gzip"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/llmsched/llmsched/internal/lab/trace"
)

const head = "time_s,tenant,input_tokens,output_tokens\n"

const plain = head + "0,zoë,4808,10\n1.5,bo,12,0\n"

var twoCalls = []trace.Call{
	{Tenant: "zoë", Input: 4808, Output: 10},
	{At: 1500 * time.Millisecond, Tenant: "bo", Input: 12},
}

func read(t *testing.T, text string, args ...string) (trace.Trace, error) {
	t.Helper()
	var options trace.Options
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	options.AddFlags(flags)
	require.NoError(t, flags.Parse(args))
	return trace.Read(strings.NewReader(text), options)
}

func exports(t testing.TB) map[string]string {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	require.NoError(t, err)
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, err = io.WriteString(w, plain)
	require.NoError(t, err)
	require.NoError(t, w.Close())

	return map[string]string{
		"plain":             plain,
		"byte-order mark":   "\ufeff" + plain,
		"UTF-16":            utf16,
		"Windows-1252":      strings.Replace(plain, "ë", "\xeb", 1),
		"gzip":              zipped.String(),
		"CRLF":              strings.ReplaceAll(plain, "\n", "\r\n"),
		"CR":                strings.ReplaceAll(plain, "\n", "\r"),
		"tabs":              "time_s\tnote\ttenant\tinput\toutput\n0\t\tzoë\t4,808\t10\n1.5\t\tbo\t12\t0",
		"German":            "sep=;\nTime (s);Tenant;Input Tokens;Output Tokens\n0,0;zoë;4.808;10\n1,5;bo;12,0;0\n;;;\n",
		"French":            "time_s;tenant;input;output\n0;zoë;4\u00a0808;10\n1,5;bo;12;0\n",
		"titles and totals": "Usage \"May\n# Tenant: all\n\n" + head + "s,,tokens,tokens\n0,zoë,4808,10\n\n# note\n1.5,bo,12,0\nTotal,,4820,10\n",
		"unsorted":          head + "101.5,bo,12,0\n100,zoë,4808,10\n",
		"joined files":      head + "0,zoë,4808,10\n\ufeff" + head + "1.5,bo,12,0\n",
		"quotes and spaces": "time_s, tenant, input, output,\n\"0 s\", \"zoë\", \"4,808\", 1e1,\n1500ms, bo , 12.0, 0,\n",
		"milliseconds":      "completionTokens|promptTokens|customer|timeMs\n10|4808|zoë|0\n0|12|bo|1500\n",
		"unit in a row":     "time,tenant,input,output\n(ms),,,\n0,zoë,4808,10\n1500,bo,12,0\n",
		"date apart":        "date,time,tenant,input,output\n2024-01-31,23:59:59,zoë,4808,10\n2024-02-01,00:00:00.5,bo,12,0\n",
		"JSON Lines": `{"time_s":0,"tenant":"zo\u00eb","usage":{"prompt_tokens":4808,"completion_tokens":"10"}}` + "\n\n" +
			`{"usage":{"prompt_tokens":12,"completion_tokens":0},"model":null,"tenant":"bo","time_s":1.5}`,
		"JSON array": "[\n" + `{"time_s":0,"tenant":"zoë","input":4808,"output":10},` + "\n" +
			`{"time_s":1.5,"tenant":"bo","input":12,"output":0}` + "\n]\n",
	}
}

func TestExportsReadAlike(t *testing.T) {
	for name, text := range exports(t) {
		t.Run(name, func(t *testing.T) {
			got, err := read(t, text)
			require.NoError(t, err)
			assert.Equal(t, twoCalls, got.Calls)
		})
	}
}

func TestTimeSpellings(t *testing.T) {
	want := time.Date(2023, 11, 16, 18, 17, 3, 500_000_000, time.UTC)
	for _, spelling := range []string{
		"2023-11-16 18:17:03.5000000", "2023-11-16T18:17:03.5Z", "2023-11-16t23:47:03.5+05:30", "2023-11-16 19:17:03.5+01",
		"2023-11-16T13:17:03.5-0500", "2023-11-16 18:17:03.5 UTC", "2023-11-16 19:17:03.5 +0100 CET", "2023/11/16 18:17:03,5",
		"16/11/2023 18:17:03.5", "11/16/2023 6:17:03.5 pm", "16.11.23 18:17:03.5", "16 Nov 2023 18:17:03.5",
		"Nov 16, 2023, 6:17:03.5\u202fPM", "1700158623.5", "1700158623500", "1700158623500000", "1700158623500000000",
	} {
		got, err := read(t, "timestamp;input;output\n"+spelling+";1;1")
		if assert.NoError(t, err, spelling) {
			assert.Equal(t, want, got.Start, spelling)
		}
	}
}

func TestALaterRowSettlesTheDateOrder(t *testing.T) {
	got, err := read(t, "time,input,output\n12/01/2024 10:00,1,1\n13/01/2024 10:00,1,1")
	require.NoError(t, err)
	assert.Equal(t, 24*time.Hour, got.Duration())
}

func TestAmbiguityStopsTheReadUntilAFlagSettlesIt(t *testing.T) {
	for _, c := range []struct {
		text, flag, value string
		want              time.Duration
	}{
		{"time,input,output\n01/02/2024 10:00,1,1\n01/03/2024 10:00,1,1", "-date-order", "mdy", 24 * time.Hour},
		{"time,input,output\n01/02/2024 10:00,1,1\n01/03/2024 10:00,1,1", "-date-order", "dmy", 29 * 24 * time.Hour},
		{"time,input,output\n45246.25,1,1\n45246.5,1,1", "-time-unit", "d", 6 * time.Hour},
		{"time_s;input;output\n1;1;1\n1,500;1;1", "-decimal", "comma", 500 * time.Millisecond},
		{"time_s;input;output\n1;1;1\n1,500;1;1", "-decimal", "point", 1499 * time.Second},
		{"start_s,arrival_s,input,output\n0,0,1,1\n1,2,1,1", "-column", "time=arrival_s", 2 * time.Second},
	} {
		_, err := read(t, c.text, "-skip-bad-rows")
		require.ErrorContains(t, err, c.flag)
		got, err := read(t, c.text, c.flag, c.value)
		require.NoError(t, err)
		assert.Equal(t, c.want, got.Duration(), c.text)
	}
}

func TestBadRowsGiveLineAndCause(t *testing.T) {
	const object = `{"time_s":0,"input":1,"output":1}`
	for text, want := range map[string]string{
		"":             "the file is empty",
		head:           "no calls",
		"PK\x03\x04":   "export it as CSV",
		"\x1f\x8bjunk": "unpacking gzip",
		plain + "2," + strings.Repeat("x", 513) + ",1,1": "is longer than 512 bytes",
		"time_d,input,output\n0,1,1\n100000,1,1":         `line 3: time_d "100000" is too large`,
		"1,2,3\n":                                        "line 1: there is no header",
		"title\ntime,tenant,input\n0,a,1":                "line 2: there is no column for the output tokens",
		plain + "2,a,n/a,1":                              `line 4: input_tokens "n/a" is not a number`,
		plain + "2,a,NaN,1":                              `line 4: input_tokens "NaN" is not a number`,
		plain + "2,a,1,":                                 `line 4: output_tokens "" is empty`,
		plain + "2,a,-5,1":                               `line 4: input_tokens "-5" is negative`,
		plain + "2,a,1.234,1":                            `line 4: input_tokens "1.234" is not a whole number`,
		plain + "2,a,1e12,1":                             "line 4: input_tokens \"1e12\" is more than a billion",
		plain + "2,a,1,234,1":                            "line 4: 5 cells, but line 1 names 4",
		plain + "2,a,1":                                  "line 4: only 3 of the 4 cells",
		"// log\n" + object:                              "line 1: not valid JSON",
		plain + "2,\"a,1,1\n3,b,1,1":                     "line 4: extraneous or missing \"",
		plain + "2,a\x00,1,1":                            "line 4: a zero byte",
		plain + "2,\"a\nb\",1,1\nsoon,a,1,1":             `line 6: time_s "soon" is neither`,
		plain + "1700158623,a,1,1":                       "line 4: time_s \"1700158623\" is a Unix time",
		plain + "1700158623000,a,1,1":                    "line 4: time_s \"1700158623000\" is too large",
		head + "2024-01-31,a,1,1":                        "line 2: time_s \"2024-01-31\" is neither",
		head + "2024-02-30 10:00,a,1,1":                  "line 2: time_s \"2024-02-30 10:00\" is not a valid date",
		head + "2024-01-31 10:00 CST,a,1,1":              "is not a valid date",
		head + "0001-01-01T00:00:00Z,a,1,1":              "is not between the years",
		"time,input,output,priority\n0,1,1,2":            `line 2: priority "2" is neither interactive nor batch`,
		object + "\n\n" + `{"time_s":1,`:                 "line 3: not valid JSON",
		object + "\n" + `{"time_s":1,"output":1}`:        `line 2: input "" is empty`,
		object + "\n7":                                   "line 2: not a JSON object",
		object + "\n}\n" + object:                        "line 2: not valid JSON",
		"[" + object + "]\n[" + object + "]":             "line 1: not valid JSON",
		"[\n" + object + ",\n" + object + ",\n":          "not valid JSON",
	} {
		_, err := read(t, text)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestWhatWasSkippedOrAssumedIsNoted(t *testing.T) {
	got, err := read(t, "user,tenant,time,input,output,model,priority\n"+
		"u,Total,0,1,2,m,Batch\nu,a,1,?,2,m,\nu,a\nu,,2,3,4,n,interactive\n", "-skip-bad-rows")
	require.NoError(t, err)
	assert.Equal(t, []trace.Call{
		{Tenant: "Total", Model: "m", Input: 1, Output: 2, Priority: trace.Batch},
		{At: 2 * time.Second, Model: "n", Input: 3, Output: 4, Priority: trace.Interactive},
	}, got.Calls)
	assert.Equal(t, []string{
		`The tenant was read from "tenant", not from "user"; -column changes that.`,
		`Column "time" names no unit and was read as seconds; -time-unit changes that.`,
		`Bad rows left out: 2. The first is line 3: input "?" is not a number.`,
		"Rows with no tenant: 1. They count as one tenant.",
	}, got.Notes)
}

func TestTenantsThatLookAlikeStayApartButAreNoted(t *testing.T) {
	for _, twin := range []string{"ZOË", "zoe\u0308", "zoë.", "ｚｏë"} {
		got, err := read(t, plain+"2,"+twin+",1,1")
		require.NoError(t, err)
		assert.Equal(t, twin, got.Calls[2].Tenant)
		assert.Equal(t, []string{fmt.Sprintf(`Names that look alike, such as "zo\u00eb" and %+q, count as different tenants.`, twin)}, got.Notes)
	}
}

func TestReadFileNamesTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "calls.csv")
	require.NoError(t, os.WriteFile(path, []byte(plain+"x"), 0o600))
	_, err := trace.ReadFile(path, trace.Options{})
	var bad *trace.Error
	require.ErrorAs(t, err, &bad)
	assert.Equal(t, 4, bad.Line)
	assert.ErrorContains(t, err, path)
}

func FuzzRead(f *testing.F) {
	for _, text := range exports(f) {
		f.Add(text, false)
	}
	f.Fuzz(func(t *testing.T, text string, skip bool) {
		got, err := trace.Read(strings.NewReader(text), trace.Options{SkipBad: skip})
		if err != nil {
			return
		}
		require.Zero(t, got.Calls[0].At)
		require.True(t, slices.IsSortedFunc(got.Calls, func(a, b trace.Call) int { return int(a.At - b.At) }))
		for _, c := range got.Calls {
			require.GreaterOrEqual(t, min(c.Input, c.Output, int64(c.At)), int64(0))
		}
	})
}

func BenchmarkRead(b *testing.B) {
	for name, format := range map[string][2]string{
		"CSV":  {"time,tenant,input,output\n", "%s,t%d,%d,200\n"},
		"JSON": {"", `{"time":%q,"tenant":"t%d","input":%d,"output":200}` + "\n"},
	} {
		file := bytes.NewBufferString(format[0])
		for i := range 100_000 {
			fmt.Fprintf(file, format[1], time.Unix(1.7e9+int64(i), 0).UTC().Format(time.RFC3339), i%100, i%5000)
		}
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(file.Len()))
			for b.Loop() {
				_, err := trace.Read(bytes.NewReader(file.Bytes()), trace.Options{})
				require.NoError(b, err)
			}
		})
	}
}

func TestJSONRowsMayNameTheirCountsDifferently(t *testing.T) {
	const first = `{"time_s":0,"tenant":"zoë","usage":{"prompt_tokens":4808,"completion_tokens":10}}` + "\n"
	got, err := read(t, first+`{"time_s":1.5,"tenant":"bo","usage":{"input_tokens":12,"output_tokens":0}}`)
	require.NoError(t, err)
	assert.Equal(t, twoCalls, got.Calls)

	_, err = read(t, first+`{"time_s":1.5,"usage":{"input_tokens":12,"prompt_tokens":13,"output_tokens":0}}`)
	assert.ErrorContains(t, err, `both "usage.prompt_tokens" and "usage.input_tokens" could be the input`)
}
