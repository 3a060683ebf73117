package wire

import (
	"github.com/tidwall/gjson"

	"github.com/llmsched/llmsched/spendcap"
)

// openAI is chat, text completions, embeddings and Assistants, at OpenAI and Azure.
// Its prompt_tokens include cached ones, and its completion_tokens reasoning.
var openAI = api{
	operations: []operation{
		{paths: "/chat/completions /completions", kind: Chat},
		{paths: "/embeddings", kind: Embedding},
		{paths: "/decisions", kind: Generation},
		{paths: "/threads/runs /threads/*/runs /runs/*/submit_tool_outputs", kind: Generation, creates: true,
			defaults: func(r *Request) { r.Background, r.Stored, r.Stateful = true, true, true }},
		{kind: Free, paths: `/models /files /files/* /uploads /uploads/*/parts /uploads/*/complete /moderations /cancel
			/chat/completions/* /assistants /assistants/* /threads /threads/* /threads/*/messages /threads/*/messages/*
			/threads/*/runs/* /vector_stores /vector_stores/* /vector_stores/*/file_batches /skills /skills/*
			/skills/*/versions /vaults /vaults/* /vaults/*/credentials /vaults/*/credentials/* /agents
			/webhook_endpoints /webhook_endpoints/* /webhook_endpoints/*/* /fine_tuning/jobs/*/pause`},
	},

	definitions: "tools functions response_format",
	settings:    "model stream stream_options max_completion_tokens max_tokens n best_of service_tier",
	request: []requestField{
		{"model", readModel},
		{"assistant_id", readAgent},
		{"stream", func(r *Request, v value) { r.Stream = v.is("true") }},
		{"max_completion_tokens max_tokens", readLimit},
		{"n best_of", readChoices},
		{"service_tier", func(r *Request, v value) {
			if askTier(r, v); r.ServiceTier == spendcap.ServiceTierFast {
				r.ServiceTier = spendcap.ServiceTierPriority // two names for one tier
			}
		}},
		{"prompt_cache_key", func(r *Request, v value) { r.CacheKey = v.name() }},
		{"modalities", readOutputModality},
		{"tools functions", usesTools},
		{"web_search_options", func(r *Request, _ value) { r.Tools.AlwaysSearches = true }},
		{"web_search_options.search_context_size tools.search_context_size", func(r *Request, v value) { r.Tools.SearchUnit = searchUnit(v) }},
		{"data_sources", usesHosted},
	},
	media:      "image_url video_url audio_url file_url input_audio file_id file_data",
	maybeMedia: "data url image images",
	prompt: []requestField{
		{"file_id", usesState},
		{"input_audio", func(r *Request, _ value) { r.Sounds++ }},
		{"image_url", func(r *Request, v value) {
			if v.first == '{' && gjson.GetBytes(v.raw, "detail").Str == "low" {
				r.LowDetail++
			}
		}},
	},

	text: `choices.delta choices.text choices.delta.content choices.delta.refusal choices.delta.audio.transcript
		choices.delta.tool_calls.function.name choices.delta.tool_calls.function.arguments
		choices.delta.function_call.name choices.delta.function_call.arguments delta.content delta.content.text.value`,
	stop:    "choices.finish_reason",
	failure: "error",
	usageAt: "usage",
	usage: []replyField{
		{"prompt_tokens", count(prompt)},
		{"completion_tokens", count(output)},
		{"total_tokens", count(total)},
		{"prompt_tokens_details.cached_tokens prompt_token_details.cached_tokens", count(detailRead)},
		{"prompt_tokens_details.cache_write_tokens", count(detailWrite)},
		{"prompt_tokens_details.audio_tokens", amount(spendcap.AudioInputTokens)},
		{"completion_tokens_details.audio_tokens", amount(spendcap.AudioOutputTokens)},
		{"completion_tokens_details.image_tokens", amount(spendcap.ImageOutputTokens)},
		{"completion_tokens_details.reasoning_tokens", amount(spendcap.ReasoningTokens)},
	},
	reply: []replyField{
		{"id", replyID},
		{"model", servedModel},
		{"service_tier", servedTier},
		{"step_details.type", func(d *document, _ value) { d.partial = true }},
		{"step_details.tool_calls.type", func(d *document, v value) {
			switch {
			case v.is("code_interpreter"):
				d.state(spendcap.OtherFees, 1) // a session outlasts a run, which does not say if it began one
			case v.is("file_search"):
				d.show(spendcap.FileSearches, 1)
			}
		}},
	},
	replyHeaders: []replyField{{"Azureai-Processed-Tier", servedTier}},
}

func searchUnit(size value) spendcap.Unit {
	switch {
	case size.is("low"):
		return spendcap.LowWebSearches
	case size.is("high"):
		return spendcap.HighWebSearches
	}
	return spendcap.WebSearches
}
