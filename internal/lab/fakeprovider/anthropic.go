package fakeprovider

import (
	"math"
	"net/http"
	"strconv"
	"time"
)

type anthropic struct{}

const statusOverloaded = 529

var anthropicFailures = failures{
	RateLimited:  {http.StatusTooManyRequests, "rate_limit_error", "This request would exceed your organization's rate limit."},
	TooLarge:     {http.StatusRequestEntityTooLarge, "request_too_large", "The request is too large."},
	Billing:      {http.StatusBadRequest, "invalid_request_error", "Your credit balance is too low to access the Anthropic API."},
	Outage:       {statusOverloaded, "overloaded_error", "Overloaded"},
	BadRequest:   {http.StatusBadRequest, "invalid_request_error", "The request is not valid."},
	Unauthorized: {http.StatusUnauthorized, "authentication_error", "invalid x-api-key"},
}

// quota gives tokens to the nearest thousand, and resets as instants in whole seconds.
func (anthropic) quota(c *call, all meters, h http.Header) {
	if c.api == VertexAnthropic {
		return
	}
	for _, m := range all {
		left := m.left
		if m.unit != requests {
			left = min(m.size, math.Round(left/1000)*1000)
		}
		prefix := "Anthropic-Ratelimit-" + m.unit
		setCount(h, prefix+"-Limit", int64(m.size))
		setCount(h, prefix+"-Remaining", int64(left))
		h.Set(prefix+"-Reset", c.at.Add(m.until(m.size, c.at)).UTC().Format(time.RFC3339))
	}
}

func (anthropic) status(f Fault) int { return anthropicFailures.of(f).status }

func (anthropic) refusal(c *call, h http.Header) object {
	h.Set("X-Should-Retry", strconv.FormatBool(c.fault == RateLimited || c.fault == Outage))
	if c.fault == RateLimited {
		setCount(h, "Retry-After", wholeSeconds(c.retryAfter))
	}
	return anthropicError(c.fault)
}

func anthropicError(f Fault) object {
	row := anthropicFailures.of(f)
	return object{"type": "error", "error": object{"type": row.code, "message": row.message}}
}

func message(c *call, u Usage, content list, stopReason any) object {
	reply := object{
		"id": c.id("msg_"), "type": "message", "role": "assistant", "model": c.model,
		"content": content, "stop_reason": stopReason, "stop_sequence": nil,
	}
	return c.withUsage(reply, "usage", object{
		"input_tokens": u.Input, "output_tokens": u.Output,
		"cache_read_input_tokens": u.CacheRead, "cache_creation_input_tokens": u.CacheWrite,
		"output_tokens_details": object{"thinking_tokens": u.Reasoning},
	})
}

func (anthropic) whole(c *call) object {
	return message(c, c.usage, list{object{"type": "text", "text": c.text(0, c.usage.visible())}}, "end_turn")
}

func (anthropic) open(c *call, _ http.Header) string {
	first := c.usage
	first.Output, first.Reasoning = min(first.Output, 1), 0
	return typedEvent("message_start", object{"message": message(c, first, list{}, nil)}) +
		typedEvent("ping", object{}) +
		typedEvent("content_block_start", object{"index": 0, "content_block": object{"type": "text", "text": ""}})
}

func (anthropic) delta(_ *call, text string, _ int64) string {
	return typedEvent("content_block_delta", object{"index": 0, "delta": object{"type": "text_delta", "text": text}})
}

func (anthropic) finish(c *call) string {
	stop := object{"delta": object{"stop_reason": "end_turn", "stop_sequence": nil}}
	return typedEvent("content_block_stop", object{"index": 0}) +
		typedEvent("message_delta", c.withUsage(stop, "usage", object{"output_tokens": c.usage.Output})) +
		typedEvent("message_stop", object{})
}

func (anthropic) broken(*call) string { return typedEvent("error", anthropicError(Outage)) }
