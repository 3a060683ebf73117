package wire

import (
	"strings"

	"github.com/llmsched/llmsched/spendcap"
)

// bedrock is Converse, whose cache counts are additional to inputTokens, and InvokeModel,
// whose bodies are each model's own and whose counts are in the headers or the last event.
var bedrock = api{
	operations: []operation{{paths: "/count-tokens", kind: Free}},

	settings: `max_gen_len inferenceConfig inferenceConfig.maxTokens inferenceConfig.max_new_tokens
		textGenerationConfig textGenerationConfig.maxTokenCount`,
	request: []requestField{
		{"max_gen_len inferenceConfig.maxTokens inferenceConfig.max_new_tokens textGenerationConfig.maxTokenCount", readLimit},
		{"serviceTier.type", askTier},
		{"toolConfig.tools", usesTools},
		{"toolConfig.tools.systemTool", usesHosted},
		{"toolConfig.tools.cachePoint", writesCache},
		{"toolConfig.tools.cachePoint.ttl", readCacheTTL},
		{"imageGenerationConfig.numberOfImages samples", readChoices},
		{"imageGenerationConfig.width width", func(r *Request, v value) { r.Work.Width = side(v.raw) }},
		{"imageGenerationConfig.height height", func(r *Request, v value) { r.Work.Height = side(v.raw) }},
		{"imageGenerationConfig.quality", readQuality},
		{"steps", func(r *Request, v value) { r.Work.Steps, _ = requestCount(v.raw) }},
	},
	media:          "source.bytes source.s3Location",
	prompt:         []requestField{{"cachePoint", writesCache}, {"cachePoint.ttl", readCacheTTL}},
	requestHeaders: []requestField{{"X-Amzn-Bedrock-Service-Tier", askTier}},

	text:      "delta.toolUse.input delta.reasoningContent.text contentBlockDelta.delta.text outputText generation",
	stop:      "stopReason",
	closingAt: "amazon-bedrock-invocationMetrics",
	usage: []replyField{
		{"inputTokens inputTokenCount", count(input)},
		{"outputTokens outputTokenCount", count(output)},
		{"cacheReadInputTokens cacheReadInputTokenCount", count(cacheRead)},
		{"cacheWriteInputTokens cacheWriteInputTokenCount", count(cacheWrite)},
		{"cacheDetails{}", readCacheDetails},
	},
	reply: []replyField{
		{"serviceTier.type", servedTier},
		{"performanceConfig.latency", func(d *document, v value) { setTier(&d.terms.Speed, v) }},
		{"embedding? embeddings?", noOutput},
		{"inputTextTokenCount", count(input)},
		{"images[] artifacts.base64?", eachPresent(spendcap.Images)},
		{"trace.guardrail? amazon-bedrock-guardrailAction?", once(spendcap.OtherFees)},
		{"trace.promptRouter.invokedModelId", servedModel},
	},
	replyHeaders: []replyField{
		{"X-Amzn-Bedrock-Input-Token-Count", headerCount(input)},
		{"X-Amzn-Bedrock-Output-Token-Count", headerCount(output)},
		{"X-Amzn-Bedrock-Cache-Read-Input-Token-Count", headerCount(cacheRead)},
		{"X-Amzn-Bedrock-Cache-Write-Input-Token-Count", headerCount(cacheWrite)},
		{"X-Amzn-Bedrock-Service-Tier", servedTier},
	},
}

func headerCount(k counter) replyReadFunc {
	return func(d *document, v value) { d.counts.set(k, d.whole(value{v.raw[0], v.raw})) }
}

func readCacheDetails(d *document, v value) {
	for _, detail := range list(v) {
		if n := d.wholeIn(detail, "inputTokens"); detail.Get("ttl").Str == "1h" {
			d.state(spendcap.HourCacheWriteTokens, n)
		} else {
			d.counts.set(briefCacheWrite, n)
		}
	}
}

// matchHosted covers Bedrock's and Databricks' {collection}/{model}/{verb}.
func (e *Endpoint) matchHosted(parent, last string) bool {
	kind, collection, stream := Generation, "/model/", false
	switch last {
	case "converse", "invoke":
	case "converse-stream", "invoke-with-response-stream":
		stream = true
	case "invocations":
		kind, collection = Chat, "/serving-endpoints/"
	default:
		return false
	}
	at := strings.LastIndex(parent, collection)
	if at < 0 {
		return false
	}
	e.Kind, e.Stream, e.Generic, e.operation = kind, stream, last == "invoke" || last == "invocations", at
	e.setModel(at+len(collection), parent[at+len(collection):])
	return true
}
