package wire

import "github.com/llmsched/llmsched/spendcap"

// compatible is what other servers add to OpenAI's formats.
var compatible = api{
	operations: []operation{
		{paths: "/tokenize /detokenize", kind: Free},
		{paths: "/tts", kind: Speech}, // xAI
		{paths: "/stt", kind: Transcription},
	},
	request: []requestField{
		{"plugins.id", func(r *Request, v value) { // OpenRouter
			if v.is("web") {
				usesSearch(r, v)
			}
		}},
		{"search_parameters", usesSearch}, // xAI
	},

	text:      "choices.delta.reasoning_content choices.delta.reasoning choices.delta.thinking choices.delta.text",
	failure:   "choices.error x_groq.error",
	usageAt:   "choices.usage",
	closingAt: "x_groq.usage",
	usage: []replyField{
		{"cached_tokens prompt_cache_hit_tokens", count(detailRead)}, // Together, DeepSeek

		// OpenRouter, Vercel and Avian. With the customer's own key, cost is only the gateway's fee.
		{"cost", dollars(statedCost, 1)},
		{"cost_details.upstream_inference_cost market_cost", dollars(upstreamCost, 1)},
		{"is_byok", func(d *document, v value) {
			if v.is("true") {
				d.counts.set(ownKey, 1)
			}
		}},
		{"server_tool_use_details.web_search_requests", amount(spendcap.WebSearches)},

		// xAI.
		{"cost_in_usd_ticks", dollars(statedCost, 1e10)},
		{"server_side_tool_usage_details.web_search_calls", amount(spendcap.WebSearches)},
		{"server_side_tool_usage_details.x_search_calls num_sources_used", amount(spendcap.OtherFees)},

		// Perplexity.
		{"cost.total_cost", dollars(statedCost, 1)},
		{"search_context_size", func(d *document, v value) { d.state(searchUnit(v), 1) }},
		{"num_search_queries", amount(spendcap.WebSearches)},
		{"citation_tokens", amount(spendcap.CitationTokens)},
	},
	reply: []replyField{
		{"choices.delta.provider_metadata.gateway.cost choices.message.provider_metadata.gateway.cost", dollars(statedCost, 1)}, // Vercel
		{"choices.delta.executed_tools? choices.message.executed_tools?", once(spendcap.OtherFees)},                             // Groq
	},
}
