// Package schedtest is a fake model provider for your own tests.
//
// A [Provider] is an [net/http.RoundTripper]. Put it under the scheduler's transport, and give
// your SDK the transport's client as usual:
//
//	provider, err := schedtest.New(schedtest.Config{RequestsPerMinute: 60})
//	if err != nil {
//		t.Fatal(err)
//	}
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
	// RetryAfter is the retry time that a scripted [RateLimited] fault states. Zero means 1 s.
	RetryAfter time.Duration
	// Latency is the time to the first token, and PerToken the time for each token of output.
	Latency, PerToken time.Duration
	// Reply is given the text of a request's messages and returns the model's answer. Four
	// bytes of text count as one token. It may be called concurrently, and for a request that
	// is then refused. Nil answers with 16 tokens, or with the request's limit if that is lower.
	Reply func(prompt string) string
	// Now tells the time by which the quota refills, as a mock clock's Now does. Nil means time.Now.
	Now func() time.Time
}

// Fault is a way for a request to go wrong.
type Fault string

// OK is no fault: the request is answered as usual.
const OK Fault = ""

// With these faults, a request costs nothing and uses no quota.
const (
	RateLimited  Fault = "rate_limited" // a 429 with a retry time
	OutOfCredit  Fault = "billing"      // OpenAI's 429 or Anthropic's 400
	TooLarge     Fault = "too_large"    // the request is larger than the whole quota
	Outage       Fault = "outage"       // a 503, or Anthropic's 529
	BadRequest   Fault = "bad_request"
	Unauthorized Fault = "unauthorized"
	Reset        Fault = "reset" // the connection breaks with no reply
)

// With these faults, the provider accepts a request and then fails to answer it in full.
const (
	Hang        Fault = "hang"         // silence until the request's context ends; a stream first sends half of its output
	Drop        Fault = "drop"         // the connection breaks halfway through the reply
	StreamError Fault = "stream_error" // an error event halfway through a stream; otherwise an Outage
	NoUsage     Fault = "no_usage"     // a whole reply that does not state its usage
)

// Request describes a request that the provider has received.
type Request struct {
	Time        time.Time
	Path, Model string
	Stream      bool
	// Status is the HTTP status, and 0 after a Reset.
	Status int
	// Fault is what went wrong, whether a script or the quota caused it.
	Fault Fault
	// Usage is what a provider would bill so far.
	Usage spendcap.Usage
}

// Provider is a fake model provider. Create one with [New].
type Provider struct{ fake *fakeprovider.Provider }

// New returns a Provider, or an error if a field of cfg is negative.
func New(cfg Config) (*Provider, error) {
	values := []int64{cfg.RequestsPerMinute, cfg.TokensPerMinute, int64(cfg.RetryAfter), int64(cfg.Latency), int64(cfg.PerToken)}
	if i := slices.IndexFunc(values, func(n int64) bool { return n < 0 }); i >= 0 {
		return nil, fmt.Errorf("schedtest: Config.%s is negative", []string{"RequestsPerMinute", "TokensPerMinute", "RetryAfter", "Latency", "PerToken"}[i])
	}
	return &Provider{fakeprovider.New(fakeprovider.Config{
		Limits:     fakeprovider.Limits{Requests: cfg.RequestsPerMinute, Tokens: cfg.TokensPerMinute},
		RetryAfter: cfg.RetryAfter, Latency: cfg.Latency, PerToken: cfg.PerToken, Reply: cfg.Reply, Now: cfg.Now,
	})}, nil
}

// Script sets the faults of the next requests, one for each and in order. Use [OK] for a
// request that should succeed.
func (p *Provider) Script(faults ...Fault) {
	script := make([]fakeprovider.Fault, len(faults))
	for i, fault := range faults {
		script[i] = fakeprovider.Fault(fault)
	}
	p.fake.Script(script...)
}

// Fail gives this fault to every request that has no scripted one. Call Fail(OK) to stop.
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
