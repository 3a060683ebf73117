// Package provider is a simulated model provider. It charges a call when the
// call arrives and says, in real HTTP headers, what was left at that moment.
//
// It shares no code with the packages that it is used to judge.
package provider

import (
	"cmp"
	"time"
)

// Charging is how a provider counts output.
type Charging uint8

const (
	// RealOutput is charged on arrival, as if the provider knew it already.
	RealOutput Charging = iota
	// OutputAtEnd is real output, charged when the call ends.
	OutputAtEnd
	// OutputLimit is charged on arrival, and nothing is refunded.
	OutputLimit
	// OutputLimitRefunded is charged on arrival; the unused part comes back at the end.
	OutputLimitRefunded
)

// Config describes a provider.
type Config struct {
	Limits   []Limit
	Dialect  Dialect
	Charging Charging
	// NoRetryHint leaves Retry-After out of 429s.
	NoRetryHint bool
}

// Request is a call as the provider counts it.
type Request struct{ Input, MaxOutput, Output int64 }

// Provider enforces limits. Its times count from any fixed start, and must not
// decrease from one method call to the next.
type Provider struct {
	cfg      Config
	accounts []account
}

// New returns a provider whose limits are whole.
func New(cfg Config) *Provider {
	p := &Provider{cfg: cfg}
	for _, limit := range cfg.Limits {
		limit.Window = cmp.Or(limit.Window, time.Minute)
		p.accounts = append(p.accounts, newAccount(limit))
	}
	return p
}

// Upfront returns the output that is charged when r arrives.
func (c Charging) Upfront(r Request) int64 {
	switch c {
	case RealOutput:
		return r.Output
	case OutputAtEnd:
		return 0
	default:
		return r.MaxOutput
	}
}

// Final returns the output that r has been charged once it has ended.
func (c Charging) Final(r Request) int64 {
	if c == OutputLimit {
		return r.MaxOutput
	}
	return r.Output
}

// Arrive charges a call to every limit, or to none and rejects it. The verdict
// is written to reply, whose memory is reused.
func (p *Provider) Arrive(now time.Duration, r Request, reply *Reply) {
	output := p.cfg.Charging.Upfront(r)
	*reply = Reply{Accepted: true, at: now, dialect: p.cfg.Dialect, states: reply.states[:0]}
	for i := range p.accounts {
		a := &p.accounts[i]
		a.advance(now)
		if need := max(a.Unit.Count(r.Input, output), 1); !a.covers(need) {
			reply.Accepted = false
			reply.TooLarge = reply.TooLarge || need > a.Max
			reply.RetryAfter = max(reply.RetryAfter, a.timeToCover(need))
		}
	}
	reply.RetryAfter = (reply.RetryAfter + time.Second - 1).Truncate(time.Second)
	if p.cfg.NoRetryHint || reply.TooLarge {
		reply.RetryAfter = 0
	}
	for i := range p.accounts {
		a := &p.accounts[i]
		if reply.Accepted {
			a.charge(a.Unit.Count(r.Input, output))
		}
		if !a.Hidden {
			reply.states = append(reply.states, state{a.Limit, max(int64(a.level), 0), a.timeToReset()})
		}
	}
}

// Finish ends a call that was accepted.
func (p *Provider) Finish(now time.Duration, r Request) {
	more := p.cfg.Charging.Final(r) - p.cfg.Charging.Upfront(r)
	for i := range p.accounts {
		if a := &p.accounts[i]; more != 0 && (a.Unit == Tokens || a.Unit == OutputTokens) {
			a.advance(now)
			a.charge(more)
		}
	}
}

// Scale multiplies every limit by factor from now on.
func (p *Provider) Scale(now time.Duration, factor float64) {
	for i := range p.accounts {
		p.accounts[i].advance(now)
		p.accounts[i].resize(factor)
	}
}

// Used returns the share that has been taken of all that the provider could
// have given up to now, its first full limit included, in the limit where that
// share is highest.
func (p *Provider) Used(now time.Duration) float64 {
	most := 0.0
	for i := range p.accounts {
		a := &p.accounts[i]
		a.advance(now)
		most = max(most, a.charged/a.offered)
	}
	return most
}
