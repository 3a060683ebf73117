package wire

import "github.com/llmsched/llmsched/spendcap"

// mistral is what Mistral adds to OpenAI's formats.
var mistral = api{
	operations: []operation{
		{paths: "/ocr", kind: OCR},
		// At OpenAI these paths only store messages.
		{paths: "/conversations /conversations/* /conversations/*/restart", kind: Generation, provider: "mistral", creates: true,
			defaults: func(r *Request) { r.Stored = true }},
	},

	request: []requestField{
		{"agent_id", readAgent},
		{"completion_args.max_tokens", readLimit},
		{"pages", func(r *Request, v value) {
			if v.first != '"' { // a string is a range
				r.Work.Pages++
			}
		}},
		{"document.image_url", func(r *Request, _ value) { r.Work.Pages = 1 }},
		{"document_annotation_format bbox_annotation_format", func(r *Request, _ value) { r.Work.Annotated = true }},
	},
	media: "document_url",

	usageAt: "usage_info",
	usage: []replyField{
		{"num_cached_tokens", count(detailRead)},
		{"connector_tokens", count(extraInput)},
		{"connectors.web_search", amount(spendcap.WebSearches)},
		{"prompt_audio_seconds", soundSeconds},
		{"pages_processed", amount(spendcap.Pages)},
	},
}
