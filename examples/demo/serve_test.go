//go:build !noserve

package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/internal/lab/testserver"
)

const prometheusConfig = `
global: {scrape_interval: 2s}
rule_files: [%q]
scrape_configs:
  - job_name: demo
    static_configs: [{targets: [%q]}]
`

// startPrometheus returns the address of a server that scrapes target and has our alert rules.
func startPrometheus(t *testing.T, target string) string {
	binary, err := exec.LookPath("prometheus")
	if err != nil {
		testserver.Require(t, fmt.Errorf("prometheus: %w", testserver.ErrMissing))
	}
	rules, err := filepath.Abs("../../contrib/prom/alerts.yml")
	require.NoError(t, err)
	dir := t.TempDir()
	config := filepath.Join(dir, "prometheus.yml")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, prometheusConfig, rules, strings.TrimPrefix(target, "http://")), 0o600))
	port, err := testserver.FreePort()
	require.NoError(t, err)
	address := fmt.Sprint("127.0.0.1:", port)

	cmd := exec.Command(binary, "--config.file="+config, "--storage.tsdb.path="+filepath.Join(dir, "data"),
		"--web.listen-address="+address, "--log.level=error")
	cmd.Stderr = t.Output()
	process, err := testserver.StartProcess(cmd)
	require.NoError(t, err)
	t.Cleanup(func() { process.Stop(os.Kill) })
	require.NoError(t, process.WaitReady(func() bool { return strings.Contains(fetch("http://"+address+"/-/ready"), "Ready") }))
	return "http://" + address
}

// fetch returns the body of a 200, and otherwise nothing.
func fetch(address string) string {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: time.Minute}
	reply, err := client.Get(address)
	if err != nil {
		return ""
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil || reply.StatusCode != http.StatusOK {
		return ""
	}
	return string(body)
}

func expressionOf(t *testing.T, prometheus, alert string) string {
	var reply struct {
		Data struct {
			Groups []struct {
				Rules []struct{ Name, Query string }
			}
		}
	}
	require.NoError(t, json.Unmarshal([]byte(fetch(prometheus+"/api/v1/rules")), &reply))
	for _, group := range reply.Data.Groups {
		for _, rule := range group.Rules {
			if rule.Name == alert {
				return rule.Query
			}
		}
	}
	require.FailNow(t, "Prometheus has no rule "+alert)
	return ""
}

func TestPrometheusSeesTheDemoStarveBatchWork(t *testing.T) {
	sv, err := startService(t.Context(), builtIn(), "127.0.0.1:0")
	require.NoError(t, err)
	defer sv.stop()
	prometheus := startPrometheus(t, sv.url)
	starved := expressionOf(t, prometheus, "LLMSchedBatchStarved")
	query := func(expression string) string {
		return fetch(prometheus + "/api/v1/query?query=" + url.QueryEscape(expression))
	}
	await := func(expression string) {
		holds := func() bool { return strings.Contains(query(expression), `"route":"demo-model"`) }
		require.Eventually(t, holds, 3*time.Minute, 500*time.Millisecond, expression)
	}

	await(`rate(llmsched_route_calls_started_total{priority="batch"}[1m]) > 0`)
	assert.Contains(t, query(starved), `"result":[]`)

	sv.starve()
	await(starved)
	assert.Contains(t, query(`topk(1, rate(llmsched_tenant_tokens_total{priority="interactive"}[5m]))`), `"tenant":"flood"`)
	assert.Contains(t, fetch(sv.url), "batch stalled for")
	assert.Regexp(t, `"name":"importer".*"waiting_for":"(provider_quota|route_paused)"`, fetch(sv.url+"?format=json&tenant=importer"))
	fake := sv.provider.fake.Load()
	t.Logf("the provider served %d calls and answered 429 to %d", fake.Count(http.StatusOK), fake.Count(http.StatusTooManyRequests))
}

func TestBadAddressNamesTheFlag(t *testing.T) {
	assert.ErrorContains(t, serve(t.Context(), builtIn(), "8080", false, io.Discard), "-serve")
}
