package sim_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/llmsched/llmsched/internal/lab/sim"
	"github.com/llmsched/llmsched/internal/lab/sim/provider"
	"github.com/llmsched/llmsched/spendcap"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var policies = []sim.Policy{sim.Scheduler, sim.Backoff, sim.FIFO, sim.LastHeader}

func limit(tokens int64) provider.Config {
	return provider.Config{Limits: []provider.Limit{{Unit: provider.Tokens, Max: tokens}}}
}

// traffic offers 600,000 tokens a minute; one call in five is interactive.
func traffic(n int) []sim.Call {
	calls := make([]sim.Call, n)
	for i := range calls {
		calls[i] = sim.Call{
			At: time.Duration(i) * 100 * time.Millisecond, Tenant: fmt.Sprint("t", i%97), Model: "m",
			Batch: i%5 != 0, Input: 900, Output: 100,
		}
	}
	return calls
}

func replay(tb testing.TB, cfg sim.Config, calls []sim.Call) (results []sim.Result) {
	tb.Helper()
	cfg.OnResult = func(r sim.Result) { results = append(results, r) }
	require.NoError(tb, sim.Replay(tb.Context(), cfg, calls))
	return results
}

func TestEveryCallEndsOnceAndRunsRepeat(t *testing.T) {
	calls := traffic(1500)
	for _, policy := range policies {
		cfg := sim.Config{Policy: policy, Provider: limit(200_000), BatchWait: time.Minute, FallbackPrice: spendcap.Price{Output: spendcap.Dollar}}
		results := replay(t, cfg, calls)
		assert.Equal(t, results, replay(t, cfg, calls), policy)

		ended, served, cost := map[int]bool{}, 0, spendcap.Money(0)
		var last time.Duration
		for _, r := range results {
			ended[r.Index] = true
			assert.Equal(t, calls[r.Index].At, r.At)
			assert.LessOrEqual(t, r.Wait, time.Minute)
			cost += r.Cost
			if r.Outcome == sim.Served {
				served, last = served+1, max(last, r.End)
			}
		}
		assert.Len(t, results, len(calls), policy)
		assert.Len(t, ended, len(calls), policy)
		assert.Greater(t, served, 500, policy)
		assert.LessOrEqual(t, float64(served), 200*(1+last.Minutes()), "%v passed the provider's limit", policy)
		assert.Equal(t, spendcap.Money(served)*spendcap.Dollar/10_000, cost, policy)
	}
}

func TestCallAboveTheLimitIsTooLarge(t *testing.T) {
	for _, policy := range policies {
		results := replay(t, sim.Config{Policy: policy, Provider: limit(500)}, traffic(1))
		assert.Equal(t, sim.TooLarge, results[0].Outcome, policy)
	}
}

func TestModelsShareAQuotaOnlyWhenAsked(t *testing.T) {
	calls := []sim.Call{{Tenant: "t", Model: "a", Input: 1000}, {Tenant: "t", Model: "b", Input: 1000}}
	for shared, want := range map[bool]int{false: 2, true: 1} {
		for _, policy := range policies {
			served := 0
			for _, r := range replay(t, sim.Config{Policy: policy, Provider: limit(1000), SharedQuota: shared}, calls) {
				if r.Outcome == sim.Served {
					served++
				}
			}
			assert.Equal(t, want, served, policy)
		}
	}
}

func TestReplayReportsProgressAndCanBeStopped(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	done := 0
	err := sim.Replay(ctx, sim.Config{Policy: sim.FIFO, OnProgress: func(n, _ int) { done = n; stop() }}, traffic(50_000))
	assert.ErrorIs(t, err, context.Canceled)
	assert.Positive(t, done)
	assert.Less(t, done, 50_000)
}

func TestBadInputIsAnError(t *testing.T) {
	assert.ErrorContains(t, sim.Replay(t.Context(), sim.Config{Provider: limit(0)}, nil), "Limits[0]")
	assert.ErrorContains(t, sim.Replay(t.Context(), sim.Config{Reserve: 2}, nil), "Reserve")
	assert.ErrorContains(t, sim.Replay(t.Context(), sim.Config{}, []sim.Call{{}}), "Tenant")
}

// BenchmarkReplay gives the time for each call of a replay with a backlog.
func BenchmarkReplay(b *testing.B) {
	for _, policy := range []sim.Policy{sim.Scheduler, sim.FIFO} {
		b.Run(policy.String(), func(b *testing.B) {
			calls := traffic(b.N)
			b.ResetTimer()
			require.NoError(b, sim.Replay(b.Context(), sim.Config{Policy: policy, Provider: limit(500_000)}, calls))
		})
	}
}
