package transport_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
	"github.com/llmsched/llmsched/spendcap"
)

func TestQuoteReadsARequestAndItsReply(t *testing.T) {
	r := newRig(t, scheduler.Config{}, nil)
	quote := func(path, body string) (scheduler.Call, func([]byte) *spendcap.Bill, error) {
		return r.transport.Quote(httptest.NewRequest(http.MethodPost, "http://127.0.0.1"+path, strings.NewReader(body)))
	}
	call, used, err := quote("/v1/chat/completions", `{"model":"m","max_tokens":50,"messages":[]}`)
	require.NoError(t, err)
	assert.Equal(t, "m", call.Model)
	assert.Equal(t, spendcap.Usage{Input: call.Input, Output: 50}, call.Bill.Usage())
	assert.Equal(t, spendcap.Usage{Input: 7, Output: 3}, used([]byte(`{"choices":[],"usage":{"prompt_tokens":7,"completion_tokens":3}}`)).Usage())
	assert.True(t, used([]byte(`{}`)).Parts[0].Estimated)

	_, _, err = quote("/v1/chat/completions", "not JSON")
	assert.ErrorIs(t, err, transport.ErrUnmetered)
	_, _, err = quote("/v1/batches", "{}")
	assert.ErrorIs(t, err, transport.ErrUnmetered)
}

func TestTheRefusalOfABatchNamesTheModule(t *testing.T) {
	r := newRig(t, scheduler.Config{Plan: func(context.Context, string) (scheduler.Plan, error) {
		return scheduler.Plan{Budgets: []spendcap.Budget{{Cap: spendcap.Dollar}}}, nil
	}}, nil)
	for _, path := range []string{"/v1/batches", "/v1/messages/batches"} {
		_, err := r.transport.RoundTrip(httptest.NewRequestWithContext(r.ctx, http.MethodPost, "http://127.0.0.1"+path, strings.NewReader("{}"))) //nolint:bodyclose // there is no reply
		assert.ErrorContains(t, err, "contrib/batchapi")
	}
}
