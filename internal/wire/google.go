package wire

import (
	"bytes"
	"cmp"
	"strings"

	"github.com/llmsched/llmsched/spendcap"
)

// google is Gemini and Vertex: generateContent, interactions and predict. The prompt's
// count includes cached tokens. Thoughts and the input that tools add are additional.
var google = api{
	operations: []operation{
		{paths: "/interactions", kind: Generation},
		{paths: "/cachedContents", kind: Cache, creates: true},
		{paths: "/fileSearchStores /auth_tokens /webhooks", kind: Free},
	},

	definitions: "toolConfig",
	settings: `generationConfig generationConfig.maxOutputTokens generationConfig.candidateCount
		generation_config generation_config.max_output_tokens generation_config.candidate_count`,
	request: []requestField{
		{`generationConfig.maxOutputTokens generationConfig.max_output_tokens generation_config.maxOutputTokens
			generation_config.max_output_tokens parameters.maxOutputTokens`, readLimit},
		{`generationConfig.candidateCount generationConfig.candidate_count generation_config.candidateCount
			generation_config.candidate_count parameters.sampleCount`, readChoices},
		{"generationConfig.responseModalities generation_config.response_modalities response_modalities", readOutputModality},
		{"parameters.durationSeconds", readSeconds},
		{"serviceTier", askTier},
		{"agent", readAgent},
		{"tools.fileSearch.fileSearchStoreNames tools.file_search.file_search_store_names", usesState},
		{"cachedContent cached_content previous_interaction_id", usesStored},
		{"tools.googleSearch tools.google_search tools.googleSearchRetrieval tools.google_search_retrieval tools.enterpriseWebSearch", usesSearch},
		{`tools.urlContext tools.url_context tools.codeExecution tools.code_execution tools.fileSearch tools.file_search
			tools.retrieval tools.googleMaps tools.google_maps`, usesHosted},
	},
	media:  "fileData inline_data inlineData bytesBase64Encoded gcsUri",
	opaque: "thoughtSignature",
	prompt: []requestField{{"fileData file_data", func(r *Request, v value) {
		// A file that was uploaded, unlike a public one.
		r.Stateful = r.Stateful || v.first == '{' && bytes.Contains(v.raw, []byte("generativelanguage.googleapis.com"))
	}}},
	requestHeaders: []requestField{{"X-Vertex-Ai-Llm-Shared-Request-Type", askTier}},

	text:      "candidates.content.parts.text",
	stop:      "candidates.finishReason",
	usageAt:   "usageMetadata",
	closingAt: "interaction.usage",
	usage: []replyField{
		{"promptTokenCount total_input_tokens", count(prompt)},
		{"cachedContentTokenCount total_cached_tokens", count(detailRead)},
		{"toolUsePromptTokenCount total_tool_use_tokens", count(extraInput)},
		{"candidatesTokenCount", count(output)},
		{"total_output_tokens", count(billedOutput)}, // an interaction's total has internal tokens too
		{"thoughtsTokenCount total_thought_tokens", func(d *document, v value) {
			d.counts.set(thoughts, d.whole(v))
			d.state(spendcap.ReasoningTokens, d.whole(v))
		}},
		{"totalTokenCount", count(total)},
		{"promptTokensDetails{} promptTokenDetails{} input_tokens_by_modality{}", byModality(map[string]spendcap.Unit{"AUDIO": spendcap.AudioInputTokens})},
		{"cacheTokensDetails{} cached_tokens_by_modality{}", byModality(map[string]spendcap.Unit{"AUDIO": spendcap.AudioCacheReadTokens})},
		{"candidatesTokensDetails{} output_tokens_by_modality{}", byModality(map[string]spendcap.Unit{
			"AUDIO": spendcap.AudioOutputTokens, "IMAGE": spendcap.ImageOutputTokens, "VIDEO": spendcap.VideoOutputTokens,
		})},
		{"grounding_tool_count{}", readGrounding},
		{"trafficType serviceTier", servedTier},
	},
	reply: []replyField{
		{"responseId interaction.id", replyID},
		{"modelVersion interaction.model", servedModel},
		{"interaction.service_tier", servedTier},
		{"event_type", func(d *document, v value) { d.partial = bytes.HasPrefix(v.raw, []byte("step.")) }},
		{"promptFeedback.blockReason", noOutput},
		{"candidates.groundingMetadata.webSearchQueries", each(spendcap.WebSearches)},
		{"candidates.groundingMetadata.groundingChunks.maps? candidates.groundingMetadata.retrievalQueries", once(spendcap.OtherFees)},
		{"predictions.embeddings.statistics.token_count", func(d *document, v value) {
			d.counts.set(prompt, min(d.counts.value[prompt]+d.whole(v), MaxTokens))
		}},
		{"predictions.bytesBase64Encoded? predictions.gcsUri?", eachPresent(spendcap.Images)},
	},
	replyHeaders: []replyField{{"X-Gemini-Service-Tier", servedTier}},
}

func byModality(units map[string]spendcap.Unit) replyReadFunc {
	return func(d *document, v value) {
		for _, share := range list(v) {
			if unit, ok := units[strings.ToUpper(share.Get("modality").Str)]; ok {
				d.state(unit, cmp.Or(d.wholeIn(share, "tokenCount"), d.wholeIn(share, "tokens")))
			}
		}
	}
}

func readGrounding(d *document, v value) {
	for _, tool := range list(v) {
		unit := spendcap.OtherFees
		if tool.Get("type").Str == "google_search" {
			unit = spendcap.WebSearches
		}
		d.state(unit, d.wholeIn(tool, "count"))
	}
}

// matchGoogle covers {model}:{verb} on Gemini and Vertex.
func (e *Endpoint) matchGoogle(parent, last string) bool {
	colon := strings.LastIndexByte(last, ':')
	if colon < 0 {
		return false
	}
	name, verb := last[:colon], last[colon+1:]
	switch verb {
	case "countTokens", "computeTokens", "cancel", "fetchPredictOperation", "importFile", "uploadToFileSearchStore":
		e.Kind = Free
	case "generateContent", "rawPredict":
		e.Kind = Generation
	case "streamGenerateContent", "streamRawPredict":
		e.Kind, e.Stream = Generation, true
	case "embedContent", "batchEmbedContents":
		e.Kind = Embedding
	case "predict":
		e.Kind, e.Generic = Generation, true
		if strings.HasPrefix(name, "imagen") {
			e.defaults = func(r *Request) { r.choices = 4 }
		}
	case "predictLongRunning":
		e.Kind, e.Creates = Video, true
	}
	if name == "count-tokens" {
		e.Kind = Free
	}
	collection, _ := splitLast(parent)
	e.operation = len(collection)
	e.setModel(len(parent)+1, name)
	return true
}
