package transport_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
	"github.com/llmsched/llmsched/spendcap"
)

const batchesURL = "https://provider.test/v1/batches"

func TestContextDescribesTheCall(t *testing.T) {
	r := newRig(t, scheduler.Config{}, answer(200, usageReply))
	ctx := transport.WithRoute(transport.WithPriority(r.ctx, scheduler.Batch), "pool")
	ctx = transport.WithTags(transport.WithTags(ctx, map[string]string{"a": "1", "b": "1"}), map[string]string{"b": "2"})
	require.NoError(t, r.chat(ctx).err)
	record := r.onlyRecord()
	assert.Equal(t, []string{"acme", "m", "pool"}, []string{record.Tenant, record.Model, record.Route})
	assert.True(t, record.Batch)
	assert.Equal(t, map[string]string{"a": "1", "b": "2"}, record.Tags)
	assert.Equal(t, 50*spendcap.Dollar/1e6, record.Cost)
}

func TestMaxWaitBoundsTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, scheduler.Config{MaxInFlight: 1}, stalling(""))
		defer r.open(r.ctx, streamBody).Close()
		start := time.Now()
		assert.ErrorIs(t, r.chat(transport.WithMaxWait(r.ctx, 7*time.Second)).err, scheduler.ErrExpired)
		assert.Equal(t, 7*time.Second, time.Since(start))
	})
}

func TestCallNeedsATenant(t *testing.T) {
	r := newRig(t, scheduler.Config{}, answer(200, usageReply))
	err := r.chat(t.Context()).err
	assert.ErrorIs(t, err, scheduler.ErrNoTenant)
	assert.ErrorAs(t, err, new(*scheduler.Refusal))
	assert.Empty(t, r.sent())

	r = newRig(t, scheduler.Config{}, answer(200, usageReply), transport.DefaultTenant("house"))
	require.NoError(t, r.chat(t.Context()).err)
	assert.Equal(t, "house", r.onlyRecord().Tenant)
}

func TestFreeEndpointsPassThrough(t *testing.T) {
	r := newRig(t, capped(0), answer(200, usageReply), transport.FreeEndpoints(func(req *http.Request) bool {
		return req.URL.Path == "/mine"
	}))
	stored := r.request(t.Context(), "https://provider.test/v1/responses/r1", "")
	stored.Method = http.MethodGet
	for _, req := range []*http.Request{
		stored,
		r.request(r.ctx, "https://provider.test/v1/messages/count_tokens", chatBody),
		r.request(t.Context(), "https://provider.test/mine", ""),
	} {
		assert.JSONEq(t, usageReply, r.do(req).body)
	}
	assert.Empty(t, r.records())
}

// endless is a body that never ends.
type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestOversizedBodyIsRefused(t *testing.T) {
	r := newRig(t, scheduler.Config{}, answer(200, usageReply), transport.MaxBodyBytes(int64(len(chatBody))))
	require.NoError(t, r.chat(r.ctx).err)
	assert.ErrorIs(t, r.do(r.request(r.ctx, chatURL, chatBody+" ")).err, scheduler.ErrTooLarge)

	req := r.request(r.ctx, chatURL, "")
	req.Body, req.GetBody = io.NopCloser(endless{}), nil
	assert.ErrorContains(t, r.do(req).err, "MaxBodyBytes")
	assert.Len(t, r.sent(), 1)
}

func TestRequestIsUntouchedAndItsBodyClosed(t *testing.T) {
	elsewhere := transport.Route("m", transport.Endpoint{BaseURL: "https://other.test/v2?a=b", Model: "m2", Header: http.Header{"K": {"v"}}})
	for name, c := range map[string]struct {
		cfg    scheduler.Config
		url    string
		body   io.Reader
		option transport.Option
	}{
		"sent":              {url: chatURL, option: transport.StreamUsage()},
		"sent elsewhere":    {url: chatURL, option: elsewhere},
		"unmetered":         {url: batchesURL},
		"refused":           {url: chatURL, cfg: capped(0)},
		"refused unmetered": {url: batchesURL, cfg: capped(0)},
		"too large":         {url: chatURL, option: transport.MaxBodyBytes(5)},
		"too large, shadow": {url: chatURL, option: transport.MaxBodyBytes(5), cfg: scheduler.Config{Shadow: true}},
		"unreadable":        {url: chatURL, body: iotest.ErrReader(errors.New("disk"))},
		"bad option":        {url: chatURL, option: transport.MediaTokens(-1)},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, c.cfg, answer(200, usageReply), c.option)
			body := &countedBody{Reader: strings.NewReader(streamBody)}
			if c.body != nil {
				body.Reader = c.body
			}
			req := r.request(r.ctx, c.url+"?key=secret", "", "Authorization", "Bearer secret")
			req.Body, req.GetBody = body, nil
			before := req.Clone(req.Context())
			resp, err := r.transport.RoundTrip(req)
			require.NotEqual(t, resp == nil, err == nil)
			if err == nil {
				assert.Same(t, req, resp.Request)
				resp.Body.Close()
			}
			assert.Equal(t, before, req)
			assert.EqualValues(t, 1, body.closes.Load())
		})
	}
}

func TestStaleGetBodyIsNotSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, scheduler.Config{}, inTurn(answer(503, ""), answer(200, usageReply)))
		req := r.request(r.ctx, chatURL, chatBody)
		redacted := strings.Replace(chatBody, "hello", "*****", 1)
		req.Body = io.NopCloser(strings.NewReader(redacted))
		require.Equal(t, 200, r.do(req).status)
		assert.Equal(t, []string{redacted, redacted}, []string{r.sent()[0].body, r.sent()[1].body})
	})
}

func TestCancellationEndsAStalledUpload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, scheduler.Config{}, answer(200, usageReply))
		ctx, cancel := context.WithTimeout(r.ctx, time.Second)
		defer cancel()
		req := r.request(ctx, chatURL, "")
		req.Body, _ = io.Pipe()
		req.GetBody = nil
		assert.ErrorIs(t, r.do(req).err, context.DeadlineExceeded)
	})
}

func TestBadOptionsAreNamed(t *testing.T) {
	r := newRig(t, scheduler.Config{}, answer(200, usageReply),
		transport.MaxBodyBytes(0), transport.Route("eu", transport.Endpoint{BaseURL: "eu.test/?key=secret"}))
	err := r.transport.Err()
	assert.ErrorIs(t, r.chat(r.ctx).err, err)
	assert.NoError(t, transport.New(r.scheduler, nil, transport.MaxBodyBytes(1)).Err())
	assert.ErrorContains(t, err, "MaxBodyBytes is 0")
	assert.ErrorContains(t, err, `Route "eu": BaseURL`)
	assert.NotContains(t, err.Error(), "secret")

	r.transport = transport.New(r.scheduler, answer(200, usageReply), transport.Route("", transport.Endpoint{}))
	assert.ErrorContains(t, r.chat(r.ctx).err, "name is empty")

	for _, r.transport = range []*transport.Transport{transport.New(nil, nil), {}} {
		assert.ErrorContains(t, r.chat(r.ctx).err, "scheduler is nil")
		assert.ErrorContains(t, r.transport.Err(), "scheduler is nil")
	}
}

func TestStreamUsageIsOptIn(t *testing.T) {
	r := newRig(t, scheduler.Config{}, answer(200, ""), transport.StreamUsage())
	r.do(r.request(r.ctx, chatURL, streamBody))
	r.chat(r.ctx)
	r.do(r.request(r.ctx, "https://provider.test/v1/messages", streamBody))
	assert.JSONEq(t, `{"stream_options":{"include_usage":true},`+streamBody[1:], r.sent()[0].body)
	assert.EqualValues(t, len(r.sent()[0].body), r.sent()[0].ContentLength)
	assert.Equal(t, []string{chatBody, streamBody}, []string{r.sent()[1].body, r.sent()[2].body})
}

func TestEstimates(t *testing.T) {
	image := `{"model":"m","input":[{"image_url":"data:image/png;base64,` + strings.Repeat("A", 1<<20) + `"}]}`
	r := newRig(t, scheduler.Config{}, answer(200, "{}"), transport.Tokenizer(nil), transport.MediaTokens(900))
	r.do(r.request(r.ctx, "https://provider.test/v1/embeddings", image))
	assert.InDelta(t, 900, r.lastRecord().Usage.Input, 10)
	assert.Zero(t, r.lastRecord().Usage.Output)

	r = newRig(t, capped(spendcap.Dollar), answer(200, "{}"))
	got := r.do(r.request(r.ctx, chatURL, `{"model":"m","max_tokens":9223372036854775807,"n":9223372036854775807}`))
	assert.ErrorAs(t, got.err, new(*scheduler.Refusal))
}

func TestDeploymentsArePricedAsTheirModels(t *testing.T) {
	r := newRig(t, capped(spendcap.Dollar), answer(200, usageReply), transport.Deployments(map[string]string{"eu": "m", "us": "m"}))
	require.NoError(t, r.do(r.request(r.ctx, "https://azure.test/openai/deployments/eu/chat/completions", `{}`)).err)
	require.NoError(t, r.do(r.request(r.ctx, "https://azure.test/openai/responses", `{"model":"us"}`)).err)
	for i, route := range []string{"eu", "us"} {
		assert.Equal(t, []string{"m", route}, []string{r.records()[i].Model, r.records()[i].Route})
	}
	assert.JSONEq(t, `{"model":"us"}`, r.sent()[1].body)
}

func TestShadowModeRefusesAndChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := planned(scheduler.Plan{Budgets: []spendcap.Budget{{}}, Timeout: time.Second})
		cfg.Shadow = true
		slow := func(req *http.Request) (*http.Response, error) {
			time.Sleep(time.Minute)
			assert.NoError(t, req.Context().Err())
			return answer(200, usageReply)(req)
		}
		r := newRig(t, cfg, inTurn(slow, answer(503, "down")), transport.StreamUsage(), transport.MaxBodyBytes(1000),
			transport.Route("m", transport.Endpoint{BaseURL: "https://other.test"}))
		assert.JSONEq(t, usageReply, r.do(r.request(r.ctx, chatURL, streamBody)).body)
		assert.JSONEq(t, streamBody, r.sent()[0].body)
		assert.Equal(t, chatURL, r.sent()[0].URL.String())
		assert.Equal(t, reported, r.lastRecord().Usage)

		large := r.request(r.ctx, chatURL, strings.Repeat("x", 2000))
		large.ContentLength = -1
		for i, req := range []*http.Request{
			large,
			r.request(r.ctx, chatURL, chatBody),
			r.request(t.Context(), chatURL, chatBody),
			r.request(r.ctx, batchesURL, chatBody),
			r.request(transport.WithTenant(r.ctx, strings.Repeat("x", 9999)), chatURL, chatBody),
		} {
			assert.Equal(t, result{status: 503, header: http.Header{}, body: "down"}, r.do(req))
			assert.Len(t, r.sent(), i+2)
		}
		assert.Len(t, r.sent()[1].body, 2000)
	})
}

func TestBrokenUploadIsNoOutage(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body)
	}))
	defer server.Close()
	r := newRig(t, scheduler.Config{}, nil)
	r.transport = transport.New(r.scheduler, server.Client().Transport)
	url := server.URL + "/v1/audio/transcriptions"
	for range 3 {
		req := r.request(r.ctx, url, "")
		req.Body, req.GetBody = io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF)), nil
		assert.ErrorIs(t, r.do(req).err, io.ErrUnexpectedEOF)
	}
	assert.NoError(t, r.do(r.request(transport.WithTenant(r.ctx, "other"), url, "sound")).err)
}

// roomGauge is an empty body that notes how much it was asked for.
type roomGauge struct{ room int }

func (g *roomGauge) Read(p []byte) (int, error) {
	g.room = len(p)
	return 0, io.EOF
}

func TestClaimedLengthTakesNoMemory(t *testing.T) {
	r := newRig(t, scheduler.Config{}, answer(200, usageReply))
	var body roomGauge
	req := r.request(r.ctx, chatURL, "")
	req.Body, req.GetBody, req.ContentLength = io.NopCloser(&body), nil, 100<<20
	assert.ErrorContains(t, r.do(req).err, "ContentLength")
	assert.Less(t, body.room, 10<<20)
}
