package batchapi_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/contrib/batchapi"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

type exchange struct {
	Source, Method, URL string
	Request             string `json:"request_body"`
	Response            string `json:"response_body"`
}

// player answers with a recording's replies, in order for each URL, and repeats the last.
type player struct {
	mu     sync.Mutex
	left   []exchange
	ids    [][]byte // ours, for the recording's "0" and "1"
	played []string
}

var customIDs = regexp.MustCompile(`"custom_id": ?"([^"]*)"`)

func (p *player) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	body, _ := io.ReadAll(r.Body)
	p.ids = append(p.ids, customIDs.FindAll(body, -1)...)
	matches := func(x exchange) bool { return x.Method == r.Method && must(url.Parse(x.URL)).Path == r.URL.Path }
	w.Header().Set("Content-Type", "application/json")
	i := slices.IndexFunc(p.left, matches)
	if i < 0 && r.Method == http.MethodGet && len(p.played) > 0 {
		fmt.Fprint(w, p.played[len(p.played)-1]) // a poll that was not recorded
		return
	} else if i < 0 {
		fmt.Fprint(w, "{}") // a delete
		return
	}
	reply := p.left[i].Response
	if p.played = append(p.played, reply); slices.ContainsFunc(p.left[i+1:], matches) {
		p.left = slices.Delete(p.left, i, i+1)
	}
	fmt.Fprint(w, customIDs.ReplaceAllStringFunc(reply, func(id string) string { return string(p.ids[id[len(id)-2]-'0']) }))
}

func (p *player) count(text string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return strings.Count(strings.Join(p.played, ""), text)
}

// recordedRequests returns the endpoint and the bodies that a recording's first request carries.
func recordedRequests(t *testing.T, first exchange) (e batchapi.Endpoint, bodies []json.RawMessage) {
	var inline struct {
		Requests []struct{ Params json.RawMessage }
	}
	if json.Unmarshal([]byte(first.Request), &inline) == nil {
		for _, r := range inline.Requests {
			bodies = append(bodies, r.Params)
		}
		return batchapi.AnthropicMessages, bodies
	}
	for text := range strings.Lines(first.Request) {
		var l struct {
			URL  string
			Body json.RawMessage
		}
		if strings.HasPrefix(text, "{") {
			require.NoError(t, json.Unmarshal([]byte(text), &l))
			e, bodies = batchapi.Endpoint("openai"+l.URL), append(bodies, l.Body)
		}
	}
	return e, bodies
}

// The recordings are not part of the repository. RECORDED names their folder.
func TestRecordedBatches(t *testing.T) {
	dir := cmp.Or(os.Getenv("RECORDED"), "../../../shared/recorded")
	text, err := os.ReadFile(filepath.Join(dir, "batches.jsonl"))
	if err != nil {
		t.Skip("no recordings in", dir)
	}
	list, err := spendcap.LoadLiteLLM(bytes.NewReader(must(os.ReadFile(filepath.Join(dir, "litellm-prices.json")))), nil)
	require.NoError(t, err)
	var recordings [][]exchange
	for l := range bytes.Lines(text) {
		var x exchange
		require.NoError(t, json.Unmarshal(l, &x))
		if n := len(recordings); n == 0 || recordings[n-1][0].Source != x.Source {
			recordings = append(recordings, nil)
		}
		recordings[len(recordings)-1] = append(recordings[len(recordings)-1], x)
	}

	// Costs are in billionths, at half of each model's list price.
	wants := []struct {
		replies       []string
		input, output int64
		cost          spendcap.Money
	}{
		{[]string{`"text":"4"`, `"text":"Jupiter"`}, 39, 9, (39*1000 + 9*5000) / 2},
		{}, // cancelled, and recorded only that far
		{[]string{`"text":"6"`}, 20, 5, (20*1000 + 5*5000) / 2},
		{[]string{`"output_tokens": 109`, `"output_tokens": 115`}, 36, 224, (36*50 + 224*400) / 2},
		{[]string{`"prompt_tokens": 6`, `"prompt_tokens": 7`}, 13, 0, 13 * 20 / 2},
	}
	require.Len(t, recordings, len(wants))
	for i, want := range wants {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			p := &player{left: slices.Clone(recordings[i])}
			provider := httptest.NewServer(p)
			t.Cleanup(provider.Close)
			w := newWorld(t, setup{url: provider.URL, prices: list, plans: map[string]scheduler.Plan{"a": capped(spendcap.Dollar)}})
			e, bodies := recordedRequests(t, recordings[i][0])
			for j, body := range bodies {
				if e == batchapi.OpenAIResponses {
					// These were recorded with no output limit, which a capped tenant needs.
					body = bytes.Replace(body, []byte("{"), []byte(`{"max_output_tokens":1000,`), 1)
				}
				w.add(batchapi.Request{Tenant: "a", ID: fmt.Sprint(j), Endpoint: e, Body: body, Deadline: w.clock.Now().Add(day)})
			}
			w.start()
			if want.replies == nil {
				w.sent(1)
				require.Equal(t, 1, must(w.CancelAll(t.Context(), "a")))
				w.until("it is cancelled", func() bool { return p.count(`"canceling"`) > 0 })
				w.catchUp()
				w.catchUp()
				assert.Equal(t, 1, p.count(`"canceling"`), "it is not cancelled again")
				assert.Equal(t, batchapi.Status{InBatch: 1}, must(w.Status(t.Context(), "a")), "it may still be answered")
				assert.Positive(t, w.balance("a").Held)
			} else {
				w.until("it is delivered", w.empty)
				assert.Zero(t, w.balance("a").Held)
			}
			for j, reply := range want.replies {
				assert.Contains(t, string(w.delivered()[fmt.Sprint("a/", j)].Body), reply)
			}
			assert.Equal(t, spendcap.Total{
				Calls: int64(len(want.replies)), Usage: spendcap.Usage{Input: want.input, Output: want.output}, Cost: want.cost,
			}, w.spent("a"))
			assert.Empty(t, w.reported())
		})
	}
}
