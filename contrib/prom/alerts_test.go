package prom_test

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/internal/lab/testserver"
)

func TestAlertRulesPassPromtool(t *testing.T) {
	promtool, err := exec.LookPath("promtool")
	if err != nil {
		testserver.Require(t, fmt.Errorf("promtool: %w", testserver.ErrMissing))
	}
	for _, args := range [][]string{{"check", "rules", "alerts.yml"}, {"test", "rules", "testdata/alerts_test.yml"}} {
		out, err := exec.CommandContext(t.Context(), promtool, args...).CombinedOutput()
		assert.NoError(t, err, string(out))
	}
}

func TestEachAlertIsTestedAndExplainedAndUsesRealMetrics(t *testing.T) {
	read := func(path string) string {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		return string(data)
	}
	rules, manual, metrics := read("alerts.yml"), read("../../docs/operations.md"), read("testdata/metrics.txt")
	alerts := regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(rules, -1)
	require.NotEmpty(t, alerts)
	assert.Equal(t, len(alerts), strings.Count(rules, " action: "))
	for _, alert := range alerts {
		name := alert[1]
		assert.Contains(t, manual, "\n### "+name+"\n")
		assert.Contains(t, rules, "operations.md#"+strings.ToLower(name)+"\n")
		assert.Contains(t, read("testdata/alerts_test.yml"), `alertname="`+name+`"`)
	}
	for _, name := range regexp.MustCompile(`llmsched_\w+`).FindAllString(rules+manual, -1) {
		assert.Contains(t, metrics, strings.TrimSuffix(name, "_bucket")+"{")
	}
}
