package provider_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/llmsched/llmsched/internal/lab/sim/provider"
)

var start = time.Unix(1_800_000_000, 0)

func tokens(refill provider.Refill) []provider.Limit {
	return []provider.Limit{{Unit: provider.Tokens, Max: 6000, Refill: refill}}
}

func arrive(p *provider.Provider, at time.Duration, r provider.Request) (provider.Reply, http.Header) {
	var reply provider.Reply
	p.Arrive(at, r, &reply)
	header := http.Header{}
	reply.WriteHeader(header, start)
	return reply, header
}

func TestEachRefillNamesTheTimeThatWorks(t *testing.T) {
	for refill, want := range map[provider.Refill]time.Duration{
		provider.Bucket: 10 * time.Second, provider.Fixed: 40 * time.Second, provider.Sliding: 50 * time.Second,
	} {
		p := provider.New(provider.Config{Limits: tokens(refill)})
		arrive(p, 10*time.Second, provider.Request{Input: 6000})
		reply, _ := arrive(p, 20*time.Second, provider.Request{Input: 2000})
		assert.Equal(t, http.StatusTooManyRequests, reply.Status())
		assert.Equal(t, want, reply.RetryAfter)

		reply, _ = arrive(p, 20*time.Second+want-time.Millisecond, provider.Request{Input: 2000})
		assert.False(t, reply.Accepted)
		reply, _ = arrive(p, 20*time.Second+want, provider.Request{Input: 2000})
		assert.True(t, reply.Accepted)
	}
}

func TestOutputIsChargedAsConfigured(t *testing.T) {
	for charging, want := range map[provider.Charging][2]string{
		provider.RealOutput:          {"5880", "5880"},
		provider.OutputAtEnd:         {"5900", "5880"},
		provider.OutputLimit:         {"5400", "5400"},
		provider.OutputLimitRefunded: {"5400", "5880"},
	} {
		p := provider.New(provider.Config{Limits: tokens(provider.Bucket), Charging: charging})
		r := provider.Request{Input: 100, MaxOutput: 500, Output: 20}
		_, during := arrive(p, 0, r)
		p.Finish(0, r)
		_, after := arrive(p, 0, provider.Request{})
		const name = "X-Ratelimit-Remaining-Tokens"
		assert.Equal(t, want, [2]string{during.Get(name), after.Get(name)})
	}
}

func TestUsedCountsTheFirstFullLimit(t *testing.T) {
	p := provider.New(provider.Config{Limits: tokens(provider.Bucket)})
	arrive(p, 0, provider.Request{Input: 6000})
	reply, _ := arrive(p, 0, provider.Request{Input: 6001})
	assert.Equal(t, http.StatusRequestEntityTooLarge, reply.Status())
	p.Scale(time.Minute, 2)
	assert.InDelta(t, 6000.0/(6000+6000+12_000), p.Used(2*time.Minute), 1e-9)
}

func TestDialects(t *testing.T) {
	for dialect, want := range map[provider.Dialect]http.Header{
		provider.OpenAI: {
			"X-Ratelimit-Limit-Tokens": {"6000"}, "X-Ratelimit-Remaining-Tokens": {"4750"}, "X-Ratelimit-Reset-Tokens": {"12.5s"},
		},
		provider.Anthropic: {
			"Anthropic-Ratelimit-Tokens-Limit": {"6000"}, "Anthropic-Ratelimit-Tokens-Remaining": {"5000"},
			"Anthropic-Ratelimit-Tokens-Reset": {"2027-01-15T08:00:12Z"},
		},
		provider.Azure: {
			"X-Ratelimit-Limit-Tokens": {"6000"}, "X-Ratelimit-Remaining-Tokens": {"4750"},
			"X-Ratelimit-Reset-Tokens": {"13"}, "X-Ratelimit-Renewalperiod-Tokens": {"60"},
		},
		provider.Classic:       {"X-Ratelimit-Limit": {"6000"}, "X-Ratelimit-Remaining": {"4750"}, "X-Ratelimit-Reset": {"1800000013"}},
		provider.IETF:          {"Ratelimit-Policy": {`"tokens";q=6000;qu="tokens";w=60`}, "Ratelimit": {`"tokens";r=4750;t=13`}},
		provider.NoReset:       {"X-Ratelimit-Limit-Tokens": {"6000"}, "X-Ratelimit-Remaining-Tokens": {"4750"}},
		provider.RemainingOnly: {"X-Ratelimit-Remaining-Tokens": {"4750"}},
		provider.Silent:        {},
	} {
		limits := append(tokens(provider.Bucket), provider.Limit{Max: 10, Hidden: true})
		_, header := arrive(provider.New(provider.Config{Limits: limits, Dialect: dialect}), 0, provider.Request{Input: 1250})
		assert.Equal(t, want, header)
	}
}
