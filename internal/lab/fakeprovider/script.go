package fakeprovider

import (
	"fmt"
	"math/big"
	"slices"
	"strings"
)

// Fault is a way for a call to go wrong.
type Fault string

// These faults refuse the call, which then costs nothing and uses no quota.
const (
	None         Fault = ""
	RateLimited  Fault = "rate_limited" // a transient 429
	TooLarge     Fault = "too_large"    // the call is larger than a whole limit
	Billing      Fault = "billing"      // out of credit, or of a daily quota
	Outage       Fault = "outage"       // 503, or Anthropic's 529
	Reset        Fault = "reset"        // the connection breaks with no reply, and the log's Status is 0
	BadRequest   Fault = "bad_request"
	Unauthorized Fault = "unauthorized"
	NotFound     Fault = "not_found"
)

// These faults come after a 200. The first three strike when half of a stream's output has been sent.
const (
	StreamError Fault = "stream_error" // an error event; an Outage if the call is not streamed
	Hang        Fault = "hang"         // silence until the client hangs up; before the headers if not streamed
	Drop        Fault = "drop"         // the connection breaks
	NoUsage     Fault = "no_usage"     // a whole reply that does not state its usage
)

var faults = []Fault{RateLimited, TooLarge, Billing, Outage, Reset, BadRequest, Unauthorized, NotFound, StreamError, Hang, Drop, NoUsage}

func (f Fault) refuses() bool {
	return f != None && f != StreamError && f != Hang && f != Drop && f != NoUsage
}

// Usage is the tokens of one call. Input, CacheRead, CacheWrite and Output are
// disjoint; Reasoning is the part of Output that is not shown. Gemini has no
// cache writes and embeddings have input alone, so there they count as Input.
type Usage struct{ Input, CacheRead, CacheWrite, Output, Reasoning int64 }

func (u Usage) prompt() int64  { return u.Input + u.CacheRead + u.CacheWrite }
func (u Usage) total() int64   { return u.prompt() + u.Output }
func (u Usage) visible() int64 { return u.Output - u.Reasoning }

// after returns what has been used once so much of the visible output is out.
func (u Usage) after(visible int64) Usage {
	u.Output = u.Reasoning + visible
	return u
}

// Price is in billionths of the currency unit per million tokens.
type Price struct{ Input, CacheRead, CacheWrite, Output int64 }

// of rounds up, once per call.
func (p Price) of(u Usage) int64 {
	const million = 1_000_000
	sum := big.NewInt(million - 1)
	for _, line := range [][2]int64{{u.Input, p.Input}, {u.CacheRead, p.CacheRead}, {u.CacheWrite, p.CacheWrite}, {u.Output, p.Output}} {
		sum.Add(sum, new(big.Int).Mul(big.NewInt(line[0]), big.NewInt(line[1])))
	}
	return sum.Div(sum, big.NewInt(million)).Int64()
}

// word is the text of one token.
const word = "tok "

const (
	usageMark   = "[usage "
	usageFormat = usageMark + "%d %d %d %d %d]"
	faultMark   = "[fault "
)

// Text returns the text of a reply with so many visible tokens.
func Text(tokens int64) string { return strings.Repeat(word, int(max(tokens, 0))) }

// Prompt returns a prompt that makes a call use exactly u, through any client
// and whatever its output limit. It is about as long as a real prompt of that size.
//
// Any other prompt counts a token for every four bytes of text, and is answered
// with 16 tokens or the output limit, whichever is less.
func Prompt(u Usage) string {
	mark := fmt.Sprintf(usageFormat, u.Input, u.CacheRead, u.CacheWrite, u.Output, u.Reasoning)
	return mark + Text(u.prompt()-int64(len(mark)/len(word)))
}

// FailingPrompt returns text that gives a fault to any call whose prompt holds
// it. It can be joined to a Prompt.
func FailingPrompt(f Fault) string { return faultMark + string(f) + "]" }

func chosenUsage(text string) (Usage, bool) {
	i := strings.Index(text, usageMark)
	if i < 0 {
		return Usage{}, false
	}
	var u Usage
	_, err := fmt.Sscanf(text[i:], usageFormat, &u.Input, &u.CacheRead, &u.CacheWrite, &u.Output, &u.Reasoning)
	return u, err == nil
}

func chosenFault(text string) Fault {
	_, rest, _ := strings.Cut(text, faultMark)
	name, _, _ := strings.Cut(rest, "]")
	if !slices.Contains(faults, Fault(name)) {
		return None // the prompt's own words
	}
	return Fault(name)
}
