package transport_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
	"github.com/llmsched/llmsched/spendcap"
)

const noCredit = `{"error":{"type":"insufficient_quota","code":"a_new_code"}}`

// The headers that mark each SDK's requests.
var sdks = map[string][]string{
	"stainless": {"X-Stainless-Retry-Count", "0"},
	"google":    {"X-Goog-Api-Client", "google-genai-sdk/1.0.0 gl-go/go1.26"},
	"amazon":    {"Amz-Sdk-Invocation-Id", "call-1"},
}

// likeSDK sends a request up to three times, by the rules of the SDK named.
func (r *rig) likeSDK(ctx context.Context, sdk string) (got result) {
	req := r.request(ctx, chatURL, chatBody, sdks[sdk]...)
	for range 3 {
		got = r.do(req)
		retry := got.status == 0 || got.status == http.StatusTooManyRequests || got.status >= 500
		var hint interface{ RetryableError() bool }
		switch {
		case sdk == "stainless" && got.header.Get("X-Should-Retry") == "false",
			sdk == "amazon" && errors.As(got.err, &hint) && !hint.RetryableError(), !retry:
			return got
		}
		time.Sleep(time.Second)
		req.Body, _ = req.GetBody()
	}
	return got
}

func failing(err error) roundTripper {
	return func(*http.Request) (*http.Response, error) { return nil, err }
}

// patient gives the tenant's calls time for all their attempts.
func (r *rig) patient() context.Context { return transport.WithMaxWait(r.ctx, 10*time.Minute) }

func TestRetryLayersDoNotMultiply(t *testing.T) {
	for sdk := range sdks {
		t.Run(sdk, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				for _, status := range []int{503, 429} {
					r := newRig(t, scheduler.Config{}, answer(status, "no", "X-Request-Id", "7"))
					got := r.likeSDK(r.patient(), sdk)
					assert.Equal(t, status, got.status)
					assert.Equal(t, "no", got.body)
					assert.Equal(t, "7", got.header.Get("X-Request-Id"))
					require.Len(t, r.sent(), 4)
					assert.JSONEq(t, chatBody, r.sent()[3].body)
				}

				r := newRig(t, scheduler.Config{}, failing(&net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}))
				assert.ErrorIs(t, r.likeSDK(r.patient(), sdk).err, syscall.ECONNREFUSED)
				assert.Len(t, r.sent(), 4)
				assert.Zero(t, r.lastRecord().Cost, "nothing was sent")
			})
		})
	}
}

func TestSuccessIsMarkedOnlyForSDKsThatWouldRepeatIt(t *testing.T) {
	r := newRig(t, scheduler.Config{}, answer(200, usageReply))
	assert.Equal(t, "false", r.chat(r.ctx, sdks["stainless"]...).header.Get("X-Should-Retry"))
	assert.Empty(t, r.chat(r.ctx).header)
}

func TestANewCallIsNotTakenForARetry(t *testing.T) {
	r := newRig(t, scheduler.Config{Retry: scheduler.Retry{Attempts: 1}}, inTurn(answer(503, ""), answer(200, usageReply)))
	assert.Equal(t, 503, r.chat(r.ctx, sdks["google"]...).status)
	assert.Equal(t, 200, r.chat(r.ctx, sdks["google"]...).status)
}

func TestRefusalReachesEverySDKAtOnce(t *testing.T) {
	for sdk := range sdks {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, capped(0), answer(200, usageReply))
			start := time.Now()
			var refusal *scheduler.Refusal
			require.ErrorAs(t, r.likeSDK(r.ctx, sdk).err, &refusal, sdk)
			assert.Equal(t, "acme", refusal.Tenant)
			assert.Zero(t, time.Since(start), sdk)
			assert.Empty(t, r.sent())
		})
	}
	r := newRig(t, capped(0), answer(200, usageReply))
	got := r.chat(r.ctx)
	assert.Zero(t, got.status, "a plain client gets the error from Do")
	assert.ErrorAs(t, got.err, new(*scheduler.Refusal))
}

func TestWhatIsRetried(t *testing.T) {
	for name, c := range map[string]struct {
		first    roundTripper
		attempts int
	}{
		"a lost connection":       {failing(io.EOF), 2},
		"a network timeout":       {failing(fmt.Errorf("awaiting headers: %w", context.DeadlineExceeded)), 2},
		"a 402 with a wait":       {answer(402, "{}", "Retry-After", "1"), 2},
		"not a billing error":     {answer(429, noCredit), 1},
		"not a bad request":       {answer(400, "{}"), 1},
		"not a bad header":        {failing(errors.New(`net/http: invalid header field value for "X"`)), 1},
		"not when told not to":    {answer(503, "{}", "X-Should-Retry", "false"), 1},
		"not a call of that size": {answer(429, `{"error":{"code":"rate_limit_exceeded","message":"Request too large"}}`), 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, scheduler.Config{}, inTurn(c.first, answer(200, usageReply)))
			assert.Equal(t, c.attempts == 2, r.chat(r.patient()).status == http.StatusOK, name)
			assert.Len(t, r.sent(), c.attempts, name)
		})
	}
}

func TestRetryWaitsAsAsked(t *testing.T) {
	const wait = 30 * time.Second
	for name, limited := range map[string]func() roundTripper{
		"header":     func() roundTripper { return answer(429, "{}", "Retry-After", "30") },
		"Gemini":     func() roundTripper { return answer(429, `{"error":{"details":[{"retryDelay":"29s"}]}}`) },
		"Databricks": func() roundTripper { return answer(429, `{"error":{"retry_after":30}}`) },
		"OpenRouter": func() roundTripper {
			return answer(429, fmt.Sprintf(`{"error":{"metadata":{"headers":{"X-RateLimit-Limit":"20","X-RateLimit-Remaining":"0","X-RateLimit-Reset":"%d"}}}}`,
				time.Now().Add(wait).UnixMilli()))
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(time.Until(time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC))) // for epoch times of a usual size
			r := newRig(t, scheduler.Config{}, inTurn(limited(), answer(200, usageReply)))
			start := time.Now()
			assert.Equal(t, 200, r.chat(r.patient()).status, name)
			assert.InDelta(t, 1.25, float64(time.Since(start))/float64(wait), 0.25, name)
		})
	}
}

func TestLongPauseFailsAtOnceWithTheProvidersReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, scheduler.Config{}, answer(429, "later", "Retry-After", "259200"))
		start := time.Now()
		assert.Equal(t, "later", r.chat(transport.WithMaxWait(r.ctx, time.Minute)).body)
		assert.ErrorIs(t, r.chat(r.ctx).err, scheduler.ErrRoutePaused)
		assert.Less(t, time.Since(start), time.Second)
	})
}

func TestHeadersAreObservedBeforeTheBodyIsRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, scheduler.Config{}, answer(200, usageReply,
			"X-Ratelimit-Limit-Requests", "1", "X-Ratelimit-Remaining-Requests", "0", "X-Ratelimit-Reset-Requests", "1m"))
		defer r.open(r.ctx, chatBody).Close()
		assert.ErrorIs(t, r.chat(r.ctx).err, scheduler.ErrProviderQuota)
	})
}

func TestHugeErrorReplyIsPassedOn(t *testing.T) {
	page := strings.Repeat("x", 3<<20)
	r := newRig(t, scheduler.Config{}, answer(503, page))
	got := r.chat(r.ctx)
	assert.Len(t, got.body, len(page))
	assert.Equal(t, "false", got.header.Get("X-Should-Retry"))
	assert.Zero(t, r.onlyRecord().Cost)
}

func TestNoEndingLeaksASlotOrBlamesTheProvider(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hang := func(req *http.Request) (*http.Response, error) {
			<-req.Context().Done()
			return nil, errors.New("hung up")
		}
		panics := func(*http.Request) (*http.Response, error) { panic("base") }
		cfg := planned(scheduler.Plan{Timeout: time.Minute})
		cfg.MaxInFlight = 1
		r := newRig(t, cfg, inTurn(hang, hang, hang, hang, panics, answer(200, usageReply)))
		for range 3 {
			ctx, cancel := context.WithTimeout(r.ctx, time.Millisecond)
			assert.ErrorIs(t, r.chat(ctx).err, context.DeadlineExceeded)
			cancel()
			assert.True(t, r.lastRecord().Estimated)
		}
		assert.ErrorIs(t, r.likeSDK(r.ctx, "stainless").err, scheduler.ErrTimeout)
		func() {
			defer func() { _ = recover() }()
			assert.ErrorIs(t, r.chat(transport.WithTenant(r.ctx, "second")).err, scheduler.ErrPanic)
		}()
		assert.Equal(t, 200, r.chat(transport.WithTenant(r.ctx, "third")).status)
	})
}

func TestClientTimeoutIsNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// As in net/http, the client's timer can be heard before the context's.
		r := newRig(t, scheduler.Config{}, func(req *http.Request) (*http.Response, error) {
			deadline, _ := req.Context().Deadline()
			time.Sleep(time.Until(deadline))
			return nil, errors.New("net/http: request canceled")
		})
		client := &http.Client{Transport: r.transport, Timeout: time.Millisecond}
		for range 20 {
			_, err := client.Do(r.request(r.ctx, chatURL, chatBody)) //nolint:bodyclose // there is no reply
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.Equal(t, spendcap.Cancelled, r.lastRecord().Outcome)
		}
	})
}

func TestRedirectIsFollowedAndChargedOnce(t *testing.T) {
	r := newRig(t, scheduler.Config{MaxInFlight: 1}, inTurn(answer(307, "", "Location", "/v2/chat/completions"), answer(200, usageReply)))
	require.Equal(t, 200, r.chat(r.ctx).status)
	assert.Zero(t, r.records()[0].Cost)
	assert.Equal(t, reported, r.lastRecord().Usage)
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
