package wire

import (
	"bytes"

	"github.com/llmsched/llmsched/spendcap"
)

// responses is OpenAI's Responses API. Its input_tokens include the cached ones in
// their details. A stream's last event holds the whole reply, under "response".
// Tools that are billed by the call show only as items of the output.
var responses = api{
	operations: []operation{
		{paths: "/responses /responses/compact", kind: Generation},
		{paths: "/input_tokens /conversations /conversations/* /conversations/*/items", kind: Free},
	},

	definitions: "text",
	settings:    "background max_output_tokens",
	request: []requestField{
		{"background", func(r *Request, v value) { r.Background = r.Background || v.is("true") }},
		{"max_output_tokens", readLimit},
		{"previous_response_id conversation prompt.id", usesStored},
		{"input.type", func(r *Request, v value) { r.Stateful = r.Stateful || v.is("item_reference") }},
		{"max_tool_calls", readMaxSearches},
		{"tools.type", readToolType},
		{"tools.model", usesModel},
		{"tools.container", func(r *Request, v value) {
			if v.first == '"' && !v.is("auto") {
				r.Tools.Container, r.Stateful = true, true
			}
		}},
		{"tools.vector_store_ids tools.container.file_ids", usesState},
	},
	maybeMedia: "result",
	opaque:     "encrypted_content",
	prompt: []requestField{{"detail", func(r *Request, v value) {
		if v.is("low") {
			r.LowDetail++
		}
	}}},

	text:      "delta",
	failure:   "response.error",
	closingAt: "response.usage",
	usage: []replyField{
		{"input_tokens", count(input)},
		{"output_tokens", count(output)},
		{"input_tokens_details.cached_tokens", count(detailRead)},
		{"input_tokens_details.cache_write_tokens", count(detailWrite)},
		{"output_tokens_details.reasoning_tokens", amount(spendcap.ReasoningTokens)},
	},
	reply: []replyField{
		{"response.id", replyID},
		{"response.model", servedModel},
		{"response.service_tier", servedTier},
		{"tool_usage.web_search.num_requests response.tool_usage.web_search.num_requests", amount(spendcap.WebSearches)},
		{"output.type response.output.type", readOutputItem},
		{"output.action.type response.output.action.type", func(d *document, v value) {
			// Reading a page that a search found is an item of the same type, and free.
			if v.is("open_page") || v.is("find") || v.is("find_in_page") {
				d.show(spendcap.WebSearches, -1)
			}
		}},
		{"item.type", func(d *document, v value) {
			// A stream may stop before its last event lists the items. Searches go by their action.
			if !v.is("web_search_call") {
				readOutputItem(d, v)
			}
		}},
		{"item.action.type", func(d *document, v value) { d.searched = v.is("search") }},
	},
}

func readOutputItem(d *document, v value) {
	switch string(v.raw) {
	case "web_search_call":
		d.show(spendcap.WebSearches, 1)
	case "file_search_call":
		d.show(spendcap.FileSearches, 1)
	case "image_generation_call":
		d.show(spendcap.Images, 1)
	case "code_interpreter_call":
		d.state(spendcap.CodeSessions, 1)
	}
}

func readMaxSearches(r *Request, v value) {
	n, _ := requestCount(v.raw)
	r.Tools.MaxSearches = max(r.Tools.MaxSearches, n)
}

// readToolType knows the tools of every API that gives them a type. Names vary by a
// vendor in front and a version behind. An unknown one is taken to be hosted.
func readToolType(r *Request, v value) {
	isAny := func(words ...string) bool {
		for _, word := range words {
			if bytes.Contains(v.raw, []byte(word)) {
				return true
			}
		}
		return false
	}
	t := &r.Tools
	if v.is("function") || v.is("custom") || v.is("namespace") {
		return
	}
	t.BuiltIn++
	t.Hosted = t.Hosted || !isAny("computer", "bash", "text_editor", "memory", "local_shell", "apply_patch")
	t.Search = t.Search || isAny("web_search", "google_search", "x_search", "browser_search")
	t.Code = t.Code || isAny("code_interpreter")
	t.Draws = t.Draws || isAny("image_generation")
}
