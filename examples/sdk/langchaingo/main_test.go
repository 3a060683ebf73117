package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/tmc/langchaingo/llms"
	"github.com/tmc/langchaingo/llms/openai"

	"github.com/llmsched/llmsched/examples/sdk/internal/sdktest"
)

func TestMain(m *testing.M) { sdktest.Main(m) }

func Example() {
	main()
	// Output:
	// OPENAI_API_KEY is not set: calling a fake provider
	// "tok tok tok tok tok tok tok tok tok tok tok tok tok tok tok tok "
	// acme has spent 0.0000102
}

func TestChat(t *testing.T) {
	sdktest.Run(t, sdktest.SDK{Model: model, Status: status, Dial: dial})
}

func status(err error) (code int) {
	_, rest, _ := strings.Cut(err.Error(), "status code: ")
	_, _ = fmt.Sscanf(rest, "%d", &code) // 0 means none
	return code
}

func dial(to sdktest.Endpoint) (sdktest.Client, error) {
	llm, err := openai.New(openai.WithBaseURL(to.URL+"/v1"), openai.WithToken(to.Key), openai.WithModel(model), openai.WithHTTPClient(to.HTTP))
	enough := errors.New("enough")
	return sdktest.Client{
		Ask: func(ctx context.Context, prompt string) (string, error) { return ask(ctx, llm, prompt) },
		Stream: func(ctx context.Context, prompt string, more func(string) bool) error {
			_, err := ask(ctx, llm, prompt, llms.WithStreamingFunc(func(_ context.Context, piece []byte) error {
				if len(piece) > 0 && !more(string(piece)) {
					return enough
				}
				return nil
			}))
			if errors.Is(err, enough) {
				return nil
			}
			return err
		},
	}, err
}
