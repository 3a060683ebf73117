package transport_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"io"
	"math/big"
	"mime/multipart"
	"net/http"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
	"github.com/llmsched/llmsched/spendcap"
)

// No host is dialled: the rig's provider is a function.
const (
	openAI    = "https://api.openai.com/v1"
	anthropic = "https://api.anthropic.com/v1/messages"
	gemini    = "https://generativelanguage.googleapis.com/v1beta"
	vertex    = "https://europe-west4-aiplatform.googleapis.com/v1/projects/p/locations/l/publishers/google/models/"
	bedrock   = "https://bedrock-runtime.eu-west-1.amazonaws.com/model/"
	azure     = "https://ours.openai.azure.com/openai"
	cohere    = "https://api.cohere.com"

	chatUsage = `"usage":{"prompt_tokens":1000,"completion_tokens":100}`
	itsUsage  = `"usage":{"input_tokens":1000,"output_tokens":100}`
	formType  = "multipart/form-data; boundary=edge"
)

func money(t testing.TB, text string) spendcap.Money {
	t.Helper()
	amount, err := spendcap.ParseMoney(text)
	require.NoError(t, err)
	return amount
}

// listed is a capped tenant with the prices of a small file, and some of the operator's own.
func listed(t testing.TB, own spendcap.Prices) scheduler.Config {
	t.Helper()
	file, err := os.Open("testdata/prices.json")
	require.NoError(t, err)
	defer file.Close()
	cfg := capped(1000 * spendcap.Dollar)
	cfg.Prices, err = spendcap.LoadLiteLLM(file, own)
	require.NoError(t, err)
	return cfg
}

func events(data ...string) string { return "data: " + strings.Join(data, "\n\ndata: ") + "\n\n" }

func form(model string, file []byte) string {
	var body bytes.Buffer
	w := multipart.NewWriter(&body)
	_ = w.SetBoundary("edge")
	part, _ := w.CreateFormFile("file", "a.wav")
	_, _ = part.Write(file)
	_ = w.WriteField("model", model)
	_ = w.Close()
	return body.String()
}

// wave returns a recording of 8,000 samples a second, of a byte each.
func wave(seconds int) []byte {
	head, _ := binary.Append([]byte("RIFF\x00\x00\x00\x00WAVEfmt "), binary.LittleEndian, []uint16{16, 0, 1, 1, 8000, 0, 8000, 0, 1, 8})
	return append(head, make([]byte, 8000*seconds)...)
}

// recomputed works a record's cost out again from what it carries.
func recomputed(r spendcap.Record) spendcap.Money {
	items := r.Items
	if items == nil {
		items = []spendcap.Item{
			{Count: r.Usage.Input, Rate: r.Rates.Input, Per: 1e6}, {Count: r.Usage.CacheRead, Rate: r.Rates.CacheRead, Per: 1e6},
			{Count: r.Usage.CacheWrite, Rate: r.Rates.CacheWrite, Per: 1e6}, {Count: r.Usage.Output, Rate: r.Rates.Output, Per: 1e6},
		}
	}
	sum := big.NewRat(999_999, 1_000_000)
	for _, item := range items {
		sum.Add(sum, new(big.Rat).Mul(big.NewRat(item.Count, item.Per), big.NewRat(int64(item.Rate), 1)))
	}
	return spendcap.Money(new(big.Int).Quo(sum.Num(), sum.Denom()).Int64())
}

// A billCase's cost was worked out from testdata/prices.json. One that starts with ~ is marked as estimated.
type billCase struct{ url, request, reply, cost string }

var billCases = map[string]billCase{
	"the host's entry":            {azure + "/v1/chat/completions", `{"model":"chat"}`, `{` + chatUsage + `}`, "0.0033"},
	"an unknown host's, by name":  {chatURL, `{"model":"chat"}`, `{` + chatUsage + `}`, "0.0014"},
	"a regional host's":           {"https://eu.api.openai.com/v1/chat/completions", `{"model":"chat"}`, `{` + chatUsage + `}`, "0.00154"},
	"the same model with a date":  {openAI + "/chat/completions", `{"model":"chat"}`, `{"model":"chat-2026-01-01",` + chatUsage + `}`, "0.0014"},
	"another model that answered": {openAI + "/chat/completions", `{"model":"chat"}`, `{"model":"large",` + chatUsage + `}`, "0.014"},
	"one that has no price":       {openAI + "/chat/completions", `{"model":"chat"}`, `{"model":"other",` + chatUsage + `}`, "~0.0014"},
	"a name without its vendor":   {bedrock + "eu.maker.poet-v1:0/invoke", `{}`, `{"model":"poet",` + itsUsage + `}`, "0.006"},

	"a stated cost":     {"https://api.x.ai/v1/responses", `{"model":"chat"}`, `{"usage":{"input_tokens":9,"output_tokens":9,"cost_in_usd_ticks":123450}}`, "0.000012345"},
	"a reseller's copy": {azure + "/v1/responses", `{"model":"chat"}`, `{"usage":{"input_tokens":9,"output_tokens":1,"cost_in_usd_ticks":1}}`, "0.00003"},
	"an unknown host's": {chatURL, `{"model":"chat"}`, `{"usage":{"prompt_tokens":6,"completion_tokens":1,"cost":5}}`, "0.00001"},
	"a fee and an own key's cost": {"https://api.x.ai/v1/chat/completions", `{"model":"chat"}`,
		`{"usage":{"prompt_tokens":1,"completion_tokens":1,"cost":0.01,"is_byok":true,"cost_details":{"upstream_inference_cost":2e-1}}}`, "0.21"},
	"an own key with no upstream cost": {"https://api.x.ai/v1/chat/completions", `{"model":"chat"}`,
		`{"usage":{"prompt_tokens":1000,"completion_tokens":100,"cost":0,"is_byok":true,"cost_details":{"upstream_inference_cost":null}}}`, "~0.0055"},

	"the tier served":       {openAI + "/chat/completions", `{"model":"chat"}`, `{"service_tier":"priority",` + chatUsage + `}`, "0.0028"},
	"not the tier asked":    {openAI + "/chat/completions", `{"model":"chat","service_tier":"priority"}`, `{"service_tier":"default",` + chatUsage + `}`, "0.0014"},
	"a tier left unstated":  {openAI + "/chat/completions", `{"model":"chat","service_tier":"fast"}`, `{` + chatUsage + `}`, "~0.0028"},
	"a tier without a rate": {openAI + "/chat/completions", `{"model":"chat"}`, `{"service_tier":"Scale!",` + chatUsage + `}`, "~0.0014"},
	"a stream's last tier": {openAI + "/responses", `{"model":"chat","stream":true}`,
		events(`{"response":{"service_tier":"auto"}}`, `{"response":{"service_tier":"flex",`+itsUsage+`}}`), "0.0007"},
	"fast mode in one country": {anthropic, `{"model":"poet","speed":"fast"}`,
		`{"usage":{"input_tokens":1000,"output_tokens":100,"service_tier":"standard","speed":"fast","inference_geo":"us"}}`, "0.0297"},
	"fast mode without a rate": {anthropic, `{"model":"sage"}`, `{"usage":{"input_tokens":1000,"output_tokens":100,"speed":"fast"}}`, "~0.015"},
	"a country without a rate": {anthropic, `{"model":"sage"}`, `{"usage":{"input_tokens":1000,"output_tokens":100,"inference_geo":"us"}}`, "~0.015"},

	"an hour's cache": {anthropic, `{"model":"poet"}`,
		`{"usage":{"input_tokens":0,"output_tokens":0,"cache_creation_input_tokens":100000,"cache_creation":{"ephemeral_1h_input_tokens":100000}}}`, "0.60"},
	"an hour's cache, asked for only": {anthropic, `{"model":"poet","system":[{"cache_control":{"ttl":"1h"}}]}`,
		`{"usage":{"input_tokens":0,"output_tokens":0,"cache_creation_input_tokens":100000}}`, "~0.60"},
	"an hour's cache on Bedrock": {bedrock + "maker.poet-v1:0/converse", `{}`,
		`{"usage":{"inputTokens":0,"outputTokens":0,"cacheWriteInputTokens":300,"cacheDetails":[{"ttl":"1h","inputTokens":100},{"ttl":"5m","inputTokens":200}]}}`, "0.0018"},
	"sound in and out": {openAI + "/chat/completions", `{"model":"chat"}`,
		`{"usage":{"prompt_tokens":30,"completion_tokens":20,"prompt_tokens_details":{"audio_tokens":10},"completion_tokens_details":{"audio_tokens":15}}}`, "0.00044"},
	"thoughts and sound": {gemini + "/models/gemini-old:generateContent", `{}`,
		`{"usageMetadata":{"promptTokenCount":30,"candidatesTokenCount":5,"thoughtsTokenCount":20,"promptTokensDetails":[{"tokenCount":10,"modality":"AUDIO"}]}}`, "0.00016"},
	"an image's tokens, not its fee too": {gemini + "/models/gemini-new:generateContent", `{}`,
		`{"usageMetadata":{"promptTokenCount":10,"candidatesTokenCount":1005,"candidatesTokensDetails":[{"modality":"IMAGE","tokenCount":1000}]}}`, "0.10002"},

	"searches": {anthropic, `{"model":"poet"}`, `{"usage":{"input_tokens":1000,"output_tokens":100,"server_tool_use":{"web_search_requests":2}}}`, "0.0245"},
	"searches, but not pages": {openAI + "/responses", `{"model":"chat","tools":[{"type":"web_search","search_context_size":"high"}]}`,
		`{"output":[{"type":"web_search_call"},{"action":{"type":"open_page"},"type":"web_search_call"}],` + itsUsage + `}`, "0.0314"},
	"a search that does not show": {openAI + "/chat/completions", `{"model":"chat","web_search_options":{}}`, `{` + chatUsage + `}`, "0.0214"},
	"one fee for all searches": {gemini + "/models/gemini-old:generateContent", `{}`,
		`{"candidates":[{"groundingMetadata":{"webSearchQueries":["a","b"]}}],"usageMetadata":{"promptTokenCount":10,"candidatesTokenCount":0}}`, "0.03501"},
	"a fee for each": {gemini + "/models/gemini-new:generateContent", `{}`,
		`{"candidates":[{"groundingMetadata":{"webSearchQueries":["a","","b"]}}],"usageMetadata":{"promptTokenCount":10,"candidatesTokenCount":0}}`, "0.02801"},
	"a fee without a rate": {openAI + "/responses", `{"model":"chat"}`, `{"output":[{"type":"file_search_call"}],` + itsUsage + `}`, "~0.0014"},
	"a container":          {openAI + "/responses", `{"model":"chat"}`, `{"output":[{"type":"code_interpreter_call"},{"type":"code_interpreter_call"}],` + itsUsage + `}`, "~0.0314"},
	"an image by a tool": {openAI + "/responses", `{"model":"chat","tools":[{"type":"image_generation"}]}`,
		`{"output":[{"type":"image_generation_call"}],` + itsUsage + `}`, "~0.1684"},
	"one that is billed by the token": {openAI + "/responses", `{"model":"chat","tools":[{"type":"image_generation","model":"gpt-image-2","quality":"medium"}]}`,
		`{"output":[{"type":"image_generation_call"}],` + itsUsage + `}`, "~0.0554"},
	"one by a stored prompt's tool": {openAI + "/responses", `{"model":"chat","prompt":{"id":"p"}}`,
		`{"output":[{"type":"image_generation_call"}],` + itsUsage + `}`, "~0.1684"},
	"a guardrail": {bedrock + "maker.poet-v1:0/converse", `{}`, `{"trace":{"guardrail":{}},"usage":{"inputTokens":10,"outputTokens":0}}`, "~0.00004"},

	"an advisor and a compaction": {anthropic, `{"model":"poet"}`, `{"usage":{"input_tokens":1000,"output_tokens":100,"iterations":[
		{"type":"compaction","input_tokens":2000},{"type":"advisor_message","model":"sage","output_tokens":10},{"type":"message","input_tokens":1000}]}}`, "0.011"},
	"a fallback after some output": {anthropic, `{"model":"sage"}`, `{"model":"poet","usage":{"input_tokens":1000,"output_tokens":100,"iterations":[
		{"type":"message","model":"sage","input_tokens":1000,"output_tokens":10},{"type":"fallback_message","model":"poet","input_tokens":1000}]}}`, "0.015"},
	"a fallback before any": {anthropic, `{"model":"sage"}`, `{"model":"poet","usage":{"input_tokens":1000,"output_tokens":100,"iterations":[
		{"type":"message","model":"sage","input_tokens":1000},{"type":"fallback_message","model":"poet","input_tokens":1000}]}}`, "~0.0045"},

	"images":              {openAI + "/images/generations", `{"model":"painter","n":3}`, `{"data":[{"b64_json":"a"},{"b64_json":"b","url":null}]}`, "0.08"},
	"one given both ways": {openAI + "/images/generations", `{"model":"painter"}`, `{"data":[{"url":"","b64_json":"b"}]}`, "0.04"},
	"images of one size":  {openAI + "/images/generations", `{"model":"painter","quality":"hd","size":"1000x2000"}`, `{"data":[{"url":"a"}]}`, "0.12"},
	"an edit by the token": {openAI + "/images/edits", form("gpt-image-1", []byte("png")),
		`{"data":[{"b64_json":"a"}],"usage":{"input_tokens":30,"input_tokens_details":{"image_tokens":20},"output_tokens":1000}}`, "0.04025"},
	"Imagen":                      {vertex + "imagen:predict", `{}`, `{"predictions":[{"bytesBase64Encoded":"a"},{"raiFilteredReason":"b"}]}`, "0.04"},
	"Bedrock's images":            {bedrock + "maker.canvas-v1/invoke", `{}`, `{"images":["a","b"]}`, "0.12"},
	"a video":                     {gemini + "/models/veo:predictLongRunning", `{"parameters":{"durationSeconds":4}}`, `{"name":"op"}`, "~2"},
	"a video of the usual size":   {openAI + "/videos", `{"model":"film","seconds":"4","size":"720x1280"}`, `{"id":"v"}`, "~1.2"},
	"a large video":               {openAI + "/videos", `{"model":"film","seconds":"4","size":"1792x1024"}`, `{"id":"v","model":"film"}`, "~2"},
	"a large video by a snapshot": {openAI + "/videos", `{"model":"film-2025-10-06","seconds":"4","size":"1024x1792"}`, `{"id":"v"}`, "~2"},
	"speech":                      {openAI + "/audio/speech", `{"model":"voice","input":"caf\u00e9 船"}`, "ID3", "0.00009"},
	"a transcription":             {openAI + "/audio/transcriptions", form("ear", wave(1)), `{"usage":{"type":"duration","seconds":7}}`, "0.0007"},
	"one that gives only text":    {openAI + "/audio/transcriptions", form("ear", wave(59)), "Hello.", "~0.006"},
	"a rerank":                    {cohere + "/v2/rerank", `{"model":"ranker","documents":["a"]}`, `{"meta":{"billed_units":{"search_units":2}}}`, "0.004"},
	"pages":                       {"https://api.mistral.ai/v1/ocr", `{"model":"reader"}`, `{"usage_info":{"pages_processed":7}}`, "0.007"},
	"annotated pages":             {"https://api.mistral.ai/v1/ocr", `{"model":"reader","document_annotation_format":{}}`, `{"usage_info":{"pages_processed":7}}`, "0.021"},
	"a compaction":                {openAI + "/responses/compact", `{"model":"chat"}`, `{` + itsUsage + `}`, "0.0014"},
	"Vertex's embeddings": {vertex + "text-embedding:predict", `{}`,
		`{"predictions":[{"embeddings":{"statistics":{"token_count":4}}},{"embeddings":{"statistics":{"token_count":6}}}]}`, "0.000001"},
	"an interaction": {gemini + "/interactions", `{"model":"gemini-old","stream":true}`, events(`{"interaction":{"usage":` +
		`{"total_input_tokens":30,"total_cached_tokens":10,"total_output_tokens":5,"total_thought_tokens":2,"total_tokens":99}}}`), "0.000041"},
	"a cache, but not its storage": {gemini + "/cachedContents", `{"model":"models/gemini-old"}`, `{"usageMetadata":{"totalTokenCount":5000}}`, "~0.005"},
	"Cohere's stream": {cohere + "/v2/chat", `{"model":"command","stream":true}`, events(`{"delta":{"message":{"content":{"text":"a"}}}}`,
		`{"delta":{"finish_reason":"COMPLETE","usage":{"billed_units":{"input_tokens":6,"output_tokens":2},"tokens":{"input_tokens":500}}}}`), "0.00001"},
	"an assistant's run": {openAI + "/threads/t/runs", `{"assistant_id":"a","model":"chat","stream":true}`,
		events(`{"step_details":{"type":"message_creation"},"usage":{"prompt_tokens":1,"completion_tokens":1}}`, `{`+chatUsage+`}`), "0.0014"},

	"a stream with only an error": {anthropic, `{"model":"poet","stream":true}`, events(`{"type":"error","error":{"type":"invalid_request_error"}}`), "0"},
	"output past the limit":       {chatURL, `{"model":"chat","max_tokens":100}`, `{"usage":{"prompt_tokens":1000,"completion_tokens":90000}}`, "0.361"},
}

func (c billCase) send(r *rig) result {
	contentType := "application/json"
	if strings.HasPrefix(c.request, "--") {
		contentType = formType
	}
	return r.do(r.request(r.ctx, c.url, c.request, "Content-Type", contentType))
}

func TestChargeIsTheProvidersBill(t *testing.T) {
	for name, c := range billCases {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, listed(t, nil), answer(200, c.reply))
			got := c.send(r)
			require.NoError(t, got.err)
			assert.Equal(t, c.reply, got.body)
			assert.Equal(t, c.request, r.sent()[0].body)

			record := r.onlyRecord()
			cost, estimated := strings.CutPrefix(c.cost, "~")
			assert.Equal(t, money(t, cost).String(), record.Cost.String())
			assert.Equal(t, estimated, record.Estimated)
			assert.Equal(t, record.Cost, recomputed(record))
		})
	}
}

func FuzzCharge(f *testing.F) {
	for _, c := range billCases {
		if len(c.request) < 10_000 {
			f.Add(c.url, c.request, c.reply)
		}
	}
	cfg := listed(f, nil)
	cfg.Plan, cfg.Retry.Attempts = nil, 1
	f.Fuzz(func(t *testing.T, url, request, reply string) {
		if _, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, nil); err != nil {
			return
		}
		r := newRig(t, cfg, answer(200, reply))
		got := billCase{url: url, request: request}.send(r)
		for _, record := range r.records() {
			require.Equal(t, reply, got.body)
			require.GreaterOrEqual(t, record.Cost, spendcap.Money(0))
			require.Equal(t, record.Cost, recomputed(record))
		}
	})
}

func TestKnownHostNeverPaysAnotherProvidersPrice(t *testing.T) {
	const proxy, body = "https://proxy.test/v1/chat/completions", `{"model":"large"}`
	r := newRig(t, listed(t, nil), answer(200, `{`+chatUsage+`}`), transport.Providers(map[string]string{"Proxy.test": "azure"}))
	for _, url := range []string{azure + "/v1/chat/completions", proxy} {
		assert.ErrorIs(t, r.do(r.request(r.ctx, url, body)).err, scheduler.ErrUnpriced)
	}
	require.NoError(t, r.do(r.request(r.ctx, proxy, `{"model":"chat"}`)).err)
	assert.Equal(t, "azure/chat", r.onlyRecord().PricedAs)
}

func TestDeploymentPaysAsTheModelThatItWasMappedTo(t *testing.T) {
	r := newRig(t, listed(t, nil), answer(200, `{`+chatUsage+`}`), transport.Deployments(map[string]string{"desk": "chat", "den": "large"}))
	for name, want := range map[string]string{"desk": "0.0033", "den": "0.014"} {
		require.NoError(t, r.do(r.request(r.ctx, azure+"/deployments/"+name+"/chat/completions", `{}`)).err)
		assert.Equal(t, money(t, want), r.lastRecord().Cost)
		assert.Equal(t, name == "den", r.lastRecord().Estimated, "Azure has no entry for it")
	}
}

func TestPermitsEstimateStandsForWorkWithNoPrice(t *testing.T) {
	r := newRig(t, listed(t, nil), answer(200, `{"data":[{"url":"a"}]}`))
	for _, call := range []scheduler.Call{{Model: "chat", Input: 40_000, NoOutput: true}, {Bill: spendcap.FixedCost(4 * spendcap.Cent)}} {
		call.Tenant = "acme"
		require.NoError(t, r.scheduler.Do(t.Context(), call, func(ctx context.Context, _ *scheduler.Permit) error {
			return r.do(r.request(ctx, openAI+"/images/generations", `{"model":"unlisted"}`)).err
		}))
		assert.Equal(t, 4*spendcap.Cent, r.lastRecord().Cost)
		assert.True(t, r.lastRecord().Estimated)
	}
}

func TestSpeechWithNoReplyIsAnEstimate(t *testing.T) {
	cfg := listed(t, nil)
	cfg.Retry.Attempts = 1
	r := newRig(t, cfg, func(*http.Request) (*http.Response, error) { return nil, io.ErrUnexpectedEOF })
	require.Error(t, billCases["speech"].send(r).err)
	assert.Equal(t, money(t, "0.00009"), r.onlyRecord().Cost)
	assert.True(t, r.onlyRecord().Estimated)
}

func TestRouteIsPricedAtItsOwnHost(t *testing.T) {
	r := newRig(t, listed(t, nil), answer(200, `{`+chatUsage+`}`), transport.Route("spare", transport.Endpoint{BaseURL: azure + "/v1"}))
	require.NoError(t, r.do(r.request(transport.WithRoute(r.ctx, "spare"), openAI+"/chat/completions", `{"model":"chat"}`)).err)
	assert.Equal(t, money(t, "0.0033"), r.onlyRecord().Cost)
}

func TestOperatorsPriceBeatsTheReply(t *testing.T) {
	const reply = `{"model":"chat","usage":{"prompt_tokens":1000,"completion_tokens":100,"cost_in_usd_ticks":5}}`
	r := newRig(t, listed(t, spendcap.Prices{"ours": {Input: spendcap.Dollar}}), answer(200, reply))
	require.NoError(t, r.do(r.request(r.ctx, "https://api.x.ai/v1/chat/completions", `{"model":"ours"}`)).err)
	assert.Equal(t, money(t, "0.001"), r.onlyRecord().Cost)
	assert.False(t, r.onlyRecord().Estimated)
}

func TestRecordHasTheRequestID(t *testing.T) {
	r := newRig(t, scheduler.Config{}, inTurn(
		answer(200, `{"id":"body",`+chatUsage+`}`, "X-Request-Id", "header"), answer(200, `{"id":"body",`+chatUsage+`}`), answer(400, "{}", "Request-Id", "refused")))
	for _, want := range []string{"header", "body", "refused"} {
		require.NoError(t, r.chat(r.ctx).err)
		assert.Equal(t, want, r.lastRecord().RequestID)
	}
}

func TestCountsThatMakeNoSenseAreEstimated(t *testing.T) {
	for name, c := range map[string]struct {
		usage         string
		input, output int64
		event         bool
	}{
		"output for no input":  {`"prompt_tokens":0,"completion_tokens":20`, promptTokens, 20, false},
		"text but no output":   {`"prompt_tokens":10,"completion_tokens":0`, 10, 11, false},
		"an unsigned -1":       {`"prompt_tokens":10,"completion_tokens":4294967295`, 10, 11, true},
		"the same as an input": {`"prompt_tokens":4294967295,"completion_tokens":20`, promptTokens, 20, true},
		"a negative count":     {`"prompt_tokens":-1,"completion_tokens":20`, promptTokens, 11, true},
	} {
		t.Run(name, func(t *testing.T) {
			var doubted bool
			cfg := scheduler.Config{OnEvent: func(_ context.Context, e scheduler.Event) {
				doubted = doubted || e.Kind == scheduler.EventUsageRejected
			}}
			r := newRig(t, cfg, answer(200, textEvent+events(`{"usage":{`+c.usage+`}}`, "[DONE]"), "Content-Type", streamType))
			require.NoError(t, r.do(r.request(r.ctx, chatURL, streamBody)).err)
			record := r.onlyRecord()
			assert.InEpsilon(t, c.input, record.Usage.Input, 0.01)
			assert.Equal(t, c.output, record.Usage.Output)
			assert.True(t, record.Estimated)
			assert.Equal(t, c.event, doubted)
		})
	}
}

func TestEachRequestUnderAPermitPaysItsOwnModel(t *testing.T) {
	r := newRig(t, listed(t, nil), inTurn(answer(200, `{"usage":{"prompt_tokens":1000}}`), answer(200, `{`+chatUsage+`}`)))
	require.NoError(t, r.scheduler.Do(t.Context(), scheduler.Call{Tenant: "acme", Model: "embed"}, func(ctx context.Context, _ *scheduler.Permit) error {
		return cmp.Or(r.do(r.request(ctx, openAI+"/embeddings", `{"model":"embed"}`)).err, r.do(r.request(ctx, openAI+"/chat/completions", `{"model":"large"}`)).err)
	}))
	assert.Equal(t, money(t, "0.0141"), r.onlyRecord().Cost)
	assert.Equal(t, r.onlyRecord().Cost, recomputed(r.onlyRecord()))
}

func TestStoppedStreamCostsLessThanTheWholeAnswer(t *testing.T) {
	// About 1,800 tokens to common tokenizers.
	body := `{"model":"m","max_tokens":100,"stream":true,"messages":[{"role":"user","content":"` + prose(7600) + `"}]}`
	r := newRig(t, scheduler.Config{}, stalling(textEvent), transport.Tokenizer(nil))
	stream := r.open(r.ctx, body)
	_, err := io.ReadFull(stream, make([]byte, len(textEvent)))
	require.NoError(t, err)
	require.NoError(t, stream.Close())
	assert.InEpsilon(t, 1800, r.onlyRecord().Usage.Input, 0.1)
	assert.Less(t, r.onlyRecord().Cost, (1800+2*100)*spendcap.Dollar/1e6)
}

func TestWorkIsChargedThoughItsReplyDoesNotFinish(t *testing.T) {
	const draws = `"model":"chat","max_output_tokens":100,"tools":[{"type":"image_generation"}]`
	for name, c := range map[string]billCase{
		"an image in a stream that stops": {openAI + "/responses", `{"stream":true,` + draws + `}`,
			events(`{"item":{"type":"image_generation_call","result":"a"}}`, `{"delta":"Here"}`), "0.167"},
		"a container in one": {openAI + "/responses", `{"model":"chat","stream":true}`,
			events(`{"item":{"type":"code_interpreter_call"}}`, `{"delta":"Here"}`), "0.03"},
		"an image in the background": {openAI + "/responses", `{"background":true,` + draws + `}`, `{"status":"queued"}`, "0.167"},
		"a queued reply's zeros": {openAI + "/responses", `{"model":"chat","background":true,"max_output_tokens":1000}`,
			`{"status":"queued","usage":{"input_tokens":0,"output_tokens":0}}`, "0.005"},
		"a queued reply's cost": {"https://api.x.ai/v1/responses", `{"model":"chat","background":true,"max_output_tokens":1000}`,
			`{"status":"queued","usage":{"input_tokens":0,"output_tokens":0,"cost_in_usd_ticks":0}}`, "0.01"},
		"a cost stated before the text": {"https://api.x.ai/v1/chat/completions", `{"model":"chat","stream":true}`,
			events(`{"usage":{"prompt_tokens":1000,"completion_tokens":0,"cost_in_usd_ticks":0}}`) + textEvent, "0.005"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, listed(t, nil), answer(200, c.reply))
			require.NoError(t, c.send(r).err)
			assert.InEpsilon(t, int64(money(t, c.cost)), int64(r.onlyRecord().Cost), 0.1)
			assert.True(t, r.onlyRecord().Estimated)
		})
	}
}

func TestProxyHasItsProvidersEndpoints(t *testing.T) {
	cfg := listed(t, spendcap.Prices{"talker": {Input: spendcap.Dollar}})
	r := newRig(t, cfg, answer(200, `{`+chatUsage+`}`), transport.Providers(map[string]string{"proxy.test": "mistral"}))
	require.NoError(t, r.do(r.request(r.ctx, "https://proxy.test/v1/conversations", `{"model":"talker"}`)).err)
	assert.Equal(t, money(t, "0.001"), r.onlyRecord().Cost)
}

func TestMappedDeploymentCanBeARoutesModelOrAFallback(t *testing.T) {
	const url = azure + "/deployments/chat/chat/completions"
	opts := []transport.Option{transport.Deployments(map[string]string{"den": "large"}), transport.Route("spare", transport.Endpoint{Model: "den"})}
	r := newRig(t, listed(t, nil), answer(200, `{`+chatUsage+`}`), opts...)
	require.NoError(t, r.do(r.request(transport.WithRoute(r.ctx, "spare"), url, `{}`)).err)
	assert.Equal(t, money(t, "0.014"), r.onlyRecord().Cost)

	cfg := listed(t, nil)
	cfg.Retry.Attempts = 1
	r = newRig(t, cfg, inTurn(answer(402, `{}`), answer(200, `{`+chatUsage+`}`)), opts...)
	require.NoError(t, r.do(r.request(transport.WithFallbacks(r.ctx, scheduler.Target{Route: "spare"}), url, `{}`)).err)
	assert.Equal(t, money(t, "0.014"), r.lastRecord().Cost)
}

func TestRequestThatRunsNoModelPassesThrough(t *testing.T) {
	r := newRig(t, capped(0), answer(200, "{}"))
	for _, path := range []string{"/conversations", "/conversations/c/items", "/threads/t/messages", "/vector_stores"} {
		assert.Equal(t, 200, r.do(r.request(r.ctx, openAI+path, "{}")).status, path)
	}
	assert.Empty(t, r.records())
}

func TestFormMovesToAnotherModel(t *testing.T) {
	cfg := listed(t, spendcap.Prices{"spare": {Extra: spendcap.NewExtraRates(spendcap.ExtraRate{Unit: spendcap.Milliseconds, Price: spendcap.Cent})}})
	r := newRig(t, cfg, answer(200, `{"duration":"2.5"}`), transport.Route("r", transport.Endpoint{Model: "spare"}))
	r.ctx = transport.WithRoute(r.ctx, "r")
	require.NoError(t, billCase{url: openAI + "/audio/transcriptions", request: form("ear", wave(1))}.send(r).err)
	assert.Equal(t, form("spare", wave(1)), r.sent()[0].body)
	assert.Equal(t, money(t, "0.025"), r.onlyRecord().Cost)
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func TestUploadIsCopiedOnceAndSoundNever(t *testing.T) {
	const size = 100 << 20
	for _, c := range []struct {
		path, body, contentType string
		reply, most             int64
	}{
		{"/audio/transcriptions", form("ear", make([]byte, size)), formType, 0, size * 11 / 10},
		{"/audio/speech", `{"model":"voice","input":"a"}`, "application/json", size, size / 100},
	} {
		r := newRig(t, listed(t, nil), nil)
		client := transport.New(r.scheduler, roundTripper(func(req *http.Request) (*http.Response, error) {
			defer req.Body.Close()
			_, err := io.Copy(io.Discard, req.Body)
			return reply(200, io.NopCloser(io.LimitReader(zeros{}, c.reply)), "Content-Type", "audio/mpeg"), err
		})).Client()
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		resp, err := client.Do(r.request(r.ctx, openAI+c.path, c.body, "Content-Type", c.contentType))
		require.NoError(t, err)
		_, err = io.Copy(io.Discard, resp.Body)
		require.NoError(t, cmp.Or(err, resp.Body.Close()))
		runtime.ReadMemStats(&after)
		assert.Less(t, int64(after.TotalAlloc-before.TotalAlloc), c.most, c.path)
		assert.Positive(t, r.onlyRecord().Cost)
	}
}
