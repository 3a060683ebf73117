// Command langchaingo makes one call with tmc/langchaingo under the scheduler.
// It calls OpenAI if OPENAI_API_KEY is set, and a fake provider otherwise.
package main

import (
	"context"
	"fmt"

	"github.com/tmc/langchaingo/llms"
	"github.com/tmc/langchaingo/llms/openai"

	"github.com/llmsched/llmsched/examples/sdk/internal/endpoint"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
	"github.com/llmsched/llmsched/spendcap"
)

const model = "gpt-4o-mini"

// Per million tokens. These are for illustration: use your own.
var prices = spendcap.Prices{model: {Input: 15 * spendcap.Cent, Output: 60 * spendcap.Cent}}

func main() { endpoint.Run("OPENAI_API_KEY", "https://api.openai.com/v1", run) }

func run(url, key string) error {
	s, err := scheduler.New(scheduler.Config{Prices: prices})
	if err != nil {
		return err
	}
	llm, err := openai.New(openai.WithBaseURL(url), openai.WithToken(key), openai.WithModel(model),
		openai.WithHTTPClient(transport.New(s, nil).Client()))
	if err != nil {
		return err
	}

	ctx := transport.WithTenant(context.Background(), "acme")
	reply, err := ask(ctx, llm, "Name a river.")
	if err != nil {
		return err
	}
	fmt.Printf("%q\n", reply)

	spent, err := s.Spent(ctx, "acme")
	if err != nil {
		return err
	}
	fmt.Println("acme has spent", spent)
	return s.Close(ctx)
}

// ask keeps the scheduler's refusal, which langchaingo would turn into "network error".
func ask(ctx context.Context, llm llms.Model, prompt string, options ...llms.CallOption) (string, error) {
	ctx, restore := transport.KeepError(ctx)
	reply, err := llms.GenerateFromSinglePrompt(ctx, llm, prompt, options...)
	return reply, restore(err)
}
