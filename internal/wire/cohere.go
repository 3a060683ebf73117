package wire

import "github.com/llmsched/llmsched/spendcap"

// cohere is both versions of Cohere's own API. It bills billed_units, which leave out
// its prompt template. Other providers' rerankers take the same requests.
var cohere = api{
	operations: []operation{
		{paths: "/v1/chat /v2/chat /v1/generate", kind: Generation, versioned: true},
		{paths: "/v1/embed /v2/embed", kind: Embedding, versioned: true},
		{paths: "/rerank", kind: Rerank},
	},

	request: []requestField{
		{"num_generations", readChoices},
		{"documents", func(r *Request, _ value) { r.Work.Documents++ }},
		{"connectors", usesHosted},
	},

	text:      "delta.message.content.text delta.message.content.thinking delta.message.tool_plan delta.message.tool_calls.function.arguments",
	stop:      "delta.finish_reason",
	usageAt:   "meta",
	closingAt: "delta.usage response.meta",
	usage: []replyField{
		{"billed_units.input_tokens", count(billedInput)},
		{"billed_units.output_tokens", count(billedOutput)},
		{"billed_units.image_tokens", func(d *document, v value) {
			d.counts.set(extraInput, d.whole(v))
			d.state(spendcap.ImageInputTokens, d.whole(v))
		}},
		{"billed_units.images", amount(spendcap.InputImages)},
		{"billed_units.search_units search_units", amount(spendcap.Queries)},
	},
	// Version 1 streams its text under a key that other APIs use to repeat theirs.
	reply: []replyField{{"is_finished", func(d *document, v value) { d.wrote = v.is("false") }}},
}
