package transport_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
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

// dripping sends a piece each second, and then only keep-alives until the request ends.
func dripping(pieces ...string) roundTripper {
	return func(req *http.Request) (*http.Response, error) {
		r, w := io.Pipe()
		go func() {
			for i := 0; ; i++ {
				piece := ": keep-alive\n\n"
				if i < len(pieces) {
					piece = pieces[i]
				}
				if _, err := io.WriteString(w, piece); err != nil {
					return
				}
				select {
				case <-time.After(time.Second):
				case <-req.Context().Done():
					_ = w.CloseWithError(req.Context().Err())
					return
				}
			}
		}()
		return reply(http.StatusOK, r, "Content-Type", streamType), nil
	}
}

func TestErrorAtTheStartOfAStreamIsTreatedAsItsStatus(t *testing.T) {
	const created = "event: response.created\ndata: {\"type\":\"response.created\",\"response\":{\"error\":null}}\n\n"
	for name, c := range map[string]struct {
		provider roundTripper
		wait     time.Duration
	}{
		"a wait on the 200":   {streams(created+`data: {"type":"error","error":{"code":"too_many_requests"}}`+"\n\n", "Retry-After", "9"), 9 * time.Second},
		"a wait in the error": {streams(`data: {"type":"error","error":{"code":"rate_limit_exceeded","headers":{"retry-after":"9"}}}` + "\n\n"), 9 * time.Second},
		"overload": {streams(`data: {"type":"message_start","message":{"usage":{"input_tokens":9}}}` + "\r\n\r\n: ping\r\n\r\n" +
			`data: {"type":"error","error":{"type":"overloaded_error"}}` + "\r\n\r\n"), 0},
		"a full queue": {stalling(`data: {"error":{"object":"error","message":"The request queue is full.","code":503}}` + "\n\n"), 0},
		"a break": {func(*http.Request) (*http.Response, error) {
			return reply(http.StatusOK, io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF))), nil
		}, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			r, start := newRig(t, scheduler.Config{}, inTurn(c.provider, streams(wholeStream))), time.Now()
			got := r.stream(transport.WithPriority(r.ctx, scheduler.Batch))
			require.NoError(t, got.err, name)
			assert.Equal(t, wholeStream, got.body, name)
			assert.GreaterOrEqual(t, time.Since(start), c.wait, name)
			if first := r.records()[0]; name != "a break" {
				assert.Equal(t, spendcap.Rejected, first.Outcome, name)
				assert.Zero(t, first.Cost, name)
			}
		})
	}
}

func TestLastErrorInAStreamReachesTheCallerAsItCame(t *testing.T) {
	const event = `data: {"error":{"type":"invalid_request_error","message":"no"}}` + "\n\n"
	r := newRig(t, scheduler.Config{}, stalling(event))
	assert.Equal(t, event, r.stream(r.ctx).body)
	assert.Len(t, r.sent(), 1)
}

func TestOutputIsNeverDelayedAndSilenceOnlyBriefly(t *testing.T) {
	for events, want := range map[string]time.Duration{
		textEvent:                        0,
		"data: {\"new\":\"kind\"}\n\n":   0,
		"{\"response\":\"no SSE\"":       0,
		": thinking\n\n":                 2 * time.Second,
		strings.Repeat(": x\n\n", 1<<16): 0,
	} {
		synctest.Test(t, func(t *testing.T) {
			r, start := newRig(t, scheduler.Config{}, stalling(events)), time.Now()
			body := r.open(r.ctx, streamBody)
			defer body.Close()
			got := make([]byte, len(events))
			_, err := io.ReadFull(body, got)
			require.NoError(t, err)
			assert.Equal(t, events, string(got))
			assert.Equal(t, want, time.Since(start))
		})
	}
}

func TestStreamOfKeepAlivesStallsAndMoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, start := newPool(t, 10*time.Second, dripping(`data: {"choices":[{"delta":{"role":"assistant","content":""}}]}`+"\n\n"), streams(wholeStream)), time.Now()
		assert.Equal(t, wholeStream, r.stream(r.ctx).body)
		assert.Equal(t, 10*time.Second, time.Since(start))
		require.Len(t, r.records(), 2)
		assert.Equal(t, "a", r.lastRecord().Route)
		assert.Zero(t, r.lastRecord().Cost)
	})
}

func TestStallAfterOutputIsAClearError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newPool(t, 10*time.Second, dripping(textEvent, textEvent), streams(wholeStream))
		got := r.stream(r.ctx)
		require.ErrorIs(t, got.err, scheduler.ErrStalled)
		assert.Contains(t, got.body, textEvent+textEvent)
		assert.Equal(t, []string{"a"}, r.hosts())
	})
}

func TestNeitherASlowReaderNorAPlainCallStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := func(req *http.Request) (*http.Response, error) {
			<-time.After(time.Minute)
			return answer(http.StatusOK, usageReply)(req)
		}
		r := newPool(t, time.Second, inTurn(streams(wholeStream), slow), nil)
		body := r.open(r.ctx, streamBody)
		defer body.Close()
		<-time.After(time.Minute)
		_, err := io.ReadAll(body)
		require.NoError(t, err)
		assert.JSONEq(t, usageReply, r.chat(r.ctx).body)
	})
}

func TestAffinityComesFromTheContextOrTheCacheKey(t *testing.T) {
	r := newPool(t, 0, answer(200, usageReply), answer(200, usageReply))
	require.NoError(t, r.scheduler.SetRoute("m", scheduler.Route{Members: []scheduler.Member{{Route: "a"}, {Route: "b"}}}))
	for i := range 20 {
		key := fmt.Sprint("conversation ", i)
		r.do(r.request(r.ctx, chatURL, fmt.Sprintf(`{"model":"m","prompt_cache_key":%q}`, key)))
		r.do(r.request(transport.WithAffinity(r.ctx, key), chatURL, `{"model":"m","prompt_cache_key":"ignored"}`))
		assert.Equal(t, r.hosts()[2*i], r.hosts()[2*i+1])
	}
	assert.Subset(t, r.hosts(), []string{"a", "b"})
}

func TestStatefulRequestStaysOnTheFirstMember(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newPool(t, 0, answer(503, "{}"), answer(200, usageReply), transport.Fallbacks("m", scheduler.Target{Route: "b"}))
		got := r.do(r.request(r.ctx, "https://provider.test/v1/responses", `{"model":"m","previous_response_id":"resp_1"}`))
		assert.Equal(t, 503, got.status)
		assert.NotContains(t, r.hosts(), "b")
	})
}

func TestMemberJoinsWithItsEndpointAndModel(t *testing.T) {
	r := newPool(t, 0, nil, answer(200, usageReply))
	require.ErrorContains(t, r.transport.SetRoute("c", transport.Endpoint{BaseURL: "c"}), `Route "c"`)
	require.NoError(t, r.transport.SetRoute("c", transport.Endpoint{BaseURL: "https://c"}))
	require.NoError(t, r.scheduler.SetRoute("m", scheduler.Route{Members: []scheduler.Member{{Route: "c", Model: "m-eu"}}}))
	require.NoError(t, r.chat(r.ctx).err)
	assert.Contains(t, r.sent()[0].body, `"model":"m-eu"`)
	assert.Equal(t, "m-eu", r.onlyRecord().Model)

	r.transport.RemoveRoute("c")
	require.NoError(t, r.chat(r.ctx).err)
	assert.Equal(t, []string{"c", "provider.test"}, r.hosts())
}

func TestOwnKeyFailsAloneAndIsNeverShown(t *testing.T) {
	const dry, well = "Bearer sk-dry-secret", "Bearer sk-well-secret"
	provider := func(req *http.Request) (*http.Response, error) {
		if req.Header.Get("Authorization") == dry {
			return answer(402, "{}")(req)
		}
		return answer(200, usageReply)(req)
	}
	r := newPool(t, 0, provider, provider, transport.OwnKeys(), transport.Fallbacks("m", scheduler.Target{Route: "b"}, scheduler.Target{Model: "small"}))
	for _, tenant := range []string{"x", "y"} {
		assert.Equal(t, 402, r.chat(transport.WithRoute(transport.WithTenant(r.ctx, tenant), "a"), "Authorization", dry).status)
	}
	require.ErrorIs(t, r.chat(r.ctx, "Authorization", dry).err, scheduler.ErrOutOfCredit)
	assert.Equal(t, []string{"provider.test", "provider.test", "provider.test", "provider.test"}, r.hosts())
	assert.Contains(t, r.sent()[1].body, `"small"`)

	assert.Equal(t, 200, r.chat(r.ctx, "Authorization", well).status)
	assert.Equal(t, 200, r.chat(r.ctx).status)
	assert.Equal(t, "a", r.hosts()[5], "a request with no key is ours")
	assert.NotContains(t, fmt.Sprint(r.scheduler.Snapshot(), r.records()), "secret")
}

func TestCredentialsThatExpireInTheQueueHarmNobody(t *testing.T) {
	for authorization, sent := range map[string]int{"AWS4-HMAC-SHA256 Credential=ID/x": 0, "Bearer ya29.token": 4} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, scheduler.Config{}, answer(401, "{}"))
			results := make(chan result)
			for i := range 4 {
				tenant := fmt.Sprint(i)
				require.NoError(t, r.scheduler.PauseTenant(tenant))
				time.AfterFunc(10*time.Minute, func() { r.scheduler.ResumeTenant(tenant) })
				go func() {
					results <- r.chat(transport.WithPriority(transport.WithTenant(r.ctx, tenant), scheduler.Batch), "Authorization", authorization)
				}()
			}
			for range 4 {
				assert.ErrorIs(t, (<-results).err, transport.ErrCredentialsExpired)
			}
			assert.Len(t, r.sent(), sent)
			assert.Equal(t, 401, r.chat(r.ctx).status, "the route is open")
		})
	}
}

func TestRequestThatCreatesIsRepeatedOnlyIfItSurelyDidNot(t *testing.T) {
	lost := func(*http.Request) (*http.Response, error) { return nil, io.ErrUnexpectedEOF }
	for sent, providers := range map[int][]roundTripper{1: {answer(502, "{}"), lost}, 2: {answer(429, "{}")}} {
		for _, first := range providers {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, scheduler.Config{}, inTurn(first, answer(200, "{}")))
				r.do(r.request(transport.WithPriority(r.ctx, scheduler.Batch), "https://provider.test/v1/fine_tuning/jobs", "{}"))
				assert.Len(t, r.sent(), sent)
			})
		}
	}
}

func TestUnmeteredEndpointsFailOneByOne(t *testing.T) {
	r := newRig(t, scheduler.Config{}, answer(500, "{}"))
	post := func(url string) result { return r.do(r.request(r.ctx, url, "{}")) }
	for i := range 3 {
		post(fmt.Sprintf("https://provider.test/v1/widgets/w_%d/spin", i))
	}
	require.ErrorIs(t, post("https://provider.test/v1/widgets/w_9/spin").err, scheduler.ErrProviderBreaker)
	assert.NoError(t, post("https://provider.test/v1/gadgets").err)
	assert.NoError(t, post("https://other.test/v1/widgets/w_9/spin").err)
}

func TestOneClassifierDecides(t *testing.T) {
	cfg := scheduler.Config{Classify: func(err error) scheduler.Class {
		if f, ok := errors.AsType[*scheduler.Failure](err); ok && f.Status == http.StatusConflict {
			return scheduler.ClassOutage
		}
		return scheduler.ClassCaller
	}}
	for _, c := range []struct {
		provider roundTripper
		sent     int
	}{{answer(409, "{}"), 4}, {answer(500, "{}"), 1}, {answer(409, "{}", "X-Should-Retry", "false"), 1}} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, cfg, c.provider)
			r.chat(r.ctx)
			assert.Len(t, r.sent(), c.sent)
		})
	}
}
