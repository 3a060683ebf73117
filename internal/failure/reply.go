package failure

import (
	"net/http"
	"slices"
	"strings"
	"time"
)

// Reply is a provider's refusal.
type Reply struct {
	Status     int
	Code       string
	Message    string
	RetryAfter time.Duration
}

// WithType returns the reply for a provider that gives a broad type beside the
// code. It keeps the code, unless only the type can be classed or it alone tells
// of a billing problem.
func (f Reply) WithType(errorType string) Reply {
	broad := f
	broad.Code = errorType
	class, broadClass := f.Class(), broad.Class()
	if errorType != "" && class != broadClass && (class == Unknown || broadClass == Billing) {
		return broad
	}
	return f
}

// Class goes by the code, then by the status. The message is read only where a
// provider gives two kinds of failure the same code and status.
func (f Reply) Class() Class {
	code, message := strings.ToLower(f.Code), strings.ToLower(f.Message)
	if code == "insufficient_quota" && strings.HasPrefix(message, "allocated quota exceeded") {
		return RateLimit // Alibaba's, for a minute
	}
	if class, ok := decisiveCodes[code]; ok {
		return class
	}
	if strings.HasSuffix(code, "_spend_limit_exceeded") || strings.Contains(code, "perday") {
		return Billing
	}
	class := classifyStatus(f)
	if class == Unknown {
		class = generalCodes[code]
	}
	// A named per-minute quota settles the matter, whatever the text advises.
	if strings.Contains(code, "perminute") {
		return class
	}
	return refineByMessage(class, message)
}

// Refine tells a missing model from other bad requests, given the class that users see.
// In a pool, so may be any status that does not clearly blame the request.
func (f Reply) Refine(class Class, pooled bool) Class {
	code := strings.ToLower(f.Code)
	if class == Caller && (code == "model_not_found" || code == "deploymentnotfound" || pooled && class.Blame(f.Status) == Unclear ||
		f.Status == http.StatusNotFound && strings.Contains(strings.ToLower(f.Message), "model")) {
		return NoModel
	}
	return class
}

// TierOnly reports whether a rate limit is on a service tier, and leaves the standard one open.
func (f Reply) TierOnly() bool {
	return strings.EqualFold(f.Code, "resource_unavailable") || strings.Contains(strings.ToLower(f.Message), "fast mode")
}

// decisiveCodes mean one thing under any status.
var decisiveCodes = map[string]Class{
	"insufficient_quota":                Billing,
	"credit_balance_exhausted":          Billing,
	"organization_usage_limit_exceeded": Billing,
	"enforced_spend_limit_reached":      Billing,
	"billing_error":                     Billing,
	"billing_hard_limit_reached":        Billing,
	"billing_not_active":                Billing,
	"blocked_api_access":                Billing,
	"budget_exceeded":                   Billing,
	"servicequotaexceededexception":     Billing,

	"context_length_exceeded": TooLarge,
	"request_too_large":       TooLarge,

	"slow_down":              RateLimit,
	"request_quota_exceeded": RateLimit,

	"overloaded_error":               Outage,
	"modelnotreadyexception":         Outage,
	"service_tier_capacity_exceeded": Outage,

	"api_key_invalid": Credentials,
	"invalid_api_key": Credentials,
}

// generalCodes stand in for the status of an error that came inside a 200.
var generalCodes = map[string]Class{
	"rate_limit_error":    RateLimit,
	"rate_limit_exceeded": RateLimit,
	"resource_exhausted":  RateLimit,
	"throttlingexception": RateLimit,
	"too_many_requests":   RateLimit,

	"api_error":                   Outage,
	"internal":                    Outage,
	"internal_server_error":       Outage,
	"internalserverexception":     Outage,
	"modelstreamerrorexception":   Outage,
	"modeltimeoutexception":       Outage,
	"server_error":                Outage,
	"server_is_overloaded":        Outage,
	"serviceunavailableexception": Outage,
	"timeout_error":               Outage,
	"unavailable":                 Outage,

	"authentication_error": Credentials,
	"permission_error":     Credentials,

	"content_filter":        Caller,
	"invalid_argument":      Caller,
	"invalid_prompt":        Caller,
	"invalid_request_error": Caller,
	"validationexception":   Caller,
}

// statusFlexCapacity is Groq's answer when its flex tier is full.
const statusFlexCapacity = 498

func classifyStatus(f Reply) Class {
	switch status := f.Status; {
	case status == http.StatusTooManyRequests,
		f.RetryAfter > 0 && (status == http.StatusPaymentRequired || status == http.StatusForbidden):
		return RateLimit
	case status == http.StatusPaymentRequired, status == http.StatusPreconditionFailed:
		return Billing
	case status == http.StatusRequestEntityTooLarge:
		return TooLarge
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return Credentials
	case status >= http.StatusInternalServerError, status == http.StatusRequestTimeout, status == statusFlexCapacity:
		return Outage
	case status >= http.StatusBadRequest:
		return Caller
	}
	return Unknown
}

var contextPhrases = []string{
	"context length", "context window", "prompt is too long", "input is too long", "too many input tokens",
	"input token count", "exceeds the maximum number of tokens", "`max_new_tokens` must be",
}

func refineByMessage(class Class, message string) Class {
	says := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(message, phrase) })
	}
	switch {
	case class == RateLimit && says("request too large"):
		return TooLarge
	case class == RateLimit && says("too many tokens per day", "free-models-per-day", "available credits", "insufficient balance"):
		return Billing
	case class == RateLimit && says("per minute", "per min ", "per second", "limit_rpm"):
		return RateLimit
	case class == Caller && says("incorrect api key", "invalid api key", "api key not valid"):
		return Credentials
	case (class == RateLimit || class == Unknown) && says("high demand", "capacity exceeded", "over capacity", "overloaded"):
		return Outage
	case class == Credentials && says("requires moderation"):
		return Caller
	case class == Credentials && says("available credits"):
		return Billing
	case (class == Caller || class == Credentials) && says(contextPhrases...):
		return TooLarge
	case class == Caller && isBillingNotice(message):
		return Billing
	}
	return class
}

// isBillingNotice knows Anthropic's two notices that come as a bad request. A real
// bad request must not pass for one, and its
// message can start with a field name of the sender's choosing and a colon.
func isBillingNotice(message string) bool {
	const longest = 300 // a longer one may have been cut before its colon
	if len(message) > longest || strings.Contains(message, ": ") {
		return false
	}
	return strings.HasPrefix(message, "your credit balance") ||
		strings.HasPrefix(message, "you have reached your") && strings.Contains(message, "api usage limits")
}
