package stack

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/schedtest"
	"github.com/llmsched/llmsched/scheduler/transport"
)

func TestAnswerSurvivesAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := scheduler.New(scheduler.Config{})
		require.NoError(t, err)
		defer s.Close(t.Context())

		provider, err := schedtest.New(schedtest.Config{
			RequestsPerMinute: 60,
			Reply:             func(string) string { return "The Loire." },
		})
		require.NoError(t, err)
		provider.Script(schedtest.Outage)
		client := openai.NewClient(option.WithAPIKey("any"), option.WithHTTPClient(transport.New(s, provider).Client()))

		reply, err := client.Chat.Completions.New(transport.WithTenant(t.Context(), "acme"), openai.ChatCompletionNewParams{
			Model:    "gpt-4o",
			Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Name a river.")},
		})
		require.NoError(t, err)
		assert.Equal(t, "The Loire.", reply.Choices[0].Message.Content)
		assert.Len(t, provider.Requests(), 2)
	})
}

// An sdk streams one answer through a client, with no retries of its own.
type sdk func(ctx context.Context, via *http.Client, tracers trace.TracerProvider) (string, error)

var sdks = map[string]sdk{"openai": askOpenAI, "anthropic": askAnthropic}

func askOpenAI(ctx context.Context, via *http.Client, _ trace.TracerProvider) (string, error) {
	client := openai.NewClient(option.WithAPIKey("any"), option.WithHTTPClient(via), option.WithMaxRetries(0))
	stream := client.Chat.Completions.NewStreaming(ctx, openai.ChatCompletionNewParams{
		Model: "m", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Name a river.")},
	})
	defer stream.Close()
	var text strings.Builder
	for stream.Next() {
		for _, choice := range stream.Current().Choices {
			text.WriteString(choice.Delta.Content)
		}
	}
	return text.String(), stream.Err()
}

func askAnthropic(ctx context.Context, via *http.Client, tracers trace.TracerProvider) (string, error) {
	client := anthropic.NewClient(anthropicoption.WithAPIKey("any"), anthropicoption.WithHTTPClient(via),
		anthropicoption.WithMaxRetries(0), anthropicoption.WithTracerProvider(tracers))
	stream := client.Messages.NewStreaming(ctx, anthropic.MessageNewParams{
		Model: "m", MaxTokens: 100, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock("Name a river."))},
	})
	defer stream.Close()
	var text strings.Builder
	for stream.Next() {
		text.WriteString(stream.Current().Delta.Text)
	}
	return text.String(), stream.Err()
}

func TestSDKsStreamFromTheKitWithinItsQuota(t *testing.T) {
	const answer = "长江, the Rhône and Ωκεανός, which flows round the world"
	for name, ask := range sdks {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, err := scheduler.New(scheduler.Config{})
				require.NoError(t, err)
				defer s.Close(t.Context())
				provider := newProvider(t, schedtest.Config{RequestsPerMinute: 10, Reply: func(string) string { return answer }})
				via, start := transport.New(s, provider).Client(), time.Now()
				ctx := transport.WithMaxWait(transport.WithTenant(t.Context(), "acme"), time.Hour)
				for range 30 {
					text, err := ask(ctx, via, noop.NewTracerProvider())
					require.NoError(t, err)
					require.Equal(t, answer, text)
				}
				assert.Len(t, provider.Requests(), 30, "the headers pace the calls, so none is refused")
				assert.GreaterOrEqual(t, time.Since(start), 2*time.Minute)

				provider.Script(schedtest.Hang)
				_, err = ask(ctx, via, noop.NewTracerProvider())
				require.ErrorIs(t, err, context.DeadlineExceeded)
			})
		})
	}
}
