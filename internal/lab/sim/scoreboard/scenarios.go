package scoreboard

import (
	"time"

	"github.com/llmsched/llmsched/internal/lab/sim/provider"
)

// Target is what the scheduler has to reach. A zero field asks nothing.
type Target struct {
	Used, RateLimited, Refused float64
	P99, Stall                 time.Duration
}

// Scenario is a provider and the work that is offered to it.
type Scenario struct {
	Name     string
	Target   Target
	Provider provider.Config
	// InCalls says that each limit's Max counts calls of the mean size, so that
	// the same limit is the tightest whatever the sizes.
	InCalls bool

	Replicas int
	Workers  int     // of the batch backlog, over all replicas; 0: 256
	Unseen   float64 // the share of the quota that another program uses
	Resize   float64 // multiplies the limits a third of the way through

	Prompts   int64   // multiplies every input
	Estimate  float64 // the caller's estimate of input, as a share of the truth
	MaxOutput int64   // 0: the next power of two above the real output, at least 64

	Latency, PerToken time.Duration
}

var (
	strict    = Target{Used: 0.98, RateLimited: 0.001, Refused: 0.005, P99: 100 * time.Millisecond}
	loose     = Target{Used: 0.98, RateLimited: 0.005, Refused: 0.02}
	windowed  = Target{Used: 0.85, RateLimited: 0.005, Refused: 0.02}
	blind     = Target{Used: 0.93, RateLimited: 0.01, Refused: 0.03}
	keepsOn   = Target{Stall: 2 * time.Minute}
	perMinute = provider.Limit{Unit: provider.Tokens, Max: 1_000_000}
)

func (t Target) using(used float64) Target {
	t.Used = used
	return t
}

func speaking(dialect provider.Dialect, limits ...provider.Limit) provider.Config {
	return provider.Config{Dialect: dialect, Limits: limits}
}

func requests(n int64) provider.Limit { return provider.Limit{Unit: provider.Requests, Max: n} }
func tokens(n int64) provider.Limit   { return provider.Limit{Unit: provider.Tokens, Max: n} }

func per(window time.Duration, limit provider.Limit) provider.Limit {
	limit.Window = window
	return limit
}

func refilled(refill provider.Refill, limit provider.Limit) provider.Limit {
	limit.Refill = refill
	return limit
}

func charging(how provider.Charging, cfg provider.Config) provider.Config {
	cfg.Charging = how
	return cfg
}

func separate(calls, input, output int64) provider.Config {
	return charging(provider.OutputAtEnd, speaking(provider.Anthropic, requests(calls),
		provider.Limit{Unit: provider.InputTokens, Max: input}, provider.Limit{Unit: provider.OutputTokens, Max: output}))
}

// Scenarios returns the rows of the scoreboard.
func Scenarios() []Scenario {
	bucket := speaking(provider.OpenAI, requests(5000), perMinute)
	silent := provider.Config{Dialect: provider.Silent, Limits: []provider.Limit{perMinute}, NoRetryHint: true}
	policed := provider.Limit{Unit: provider.Requests, Max: 10, Window: time.Second, Hidden: true}
	return []Scenario{
		{Name: "bucket, alone", Target: strict, Provider: bucket},
		{Name: "bucket, 30% unseen traffic", Target: strict, Provider: bucket, Unseen: 0.3},
		{Name: "bucket, limit halves", Target: strict, Provider: bucket, Resize: 0.5},
		{Name: "bucket, limit doubles", Target: strict, Provider: bucket, Resize: 2},
		{Name: "bucket, very long prompts", Target: strict, Provider: bucket, Prompts: 16},
		{Name: "three limits, requests tightest", Target: strict, Provider: separate(600, 1200, 1200), InCalls: true},
		{Name: "three limits, input tightest", Target: strict, Provider: separate(1200, 600, 1200), InCalls: true},
		{Name: "three limits, output tightest", Target: strict, Provider: separate(1200, 1200, 600), InCalls: true},
		{Name: "high output limit, real use charged", Target: strict.using(0.95), Provider: bucket, MaxOutput: 8192},
		{Name: "high output limit, limit charged", Target: strict, Provider: charging(provider.OutputLimit, bucket), MaxOutput: 8192},
		{Name: "provider counts a third more", Target: loose, Provider: bucket, Estimate: 0.75},
		{Name: "4 replicas", Target: loose, Provider: bucket, Replicas: 4},
		{Name: "16 replicas", Target: loose, Provider: bucket, Replicas: 16},
		{Name: "fixed window of requests", Target: windowed, Provider: speaking(provider.Classic, refilled(provider.Fixed, requests(600)))},
		{Name: "fixed window of tokens", Target: windowed, Provider: speaking(provider.OpenAI, refilled(provider.Fixed, perMinute))},
		{Name: "no headers", Target: blind, Provider: silent},
		{Name: "sliding window", Target: keepsOn, Provider: speaking(provider.OpenAI, refilled(provider.Sliding, perMinute))},
		{Name: "remaining only", Target: keepsOn, Provider: speaking(provider.RemainingOnly, perMinute)},
		{Name: "daily limit under the usual name", Target: keepsOn, Provider: speaking(provider.OpenAI, per(24*time.Hour, requests(10_000)), perMinute)},
		{Name: "hidden per-second policing", Target: keepsOn, Provider: speaking(provider.OpenAI, perMinute, policed)},
	}
}

// Variations returns scenarios with limits, latencies and dialects unlike those
// of the scoreboard. They are reported, and need only never stall.
func Variations() []Scenario {
	bucket := speaking(provider.OpenAI, perMinute)
	fixed := refilled(provider.Fixed, perMinute)
	unhinted := func(limit provider.Limit) provider.Config {
		return provider.Config{Dialect: provider.Silent, Limits: []provider.Limit{limit}, NoRetryHint: true}
	}
	all := []Scenario{
		{Name: "3 requests a minute", Provider: speaking(provider.OpenAI, requests(3))},
		{Name: "30 requests a minute", Provider: speaking(provider.OpenAI, requests(30))},
		{Name: "60,000 tokens a minute", Provider: speaking(provider.OpenAI, tokens(60_000))},
		{Name: "30 million tokens a minute", Provider: speaking(provider.OpenAI, tokens(30_000_000)), Workers: 4096},
		{Name: "20 requests a second", Provider: speaking(provider.OpenAI, per(time.Second, requests(20)))},
		{Name: "five-minute bucket", Provider: speaking(provider.OpenAI, per(5*time.Minute, tokens(3_000_000)))},
		{Name: "50 ms calls", Provider: bucket, Latency: 50 * time.Millisecond},
		{Name: "60 s calls", Provider: bucket, Latency: time.Minute, Workers: 2048},
		{Name: "20 s calls, output tightest", Provider: separate(1200, 1200, 600), InCalls: true, Latency: 20 * time.Second, Workers: 1024},
		{Name: "20 s calls, 4 replicas", Provider: bucket, Latency: 20 * time.Second, Replicas: 4, Workers: 1024},
		{Name: "20 s calls, fixed window", Provider: speaking(provider.Azure, fixed), Latency: 20 * time.Second, Workers: 1024},
		{Name: "64 replicas", Provider: speaking(provider.OpenAI, tokens(4_000_000)), Replicas: 64, Workers: 1024},
		{Name: "70% unseen traffic", Provider: bucket, Unseen: 0.7},
		{Name: "limit falls to a fifth", Provider: bucket, Resize: 0.2},
		{Name: "output limit refunded", Provider: charging(provider.OutputLimitRefunded, bucket), MaxOutput: 4096},
		{Name: "high output limit, output tightest", Provider: separate(1200, 1200, 600), InCalls: true, MaxOutput: 4096},
		{Name: "Azure bucket", Provider: speaking(provider.Azure, requests(6000), perMinute)},
		{Name: "IETF bucket", Provider: speaking(provider.IETF, requests(600))},
		{Name: "IETF ten-second window", Provider: speaking(provider.IETF, per(10*time.Second, refilled(provider.Fixed, requests(100))))},
		{Name: "one-second window", Provider: speaking(provider.Classic, per(time.Second, refilled(provider.Fixed, requests(20))))},
		{Name: "one-second window, exact resets", Provider: speaking(provider.OpenAI, per(time.Second, refilled(provider.Fixed, requests(20))))},
		{Name: "20-second window", Provider: speaking(provider.Classic, per(20*time.Second, refilled(provider.Fixed, requests(200))))},
		{Name: "five-minute window", Provider: speaking(provider.OpenAI, per(5*time.Minute, refilled(provider.Fixed, tokens(3_000_000))))},
		{Name: "ten-second bucket", Provider: speaking(provider.Anthropic, per(10*time.Second, tokens(200_000)))},
		{Name: "fixed window, 4 replicas", Provider: speaking(provider.Azure, fixed), Replicas: 4},
		{Name: "fixed window, 30% unseen", Provider: speaking(provider.Anthropic, fixed), Unseen: 0.3},
		{Name: "bucket with no reset", Provider: speaking(provider.NoReset, perMinute)},
		{Name: "fixed window with no reset", Provider: speaking(provider.NoReset, fixed)},
		{Name: "per-second bucket with no reset", Provider: speaking(provider.NoReset, per(time.Second, requests(20)))},
		{Name: "no headers, limit of requests", Provider: unhinted(requests(600))},
		{Name: "no headers, 60 requests a minute", Provider: unhinted(requests(60))},
		{Name: "no headers, limit doubles", Provider: unhinted(perMinute), Resize: 2},
		{Name: "no headers, 4 replicas", Provider: unhinted(perMinute), Replicas: 4},
		{Name: "Retry-After only", Provider: speaking(provider.Silent, perMinute)},
		{Name: "Retry-After only, fixed window", Provider: speaking(provider.Silent, fixed)},
	}
	for i := range all {
		all[i].Target = keepsOn
	}
	return all
}
