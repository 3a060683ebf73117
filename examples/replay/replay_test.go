package main

import (
	"encoding/json"
	"encoding/xml"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/spendcap"
)

const header = "time_s,tenant,input_tokens,output_tokens,priority,model\n"

// rows writes n calls of 1,000 tokens, gap seconds apart.
func rows(n int, from, gap float64, tenant, priority, model string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, "%g,%s,900,100,%s,%s\n", from+gap*float64(i), tenant, priority, model)
	}
	return text.String()
}

// flood is ten minutes of work at 60,000 tokens a minute, and two small tenants behind it.
var flood = header + rows(600, 0, 0, "big", "", "m") + rows(5, 60, 30, "small", "", "m") + rows(20, 60, 10, "chat", "interactive", "m")

func output(t *testing.T, file string, args ...string) string {
	t.Helper()
	var out strings.Builder
	require.NoError(t, run(t.Context(), append(args, "-"), strings.NewReader(file), &out, io.Discard))
	return out.String()
}

func results(t *testing.T, file string, args ...string) (resultJSON, map[string]pairJSON) {
	t.Helper()
	var result resultJSON
	require.NoError(t, json.Unmarshal([]byte(output(t, file, append(args, "-json")...)), &result))
	tenants := map[string]pairJSON{}
	for _, tenant := range result.Tenants {
		tenants[tenant.Name] = tenant
		for _, side := range []tallyJSON{tenant.FIFO, tenant.Scheduler} {
			assert.Equal(t, tenant.Calls, side.Served+side.Expired+side.Refused, "every call ends once")
		}
	}
	return result, tenants
}

func TestSmallTenantsDoNotWaitBehindAFlood(t *testing.T) {
	_, tenants := results(t, flood, "-tpm", "60000")
	assert.Greater(t, *tenants["small"].FIFO.MedianWait, 300.0)
	assert.Less(t, *tenants["small"].Scheduler.LongestWait, 5.0)
	assert.Equal(t, 20, tenants["chat"].FIFO.Refused)
	assert.Nil(t, tenants["chat"].FIFO.MedianWait)
	assert.Equal(t, 20, tenants["chat"].Scheduler.Served)
	assert.Equal(t, 600, tenants["big"].Scheduler.Served)
	assert.Equal(t, 252*spendcap.Cent, tenants["big"].Scheduler.Spend) // 600 × (900 × $3 + 100 × $15) per million
}

func TestWeightsSetSharesAndDeadlinesExpireTheRest(t *testing.T) {
	file := header + rows(1000, 0, 0, "a=1", "", "") + rows(1000, 0, 0, "b", "", "")
	_, tenants := results(t, file, "-tpm", "60000", "-weight", "a=1=3", "-batch-wait", "10m")
	assert.InDelta(t, 0.75, tenants["a=1"].Scheduler.TokenShare, 0.02)
	assert.InDelta(t, 1, tenants["a=1"].FIFO.TokenShare, 0.001)
	assert.Equal(t, 1000, tenants["b"].FIFO.Expired)
}

func TestAReserveOfZeroIsNoReserve(t *testing.T) {
	served := func(reserve string) int {
		result, _ := results(t, header+rows(200, 0, 0, "a", "", ""), "-rpm", "100", "-batch-wait", "30s", "-reserve", reserve)
		return result.All.Scheduler.Served
	}
	assert.InDelta(t, 20, served("0")-served("0.2"), 5)
	assert.Equal(t, served("0"), served("none"))
}

func TestModelsHaveTheirOwnQuotaAndPrice(t *testing.T) {
	file := header + rows(300, 0, 0, "a", "", "cheap") + rows(300, 0, 0, "b", "", "dear")
	args := []string{"-input-tpm", "54000", "-output-tpm", "50000", "-price", "cheap=1,1", "-price", "10,10"}
	apart, tenants := results(t, file, args...)
	assert.Equal(t, 30*spendcap.Cent, tenants["a"].Scheduler.Spend)
	assert.Equal(t, 3*spendcap.Dollar, tenants["b"].Scheduler.Spend)
	shared, _ := results(t, file, append(args, "-shared-quota")...)
	assert.Greater(t, *shared.All.Scheduler.LongestWait, 1.9**apart.All.Scheduler.LongestWait)
}

func TestPriceFileIsUsedAndItsGapsAreNoted(t *testing.T) {
	path := filepath.Join(t.TempDir(), "prices.json")
	require.NoError(t, os.WriteFile(path, []byte(`{"known":{"input_cost_per_token":1e-5,"output_cost_per_token":1e-5}}`), 0o600))
	result, tenants := results(t, header+rows(1, 0, 0, "a", "", "known")+rows(1, 0, 0, "b", "", "new"), "-prices", path)
	assert.Equal(t, spendcap.Cent, tenants["a"].Scheduler.Spend)
	assert.Contains(t, result.Notes, `Models with no price of their own: 1, such as "new".`)
}

func TestDefaultsWorkAndAreExplained(t *testing.T) {
	const file = "time_s,input,output\n0,1000,0\n60,20000,0\n1200,500,0\n"
	result, tenants := results(t, file, "-import", "20", "-max-queued", "2")
	assert.Equal(t, limits{Tokens: 40_000}, result.Limits)
	assert.Equal(t, 3, tenants["(no tenant)"].Scheduler.Served)
	assert.Equal(t, 20, tenants[importer].FIFO.Served)
	assert.Contains(t, strings.Join(result.Notes, "\n"), "set yours with -tpm")
	assert.Contains(t, strings.Join(result.Notes, "\n"), "see -max-queued")
}

func TestTableIsRepeatable(t *testing.T) {
	table := output(t, flood, "-tpm", "60000", "-top", "2")
	assert.Regexp(t, `(?m)^big +600 .* \$2\.52 → \$2\.52$`, table)
	assert.Regexp(t, `(?m)^\(2 others\) +25 `, table)
	assert.Regexp(t, `(?m)^interactive +20 .* 20 → 0 `, table)
	assert.Equal(t, table, output(t, flood, "-tpm", "60000", "-top", "2"))
}

func TestReportIsSelfContainedAndNamesStayText(t *testing.T) {
	const hostile = "</svg><script>alert(1)</script>"
	for name, file := range map[string]string{
		"flood":       flood + rows(100, 0, 1, hostile, "", "m"),
		"one call":    header + "0," + hostile + ",0,0,,\n",
		"all refused": header + "0," + hostile + ",999999,0,,\n",
	} {
		t.Run(name, func(t *testing.T) {
			report, chart := filepath.Join(t.TempDir(), "r.html"), filepath.Join(t.TempDir(), "c.svg")
			output(t, file, "-tpm", "60000", "-report", report, "-chart", chart)
			page, err := os.ReadFile(report)
			require.NoError(t, err)
			assert.Equal(t, 5, strings.Count(string(page), "</svg>"))
			assert.NotRegexp(t, `<script|<link|src=|href=|url\(|NaN|Inf\b|ZgotmplZ`, string(page))

			svg, err := os.ReadFile(chart)
			require.NoError(t, err)
			var drawing struct {
				Texts []string `xml:"g>text"`
			}
			require.NoError(t, xml.Unmarshal(svg, &drawing))
			assert.Contains(t, drawing.Texts, hostile)
		})
	}
}

func TestMistakesAreNamed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "bad.csv")
	require.NoError(t, os.WriteFile(path, []byte(header+"0,a,many,1,,\n"), 0o600))
	for want, args := range map[string][]string{
		"give one file":                        {},
		"no such file":                         {path + ".missing"},
		`bad.csv: line 2: input_tokens "many"`: {path},
		"would overwrite":                      {path, "-report", path},
		"-tpm is -1":                           {"-tpm", "-1", "-"},
		"-reserve is 20":                       {"-reserve", "20", "-"},
		"positive weight":                      {"-weight", "big=NaN", "-"},
		`no tenant "bgi"`:                      {"-weight", "bgi=2", "-"},
		`no model "x"`:                         {"-price", "x=1,2", "-"},
		"want two prices":                      {"-price", "1", "-"},
		"either -tpm":                          {"-tpm", "5", "-input-tpm", "5", "-"},
	} {
		assert.ErrorContains(t, run(t.Context(), args, strings.NewReader(flood), io.Discard, io.Discard), want)
	}
}

func TestManualNamesEveryFlag(t *testing.T) {
	manual, err := os.ReadFile("../../docs/replay.md")
	require.NoError(t, err)
	new(options).flags().VisitAll(func(f *flag.Flag) {
		assert.Regexp(t, "`-"+f.Name+"[` ]", string(manual))
	})
}
