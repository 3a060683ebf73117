package otelsched_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"go.opentelemetry.io/otel"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/llmsched/llmsched/contrib/otelsched"
	"github.com/llmsched/llmsched/scheduler"
)

func Example() {
	s, err := otelsched.New(scheduler.Config{Prices: prices})
	if err != nil {
		log.Fatal(err)
	}
	// A real program has an exporter here.
	spans := tracetest.NewSpanRecorder()
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)))
	defer otel.SetTracerProvider(noop.NewTracerProvider())

	err = s.Do(context.Background(), scheduler.Call{Tenant: "acme", Model: "m"}, func(context.Context, *scheduler.Permit) error {
		return nil // call the model with this context
	})
	fmt.Println(spans.Started()[0].Name(), err)
	// Output: llmsched.call <nil>
}

func ExampleWithGenAI() {
	s, err := otelsched.New(scheduler.Config{Prices: prices}, otelsched.WithGenAI(func(_, model string) (provider, operation string) {
		if strings.HasPrefix(model, "claude") {
			return "", "" // the SDK has spans of its own
		}
		return "openai", "chat"
	}))
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close(context.Background())
}
