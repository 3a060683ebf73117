package schedtest_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/schedtest"
	"github.com/llmsched/llmsched/scheduler/transport"
	"github.com/llmsched/llmsched/spendcap"
)

const openAI, anthropic = "https://provider.example/v1/chat/completions", "https://provider.example/v1/messages"

func newProvider(t *testing.T, cfg schedtest.Config) *schedtest.Provider {
	t.Helper()
	provider, err := schedtest.New(cfg)
	require.NoError(t, err)
	return provider
}

func send(ctx context.Context, via http.RoundTripper, url, prompt string, stream bool) (*http.Response, error) {
	body := fmt.Sprintf(`{"model":"m","max_tokens":100,"stream":%t,"messages":[{"role":"user","content":%q}]}`, stream, prompt)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	return via.RoundTrip(req)
}

func ask(ctx context.Context, via http.RoundTripper, url string, stream bool) (status int, _ http.Header, _ error) {
	resp, err := send(ctx, via, url, "hello", stream)
	if err != nil {
		return 0, nil, err
	}
	defer resp.Body.Close()
	_, err = io.ReadAll(resp.Body)
	return resp.StatusCode, resp.Header, err
}

func TestEachFaultLooksAsItWouldOverANetwork(t *testing.T) {
	for _, c := range []struct {
		fault             schedtest.Fault
		stream            bool
		openAI, anthropic int
		err               error
	}{
		{schedtest.OK, true, 200, 200, nil},
		{schedtest.RateLimited, false, 429, 429, nil},
		{schedtest.OutOfCredit, false, 429, 400, nil},
		{schedtest.TooLarge, false, 429, 413, nil},
		{schedtest.Outage, true, 503, 529, nil},
		{schedtest.BadRequest, false, 400, 400, nil},
		{schedtest.Unauthorized, false, 401, 401, nil},
		{schedtest.Reset, false, 0, 0, syscall.ECONNRESET},
		{schedtest.Hang, false, 0, 0, context.DeadlineExceeded},
		{schedtest.Hang, true, 200, 200, context.DeadlineExceeded},
		{schedtest.Drop, false, 200, 200, io.ErrUnexpectedEOF},
		{schedtest.Drop, true, 200, 200, io.ErrUnexpectedEOF},
		{schedtest.StreamError, true, 200, 200, nil},
		{schedtest.NoUsage, false, 200, 200, nil},
	} {
		for url, want := range map[string]int{openAI: c.openAI, anthropic: c.anthropic} {
			synctest.Test(t, func(t *testing.T) {
				p := newProvider(t, schedtest.Config{})
				p.Script(c.fault)
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				defer cancel()
				status, _, err := ask(ctx, p, url, c.stream)
				require.ErrorIs(t, err, c.err, "%+v", c)
				assert.Equal(t, want, status, "%+v", c)
				assert.Equal(t, c.fault, p.Requests()[0].Fault)
			})
		}
	}
}

func TestQuotaIsEnforcedAndStatedInHeaders(t *testing.T) {
	for url, header := range map[string]string{openAI: "X-Ratelimit-Remaining-Requests", anthropic: "Anthropic-Ratelimit-Requests-Remaining"} {
		synctest.Test(t, func(t *testing.T) {
			p := newProvider(t, schedtest.Config{RequestsPerMinute: 2})
			var seen []string
			for _, pause := range []time.Duration{0, 0, 0, 30 * time.Second} {
				time.Sleep(pause)
				status, h, err := ask(t.Context(), p, url, false)
				require.NoError(t, err)
				seen = append(seen, fmt.Sprint(status, " ", h.Get(header), " ", h.Get("Retry-After")))
			}
			assert.Equal(t, []string{"200 1 ", "200 0 ", "429 0 30", "200 0 "}, seen)
		})
	}
}

func TestStreamTakesItsTimeAndEndsWhenItIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, start := newProvider(t, schedtest.Config{Latency: time.Second, PerToken: time.Second}), time.Now()
		_, _, err := ask(t.Context(), p, openAI, true)
		require.NoError(t, err)
		assert.Equal(t, 17*time.Second, time.Since(start))

		p.Fail(schedtest.Hang)
		resp, err := send(context.Background(), p, openAI, "hello", true)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close()) // or the bubble would not end
	})
}

func TestReplyThatFailsItsTestOrBlocksHangsNoRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		exits := newProvider(t, schedtest.Config{Reply: func(string) string {
			runtime.Goexit() // as t.FailNow does
			return ""
		}})
		_, _, err := ask(t.Context(), exits, openAI, false)
		require.ErrorIs(t, err, syscall.ECONNRESET)

		gate := make(chan string)
		defer close(gate)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, _, err = ask(ctx, newProvider(t, schedtest.Config{Reply: func(string) string { return <-gate }}), openAI, false)
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestPromptThatSpeaksOfFaultsIsAnswered(t *testing.T) {
	for _, prompt := range []string{"Explain [fault tolerance].", "kernel: [fault 14"} {
		resp, err := send(t.Context(), newProvider(t, schedtest.Config{}), openAI, prompt, false)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		assert.Equal(t, http.StatusOK, resp.StatusCode, prompt)
	}
}

func TestEachInputGetsAnEmbedding(t *testing.T) {
	for input, want := range map[string][]int{`"a"`: {0}, `["a","b","c"]`: {0, 1, 2}, `[7,8,9]`: {0}, `[[7,8],[9]]`: {0, 1}} {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://provider.example/v1/embeddings",
			strings.NewReader(`{"model":"m","input":`+input+`}`))
		require.NoError(t, err)
		resp, err := newProvider(t, schedtest.Config{}).RoundTrip(req)
		require.NoError(t, err)
		var reply struct{ Data []struct{ Index int } }
		require.NoError(t, json.NewDecoder(resp.Body).Decode(&reply))
		require.NoError(t, resp.Body.Close())
		var indexes []int
		for _, embedding := range reply.Data {
			indexes = append(indexes, embedding.Index)
		}
		assert.Equal(t, want, indexes, input)
	}
}

func TestNegativeSettingIsNamed(t *testing.T) {
	_, err := schedtest.New(schedtest.Config{Latency: -1})
	require.EqualError(t, err, "schedtest: Config.Latency is negative")
}

func Example() {
	s, _ := scheduler.New(scheduler.Config{Prices: spendcap.Prices{"m": {Input: 2 * spendcap.Dollar, Output: 10 * spendcap.Dollar}}})
	provider, _ := schedtest.New(schedtest.Config{})
	provider.Script(schedtest.Outage)

	ctx := transport.WithTenant(context.Background(), "acme")
	resp, err := send(ctx, transport.New(s, provider), anthropic, schedtest.Prompt(spendcap.Usage{Input: 5000, Output: 1000}), false)
	if err != nil {
		fmt.Println(err)
		return
	}
	_, _ = io.ReadAll(resp.Body)
	_ = resp.Body.Close()

	for _, request := range provider.Requests() {
		fmt.Println(request.Status, request.Usage.Output)
	}
	spent, _ := s.Spent(ctx, "acme")
	fmt.Println(spent == 2*spendcap.Cent)
	// Output:
	// 529 0
	// 200 1000
	// true
}
