package fakeprovider

import (
	"fmt"
	"maps"
	"net/http"
)

// gemini serves the Gemini API and Vertex.
type gemini struct{}

const geminiExhausted = "You exceeded your current quota, please check your plan and billing details."

// A per-minute and a daily quota differ only in the quota ID among the details.
var geminiFailures = failures{
	RateLimited:  {http.StatusTooManyRequests, "RESOURCE_EXHAUSTED", geminiExhausted},
	Billing:      {http.StatusTooManyRequests, "RESOURCE_EXHAUSTED", geminiExhausted},
	TooLarge:     {http.StatusBadRequest, "INVALID_ARGUMENT", "The input token count exceeds the maximum number of tokens allowed."},
	Outage:       {http.StatusServiceUnavailable, "UNAVAILABLE", "The model is overloaded. Please try again later."},
	BadRequest:   {http.StatusBadRequest, "INVALID_ARGUMENT", "The request is not valid."},
	Unauthorized: {http.StatusUnauthorized, "UNAUTHENTICATED", "The request has invalid credentials."},
}

func (gemini) quota(*call, meters, http.Header) {}

func (gemini) status(f Fault) int { return geminiFailures.of(f).status }

func (gemini) refusal(c *call, _ http.Header) object {
	problem := googleError(c.fault)
	switch {
	case c.fault == Billing:
		problem["details"] = quotaDetails("GenerateRequestsPerDayPerProjectPerModel", 30)
	case c.fault == RateLimited && c.api == Vertex:
		problem["message"] = "Resource exhausted. Please try again later."
	case c.fault == RateLimited:
		// The delay is cut, not rounded up, to whole seconds.
		problem["details"] = quotaDetails("GenerateRequestsPerMinutePerProjectPerModel", int64(c.retryAfter.Seconds()))
	}
	return object{"error": problem}
}

func googleError(f Fault) object {
	row := geminiFailures.of(f)
	return object{"code": row.status, "status": row.code, "message": row.message}
}

func quotaDetails(quotaID string, delaySeconds int64) list {
	return list{
		object{"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": list{object{"quotaId": quotaID}}},
		object{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": fmt.Sprintf("%ds", delaySeconds)},
	}
}

func geminiUsage(u Usage) object {
	counts := object{
		"promptTokenCount": u.prompt(), "cachedContentTokenCount": u.CacheRead,
		"candidatesTokenCount": u.visible(), "thoughtsTokenCount": u.Reasoning, "totalTokenCount": u.total(),
	}
	maps.DeleteFunc(counts, func(_ string, n any) bool { return n == int64(0) })
	return counts
}

func geminiReply(c *call, text string, last bool, usage object) object {
	candidate := object{"index": 0, "content": object{"role": "model", "parts": list{object{"text": text}}}}
	if last {
		candidate["finishReason"] = "STOP"
	}
	reply := object{"candidates": list{candidate}, "modelVersion": c.model, "responseId": c.id("gen-")}
	return c.withUsage(reply, "usageMetadata", usage)
}

func (gemini) whole(c *call) object {
	return geminiReply(c, c.text(0, c.usage.visible()), true, geminiUsage(c.usage))
}

func (gemini) open(c *call, h http.Header) string {
	if !c.jsonArray {
		return ""
	}
	h.Set("Content-Type", "application/json")
	return "["
}

func geminiEvent(c *call, event object, last bool) string {
	switch {
	case !c.jsonArray:
		return "data: " + encode(event) + "\r\n\r\n"
	case last:
		return encode(event) + "]"
	default:
		return encode(event) + ",\r\n"
	}
}

// delta carries running totals, except on Vertex, where only the last chunk has counts.
func (gemini) delta(c *call, text string, sent int64) string {
	usage := geminiUsage(c.usage.after(sent))
	if c.api == Vertex {
		usage = object{"trafficType": "ON_DEMAND"}
	}
	return geminiEvent(c, geminiReply(c, text, false, usage), false)
}

func (gemini) finish(c *call) string {
	return geminiEvent(c, geminiReply(c, "", true, geminiUsage(c.usage)), true)
}

// broken leaves the event stream's framing, as Gemini's errors can.
func (gemini) broken(c *call) string {
	problem := object{"error": googleError(Outage)}
	if c.jsonArray {
		return geminiEvent(c, problem, true)
	}
	return encode(problem) + "\r\n\r\n"
}
