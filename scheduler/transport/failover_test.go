package transport_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
)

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

func TestStatefulForms(t *testing.T) {
	for _, c := range [][2]string{
		{"/v1/chat/completions", `"messages":[{"role":"user","content":[{"type":"file","file":{"file_id":"file-1"}}]}]`},
		{"/v1/responses", `"input":[{"role":"user","content":[{"type":"input_file","file_id":"file-1"}]}]`},
		{"/v1/responses", `"input":[{"role":"user","content":[{"type":"input_image","file_id":"file-1"}]}]`},
		{"/v1/responses", `"input":[{"type":"item_reference","id":"msg_1"}]`},
		{"/v1/responses", `"conversation":"conv_1"`},
		{"/v1/responses", `"conversation":{"id":"conv_1"}`},
		{"/v1/responses", `"prompt":{"id":"pmpt_1"}`},
		{"/v1/responses", `"tools":[{"type":"file_search","vector_store_ids":["vs_1"]}]`},
		{"/v1/messages", `"messages":[{"role":"user","content":[{"type":"document","source":{"type":"file","file_id":"file_1"}}]}]`},
		{"/v1/messages", `"messages":[{"role":"user","content":[{"type":"image","source":{"type":"file","file_id":"file_1"}}]}]`},
		{"/v1/messages", `"messages":[{"role":"user","content":[{"type":"container_upload","file_id":"file_1"}]}]`},
		{"/v1beta/models/m:generateContent", `"cachedContent":"cachedContents/1"`},
		{"/v1beta/models/m:generateContent", `"contents":[{"parts":[{"fileData":{"fileUri":"https://generativelanguage.googleapis.com/v1beta/files/1"}}]}]`},
		{"/v1beta/models/m:generateContent", `"tools":[{"fileSearch":{"fileSearchStoreNames":["fileSearchStores/1"]}}]`},
	} {
		eachInBubble(t, func(t *testing.T) {
			r := newPool(t, 0, answer(503, "{}"), answer(200, usageReply))
			r.do(r.request(r.ctx, "https://provider.test"+c[0], `{"model":"m",`+c[1]+`}`))
			assert.NotContains(t, r.hosts(), "b", c[1])
		})
	}
}

func TestPlainCallsThatHangAfterTheirHeadersLeaveTheMember(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hanging atomic.Bool
		well := answer(200, usageReply)
		r := newPool(t, 0, func(req *http.Request) (*http.Response, error) {
			if !hanging.Load() {
				return well(req)
			}
			body, w := io.Pipe()
			context.AfterFunc(req.Context(), func() { _ = w.CloseWithError(req.Context().Err()) })
			return reply(200, body, "Content-Type", "application/json"), nil
		}, well)
		require.NoError(t, r.chat(r.ctx).err)
		hanging.Store(true)
		var lost atomic.Int64
		var calls sync.WaitGroup
		for i := range 1200 {
			calls.Go(func() {
				ctx, cancel := context.WithTimeout(transport.WithTenant(r.ctx, fmt.Sprint(i%5)), 30*time.Second)
				defer cancel()
				if r.chat(ctx).err != nil {
					lost.Add(1)
				}
			})
			<-time.After(500 * time.Millisecond)
		}
		calls.Wait()
		assert.LessOrEqual(t, lost.Load(), int64(60))
	})
}

func TestErrorBodyThatHangsStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, start := newPool(t, 10*time.Second, func(req *http.Request) (*http.Response, error) {
			body, w := io.Pipe()
			context.AfterFunc(req.Context(), func() { _ = w.CloseWithError(req.Context().Err()) })
			return reply(503, body), nil
		}, streams(wholeStream)), time.Now()
		assert.Equal(t, wholeStream, r.stream(r.ctx).body)
		assert.LessOrEqual(t, time.Since(start), 10*time.Second)
	})
}
