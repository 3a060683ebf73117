package transport_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
	"github.com/llmsched/llmsched/spendcap"
)

// reserved returns what a request holds while the provider has it.
func reserved(t *testing.T, url, body string, opts ...transport.Option) (held spendcap.Money) {
	t.Helper()
	var r *rig
	r = newRig(t, listed(t, nil), func(req *http.Request) (*http.Response, error) {
		status, err := r.scheduler.Tenant(req.Context(), "acme")
		require.NoError(t, err)
		held = status.Budgets[0].Held
		return answer(200, "{}")(req)
	}, opts...)
	require.NoError(t, billCase{url: url, request: body}.send(r).err)
	return held
}

func TestReservationCoversWhatTheRequestAsksFor(t *testing.T) {
	// Each has the least that it must add to a bare request, whose prompt is 1,000 tokens.
	for _, c := range []struct{ url, model, asks, more string }{
		{anthropic, "poet", `"tools":[{"name":"f"}]`, "0.0015"},
		{anthropic, "poet", `"tools":[{"type":"web_search_20250305","max_uses":8}]`, "0.2"},
		{anthropic, "poet", `"tools":[{"type":"advisor_20260301","model":"sage"}]`, "0.135"},
		{anthropic, "poet", `"fallbacks":[{"model":"sage"}]`, "0.015"},
		{anthropic, "poet", `"speed":"fast"`, "0.0225"},
		{anthropic, "poet", `"inference_geo":"us"`, "0.00045"},
		{anthropic, "poet", `"system":[{"cache_control":{}}]`, "0.00075"},
		{anthropic, "poet", `"messages":[{"content":[{"cache_control":{"ttl":"1h"}}]}]`, "0.003"},
		{openAI + "/responses", "chat", `"service_tier":"priority"`, "0.0014"},
		{openAI + "/responses", "chat", `"previous_response_id":"r"`, "0.04"},
		{openAI + "/responses", "chat", `"tools":[{"type":"image_generation"}]`, "0.167"},
		{openAI + "/responses", "chat", `"tools":[{"type":"code_interpreter","container":{"type":"auto"}}]`, "0.07"},
		{openAI + "/chat/completions", "chat", `"modalities":["text","audio"]`, "0.0016"},
		{gemini + "/models/gemini-new:generateContent", "", `"tools":[{"googleSearch":{}}]`, "0.11"},
		{gemini + "/models/gemini-new:generateContent", "", `"generationConfig":{"responseModalities":["IMAGE"]}`, "0.2"},
		{openAI + "/images/generations", "painter", `"n":4`, "0.12"},
	} {
		bare := `{"max_tokens":100,"model":"` + c.model + `"`
		assert.GreaterOrEqual(t, reserved(t, c.url, bare+","+c.asks+"}")-reserved(t, c.url, bare+"}"), money(t, c.more), c.asks)
	}
}

func TestAllowanceCanBeSet(t *testing.T) {
	const body = `{"model":"poet","tools":[{"type":"web_search_20250305"}]}`
	none := reserved(t, anthropic, body, transport.DefaultAllowance(transport.Allowance{Tokens: -1, Searches: -1}))
	assert.Equal(t, money(t, "0.17"), reserved(t, anthropic, body)-none)
	assert.Equal(t, money(t, "0.023"), reserved(t, anthropic, body, transport.DefaultAllowance(transport.Allowance{Tokens: 1000, Searches: 2}))-none)
	assert.Equal(t, money(t, "0.009"), reserved(t, "https://api.mistral.ai/v1/ocr", `{"model":"reader"}`, transport.DefaultAllowance(transport.Allowance{Pages: 9})))
}

func TestQuotaIsAskedOnlyForWhatARequestCanUse(t *testing.T) {
	cfg := listed(t, nil)
	cfg.Plan = planned(scheduler.Plan{Limits: admission.Limits{TokensPerMinute: 12_000}}).Plan
	for _, image := range []string{`{"image_url":{"url":"https://a.test/b.png","detail":"low"}}`, `{"detail":"low","image_url":"https://a.test/b.png"}`} {
		r := newRig(t, cfg, answer(200, usageReply))
		body := `{"model":"chat","messages":[{"content":[` + strings.Repeat(image+",", 11) + image + `]}]}`
		assert.NoError(t, r.do(r.request(r.ctx, chatURL, body)).err)
	}

	// A name may not tell that its model writes nothing.
	for _, model := range []string{"maker.embed-v1", "profile"} {
		r := newRig(t, cfg, answer(200, `{"embedding":[0.5]}`, "X-Amzn-Bedrock-Input-Token-Count", "7"))
		require.NoError(t, r.do(r.request(r.ctx, bedrock+model+"/invoke", `{"inputText":"a"}`)).err)
		assert.Equal(t, spendcap.Usage{Input: 7}, r.onlyRecord().Usage)
		assert.False(t, r.onlyRecord().Estimated)
	}
}
