package transport_test

import (
	"encoding/binary"
	"hash/crc32"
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
