package wire

import (
	"github.com/tidwall/gjson"

	"github.com/llmsched/llmsched/spendcap"
)

// anthropic is the Messages API, wherever it is served. Its cache counts are additional
// to input_tokens. A stream gives counts first and last, and the last may be higher.
var anthropic = api{
	operations: []operation{
		{paths: "/messages", kind: Generation},
		{paths: "/v1/complete", kind: Generation, versioned: true},
		{kind: Free, paths: `/count_tokens /archive /memory_stores /memory_stores/* /memory_stores/*/memories
			/memory_stores/*/memories/* /user_profiles /user_profiles/*`},
	},

	definitions: "output_config",
	settings:    "max_tokens_to_sample speed inference_geo",
	request: []requestField{
		{"max_tokens_to_sample", readLimit},
		{"speed", func(r *Request, v value) { setTier(&r.Speed, v) }},
		{"inference_geo", func(r *Request, v value) { r.Region = region(v) }},
		{"tools.max_uses", readMaxSearches},
		{"fallbacks.model", usesModel},
		{"container container.id", func(r *Request, v value) { r.Stateful = r.Stateful || v.first == '"' }},
		{"mcp_servers", usesHosted},
		{"cache_control tools.cache_control", writesCache},
		{"cache_control.ttl tools.cache_control.ttl", readCacheTTL},
	},
	media:      "source.url source.file_id",
	maybeMedia: "source.data",
	opaque:     "signature",
	prompt:     []requestField{{"cache_control", writesCache}, {"cache_control.ttl", readCacheTTL}, {"source.file_id", usesState}},

	text:      "delta.text delta.partial_json delta.thinking completion",
	stop:      "delta.stop_reason",
	openingAt: "message.usage",
	usage: []replyField{
		{"cache_read_input_tokens", count(cacheRead)},
		{"cache_creation_input_tokens", count(cacheWrite)},
		{"cache_creation.ephemeral_5m_input_tokens", count(briefCacheWrite)},
		{"cache_creation.ephemeral_1h_input_tokens", amount(spendcap.HourCacheWriteTokens)},
		{"server_tool_use.web_search_requests", amount(spendcap.WebSearches)},
		{"service_tier", servedTier},
		{"speed", func(d *document, v value) { setTier(&d.terms.Speed, v) }},
		{"inference_geo", func(d *document, v value) { d.terms.Region = region(v) }},
		{"iterations{}", readIterations},
	},
	reply: []replyField{
		{"message.id", replyID},
		{"message.model", servedModel},
		{"content_block.type", func(d *document, v value) { d.searched = v.is("web_search_tool_result") }},
		// A container is billed by the hour, beyond a free allowance.
		{"container.id delta.container.id", once(spendcap.OtherFees)},
	},
}

func writesCache(r *Request, _ value)  { r.WritesCache = true }
func readCacheTTL(r *Request, v value) { r.HourCache = r.HourCache || v.is("1h") }

func region(v value) string {
	if v.first != '"' || v.is("global") || v.is("not_available") {
		return ""
	}
	return label(v)
}

// readIterations finds the passes that the top-level counts leave out. Those count only
// the messages of the model that answered.
func readIterations(d *document, v value) {
	iterations := list(v)
	modelOf := func(i gjson.Result) string { return value{'"', []byte(i.Get("model").Str)}.name() }
	for _, i := range iterations {
		if i.Get("type").Str == "fallback_message" {
			d.terms.Fallback = modelOf(i)
		}
	}
	for _, i := range iterations {
		pass := Pass{Model: modelOf(i), Usage: Usage{
			Input: d.wholeIn(i, "input_tokens"), CacheRead: d.wholeIn(i, "cache_read_input_tokens"),
			CacheWrite: d.wholeIn(i, "cache_creation_input_tokens"), Output: d.wholeIn(i, "output_tokens"),
		}}
		pass.Counts = raised(nil, spendcap.HourCacheWriteTokens, d.wholeIn(i, "cache_creation.ephemeral_1h_input_tokens"))
		kind := i.Get("type").Str
		declined := kind == "message" && d.terms.Fallback != "" && pass.Model != d.terms.Fallback
		switch {
		case kind == "compaction", kind == "advisor_message", declined && pass.Usage.Output > 0:
			d.passes = append(d.passes, pass)
		case declined, kind != "message" && kind != "fallback_message":
			// A refusal before any output is billed for some reasons only.
			d.terms.Uncertain = true
		}
	}
}
