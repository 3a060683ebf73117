package fakeprovider

import (
	"cmp"
	"fmt"
	"net/http"
)

// openAI is what OpenAI's three APIs share, on OpenAI and on Azure.
type openAI struct{}

var openAIFailures = failures{
	RateLimited:  {http.StatusTooManyRequests, "rate_limit_exceeded", "Rate limit reached"},
	TooLarge:     {http.StatusTooManyRequests, "rate_limit_exceeded", "Request too large"},
	Billing:      {http.StatusTooManyRequests, "insufficient_quota", "You exceeded your current quota, please check your plan and billing details."},
	Outage:       {http.StatusServiceUnavailable, "server_error", "The server is overloaded."},
	BadRequest:   {http.StatusBadRequest, "invalid_value", "The request is not valid."},
	Unauthorized: {http.StatusUnauthorized, "invalid_api_key", "Incorrect API key provided."},
	NotFound:     {http.StatusNotFound, "unknown_url", "Unknown request URL."},
}

func (openAI) quota(c *call, all meters, h http.Header) {
	for _, m := range all {
		if m.unit != requests && m.unit != tokens {
			continue
		}
		setCount(h, "X-Ratelimit-Limit-"+m.unit, int64(m.size))
		setCount(h, "X-Ratelimit-Remaining-"+m.unit, int64(m.left))
		if reset := m.until(m.size, c.at); c.azure {
			setCount(h, "X-Ratelimit-Reset-"+m.unit, wholeSeconds(reset))
			setCount(h, "X-Ratelimit-Renewalperiod-"+m.unit, wholeSeconds(m.Window))
		} else {
			h.Set("X-Ratelimit-Reset-"+m.unit, reset.String())
		}
	}
}

func (openAI) status(f Fault) int { return openAIFailures.of(f).status }

func (openAI) refusal(c *call, h http.Header) object {
	row := openAIFailures.of(c.fault)
	kind, unit := "invalid_request_error", cmp.Or(c.unit, requests)
	switch c.fault {
	case RateLimited:
		setCount(h, "Retry-After", wholeSeconds(c.retryAfter))
		setCount(h, "Retry-After-Ms", c.retryAfter.Milliseconds())
		if c.azure {
			message := fmt.Sprintf("Requests have exceeded the rate limit of your pricing tier. Please retry after %d seconds.", wholeSeconds(c.retryAfter))
			return object{"error": object{"code": "429", "message": message}}
		}
		kind = unit
		row.message += fmt.Sprintf(" for %s on %s. Please try again in %v.", c.model, unit, c.retryAfter)
	case TooLarge:
		kind = unit
		row.message += fmt.Sprintf(" for %s on %s. The input or output tokens must be reduced.", c.model, unit)
	case Billing, Outage:
		kind = row.code
	default:
	}
	return object{"error": object{"message": row.message, "type": kind, "param": nil, "code": row.code}}
}

type chat struct{ openAI }

func chatReply(c *call, kind string, choices ...any) object {
	return object{"id": c.id("chatcmpl-"), "object": kind, "created": c.at.Unix(), "model": c.model, "choices": append(list{}, choices...)}
}

func chatUsage(u Usage) object {
	return object{
		"prompt_tokens": u.prompt(), "completion_tokens": u.Output, "total_tokens": u.total(),
		"prompt_tokens_details":     object{"cached_tokens": u.CacheRead, "cache_write_tokens": u.CacheWrite},
		"completion_tokens_details": object{"reasoning_tokens": u.Reasoning},
	}
}

func (chat) whole(c *call) object {
	message := object{"role": "assistant", "content": c.text(0, c.usage.visible())}
	reply := chatReply(c, "chat.completion", object{"index": 0, "message": message, "finish_reason": "stop"})
	return c.withUsage(reply, "usage", chatUsage(c.usage))
}

func chatChunk(c *call, delta object, finishReason any) string {
	chunk := chatReply(c, "chat.completion.chunk", object{"index": 0, "delta": delta, "finish_reason": finishReason})
	if c.streamUsage {
		chunk["usage"] = nil
	}
	return dataEvent(chunk)
}

func (chat) open(c *call, _ http.Header) string {
	var filters string
	if c.azure {
		filters = dataEvent(object{
			"id": "", "object": "", "created": 0, "model": "", "choices": list{},
			"prompt_filter_results": list{object{"prompt_index": 0, "content_filter_results": object{}}},
		})
	}
	return filters + chatChunk(c, object{"role": "assistant", "content": ""}, nil)
}

func (chat) delta(c *call, text string, _ int64) string {
	return chatChunk(c, object{"content": text}, nil)
}

func (chat) finish(c *call) string {
	events := chatChunk(c, object{}, "stop")
	if c.streamUsage && c.fault != NoUsage {
		events += dataEvent(c.withUsage(chatReply(c, "chat.completion.chunk"), "usage", chatUsage(c.usage)))
	}
	return events + "data: [DONE]\n\n"
}

func (chat) broken(*call) string {
	row := openAIFailures[Outage]
	return dataEvent(object{"error": object{"message": row.message, "type": row.code, "param": nil, "code": nil}})
}

// embeddings is never streamed, and answers with one short vector.
type embeddings struct{ chat }

func (embeddings) whole(c *call) object {
	data := make(list, c.inputs)
	for i := range data {
		data[i] = object{"object": "embedding", "index": i, "embedding": list{0.6, 0.0, -0.8}}
	}
	reply := object{"object": "list", "model": c.model, "data": data}
	return c.withUsage(reply, "usage", object{"prompt_tokens": c.usage.Input, "total_tokens": c.usage.Input})
}

type responses struct{ openAI }

func response(c *call, status string) object {
	return object{
		"id": c.id("resp_"), "object": "response", "created_at": c.at.Unix(), "model": c.model,
		"status": status, "error": nil, "output": list{}, "usage": nil,
	}
}

func responseEvent(c *call, kind string, event object) string {
	event["sequence_number"] = c.events
	c.events++
	return typedEvent(kind, event)
}

func (responses) whole(c *call) object {
	u, reply := c.usage, response(c, "completed")
	reply["output"] = list{object{
		"id": c.id("msg_"), "type": "message", "role": "assistant", "status": "completed",
		"content": list{object{"type": "output_text", "text": c.text(0, u.visible()), "annotations": list{}}},
	}}
	return c.withUsage(reply, "usage", object{
		"input_tokens": u.prompt(), "output_tokens": u.Output, "total_tokens": u.total(),
		"input_tokens_details":  object{"cached_tokens": u.CacheRead, "cache_write_tokens": u.CacheWrite},
		"output_tokens_details": object{"reasoning_tokens": u.Reasoning},
	})
}

func (responses) open(c *call, _ http.Header) string {
	return responseEvent(c, "response.created", object{"response": response(c, "in_progress")})
}

func (responses) delta(c *call, text string, _ int64) string {
	return responseEvent(c, "response.output_text.delta", object{"item_id": c.id("msg_"), "output_index": 0, "content_index": 0, "delta": text})
}

func (r responses) finish(c *call) string {
	return responseEvent(c, "response.completed", object{"response": r.whole(c)})
}

func (responses) broken(c *call) string {
	row, failed := openAIFailures[Outage], response(c, "failed")
	failed["error"] = object{"code": row.code, "message": row.message}
	return responseEvent(c, "response.failed", object{"response": failed})
}
