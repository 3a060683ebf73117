package fakeprovider_test

import (
	"encoding/json"
	"fmt"
	"go/build"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	fake "github.com/llmsched/llmsched/internal/lab/fakeprovider"
)

// These tests cover the provider's own accounts. The real SDKs check its wire
// formats, in the examples module.

const chatPath = "/v1/chat/completions"

func chatBody(prompt, more string) string {
	return fmt.Sprintf(`{"model":"m","messages":[{"role":"user","content":%q}]%s}`, prompt, more)
}

func post(p *fake.Provider, path, body string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	p.ServeHTTP(w, httptest.NewRequest(http.MethodPost, path, strings.NewReader(body)))
	return w
}

func use(p *fake.Provider, path string, u fake.Usage) *httptest.ResponseRecorder {
	return post(p, path, chatBody(fake.Prompt(u), ""))
}

func TestImportsOnlyTheStandardLibrary(t *testing.T) {
	pkg, err := build.ImportDir(".", 0)
	require.NoError(t, err)
	require.NotEmpty(t, pkg.Imports)
	for _, path := range pkg.Imports {
		assert.NotContains(t, path, ".")
	}
}

func TestBillPricesEachKindOfTokenOnce(t *testing.T) {
	p := fake.New(fake.Config{Prices: map[string]fake.Price{"m": {Input: 3e9, CacheWrite: 3.75e9, Output: 15e9}}})
	used := fake.Usage{Input: 3, CacheWrite: 12_304, Output: 550, Reasoning: 50}
	use(p, "/v1/messages", used)
	p.Script(fake.Outage)
	use(p, "/v1/messages", used)
	use(p, "/v1/messages/count_tokens", used)

	assert.Equal(t, int64(54_399_000), p.Bill())
	assert.Equal(t, used, p.Log()[0].Usage)
}

func TestOrdinaryPromptIsCountedByLength(t *testing.T) {
	p := fake.New(fake.Config{})
	post(p, chatPath, chatBody("nine byte", `,"max_tokens":5`))
	post(p, chatPath, chatBody("four", ""))
	assert.Equal(t, fake.Usage{Input: 3, Output: 5}, p.Log()[0].Usage)
	assert.Equal(t, fake.Usage{Input: 1, Output: 16}, p.Log()[1].Usage)
}

func TestBucketRefillsContinuouslyAndRefusalsTakeNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := fake.New(fake.Config{Limits: fake.Limits{Requests: 10, Tokens: 600}})
		h := use(p, chatPath, fake.Usage{Input: 400, Output: 100}).Header()
		assert.Equal(t, "100", h.Get("x-ratelimit-remaining-tokens"))
		assert.Equal(t, "50s", h.Get("x-ratelimit-reset-tokens"))

		refused := use(p, chatPath, fake.Usage{Input: 125})
		assert.Equal(t, http.StatusTooManyRequests, refused.Code)
		assert.Equal(t, "2500", refused.Header().Get("retry-after-ms"))
		assert.Equal(t, "3", refused.Header().Get("retry-after"))
		assert.Equal(t, "9", refused.Header().Get("x-ratelimit-remaining-requests"))

		time.Sleep(2500 * time.Millisecond)
		assert.Equal(t, http.StatusOK, use(p, chatPath, fake.Usage{Input: 125}).Code)
		assert.Contains(t, use(p, chatPath, fake.Usage{Input: 601}).Body.String(), "Request too large")
		assert.Equal(t, 2, p.Count(http.StatusTooManyRequests))
	})
}

func TestFixedWindowComesBackAllAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const azure = "/openai/deployments/d/chat/completions"
		p := fake.New(fake.Config{Limits: fake.Limits{Tokens: 100, Window: 10 * time.Second, FixedWindow: true, ChargeMaxOutput: true}})
		h := post(p, azure, chatBody("four", `,"max_tokens":99`)).Header()
		assert.Equal(t, "0", h.Get("x-ratelimit-remaining-tokens"))
		assert.Equal(t, "10", h.Get("x-ratelimit-renewalperiod-tokens"))

		time.Sleep(9 * time.Second)
		assert.Equal(t, "1", use(p, azure, fake.Usage{Input: 1}).Header().Get("retry-after"))
		time.Sleep(4 * time.Second)
		h = use(p, azure, fake.Usage{Input: 1}).Header()
		assert.Equal(t, "99", h.Get("x-ratelimit-remaining-tokens"))
		assert.Equal(t, "7", h.Get("x-ratelimit-reset-tokens"))
	})
}

func TestHeadersDescribeTheArrival(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := fake.New(fake.Config{Limits: fake.Limits{InputTokens: 60_000}, Latency: time.Second, PerToken: time.Second})
		start := time.Now()
		h := use(p, "/v1/messages", fake.Usage{Input: 10_400, Output: 29}).Header()

		assert.Equal(t, 30*time.Second, time.Since(start))
		assert.Equal(t, "50000", h.Get("anthropic-ratelimit-input-tokens-remaining"))
		assert.Equal(t, "2000-01-01T00:00:10Z", h.Get("anthropic-ratelimit-input-tokens-reset"))
	})
}

func TestPromptComesBeforeScriptBeforeStandingFault(t *testing.T) {
	p := fake.New(fake.Config{})
	p.Script(fake.RateLimited, fake.None)
	p.Fail(fake.Outage)
	statuses := []int{post(p, chatPath, chatBody(fake.FailingPrompt(fake.BadRequest), "")).Code}
	for range 3 {
		statuses = append(statuses, use(p, chatPath, fake.Usage{}).Code)
	}
	assert.Equal(t, []int{400, 429, 200, 503}, statuses)
}

func TestWrongRequestsAreRefused(t *testing.T) {
	p := fake.New(fake.Config{Key: "right"})
	assert.Equal(t, http.StatusUnauthorized, post(p, chatPath+"?key=wrong", chatBody("hi", "")).Code)
	assert.Equal(t, http.StatusBadRequest, post(p, chatPath+"?key=right", `{"model":`).Code)
	assert.Equal(t, http.StatusNotFound, post(p, "/v1/nothing?key=right", chatBody("hi", "")).Code)
}

func TestBrokenConnectionBillsWhatWasSent(t *testing.T) {
	p := fake.New(fake.Config{})
	server := httptest.NewServer(p)
	defer server.Close()
	p.Fail(fake.Drop)

	for _, more := range []string{`,"stream":true`, ""} {
		body := chatBody(fake.Prompt(fake.Usage{Input: 10, Output: 40}), more)
		resp, err := server.Client().Post(server.URL+chatPath, "application/json", strings.NewReader(body))
		require.NoError(t, err)
		_, err = io.ReadAll(resp.Body)
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
		require.NoError(t, resp.Body.Close())
	}
	assert.Equal(t, fake.Usage{Input: 10, Output: 20}, p.Log()[0].Usage)
	assert.False(t, p.Log()[1].Reported)
}

func TestGeminiStreamsAJSONArrayUnlessAskedForEvents(t *testing.T) {
	w := use(fake.New(fake.Config{}), "/v1beta/models/m:streamGenerateContent", fake.Usage{Input: 7, Output: 8})
	var chunks []struct{ UsageMetadata map[string]int }
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &chunks))
	require.Len(t, chunks, 3)
	assert.Equal(t, map[string]int{"promptTokenCount": 7, "candidatesTokenCount": 8, "totalTokenCount": 15}, chunks[2].UsageMetadata)
}
