package wire_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/internal/lab/wiretest"
	"github.com/llmsched/llmsched/internal/wire"
)

func identify(path string) wire.Endpoint {
	return wire.Identify(httptest.NewRequest(http.MethodPost, path, nil), wire.ProviderAt)
}

func parse(t *testing.T, body string) wire.Request {
	t.Helper()
	r, err := new(wire.Endpoint).ParseRequest(nil, []byte(body), false)
	require.NoError(t, err)
	return r
}

func TestIdentify(t *testing.T) {
	const vertex = "/v1/projects/p/locations/l/publishers/"
	for kind, models := range map[wire.Kind]map[string]string{
		wire.Chat: {
			"/v1/chat/completions": "", "/chat/completions/": "", "/v1/completions": "",
			"/openai/deployments/desk/chat/completions?api-version=1": "desk",
			"/serving-endpoints/claude/invocations":                   "claude",
		},
		wire.Generation: {
			"/v1/responses/compact": "", "/v1/threads/runs": "", "/v1/threads/t/runs/r/submit_tool_outputs": "", "/v2/chat": "",
			"/v1beta/interactions": "", "https://api.mistral.ai/v1/conversations": "",
			"/openai/responses": "", "/v1/messages?beta=true": "",
			"/v1beta/models/gemini:streamGenerateContent?alt=sse":  "gemini",
			vertex + "anthropic/models/claude@20250101:rawPredict": "claude@20250101",
			"/model/us.nova-v1%3A0/converse":                       "us.nova-v1:0",
			"/model/arn%3Aaws%3Aprofile%2Fx/converse-stream":       "arn:aws:profile/x",
			"/model/claude-v1:0/invoke-with-response-stream":       "claude-v1:0",
		},
		wire.Embedding:     {"/v1/embeddings": "", "/v1beta/models/e:batchEmbedContents": "e", "/v2/embed": ""},
		wire.Cache:         {"/v1beta/cachedContents": ""},
		wire.Rerank:        {"/v2/rerank": ""},
		wire.Image:         {"/v1/images/edits": "", "/openai/deployments/art/images/generations": "art", "https://openrouter.ai/api/v1/images": ""},
		wire.Video:         {"/v1/videos": "", "/v1beta/models/veo:predictLongRunning": "veo"},
		wire.Speech:        {"/v1/audio/speech": ""},
		wire.Transcription: {"/v1/audio/translations": ""},
		wire.OCR:           {"/v1/ocr": ""},
	} {
		for path, model := range models {
			assert.Equal(t, kind, identify(path).Kind, path)
			assert.Equal(t, model, identify(path).Model, path)
		}
	}
	for _, path := range []string{
		"/v1/files", "/upload/v1beta/files", "/v1/uploads/u/parts", "/v1/moderations", "/v1/oauth/token",
		"/v1/messages/count_tokens", "/v1/responses/input_tokens", "/v1beta/models/g:countTokens",
		vertex + "google/models/g:computeTokens", vertex + "anthropic/models/count-tokens:rawPredict",
		"/model/m/count-tokens", "/v1/chat/completions/chatcmpl-1", "/v1/responses/r/cancel",
		"/v1/conversations", "/v1/conversations/c/items", "/v1/threads", "/v1/threads/t/messages", "/v1/threads/t/runs/r",
		"/v1/assistants", "/v1/vector_stores/v/files", "/v1beta/fileSearchStores", "/v1beta/fileSearchStores/s:importFile",
	} {
		assert.Equal(t, wire.Free, identify(path).Kind, path)
	}
	for _, path := range []string{
		"/", "/v1/batches", "/v1/messages/batches", "/v1beta/models/g:batchGenerateContent", "/v1/fine_tuning/jobs",
		"/v1/vector_stores/v/search", "/v1/containers", "/v1/agents/sessions", "/v1/realtime/calls", "/api/chat",
		"/v1/chat/completions/.", "/v1/chat/completions/%2e/", "/openai/deployments/large/x/../chat/completions",
	} {
		assert.Equal(t, wire.Unmetered, identify(path).Kind, path)
	}

	get := httptest.NewRequest(http.MethodGet, "/v1/responses", nil)
	assert.Equal(t, wire.Free, wire.Identify(get, wire.ProviderAt).Kind)
	get.Header.Set("Upgrade", "websocket")
	assert.Equal(t, wire.Unmetered, wire.Identify(get, wire.ProviderAt).Kind)
}

func TestPath(t *testing.T) {
	for _, c := range []struct{ path, prefix, model, want string }{
		{"/v1/chat/completions", "/openai/v1", "m", "/openai/v1/chat/completions"},
		{"/v1/messages", "", "m", "/v1/messages"},
		{"/v2/chat", "/cohere/v2", "m", "/cohere/v2/chat"},
		{"/v1/audio/speech", "/openai/v1", "m", "/openai/v1/audio/speech"},
		{"/openai/deployments/a/chat/completions", "", "b", "/openai/deployments/b/chat/completions"},
		{"/openai/deployments/a/embeddings", "/v1", "b", "/v1/embeddings"},
		{"/v1beta/models/a:generateContent", "/v1/publishers/google", "b", "/v1/publishers/google/models/b:generateContent"},
		{"/model/a%3A0/converse", "", "../b?c", "/model/..%2Fb%3Fc/converse"},
	} {
		assert.Equal(t, c.want, identify(c.path).Path(c.prefix, c.model))
	}
}

func TestOutputLimit(t *testing.T) {
	const none = -1
	for body, want := range map[string][2]int64{
		`{"max_tokens":50,"n":3}`:                                       {50, 3},
		`{"max_completion_tokens":70,"max_tokens":5}`:                   {70, 1},
		`{"max_tokens":70,"max_completion_tokens":5}`:                   {70, 1},
		`{"max_tokens":70,"max_gen_len":1}`:                             {70, 1},
		`{"max_output_tokens":2e3}`:                                     {2000, 1},
		`{"max_tokens":0}`:                                              {0, 1},
		`{"max_tokens":1e999}`:                                          {wire.MaxTokens, 1},
		`{"generationConfig":{"maxOutputTokens":9,"candidateCount":2}}`: {9, 2},
		`{"inferenceConfig":{"maxTokens":300}}`:                         {300, 1},
		`{"max_tokens":null,"n":0}`:                                     {none, 1},
		`{"max_tokens":-1}`:                                             {none, 1},
		`{"messages":[{"max_tokens":5,"n":9}]}`:                         {none, 1},
	} {
		r := parse(t, body)
		if !r.HasLimit {
			r.MaxOutput = none
		}
		assert.Equal(t, want, [2]int64{r.MaxOutput, r.Choices}, body)
	}
}

func TestModelIsTheTopLevelOne(t *testing.T) {
	r := parse(t, `{"model":"a","mod\u0065l":"org\/b","stream":true,"tools":[{"model":"c","stream":false}]}`)
	assert.Equal(t, "org/b", r.Model)
	assert.True(t, r.Stream)
}

func TestMediaIsNeverCountedByLength(t *testing.T) {
	blob := strings.Repeat("iVBORw0KGgo+/AAA", 1<<12)
	for _, part := range []string{
		`{"image_url":{"url":"data:image/png;base64,BLOB"}}`, `{"image_url":"data:image/png;base64,BLOB"}`,
		`{"image_url":{"url":"https://example.com/a.png"}}`, `{"input_audio":{"data":"BLOB"}}`,
		`{"file":{"file_data":"BLOB"}}`, `{"file_id":"f","image_url":null}`, `{"source":{"data":"BLOB"}}`,
		`{"source":{"url":"https://example.com/a.pdf"}}`, `{"inlineData":{"data":"BLOB"}}`,
		`{"fileData":{"fileUri":"gs://a"}}`, `{"image":{"source":{"bytes":"BLOB"}}}`,
		`{"content":[{"source":{"data":"BLOB"}}]}`, `{"type":"image_generation_call","result":"BLOB"}`,
	} {
		r := parse(t, `{"messages":[{"content":[`+strings.Replace(part, "BLOB", blob, 1)+`]}]}`)
		assert.EqualValues(t, 1, r.Media, part)
		assert.Less(t, r.TextTokens, int64(50), part)
	}
	for _, part := range []string{`{"text":"BLOB"}`, `{"text":"data:a;base64,BLOB"}`, `{"source":{"type":"text","data":"See BLOB"}}`} {
		r := parse(t, `{"messages":[{"content":[`+strings.Replace(part, "BLOB", blob, 1)+`]}]}`)
		assert.Zero(t, r.Media, part)
		assert.Greater(t, r.TextTokens, int64(len(blob)/2), part)
	}
	assert.Zero(t, parse(t, `{"tools":[{"properties":{"image_url":{},"file_id":{}}}]}`).Media)
}

func TestEstimateErrsHigh(t *testing.T) {
	// The fewest bytes per token that common tokenizers take for such text.
	for text, bytesPerToken := range map[string]float64{
		"The ferry leaves at a quarter past nine, unless the wind is from the west. ": 4.1,
		"func add(a, b int) int {\n\treturn a + b\n}\n":                               3.4,
		"渡し船は九時十五分に出発します。":                                                            2.6,
		"123e4567-e89b-12d3-a456-426614174000 ":                                       1.5,
	} {
		text = strings.Repeat(text, 100)
		body, err := json.Marshal(map[string]string{"input": text})
		require.NoError(t, err)
		ratio := float64(parse(t, string(body)).TextTokens) / (float64(len(text)) / bytesPerToken)
		assert.True(t, ratio >= 1 && ratio <= 1.5, "%.2f times for %.40s", ratio, text)
	}
}

func TestEscapesWeighWhatTheyStandFor(t *testing.T) {
	input := func(text string) int64 { return parse(t, `{"input":"`+strings.Repeat(text, 50)+`"}`).TextTokens }
	assert.Equal(t, input(`<é船`), input(`\u003c\u00E9\u8239`))
}

func TestTextForATokenizer(t *testing.T) {
	r, err := new(wire.Endpoint).ParseRequest(nil, []byte(`{"model":"m","input":["a\u003cb",[7,8],{"image_url":"data:a;base64,AAAA"}]}`), true)
	require.NoError(t, err)
	assert.Equal(t, "input\na<b\n", string(r.Text))
	assert.GreaterOrEqual(t, r.Framing, int64(2), "token IDs")
}

func TestBodyMustBeOneObject(t *testing.T) {
	for _, body := range []string{"", " ", "[{}]", "7", `"a"`, `{"model":"a"`, `{"a":1,}`, `{}{}`, `}`, `{"a":` + strings.Repeat("[", 1<<20)} {
		_, err := new(wire.Endpoint).ParseRequest(nil, []byte(body), false)
		assert.ErrorIs(t, err, wire.ErrNotJSON, "%.20s", body)
	}
}

func TestEdits(t *testing.T) {
	assert.Equal(t, ` { "a":{"model":1}, "model" : "b\"" }`, string(wire.WithModel([]byte(` { "a":{"model":1}, "model" : "a" }`), `b"`))) //nolint:testifylint // the spacing must survive
	assert.Equal(t, `{"a":1}`, string(wire.WithModel([]byte(`{"a":1}`), "b")))
	for body, want := range map[string]string{
		`{"a":1}`:                                    `{"a":1,"stream_options":{"include_usage":true}}`,
		`{"stream_options":null}`:                    `{"stream_options":{"include_usage":true}}`,
		`{"stream_options":{ }}`:                     `{"stream_options":{"include_usage":true}}`,
		` {"stream_options":{"b":2}}`:                `{"stream_options":{"b":2,"include_usage":true}}`,
		`{"stream_options":{"include_usage":false}}`: `{"stream_options":{"include_usage":false}}`,
	} {
		assert.JSONEq(t, want, string(wire.WithStreamUsage([]byte(body))))
	}
}

func FuzzRequest(f *testing.F) {
	for _, c := range wiretest.Cases(f) {
		f.Add([]byte(c.Request), c.Path)
	}
	f.Fuzz(func(t *testing.T, body []byte, path string) {
		if req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://host.test"+path, nil); err == nil {
			e := wire.Identify(req, wire.ProviderAt)
			require.Equal(t, strings.TrimRight(req.URL.EscapedPath(), "/"), e.Path("", ""))
			e.Path("/p", "m")
		}
		r, err := new(wire.Endpoint).ParseRequest(nil, body, true)
		var object map[string]json.RawMessage
		valid := json.Unmarshal(body, &object) == nil && object != nil
		if err != nil {
			require.False(t, valid)
			return
		}
		require.True(t, r.TextTokens >= 0 && r.MaxOutput >= 0 && r.Choices >= 1)
		edited := wire.WithStreamUsage(wire.WithModel(body, "other"))
		if valid {
			require.True(t, json.Valid(edited), "%s", edited)
			if r.Model != "" {
				require.Equal(t, "other", parse(t, string(edited)).Model)
			}
		}
	})
}
