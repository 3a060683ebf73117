package wire_test

import (
	"bytes"
	"compress/flate"
	"compress/zlib"
	"encoding/base64"
	"io"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/llmsched/llmsched/internal/lab/wiretest"
	"github.com/llmsched/llmsched/internal/wire"
)

const (
	jsonType   = "application/json"
	streamType = "text/event-stream"
	amazonType = "application/vnd.amazon.eventstream"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func header(contentType, encoding string) http.Header {
	return http.Header{"Content-Type": {contentType}, "Content-Encoding": {encoding}}
}

func readInPieces(h http.Header, body string, size int, eof bool) wire.Result {
	reply := wire.NewReply(h)
	for piece := range slices.Chunk([]byte(body), max(size, 1)) {
		reply.Write(piece)
		clear(piece) // callers reuse their buffers
	}
	return reply.Finish(eof)
}

// read also checks that the size of the pieces makes no difference.
func read(t *testing.T, h http.Header, body string, eof bool) wire.Result {
	t.Helper()
	result := readInPieces(h, body, len(body), eof)
	for _, size := range []int{1, 2, 7} {
		require.Equal(t, result, readInPieces(h, body, size, eof), "in pieces of %d", size)
	}
	return result
}

func events(data ...string) string { return "data: " + strings.Join(data, "\n\ndata: ") + "\n\n" }

func TestUsageCases(t *testing.T) {
	for _, c := range wiretest.Cases(t) {
		t.Run(c.Name, func(t *testing.T) {
			got := read(t, header(c.ContentType, ""), c.Response, true)
			assert.Equal(t, got, read(t, header(c.ContentType, "gzip"), wiretest.Gzip(t, c.Response), true))
			if c.Usage == nil {
				assert.False(t, got.HasInput || got.HasOutput || got.Final)
				return
			}
			assert.Equal(t, wire.Usage(*c.Usage), got.Usage)
			assert.True(t, got.HasInput && got.HasOutput)
			assert.Equal(t, got.Error == nil, got.Final)
		})
	}
}

func TestCutOffReplyIsNeverASmallerNumber(t *testing.T) {
	for _, c := range wiretest.Cases(t) {
		for cut := range len(c.Response) {
			if got := readInPieces(header(c.ContentType, ""), c.Response[:cut], cut, false); got.Final {
				require.NotNil(t, c.Usage, "%s cut at %d", c.Name, cut)
				require.Equal(t, wire.Usage(*c.Usage), got.Usage, "%s cut at %d", c.Name, cut)
			}
		}
	}
}

func TestUsageDialects(t *testing.T) {
	const small = `{"usage":{"prompt_tokens":5,"completion_tokens":2}}`
	five := wire.Usage{Input: 5, Output: 2}
	for name, c := range map[string]struct {
		body string
		want wire.Usage
	}{
		"usage inside tool arguments": {`{"usage":{"input_tokens":5,"output_tokens":2},"content":[{"input":{"usage":{"input_tokens":1}}}]}`, five},
		"usage inside a string":       {`{"usage":{"input_tokens":5,"output_tokens":2},"x":"\\\"},\"usage\":{\"input_tokens\":1}\\"}`, five},
		"blank lines and a mark":      {"\xEF\xBB\xBF\n\n" + small, five},
		"NaN elsewhere":               {`{"logprobs":[NaN,-Infinity],` + small[1:], five},
		"escaped key":                 {strings.Replace(small, "usage", `us\u0061ge`, 1), five},
		"lines that end in CR":        {"data: {}\r\rdata: " + small + "\r\r", five},
		"data over two lines":         {"data: {\"usage\":\ndata: {\"prompt_tokens\":5,\"completion_tokens\":2}}\n\n", five},
		"no blank line between":       {"data: {}\ndata: " + small + "\n", five},
		"after a broken event":        {events(`{"usage":{"prompt_tokens":9`, small), five},
		"null keeps the last count":   {events(small, `{"usage":{"prompt_tokens":null,"completion_tokens":9}}`), wire.Usage{Input: 5, Output: 9}},
		"reasoning outside the output": {
			`{"usage":{"prompt_tokens":5,"completion_tokens":2,"total_tokens":107}}`, wire.Usage{Input: 5, Output: 102},
		},
		"DeepSeek cache": {
			`{"usage":{"prompt_tokens":50,"prompt_cache_hit_tokens":40,"completion_tokens":2}}`, wire.Usage{Input: 10, CacheRead: 40, Output: 2},
		},
		"Databricks cache": {
			`{"usage":{"prompt_tokens":50,"cache_read_input_tokens":30,"cache_creation_input_tokens":15,"completion_tokens":2}}`,
			wire.Usage{Input: 5, CacheRead: 30, CacheWrite: 15, Output: 2},
		},
		"more cached than sent": {
			`{"usage":{"prompt_tokens":5,"prompt_tokens_details":{"cached_tokens":9},"completion_tokens":2}}`, wire.Usage{Input: 5, CacheRead: 9, Output: 2},
		},
		"cache read and written at once": {
			`{"usage":{"prompt_tokens":12,"prompt_tokens_details":{"cached_tokens":9,"cache_write_tokens":9},"completion_tokens":2}}`,
			wire.Usage{Input: 3, CacheRead: 9, Output: 2},
		},
		"Mistral's sound": {
			`{"usage":{"prompt_tokens":3,"prompt_tokens_details":{"audio_tokens":300},"completion_tokens":2,"total_tokens":305}}`,
			wire.Usage{Input: 303, Output: 2},
		},
		"Cohere's billed units": {`{"usage":{"billed_units":{"input_tokens":5,"output_tokens":2},"tokens":{"input_tokens":90},"cached_tokens":64}}`, five},
		"Gemini array with tool use": {
			`[{"usageMetadata":{"trafficType":"ON_DEMAND"}},` + "\r\n" + `{"usageMetadata":{"promptTokenCount":5,"toolUsePromptTokenCount":20,"candidatesTokenCount":2,"totalTokenCount":27}}]`,
			wire.Usage{Input: 25, Output: 2},
		},
		"whole numbers as floats": {`{"usage":{"prompt_tokens":5.0,"completion_tokens":2.00}}`, five},
		"only a total":            {`{"usage":{"total_tokens":12}}`, wire.Usage{Input: 12}},
	} {
		t.Run(name, func(t *testing.T) {
			got := read(t, header("", ""), c.body, true)
			assert.Equal(t, c.want, got.Usage)
			assert.True(t, got.Final)
		})
	}
}

func TestUnbelievableUsageIsUnknown(t *testing.T) {
	for _, body := range []string{
		`{"usage":{}}`, `{"usage":null}`, `{"usage":[1]}`, `<html>ok</html>`, ``,
		`{"usage":{"prompt_tokens":-1,"completion_tokens":2}}`,
		`{"usage":{"prompt_tokens":1e30,"completion_tokens":2}}`,
		`{"usage":{"prompt_tokens":1.5,"completion_tokens":2}}`,
		`{"usage":{"prompt_tokens":"7","completion_tokens":2}}`,
		`{"usage":{"prompt_tokens":NaN,"completion_tokens":2}}`,
		`{"usage":{"prompt_tokens":1 2,"completion_tokens":2}}`,
		`{"usage":{"prompt_tokens":1,"completion_tokens":2}`,
		"{\"content\" ?\n{\"usage\":{\"prompt_tokens\":1,\"completion_tokens\":2}}\n}",
		`{"usage":{"prompt_tokens":99999999999999999999,"completion_tokens":2}}`,
		`{"usage":{"input_tokens":1,"iterations":["` + strings.Repeat("x", 70_000) + `"],"output_tokens":2}}`,
	} {
		got := read(t, header(jsonType, ""), body, true)
		assert.False(t, got.HasInput || got.HasOutput || got.Final, "%.80s", body)
	}
}

func TestRunningTotalsAreNotFinal(t *testing.T) {
	body := events(`{"choices":[{"delta":{"role":"assistant"}}],"usage":{"prompt_tokens":5,"completion_tokens":0}}`,
		`{"choices":[{"delta":{"content":"a"}}],"usage":{"prompt_tokens":5,"completion_tokens":1}}`)
	got := read(t, header(streamType, ""), body, false)
	assert.Equal(t, wire.Usage{Input: 5, Output: 1}, got.Usage)
	assert.False(t, got.Final || got.Ended)
	assert.True(t, read(t, header(streamType, ""), body+events("[DONE]"), false).Final)
}

func TestOutputIsSeenInEveryStream(t *testing.T) {
	text := `"` + strings.Repeat("the tide is out ", 25) + `"` // 100 words
	for _, event := range []string{
		`{"choices":[{"delta":{"content":TEXT}}]}`,
		`{"choices":[{"delta":{"reasoning_content":TEXT}}]}`,
		`{"choices":[{"delta":{"tool_calls":[{"function":{"arguments":TEXT}}]}}]}`,
		`{"type":"response.output_text.delta","delta":TEXT}`,
		`{"delta":{"thinking":TEXT}}`, `{"delta":{"partial_json":TEXT}}`, `{"delta":{"toolUse":{"input":TEXT}}}`,
		`{"candidates":[{"content":{"parts":[{"text":TEXT}]}}]}`,
		`{"delta":{"text":TEXT`,
	} {
		seen := read(t, header(streamType, ""), events(strings.Replace(event, "TEXT", text, 1)), false).SeenOutput
		assert.True(t, seen >= 100 && seen <= 150, "%d tokens in %s", seen, event)
	}
}

func TestErrorsInsideASuccess(t *testing.T) {
	for body, want := range map[string]*wire.Error{
		events(`{"error":{"message":"m","type":"server_error","code":null}}`):                     {Code: "server_error", Message: "m"},
		events(`{"type":"error","code":"rate_limit_exceeded","message":"m"}`):                     {Code: "rate_limit_exceeded", Message: "m"},
		events(`{"type":"response.failed","response":{"error":{"code":"server_error"}}}`):         {Code: "server_error"},
		events(`{"x_groq":{"error":"over capacity"}}`):                                            {Message: "over capacity"},
		events(`{}`) + "{\n \"error\": {\n\n  \"code\": 503,\n \"status\": \"UNAVAILABLE\"\n}}\n": {Status: 503, Code: "UNAVAILABLE"},
		"event: error\ndata: {\"message\":\"m\"}\n\n":                                             {Code: "error", Message: "m"},
		`{"choices":[{"error":{"code":502,"message":"m"}}]}`:                                      {Status: 502, Message: "m"},
		`{"error":null}`: nil, `{"error":{}}`: nil, `{"error":""}`: nil, `{"error":false}`: nil,
		`{"content":[{"input":{"error":{"message":"m"}}}]}`: nil,
	} {
		assert.Equal(t, want, read(t, header(streamType, ""), body, true).Error, body)
	}
}

func converseFrames() []string {
	event := func(name, payload string) string {
		return wiretest.Frame(payload, ":event-type", name, ":message-type", "event")
	}
	return []string{
		event("contentBlockDelta", `{"delta":{"text":"Forty crates."},"p":"abcd"}`),
		event("messageStop", `{"stopReason":"end_turn"}`),
		event("metadata", `{"usage":{"inputTokens":18,"outputTokens":66,"cacheReadInputTokens":1800,"totalTokens":1884}}`),
	}
}

func TestAmazonEventStream(t *testing.T) {
	frames, h := converseFrames(), header(amazonType, "")
	body := strings.Join(frames, "")

	got := read(t, h, body, true)
	assert.Equal(t, wire.Usage{Input: 18, CacheRead: 1800, Output: 66}, got.Usage)
	assert.True(t, got.Final)

	got = read(t, h, strings.Replace(body, ":66", ":16", 1), true)
	assert.True(t, got.Unreadable)
	assert.False(t, got.HasOutput, "a frame with a bad checksum is not believed")

	got = read(t, h, frames[0]+wiretest.Frame(`{"message":"m"}`, ":message-type", "exception", ":exception-type", "throttlingException"), true)
	assert.Equal(t, &wire.Error{Code: "throttlingException", Message: "m"}, got.Error)
	assert.Positive(t, got.SeenOutput)

	assert.Equal(t, &wire.Error{Code: "InternalError"}, read(t, h, wiretest.Frame("", ":error-code", "InternalError"), true).Error)
}

func TestBedrockInvoke(t *testing.T) {
	var body strings.Builder
	for _, event := range []string{
		`{"type":"message_start","message":{"usage":{"input_tokens":12,"cache_read_input_tokens":9,"output_tokens":1}}}`,
		`{"type":"content_block_delta","delta":{"text":"` + strings.Repeat("fog??? ", 99) + `"}}`,
		`{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":11}}`,
	} {
		encoded := strings.ReplaceAll(base64.StdEncoding.EncodeToString([]byte(event)), "/", `\/`)
		body.WriteString(wiretest.Frame(`{"bytes":"`+encoded+`"}`, ":event-type", "chunk"))
	}
	got := read(t, header(amazonType, ""), body.String(), true)
	assert.Equal(t, wire.Usage{Input: 12, CacheRead: 9, Output: 11}, got.Usage)
	assert.True(t, got.Final)
	assert.Greater(t, got.SeenOutput, int64(99))

	got = read(t, http.Header{"X-Amzn-Bedrock-Input-Token-Count": {"7"}, "X-Amzn-Bedrock-Output-Token-Count": {"3"}}, `{"generation":"x"}`, true)
	assert.Equal(t, wire.Usage{Input: 7, Output: 3}, got.Usage)
	assert.True(t, got.Final)
}

func TestEncodings(t *testing.T) {
	const body = `{"usage":{"prompt_tokens":5,"completion_tokens":2}}`
	var wrapped, bare bytes.Buffer
	bareWriter, err := flate.NewWriter(&bare, flate.DefaultCompression)
	require.NoError(t, err)
	for buf, w := range map[*bytes.Buffer]io.WriteCloser{&wrapped: zlib.NewWriter(&wrapped), &bare: bareWriter} {
		_, err := io.WriteString(w, body)
		require.NoError(t, err)
		require.NoError(t, w.Close())
		assert.Equal(t, wire.Usage{Input: 5, Output: 2}, read(t, header(jsonType, "deflate"), buf.String(), true).Usage)
	}
	assert.True(t, read(t, header(jsonType, "br"), body, true).Unreadable)
	assert.True(t, read(t, header(jsonType, "gzip"), body, true).Unreadable)
}

func TestMemoryDoesNotGrowWithTheReply(t *testing.T) {
	const pieces = 32 // of 64 KiB
	for name, c := range map[string]struct{ head, filler, tail string }{
		"one huge event":   {`data: {"delta":{"text":"`, "x", `"},`},
		"one huge key":     {`{"`, "x", `":1,`},
		"one huge error":   {`{"error":{"message":"`, "x", `"},`},
		"one huge comment": {`:`, "x", "\ndata: {"},
		"a huge array":     {`{"data":[`, "0.5,", `1],`},
		"many events":      {``, "data: {\"a\":10}\n\n", `data: {`},
	} {
		piece := bytes.Repeat([]byte(c.filler), 64<<10/len(c.filler))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		reply := wire.NewReply(header("", ""))
		reply.Write([]byte(c.head))
		for range pieces {
			reply.Write(piece)
		}
		reply.Write([]byte(c.tail + `"usage":{"prompt_tokens":5,"completion_tokens":2}}`))
		assert.Equal(t, wire.Usage{Input: 5, Output: 2}, reply.Finish(true).Usage, name)
		runtime.ReadMemStats(&after)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20), name)
	}
}

func FuzzReply(f *testing.F) {
	for _, c := range wiretest.Cases(f) {
		f.Add(c.Response, false, uint8(3))
	}
	f.Add(strings.Join(converseFrames(), ""), true, uint8(5))
	f.Fuzz(func(t *testing.T, body string, amazon bool, size uint8) {
		h := header(streamType, "")
		if amazon {
			// The fuzzer cannot find checksums, so its input is a payload too.
			h, body = header(amazonType, ""), wiretest.Frame(body)+body
		}
		got := readInPieces(h, body, len(body), true)
		require.Equal(t, got, readInPieces(h, body, int(size), true))
		for _, n := range []int64{got.Usage.Input, got.Usage.CacheRead, got.Usage.CacheWrite, got.Usage.Output, got.SeenOutput} {
			require.True(t, n >= 0 && n <= wire.MaxTokens)
		}
	})
}
