// Package schedtest is a fake model provider for your own tests.
//
// A [Provider] is an [net/http.RoundTripper]. Put it under the scheduler's transport, and give
// your SDK the transport's client as usual:
//
//	provider := schedtest.New(schedtest.Config{RequestsPerMinute: 60})
//	client := transport.New(s, provider).Client()
//
// It answers OpenAI's chat, responses and embeddings requests and Anthropic's messages, plain
// and streamed, at any host and with any key. It enforces a quota, with each API's own headers
// and errors, and fails on demand. It opens no socket, so it works in a [testing/synctest]
// bubble, where an hour of waiting takes no time. It does not show how a live provider behaves.
//
// A Provider is safe for concurrent use.
package schedtest

import (
	"fmt"
	"slices"
	"time"

	"github.com/llmsched/llmsched/internal/lab/fakeprovider"
	"github.com/llmsched/llmsched/spendcap"
)

// Config describes a provider. The zero value answers every request at once.
type Config struct {
	// RequestsPerMinute and TokensPerMinute are one quota for all models. It starts full and
	// refills continuously. Zero means no limit.
	RequestsPerMinute, TokensPerMinute int64
	// RetryAfter is the wait that a scripted RateLimited asks for. Zero means 1 s.
	RetryAfter time.Duration
	// Latency passes before the first token, and PerToken for each token of output.
	Latency, PerToken time.Duration
	// Reply returns the answer to the text of a request's messages, and may be called
	// concurrently, also for a request that is then refused. Nil answers with 16 tokens of
	// filler, or fewer if the request says so.
	// Four bytes of text count as a token.
	Reply func(prompt string) string
	// Now is the quota's clock, such as a mock's Now. Nil means time.Now.
	Now func() time.Time
}

// Fault is a way for a request to go wrong.
type Fault string

// The faults. The first seven cost nothing and use no quota.
const (
	OK           Fault = ""
	RateLimited  Fault = "rate_limited" // a 429 with a retry time
	OutOfCredit  Fault = "billing"      // OpenAI's 429 or Anthropic's 400
	TooLarge     Fault = "too_large"    // the request is larger than the whole quota
	Outage       Fault = "outage"       // a 503, or Anthropic's 529
	BadRequest   Fault = "bad_request"
	Unauthorized Fault = "unauthorized"
	Reset        Fault = "reset" // the connection breaks with no reply

	Hang        Fault = "hang"         // silence until the request's context ends; a stream first sends half of its output
	Drop        Fault = "drop"         // the connection breaks halfway through the reply
	StreamError Fault = "stream_error" // an error event halfway through a stream; otherwise an Outage
	NoUsage     Fault = "no_usage"     // a whole reply that does not state its usage
)

// Request is one that the provider has received.
type Request struct {
	Time        time.Time
	Path, Model string
	Stream      bool
	// Status is the HTTP status, and 0 after a Reset.
	Status int
	// Fault is what went wrong, whether it was scripted or earned.
	Fault Fault
	// Usage is what a provider would bill so far.
	Usage spendcap.Usage
}

// Provider is the fake. Make one with New.
type Provider struct {
	fake *fakeprovider.Provider
	err  error
}

// New returns a Provider. If a field of cfg is negative, each request fails with an error that names it.
func New(cfg Config) *Provider {
	p := &Provider{fake: fakeprovider.New(fakeprovider.Config{
		Limits:     fakeprovider.Limits{Requests: cfg.RequestsPerMinute, Tokens: cfg.TokensPerMinute},
		RetryAfter: cfg.RetryAfter, Latency: cfg.Latency, PerToken: cfg.PerToken, Reply: cfg.Reply, Now: cfg.Now,
	})}
	values := []int64{cfg.RequestsPerMinute, cfg.TokensPerMinute, int64(cfg.RetryAfter), int64(cfg.Latency), int64(cfg.PerToken)}
	if i := slices.IndexFunc(values, func(n int64) bool { return n < 0 }); i >= 0 {
		p.err = fmt.Errorf("schedtest: Config.%s is negative", []string{"RequestsPerMinute", "TokensPerMinute", "RetryAfter", "Latency", "PerToken"}[i])
	}
	return p
}

// Script gives each of the next requests a fault, in order. OK lets one through.
func (p *Provider) Script(faults ...Fault) {
	script := make([]fakeprovider.Fault, len(faults))
	for i, fault := range faults {
		script[i] = fakeprovider.Fault(fault)
	}
	p.fake.Script(script...)
}

// Fail gives every request beyond the script this fault, until Fail(OK).
func (p *Provider) Fail(fault Fault) { p.fake.Fail(fakeprovider.Fault(fault)) }

// Requests returns every request so far, in order of arrival.
func (p *Provider) Requests() []Request {
	var requests []Request
	for _, e := range p.fake.Log() {
		requests = append(requests, Request{
			Time: e.At, Path: e.Path, Model: e.Model, Stream: e.Stream, Status: e.Status, Fault: Fault(e.Fault),
			Usage: spendcap.Usage{Input: e.Usage.Input, CacheRead: e.Usage.CacheRead, CacheWrite: e.Usage.CacheWrite, Output: e.Usage.Output},
		})
	}
	return requests
}

// Prompt returns a prompt that makes a request use exactly these tokens, whatever its output
// limit. It is about as long as a real prompt of that size.
func Prompt(u spendcap.Usage) string {
	return fakeprovider.Prompt(fakeprovider.Usage{Input: u.Input, CacheRead: u.CacheRead, CacheWrite: u.CacheWrite, Output: u.Output})
}
