package transport_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
	"github.com/llmsched/llmsched/spendcap"
)

func TestHeldPermitIsAdmittedAndChargedOnce(t *testing.T) {
	r := newRig(t, scheduler.Config{MaxInFlight: 1}, inTurn(answer(200, usageReply), answer(400, "{}"), answer(200, usageReply)))
	permit, err := r.scheduler.Acquire(t.Context(), scheduler.Call{Tenant: "worker", Model: "m", Input: 5})
	require.NoError(t, err)
	require.NoError(t, r.chat(permit.Context()).err)
	assert.Equal(t, 400, r.chat(permit.Context()).status)

	// Another client, whose reply is decoded but not yet closed when Done is called.
	r.transport = transport.New(r.scheduler, answer(200, usageReply))
	body := r.open(permit.Context(), chatBody)
	defer body.Close()
	_, err = io.ReadFull(body, make([]byte, len(usageReply)))
	require.NoError(t, err)
	assert.Empty(t, r.records())
	require.NoError(t, permit.Done(nil))

	record := r.onlyRecord()
	assert.Equal(t, "worker", record.Tenant)
	assert.Equal(t, spendcap.Usage{Input: 20, Output: 40}, record.Usage)
	assert.False(t, record.Estimated)

	require.NoError(t, r.chat(transport.WithTenant(context.WithoutCancel(permit.Context()), "worker")).err)
	assert.Len(t, r.records(), 2, "a context that outlives its permit buys no free calls")
}

func TestHeldPermitLearnsTheFailureBehindAnSDKError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, c := range []struct {
			provider roundTripper
			attempts int
		}{{answer(503, "{}"), 4}, {answer(429, `{"error":{"code":"insufficient_quota"}}`), 1}} {
			r := newRig(t, scheduler.Config{}, c.provider)
			call := scheduler.Call{Tenant: "worker", Model: "m", MaxWait: time.Minute}
			errSDK := errors.New("the SDK's own error")
			err := r.scheduler.Do(t.Context(), call, func(ctx context.Context, _ *scheduler.Permit) error {
				assert.Equal(t, "false", r.chat(ctx).header.Get("X-Should-Retry"))
				return errSDK
			})
			assert.ErrorIs(t, err, errSDK)
			assert.Len(t, r.sent(), c.attempts)
			assert.Zero(t, r.lastRecord().Cost)
		}
	})
}

func TestHeldPermitKeepsItsSumAfterCancellation(t *testing.T) {
	r := newRig(t, scheduler.Config{}, answer(200, usageReply))
	ctx, cancel := context.WithCancel(t.Context())
	permit, err := r.scheduler.Acquire(ctx, scheduler.Call{Tenant: "worker", Model: "m"})
	require.NoError(t, err)
	require.NoError(t, r.chat(permit.Context()).err)
	cancel()
	assert.ErrorIs(t, r.chat(permit.Context()).err, context.Canceled)
	require.NoError(t, r.chat(context.WithoutCancel(permit.Context())).err)
	require.NoError(t, permit.Done(nil))
	assert.Equal(t, spendcap.Usage{Input: 20, Output: 40}, r.onlyRecord().Usage)
}

func TestHeldPermitPaysForAnUnmeteredCall(t *testing.T) {
	r := newRig(t, capped(spendcap.Dollar), answer(200, "{}"))
	call := scheduler.Call{Tenant: "worker", Model: "m", Input: 7, MaxOutput: 9}
	require.NoError(t, r.scheduler.Do(t.Context(), call, func(ctx context.Context, _ *scheduler.Permit) error {
		return r.do(r.request(ctx, batchesURL, "{}")).err
	}))
	assert.Equal(t, spendcap.Usage{Input: 7, Output: 9}, r.onlyRecord().Usage)
	assert.True(t, r.onlyRecord().Estimated)
}

func TestHeldPermitLearnsOfAnErrorInsideAStream(t *testing.T) {
	const event = `data: {"error":{"code":"insufficient_quota"}}` + "\n\n"
	r := newRig(t, scheduler.Config{}, stalling(event))
	permit, err := r.scheduler.Acquire(t.Context(), scheduler.Call{Tenant: "worker", Model: "m"})
	require.NoError(t, err)
	body := r.open(permit.Context(), streamBody)
	defer body.Close()
	_, err = io.ReadFull(body, make([]byte, len(event)))
	require.NoError(t, err)
	require.NoError(t, permit.Done(errors.New("the SDK's own error")))
	assert.ErrorIs(t, r.chat(transport.WithTenant(r.ctx, "worker")).err, scheduler.ErrOutOfCredit)
}

func TestDetachedStreamEndsWithItsPermit(t *testing.T) {
	r := newRig(t, scheduler.Config{}, answer(200, textEvent+textEvent, "Content-Type", streamType))
	permit, err := r.scheduler.Acquire(t.Context(), scheduler.Call{Tenant: "worker", Model: "m"})
	require.NoError(t, err)
	body := r.open(context.WithoutCancel(permit.Context()), streamBody)
	defer body.Close()
	_, err = io.ReadFull(body, make([]byte, len(textEvent)))
	require.NoError(t, err)
	require.NoError(t, permit.Done(nil))

	rest, err := io.ReadAll(body)
	assert.ErrorIs(t, err, context.Canceled)
	assert.Empty(t, rest, "nobody would pay for it")
}

func TestIgnoredLimitDoesNotHideOutput(t *testing.T) {
	r := newRig(t, scheduler.Config{}, answer(200, strings.Repeat(textEvent, 100), "Content-Type", streamType))
	for limit, want := range map[int]int64{0: 100, 1: 100, 900: 900} {
		body := fmt.Sprintf(`{"model":"m","stream":true,"max_completion_tokens":%d}`, limit)
		require.NoError(t, r.do(r.request(r.ctx, chatURL, body)).err)
		assert.Equal(t, want, r.lastRecord().Usage.Output, "limit %d", limit)
	}
}

func TestAbandonedBackgroundStreamIsChargedItsReservation(t *testing.T) {
	r := newRig(t, scheduler.Config{}, stalling(""))
	const body = `{"model":"m","stream":true,"background":true,"max_output_tokens":500}`
	resp, err := r.transport.RoundTrip(r.request(r.ctx, "https://provider.test/v1/responses", body))
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	assert.EqualValues(t, 500, r.onlyRecord().Usage.Output, "the rest can be fetched for nothing")
}

func TestCallThatGivesUpWhileConnectingCostsNothing(t *testing.T) {
	ended := make(chan struct{})
	defer close(ended)
	var hangUp func()
	base := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		hangUp()
		<-ended
		return nil, net.ErrClosed
	}}
	r := newRig(t, scheduler.Config{}, base.RoundTrip)
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	hangUp = cancel
	assert.ErrorIs(t, r.chat(ctx).err, context.Canceled)
	assert.Zero(t, r.onlyRecord().Usage)
}

func TestCallThatGivesUpOnceSentIsCharged(t *testing.T) {
	ctx, cancel := context.WithCancel(transport.WithTenant(t.Context(), "acme"))
	defer cancel()
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body)
		cancel()
		<-req.Context().Done()
	}))
	defer server.Close()
	r := newRig(t, scheduler.Config{}, server.Client().Transport.RoundTrip)
	assert.ErrorIs(t, r.do(r.request(ctx, server.URL+"/chat/completions", chatBody)).err, context.Canceled)
	assert.EqualValues(t, 500, r.onlyRecord().Usage.Output)
}
