package provider

import (
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"
)

// Dialect is a way of writing limits in headers.
type Dialect uint8

const (
	// OpenAI gives exact counts, and resets as durations. It has no names for
	// separate input and output limits.
	OpenAI Dialect = iota
	// Anthropic rounds tokens to thousands, and gives resets as times in whole seconds.
	Anthropic
	// Azure has OpenAI's names, resets in whole seconds and a stated window.
	Azure
	// Classic is X-RateLimit-*: requests only, with the reset in epoch seconds.
	Classic
	// IETF is RateLimit and RateLimit-Policy, for requests and tokens.
	IETF
	// NoReset has OpenAI's names for the limit and what remains.
	NoReset
	// RemainingOnly has OpenAI's names for what remains.
	RemainingOnly
	// Silent reports no limit.
	Silent
)

// state is a limit as a call found it.
type state struct {
	Limit
	remaining int64
	reset     time.Duration
}

// Reply is the provider's verdict on a call.
type Reply struct {
	Accepted   bool
	TooLarge   bool          // no wait would help
	RetryAfter time.Duration // as its header says

	at      time.Duration
	dialect Dialect
	states  []state
}

// Status returns the HTTP status.
func (r *Reply) Status() int {
	switch {
	case r.Accepted:
		return http.StatusOK
	case r.TooLarge:
		return http.StatusRequestEntityTooLarge
	default:
		return http.StatusTooManyRequests
	}
}

// names holds, for each unit, the headers for limit, remaining, reset and window.
type names [4][4]string

func spell(format func(unit, field string) string) (n names) {
	for u, unit := range []string{"requests", "tokens", "input-tokens", "output-tokens"} {
		for f, field := range []string{"limit", "remaining", "reset", "renewalperiod"} {
			n[u][f] = http.CanonicalHeaderKey(format(unit, field))
		}
	}
	return n
}

var (
	openAINames    = spell(func(unit, field string) string { return "x-ratelimit-" + field + "-" + unit })
	anthropicNames = spell(func(unit, field string) string { return "anthropic-ratelimit-" + unit + "-" + field })
	classicNames   = spell(func(_, field string) string { return "x-ratelimit-" + field })
)

// WriteHeader replaces the contents of h with the reply's headers. start is the
// wall time from which the provider's times count.
func (r *Reply) WriteHeader(h http.Header, start time.Time) {
	clear(h)
	if r.RetryAfter > 0 {
		h.Set("Retry-After", seconds(r.RetryAfter))
	}
	for _, s := range r.states {
		r.dialect.write(h, s, start.Add(r.at+s.reset))
	}
}

func (d Dialect) write(h http.Header, s state, resetAt time.Time) {
	set := func(n *names, values ...string) {
		for f, value := range values {
			if value != "" {
				h[n[s.Unit][f]] = []string{value}
			}
		}
	}
	limit, remaining := itoa(s.Max), itoa(s.remaining)
	switch d {
	case OpenAI:
		set(&openAINames, limit, remaining, s.reset.Round(time.Millisecond).String())
	case Anthropic:
		if s.Unit != Requests {
			remaining = itoa((s.remaining + 500) / 1000 * 1000)
		}
		set(&anthropicNames, limit, remaining, resetAt.UTC().Format(time.RFC3339))
	case Azure:
		set(&openAINames, limit, remaining, seconds(s.reset), seconds(s.Window))
	case Classic:
		set(&classicNames, limit, remaining, itoa(resetAt.Add(time.Second-1).Unix()))
	case IETF:
		unit := [...]string{"requests", "tokens", "tokens", "tokens"}[s.Unit]
		h.Add("RateLimit-Policy", fmt.Sprintf(`"%[1]s";q=%[2]s;qu="%[1]s";w=%[3]s`, unit, limit, seconds(s.Window)))
		h.Add("RateLimit", fmt.Sprintf(`"%s";r=%s;t=%s`, unit, remaining, seconds(s.reset)))
	case NoReset:
		set(&openAINames, limit, remaining)
	case RemainingOnly:
		set(&openAINames, "", remaining)
	case Silent:
	}
}

func itoa(n int64) string { return strconv.FormatInt(n, 10) }

func seconds(d time.Duration) string { return itoa(int64(math.Ceil(d.Seconds()))) }
