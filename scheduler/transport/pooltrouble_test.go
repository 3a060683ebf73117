package transport_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"strings"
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

func TestStreamThatFailsBeforeOutputMoves(t *testing.T) {
	const failed = `data: {"type":"error","error":{"code":"server_error"}}` + "\n\n"
	for name, first := range map[string]roundTripper{
		"it is empty":              streams(""),
		"it ends after its notice": streams(`data: {"choices":[{"delta":{"role":"assistant"}}]}` + "\n\n"),
		"a long notice with its type last": streams("event: response.created\n" +
			`data: {"response":{"instructions":"` + strings.Repeat("x", 5000) + `"},"type":"response.created"}` + "\n\n" + failed),
	} {
		eachInBubble(t, func(t *testing.T) {
			r := newPool(t, 0, first, streams(wholeStream))
			r.stream(r.ctx)
			assert.Equal(t, []string{"a", "b"}, r.hosts(), name)
		})
	}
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

func TestExpiredStaticKeyIsNotStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newPool(t, 0, answer(401, `{"error":{"message":"This API key has expired."}}`), answer(200, usageReply))
		require.NoError(t, r.scheduler.PauseTenant("acme"))
		time.AfterFunc(11*time.Second, func() { r.scheduler.ResumeTenant("acme") })
		got := r.chat(transport.WithPriority(r.ctx, scheduler.Batch), "Authorization", "ours") // the first member's key
		assert.NoError(t, got.err)
	})
}

func TestOwnKeyUnderAHeldPermitTouchesNobody(t *testing.T) {
	r := newRig(t, scheduler.Config{}, answer(402, "{}"), transport.OwnKeys())
	for _, tenant := range []string{"x", "y"} {
		_ = r.scheduler.Do(r.ctx, scheduler.Call{Tenant: tenant, Model: "m"}, func(ctx context.Context, _ *scheduler.Permit) error {
			return fmt.Errorf("the SDK got %d", r.chat(ctx, "Authorization", "Bearer own-"+tenant).status)
		})
	}
	assert.NoError(t, r.chat(r.ctx).err, "our key has not been tried")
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

// eachInBubble lets a loop go on after a case has failed.
func eachInBubble(t *testing.T, test func(*testing.T)) {
	t.Run("", func(t *testing.T) { synctest.Test(t, test) })
}

func amazonFrame(payload string, header ...string) string {
	var h []byte
	for ; len(header) >= 2; header = header[2:] {
		h = append(append(h, byte(len(header[0]))), header[0]...)
		h = append(append(h, 7, 0, byte(len(header[1]))), header[1]...)
	}
	b := binary.BigEndian.AppendUint32(nil, uint32(16+len(h)+len(payload)))
	b = binary.BigEndian.AppendUint32(b, uint32(len(h)))
	b = append(append(binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b)), h...), payload...)
	return string(binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b)))
}

func TestBedrocksNoticeIsNotOutput(t *testing.T) {
	start := amazonFrame(`{"role":"assistant"}`, ":event-type", "messageStart", ":message-type", "event")
	failed := amazonFrame(`{"message":"busy"}`, ":exception-type", "serviceUnavailableException", ":message-type", "exception")
	for name, frames := range map[string]io.Reader{
		"alone": strings.NewReader(failed), "after messageStart": io.MultiReader(strings.NewReader(start), strings.NewReader(failed)),
	} {
		eachInBubble(t, func(t *testing.T) {
			r := newPool(t, 0, func(*http.Request) (*http.Response, error) {
				return reply(200, io.NopCloser(frames), "Content-Type", "application/vnd.amazon.eventstream"), nil
			}, streams(wholeStream))
			r.do(r.request(r.ctx, "https://provider.test/model/m/converse-stream", `{"messages":[]}`))
			assert.Len(t, r.sent(), 2, name)
		})
	}
}
