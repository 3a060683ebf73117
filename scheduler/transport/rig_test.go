package transport_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
	"github.com/llmsched/llmsched/spendcap"
)

const (
	chatURL    = "https://provider.test/v1/chat/completions"
	chatBody   = `{"model":"m","max_tokens":500,"messages":[{"role":"user","content":"hello"}]}`
	streamBody = `{"model":"m","max_tokens":500,"stream":true,"messages":[{"role":"user","content":"hello"}]}`
	usageReply = `{"usage":{"prompt_tokens":10,"completion_tokens":20}}`
	textEvent  = `data: {"choices":[{"delta":{"content":"the tide is out and the boats are in"}}]}` + "\n\n"
	streamType = "text/event-stream"

	// The rig's tokenizer counts this for any text. Framing adds a few.
	promptTokens = 1000
)

var reported = spendcap.Usage{Input: 10, Output: 20}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// answer is a provider that always gives the same reply. header holds names and
// values in turn.
func answer(status int, body string, header ...string) roundTripper {
	return func(*http.Request) (*http.Response, error) {
		return reply(status, io.NopCloser(strings.NewReader(body)), header...), nil
	}
}

func reply(status int, body io.ReadCloser, header ...string) *http.Response {
	resp := &http.Response{StatusCode: status, Header: http.Header{}, Body: body, ContentLength: -1}
	for ; len(header) >= 2; header = header[2:] {
		resp.Header.Set(header[0], header[1])
	}
	return resp
}

// inTurn uses each provider once, and the last from then on.
func inTurn(providers ...roundTripper) roundTripper {
	var calls atomic.Int64
	return func(req *http.Request) (*http.Response, error) {
		return providers[min(int(calls.Add(1)), len(providers))-1](req)
	}
}

// stalling streams the events and then nothing, until it is closed.
func stalling(events string) roundTripper {
	return func(*http.Request) (*http.Response, error) {
		r, _ := io.Pipe()
		return reply(http.StatusOK, struct {
			io.Reader
			io.Closer
		}{io.MultiReader(strings.NewReader(events), r), r}, "Content-Type", streamType), nil
	}
}

// A sentRequest is one that reached the provider.
type sentRequest struct {
	*http.Request
	body string
}

// A rig is a scheduler and a transport over an in-memory provider. Most tests
// run it in a synctest bubble, where waits take no time.
type rig struct {
	t         *testing.T
	scheduler *scheduler.Scheduler
	transport *transport.Transport
	ctx       context.Context // of tenant "acme"

	mu       sync.Mutex
	requests []sentRequest
	charged  []spendcap.Record
}

func newRig(t *testing.T, cfg scheduler.Config, provider roundTripper, opts ...transport.Option) *rig {
	t.Helper()
	r := &rig{t: t, ctx: transport.WithTenant(t.Context(), "acme")}
	cfg.OnRecord = func(_ context.Context, record spendcap.Record) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if !record.Provisional {
			r.charged = append(r.charged, record)
		}
	}
	if cfg.Prices == nil {
		cfg.Prices = spendcap.Prices{"m": {Input: spendcap.Dollar, Output: 2 * spendcap.Dollar}}
	}
	var err error
	r.scheduler, err = scheduler.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		require.NoError(t, r.scheduler.Close(ctx), "a permit was left open")
	})
	fixed := transport.Tokenizer(func(string, string) int64 { return promptTokens })
	r.transport = transport.New(r.scheduler, r.recording(provider), append([]transport.Option{fixed}, opts...)...)
	return r
}

func (r *rig) recording(provider roundTripper) roundTripper {
	return func(req *http.Request) (*http.Response, error) {
		var body []byte
		if req.Body != nil {
			defer req.Body.Close()
			var err error
			if body, err = io.ReadAll(req.Body); err != nil {
				return nil, err
			}
		}
		r.mu.Lock()
		r.requests = append(r.requests, sentRequest{req, string(body)})
		r.mu.Unlock()
		again := *req
		again.Body = io.NopCloser(strings.NewReader(string(body)))
		return provider(&again)
	}
}

func (r *rig) sent() []sentRequest {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.requests
}

func (r *rig) records() []spendcap.Record {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.charged
}

func (r *rig) onlyRecord() spendcap.Record {
	r.t.Helper()
	require.Len(r.t, r.records(), 1)
	return r.records()[0]
}

func (r *rig) lastRecord() spendcap.Record {
	r.t.Helper()
	records := r.records()
	require.NotEmpty(r.t, records)
	return records[len(records)-1]
}

func (r *rig) request(ctx context.Context, url, body string, header ...string) *http.Request {
	r.t.Helper()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	require.NoError(r.t, err)
	for ; len(header) >= 2; header = header[2:] {
		req.Header.Set(header[0], header[1])
	}
	return req
}

// open makes a chat call and returns its unread body.
func (r *rig) open(ctx context.Context, body string) io.ReadCloser {
	r.t.Helper()
	resp, err := r.transport.Client().Do(r.request(ctx, chatURL, body))
	require.NoError(r.t, err)
	return resp.Body
}

// A result is a reply read to its end, or why there was none.
type result struct {
	status int
	header http.Header
	body   string
	err    error
}

func (r *rig) do(req *http.Request) result {
	resp, err := r.transport.Client().Do(req)
	if err != nil {
		return result{err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return result{resp.StatusCode, resp.Header, string(body), err}
}

func (r *rig) chat(ctx context.Context, header ...string) result {
	return r.do(r.request(ctx, chatURL, chatBody, header...))
}

func planned(plan scheduler.Plan) scheduler.Config {
	return scheduler.Config{Plan: func(context.Context, string) (scheduler.Plan, error) { return plan, nil }}
}

func capped(most spendcap.Money) scheduler.Config {
	return planned(scheduler.Plan{Budgets: []spendcap.Budget{{Cap: most}}})
}

// A countedBody counts how often it is closed.
type countedBody struct {
	io.Reader
	closes atomic.Int64
}

func (b *countedBody) Close() error {
	b.closes.Add(1)
	return nil
}

// eachInBubble lets a loop go on after a case has failed.
func eachInBubble(t *testing.T, test func(*testing.T)) {
	t.Run("", func(t *testing.T) { synctest.Test(t, test) })
}

const wholeStream = textEvent + "data: " + usageReply + "\n\ndata: [DONE]\n\n"

func streams(events string, header ...string) roundTripper {
	return answer(http.StatusOK, events, append(header, "Content-Type", streamType)...)
}

func (r *rig) stream(ctx context.Context) result { return r.do(r.request(ctx, chatURL, streamBody)) }

func (r *rig) hosts() (hosts []string) {
	for _, req := range r.sent() {
		hosts = append(hosts, req.URL.Host)
	}
	return hosts
}

// newPool puts model "m" on members a and b, in that order of rank.
func newPool(t *testing.T, stall time.Duration, a, b roundTripper, opts ...transport.Option) *rig {
	pool := scheduler.Route{StallTimeout: stall, Members: []scheduler.Member{{Route: "a"}, {Route: "b", Rank: 1}}}
	for _, name := range []string{"a", "b"} {
		opts = append(opts, transport.Route(name, transport.Endpoint{BaseURL: "https://" + name, Header: http.Header{"Authorization": {"ours"}}}))
	}
	return newRig(t, scheduler.Config{Routes: map[string]scheduler.Route{"m": pool}}, func(req *http.Request) (*http.Response, error) {
		if req.URL.Host == "a" {
			return a(req)
		}
		return b(req)
	}, opts...)
}
