package admission

import "github.com/llmsched/llmsched/internal/timeline"

// Debt beyond these is dropped, so that sums cannot overflow.
const (
	maxRequestsUsed = 3 * maxRequests
	maxTokensUsed   = 4 * maxTokens
)

// tenant is all that is kept of one tenant, in 48 bytes.
type tenant struct {
	requests meter[uint32]
	tokens   meter[int64]
	inFlight uint32
	// An era ends when its meter is renewed, and a refund is due only within the
	// era of the charge. A counter that wraps right round allows a late refund.
	tokenEra   uint16
	requestEra uint8
	fixed      bool
}

// charge is what one call took from its tenant.
type charge struct {
	tokens        int64
	tokenEra      uint16
	requestEra    uint8
	countsRequest bool
	countsTokens  bool
}

func (t *tenant) advance(now timeline.Instant) {
	if t.requests.advance(now, t.fixed) {
		t.requestEra++
	}
	if t.tokens.advance(now, t.fixed) {
		t.tokenEra++
	}
}

// adopt applies the time up to now under the old limits, then the new ones.
func (t *tenant) adopt(l *Limits, now timeline.Instant) {
	t.advance(now)
	if l.RequestsPerMinute == int64(t.requests.rate) && l.TokensPerMinute == t.tokens.rate && l.FixedWindow == t.fixed {
		return
	}
	t.requests.adopt(l.RequestsPerMinute, now, t.fixed, l.FixedWindow)
	t.tokens.adopt(l.TokensPerMinute, now, t.fixed, l.FixedWindow)
	t.fixed = l.FixedWindow
}

func (t *tenant) judge(c *Call, now timeline.Instant) Verdict {
	var v Verdict
	if c.countsRequest() {
		if wait := t.requests.wait(1, now, t.fixed); wait > 0 {
			v = Verdict{Ceiling: Requests, RetryAfter: wait}
		}
	}
	if c.Limits.TokensPerMinute > 0 {
		if wait := t.tokens.wait(c.Tokens, now, t.fixed); wait > v.RetryAfter {
			v = Verdict{Ceiling: Tokens, RetryAfter: wait}
		}
	}
	if v.Ceiling == 0 && c.Limits.InFlight > 0 && int64(t.inFlight) >= c.Limits.InFlight {
		v.Ceiling = InFlight
	}
	return v
}

func (t *tenant) take(c *Call) charge {
	taken := charge{
		tokens: c.Tokens, tokenEra: t.tokenEra, requestEra: t.requestEra,
		countsRequest: c.countsRequest(), countsTokens: c.Limits.TokensPerMinute > 0,
	}
	t.inFlight++
	if taken.countsRequest {
		t.requests.add(1, maxRequestsUsed)
	}
	if taken.countsTokens {
		t.tokens.add(c.Tokens, maxTokensUsed)
	}
	return taken
}

// correct replaces what a call took with the tokens that it used.
func (t *tenant) correct(taken charge, how Ending, tokens int64, now timeline.Instant) {
	t.advance(now)
	if how == Cancelled && taken.countsRequest && taken.requestEra == t.requestEra {
		t.requests.add(-1, maxRequestsUsed)
	}
	if taken.countsTokens && (tokens > taken.tokens || taken.tokenEra == t.tokenEra) {
		t.tokens.add(tokens-taken.tokens, maxTokensUsed)
	}
}

func (t *tenant) isIdle(now timeline.Instant) bool {
	return t.inFlight == 0 && t.requests.isEmpty(now, t.fixed) && t.tokens.isEmpty(now, t.fixed)
}

// isDormant is true of an idle tenant that has not called of late.
// Under a high limit a tenant is idle as soon as its call ends, and to forget
// it then would cost an allocation for every call.
func (t *tenant) isDormant(now timeline.Instant) bool {
	return int64(now-max(t.requests.since, t.tokens.since)) >= minute && t.isIdle(now)
}
