package otelsched

import "go.opentelemetry.io/otel/attribute"

// The names of spans and attributes. Like those of metrics, they are API.
const (
	callSpan       = "llmsched.call"
	waitSpan       = "llmsched.wait"
	attemptSpan    = "llmsched.attempt"
	settlementSpan = "llmsched.settlement"

	callIDKey       attribute.Key = "llmsched.call.id"
	attemptsKey     attribute.Key = "llmsched.call.attempts"
	callWaitKey     attribute.Key = "llmsched.call.wait"
	callCostKey     attribute.Key = "llmsched.call.cost"
	queuedKey       attribute.Key = "llmsched.call.queued_before"
	tenantKey       attribute.Key = "llmsched.tenant"
	modelKey        attribute.Key = "llmsched.model"
	routeKey        attribute.Key = "llmsched.route"
	poolKey         attribute.Key = "llmsched.pool"
	priorityKey     attribute.Key = "llmsched.priority"
	attemptKey      attribute.Key = "llmsched.attempt"
	reasonKey       attribute.Key = "llmsched.reason"
	waitedForKey    attribute.Key = "llmsched.waited_for"
	retryAfterKey   attribute.Key = "llmsched.retry_after"
	shadowKey       attribute.Key = "llmsched.shadow"
	costKey         attribute.Key = "llmsched.cost"
	estimatedKey    attribute.Key = "llmsched.estimated"
	inputKey        attribute.Key = "llmsched.usage.input_tokens"
	cacheReadKey    attribute.Key = "llmsched.usage.cache_read_tokens"
	cacheWriteKey   attribute.Key = "llmsched.usage.cache_write_tokens"
	outputKey       attribute.Key = "llmsched.usage.output_tokens"
	tokenKindKey    attribute.Key = "llmsched.token.kind"
	unitKey         attribute.Key = "llmsched.unit"
	breakerStateKey attribute.Key = "llmsched.breaker.state"

	errorTypeKey attribute.Key = "error.type"
	statusKey    attribute.Key = "http.response.status_code"
)

// The GenAI conventions' names, as of their version 1.41. They are not stable yet.
const (
	genAIDuration = "gen_ai.client.operation.duration"
	genAITokens   = "gen_ai.client.token.usage" //nolint:gosec // no credential

	genAIProviderKey   attribute.Key = "gen_ai.provider.name"
	genAIOperationKey  attribute.Key = "gen_ai.operation.name"
	genAIModelKey      attribute.Key = "gen_ai.request.model"
	genAIInputKey      attribute.Key = "gen_ai.usage.input_tokens"
	genAIOutputKey     attribute.Key = "gen_ai.usage.output_tokens"
	genAICacheReadKey  attribute.Key = "gen_ai.usage.cache_read.input_tokens"
	genAICacheWriteKey attribute.Key = "gen_ai.usage.cache_creation.input_tokens"
	genAITypeKey       attribute.Key = "gen_ai.token.type"
)
