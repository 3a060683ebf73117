package scoreboard_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/internal/lab/sim"
	"github.com/llmsched/llmsched/internal/lab/sim/scoreboard"
)

var traffic = scoreboard.GenerateTraffic()

func score(t *testing.T, s scoreboard.Scenario, policy sim.Policy, d time.Duration) scoreboard.Score {
	t.Helper()
	score, err := scoreboard.Trial{Scenario: s, Policy: policy, Sizes: traffic.Code, Seed: 3, Duration: d}.Run()
	require.NoError(t, err)
	return score
}

func named(t *testing.T, name string) scoreboard.Scenario {
	t.Helper()
	all := slices.Concat(scoreboard.Scenarios(), scoreboard.Variations())
	i := slices.IndexFunc(all, func(s scoreboard.Scenario) bool { return s.Name == name })
	require.GreaterOrEqual(t, i, 0, name)
	return all[i]
}

// What is left in a bucket at the end is the same however long the run, so a
// run of a third of the length may leave three times the share.
func TestShortScoreboard(t *testing.T) {
	for _, s := range scoreboard.Scenarios() {
		t.Run(s.Name, func(t *testing.T) {
			t.Parallel()
			if s.Target.Used > 0.9 {
				s.Target.Used -= 0.04
			}
			got := score(t, s, sim.Scheduler, 10*time.Minute)
			assert.True(t, got.Meets(s.Target), "got %+v, want %+v", got, s.Target)
		})
	}
}

func TestOtherLimitsLatenciesAndDialects(t *testing.T) {
	for name, used := range map[string]float64{
		"30 requests a minute": 0.9, "60,000 tokens a minute": 0.9, "50 ms calls": 0.9, "60 s calls": 0.85,
		"20 s calls, 4 replicas": 0.9, "limit falls to a fifth": 0.9, "output limit refunded": 0.9,
		"Azure bucket": 0.9, "ten-second bucket": 0.9, "per-second bucket with no reset": 0.85, "Retry-After only": 0.9,
		"20-second window": 0.8, "20 s calls, fixed window": 0.8, "fixed window, 4 replicas": 0.8, "one-second window": 0.6,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			got := score(t, named(t, name), sim.Scheduler, 6*time.Minute)
			assert.True(t, got.Meets(scoreboard.Target{Used: used, RateLimited: 0.01, Refused: 0.03}), "got %+v", got)
		})
	}
}

// The baselines show that the scenarios can be failed, each in its own way.
func TestBaselinesUseTheQuotaButMissTheTarget(t *testing.T) {
	s := named(t, "bucket, alone")
	backoff, fifo := score(t, s, sim.Backoff, 3*time.Minute), score(t, s, sim.FIFO, 3*time.Minute)
	assert.Greater(t, min(backoff.Used, fifo.Used), 0.98)
	assert.Greater(t, backoff.RateLimited, 0.5)
	assert.Less(t, fifo.RateLimited, 0.01)
	assert.Greater(t, fifo.Refused, 0.5)
	assert.False(t, score(t, s, sim.LastHeader, 3*time.Minute).Meets(s.Target))
}

func TestSmallTenantsDoNotWaitForAnImport(t *testing.T) {
	ours, err := scoreboard.WaitBehindImport(traffic, sim.Scheduler, 1)
	require.NoError(t, err)
	fifo, err := scoreboard.WaitBehindImport(traffic, sim.FIFO, 1)
	require.NoError(t, err)
	assert.Greater(t, fifo, max(scoreboard.MinSpeedup*ours, 10*time.Minute))
}

func TestBackloggedTenantsShareByWeight(t *testing.T) {
	spread, err := scoreboard.ShareSpread(traffic.Code, sim.Scheduler, 1, 15*time.Minute)
	require.NoError(t, err)
	assert.LessOrEqual(t, spread, scoreboard.MaxSpread)
}

func TestBoardCountsMisses(t *testing.T) {
	s := named(t, "bucket, alone")
	var out strings.Builder
	board := scoreboard.Board{Traffic: traffic, Policies: []sim.Policy{sim.Scheduler, sim.FIFO}, Seeds: 1, Duration: 10 * time.Second}
	missed, err := board.PrintPacing(&out, []scoreboard.Scenario{s})
	require.NoError(t, err)
	assert.Equal(t, 1, missed, "the reserve is a large part of ten seconds' quota")
	assert.Regexp(t, `bucket, alone +llmsched .* MISSED\n +FIFO`, out.String())
}

func TestMissingTraceIsNamed(t *testing.T) {
	_, err := scoreboard.ReadTraffic(t.TempDir())
	assert.ErrorContains(t, err, "AzureLLMInferenceTrace_code.csv")
}
