package transport_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/internal/lab/wiretest"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
	"github.com/llmsched/llmsched/spendcap"
)

func TestUsageCases(t *testing.T) {
	whole := func(r io.Reader) io.Reader { return r }
	for _, c := range wiretest.Cases(t) {
		for name, way := range map[string]struct {
			body, encoding string
			pieces         func(io.Reader) io.Reader
		}{
			"whole":            {c.Response, "", iotest.DataErrReader},
			"a byte at a time": {c.Response, "", iotest.OneByteReader},
			"gzipped":          {wiretest.Gzip(t, c.Response), "gzip", whole},
			"gzipped bytes":    {wiretest.Gzip(t, c.Response), "gzip", iotest.OneByteReader},
		} {
			t.Run(c.Name+"/"+name, func(t *testing.T) {
				r := newRig(t, scheduler.Config{}, func(*http.Request) (*http.Response, error) {
					body := io.NopCloser(way.pieces(strings.NewReader(way.body)))
					return reply(http.StatusOK, body, "Content-Type", c.ContentType, "Content-Encoding", way.encoding), nil
				})
				got := r.do(r.request(r.ctx, "https://provider.test"+c.Path, c.Request))
				require.NoError(t, got.err)
				assert.Equal(t, way.body, got.body)
				assert.Equal(t, c.Request, r.sent()[0].body)
				assertCharged(t, c, r.onlyRecord())
			})
		}
	}
}

func assertCharged(t *testing.T, c wiretest.Case, record spendcap.Record) {
	t.Helper()
	assert.NotEmpty(t, record.Model)
	broken := strings.Contains(c.Response, "event: error")
	assert.Equal(t, c.Usage == nil || broken, record.Estimated)
	switch {
	case c.Usage == nil:
		assert.GreaterOrEqual(t, record.Usage.Input, int64(promptTokens))
		assert.Positive(t, record.Usage.Output)
	case broken:
		assert.Equal(t, c.Usage.Input, record.Usage.Input)
		assert.Greater(t, record.Usage.Output, c.Usage.Output, "text came after the last counts")
	default:
		assert.Equal(t, spendcap.Usage(*c.Usage), record.Usage)
	}
}

func TestMissingUsageIsNotZero(t *testing.T) {
	r := newRig(t, scheduler.Config{DefaultMaxOutput: 77}, inTurn(
		answer(200, `{"usage":{"prompt_tokens":0,"completion_tokens":0}}`),
		answer(200, `{"usage":{"prompt_tokens":10,"completion_tokens":2`),
		answer(200, usageReply, "Content-Encoding", "br"),
		answer(200, `data: {"novel":"form"}`+"\n\n", "Content-Type", streamType),
		answer(200, `{"choices":[]}`),
	))
	require.NoError(t, r.chat(r.ctx).err)
	assert.Zero(t, r.lastRecord().Cost)
	assert.False(t, r.lastRecord().Estimated)

	for range 4 {
		require.NoError(t, r.chat(r.ctx).err)
		assert.True(t, r.lastRecord().Estimated)
		assert.InDelta(t, promptTokens, r.lastRecord().Usage.Input, 10)
		assert.EqualValues(t, 500, r.lastRecord().Usage.Output)
	}

	require.NoError(t, r.do(r.request(r.ctx, chatURL, streamBody)).err)
	assert.EqualValues(t, 500, r.lastRecord().Usage.Output, "a stream was asked for, but not given")

	require.NoError(t, r.do(r.request(r.ctx, chatURL, `{"model":"m","n":3}`)).err)
	assert.EqualValues(t, 3*77, r.lastRecord().Usage.Output, "the default limit, for each choice")
}

func TestCancelledStreamIsNotFree(t *testing.T) {
	for name, c := range map[string]struct {
		hangUp func(body io.Closer, cancel func())
		want   error
	}{
		"closed":    {func(body io.Closer, _ func()) { body.Close() }, io.ErrClosedPipe},
		"cancelled": {func(_ io.Closer, cancel func()) { cancel() }, context.Canceled},
		"timed out": {func(io.Closer, func()) { time.Sleep(time.Minute) }, scheduler.ErrTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cfg := planned(scheduler.Plan{Timeout: time.Minute})
				cfg.MaxInFlight = 1
				r := newRig(t, cfg, inTurn(stalling(textEvent), answer(200, usageReply)))
				ctx, cancel := context.WithCancel(r.ctx)
				defer cancel()
				body := r.open(ctx, streamBody)
				_, err := io.ReadFull(body, make([]byte, len(textEvent)))
				require.NoError(t, err, "the event arrives while the stream is open")
				assert.Empty(t, r.records())

				c.hangUp(body, cancel)
				synctest.Wait()
				record := r.onlyRecord()
				assert.True(t, record.Estimated)
				assert.InDelta(t, promptTokens, record.Usage.Input, 10)
				assert.InDelta(t, 12, record.Usage.Output, 3, "nine words")
				_, err = body.Read(make([]byte, 1))
				assert.ErrorIs(t, err, c.want)
				assert.NoError(t, r.chat(r.ctx).err, "the slot is free")
			})
		})
	}
}

func TestStreamClosedAtItsEndMarkerIsExact(t *testing.T) {
	events := textEvent + "data: " + usageReply + "\n\ndata: [DONE]\n\n"
	r := newRig(t, scheduler.Config{}, stalling(events))
	body := r.open(r.ctx, streamBody)
	_, err := io.ReadFull(body, make([]byte, len(events)))
	require.NoError(t, err)
	require.NoError(t, body.Close())
	require.NoError(t, body.Close())
	record := r.onlyRecord()
	assert.Equal(t, reported, record.Usage)
	assert.Equal(t, spendcap.Succeeded, record.Outcome)
	assert.False(t, record.Estimated)
}

func TestSettlesAtEOFWithoutClose(t *testing.T) {
	r := newRig(t, scheduler.Config{}, answer(200, usageReply))
	_, err := io.ReadAll(r.open(r.ctx, chatBody))
	require.NoError(t, err)
	assert.Equal(t, reported, r.onlyRecord().Usage)
}

func TestErrorsInsideAStreamCountButAreNotRetried(t *testing.T) {
	failing := answer(200, textEvent+`data: {"error":{"type":"server_error","code":"new"}}`+"\n\n")
	broken := func(*http.Request) (*http.Response, error) {
		return reply(200, io.NopCloser(io.MultiReader(strings.NewReader(textEvent), iotest.ErrReader(io.ErrUnexpectedEOF)))), nil
	}
	for _, provider := range []roundTripper{failing, broken} {
		r := newRig(t, scheduler.Config{}, provider)
		for range 3 {
			assert.Contains(t, r.do(r.request(r.ctx, chatURL, streamBody)).body, textEvent)
			assert.Positive(t, r.lastRecord().Usage.Output)
			assert.NotEqual(t, spendcap.Succeeded, r.lastRecord().Outcome)
		}
		assert.ErrorIs(t, r.chat(r.ctx).err, scheduler.ErrProviderBreaker)
		assert.Len(t, r.sent(), 3)
	}
}

func TestCloseAndCancelRaceWithRead(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Content-Type", streamType)
		for req.Context().Err() == nil {
			if _, err := io.WriteString(w, textEvent); err != nil {
				return
			}
		}
	}))
	defer server.Close()
	const calls = 30
	r := newRig(t, scheduler.Config{MaxInFlight: 1}, server.Client().Transport.RoundTrip)
	for i := range calls {
		ctx, cancel := context.WithCancel(transport.WithMaxWait(r.ctx, time.Minute))
		resp, err := r.transport.RoundTrip(r.request(ctx, server.URL+"/chat/completions", streamBody))
		require.NoError(t, err)
		var racers sync.WaitGroup
		racers.Go(func() { _, _ = io.Copy(io.Discard, resp.Body) })
		if i%2 == 0 {
			racers.Go(cancel)
		}
		resp.Body.Close()
		racers.Wait()
		cancel()
	}
	require.Len(t, r.records(), calls)
	for _, record := range r.records() {
		assert.Equal(t, spendcap.Cancelled, record.Outcome)
	}
}
