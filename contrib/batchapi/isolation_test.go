package batchapi_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/contrib/batchapi"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

func TestACappedTenantMustLimitItsOutput(t *testing.T) {
	w := newWorld(t, setup{plans: map[string]scheduler.Plan{
		"a": capped(spendcap.Dollar), "watched": {Budgets: []spendcap.Budget{{Cap: spendcap.Dollar, AlertOnly: true}}},
	}})
	without := func(e batchapi.Endpoint, tenant, id, field string) batchapi.Request {
		r := w.request(e, tenant, id, day)
		r.Body = []byte(strings.NewReplacer(`"max_completion_tokens": 100,`, field, `"max_output_tokens": 100,`, field).Replace(string(r.Body)))
		return r
	}
	for e, name := range map[batchapi.Endpoint]string{batchapi.OpenAIChat: "max_completion_tokens", batchapi.OpenAIResponses: "max_output_tokens"} {
		for _, field := range []string{``, `"?": null,`, `"?": 0,`, `"?": -1,`, `"?": "100",`, `"metadata": {"?": 100},`} {
			err := w.Submit(t.Context(), without(e, "a", "r", strings.ReplaceAll(field, "?", name)))
			require.ErrorIs(t, err, scheduler.ErrInvalidCall, field)
			assert.ErrorContains(t, err, fmt.Sprintf("Request.Body needs a positive %q", name))
		}
	}
	w.add(without(batchapi.OpenAIChat, "a", "older name", `"max_tokens": 100,`))
	w.submit(batchapi.OpenAIEmbeddings, "a", "embedding", 1, day)
	w.add(without(batchapi.OpenAIChat, "watched", "r", ``))

	// This one was stored before its tenant had a cap.
	w.add(without(batchapi.OpenAIChat, "uncapped", "early", ``))
	_, err := w.pool.Exec(t.Context(), `UPDATE llmsched_batch.requests SET tenant = 'a' WHERE tenant = 'uncapped'`)
	require.NoError(t, err)
	w.start()
	w.sent(2)
	results, books := w.finish(time.Hour)
	assert.ErrorIs(t, results["a/early"].Err, scheduler.ErrUnpriced)
	assert.ErrorContains(t, results["a/early"].Err, "max_completion_tokens")
	assert.Len(t, books.Billed, 3)
}

func TestOneTenantsBadPlanHoldsUpNoOther(t *testing.T) {
	var many scheduler.Plan
	for i := range spendcap.MaxBudgets + 1 {
		many.Budgets = append(many.Budgets, spendcap.Budget{Cap: spendcap.Dollar, Shared: fmt.Sprint(i)})
	}
	plans := map[string]scheduler.Plan{"many": many, "nul": {Budgets: []spendcap.Budget{{Cap: spendcap.Dollar, Shared: "org\x00"}}}}
	w := newWorld(t, setup{plans: plans})
	for _, tenant := range []string{"many", "nul", "good"} {
		w.submit(batchapi.OpenAIChat, tenant, "r", 1, day)
	}
	w.start()
	w.until("a batch is sent or fails", func() bool { return w.fake.Books().Kept > 0 || len(w.reported()) > 20 })
	require.Positive(t, w.fake.Books().Kept, "%q", w.reported())
	for tenant := range plans {
		status, err := w.Status(t.Context(), tenant)
		require.NoError(t, err)
		assert.Equal(t, batchapi.Status{Waiting: 1, WaitingFor: scheduler.ReasonNoPlan}, status)
	}
}

func TestAPassing429DoesNotShrinkTheQueueForLong(t *testing.T) {
	var refused atomic.Bool
	var fake *url.URL
	proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(fake) }}
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if refused.Swap(true) {
			proxy.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusTooManyRequests)
		fmt.Fprint(w, `{"type":"error","error":{"type":"rate_limit_error","message":"too many requests a minute"}}`)
	}))
	t.Cleanup(front.Close)
	w := newWorld(t, setup{url: front.URL})
	fake = &url.URL{Scheme: "http", Host: w.fake.Listener.Addr().String()}
	w.submit(batchapi.AnthropicMessages, "a", "first", 1, day)
	w.start()
	w.sent(1)
	w.submit(batchapi.AnthropicMessages, "a", "r", 60, 7*time.Hour)
	_, books := w.finish(3 * step)
	assert.Empty(t, books.Live)
}

func TestALiveCallTakesTheQuotaOfTheAccountThatItIsSentTo(t *testing.T) {
	w := newWorld(t, setup{
		prices: spendcap.Prices{"m": prices["m"], "cheap": {Input: 1, Output: 1}},
		routes: map[string]scheduler.Route{"pool": {Models: []string{"m"}, Members: []scheduler.Member{{Route: "own"}, {Route: "other", Model: "cheap"}}}},
	})
	w.submit(batchapi.OpenAIChat, "a", "r", 8, time.Hour)
	w.start()
	w.until("they are recorded", func() bool { return w.spent("a").Calls == 8 })
	for record, err := range w.scheduler.Records(t.Context(), spendcap.Query{Tenant: "a"}) {
		require.NoError(t, err)
		assert.Equal(t, "own", record.Route)
	}
	assert.EqualValues(t, w.fake.Books().Paid["a"], w.spent("a").Cost)
}
