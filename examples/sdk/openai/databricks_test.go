package main

import (
	"context"
	"encoding/json"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/internal/lab/fakeprovider"
	"github.com/llmsched/llmsched/quota"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
	"github.com/llmsched/llmsched/spendcap"
	"github.com/llmsched/llmsched/throttle"
)

func TestDatabricksLimitsAndTags(t *testing.T) {
	const endpoint = "support-llm"
	provider := fakeprovider.New(fakeprovider.Config{NoHeaders: true})
	workspace := httptest.NewServer(provider)
	defer workspace.Close()

	var record spendcap.Record
	s, err := scheduler.New(scheduler.Config{
		Routes: map[string]scheduler.Route{"support": {
			Models: []string{endpoint},
			Limits: []throttle.Limit{
				{Unit: quota.InputTokens, Max: 200_000, Per: time.Minute},
				{Unit: quota.OutputTokens, Max: 10_000, Per: time.Minute},
				{Unit: quota.Requests, Max: 7_200, Per: time.Hour},
			},
		}},
		OnRecord: func(_ context.Context, r spendcap.Record) { record = r },
	})
	require.NoError(t, err)
	client := openai.NewClient(option.WithBaseURL(workspace.URL+"/serving-endpoints"), option.WithAPIKey("token"),
		option.WithHTTPClient(transport.New(s, nil).Client()))
	ctx := t.Context()
	params := openai.ChatCompletionNewParams{Model: endpoint, Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Hello.")}}

	tags := map[string]string{"tenant": "acme", "call": "7f3a"}
	header, _ := json.Marshal(tags) // a map of strings always encodes
	ctx = transport.WithTags(transport.WithTenant(ctx, "acme"), tags)
	reply, err := client.Chat.Completions.New(ctx, params,
		option.WithHeader("Databricks-Ai-Gateway-Request-Tags", string(header)))

	require.NoError(t, err)
	assert.Len(t, s.Snapshot().Routes[0].Quota.Limits, 3)
	require.NoError(t, s.Close(ctx))
	assert.Equal(t, "support", record.Route)
	assert.Equal(t, tags, record.Tags)
	assert.Equal(t, reply.Usage.CompletionTokens, record.Usage.Output)
	assert.JSONEq(t, string(header), provider.Log()[0].Header.Get("Databricks-Ai-Gateway-Request-Tags"))
}
