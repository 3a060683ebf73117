package stack_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"go.opentelemetry.io/otel"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/llmsched/llmsched/contrib/otelsched"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/schedtest"
	"github.com/llmsched/llmsched/scheduler/transport"
	"github.com/llmsched/llmsched/spendcap"
)

// The manual quotes these examples.

var prices = spendcap.Prices{"gpt-4o": {Input: 250 * spendcap.Cent, Output: 10 * spendcap.Dollar}}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func fakeProvider() *schedtest.Provider {
	return must(schedtest.New(schedtest.Config{Reply: func(string) string { return "The Loire." }}))
}

func sdk(t *transport.Transport) openai.Client {
	return openai.NewClient(option.WithAPIKey("any"), option.WithHTTPClient(t.Client()))
}

// question uses 1,000 tokens of input and 100 of output, which cost $0.0035.
var question = openai.ChatCompletionNewParams{
	Model:               "gpt-4o",
	Messages:            []openai.ChatCompletionMessageParamUnion{openai.UserMessage(schedtest.Prompt(spendcap.Usage{Input: 1000, Output: 100}))},
	MaxCompletionTokens: openai.Int(100),
}

func Example_transport() {
	s := must(scheduler.New(scheduler.Config{Prices: prices}))
	ctx, key, base := context.Background(), "any", fakeProvider()

	via := transport.New(s, base, transport.StreamUsage())
	if err := via.Err(); err != nil {
		log.Fatal(err)
	}
	client := openai.NewClient(option.WithAPIKey(key), option.WithHTTPClient(via.Client()))

	ctx = transport.WithTenant(ctx, "acme")
	ctx = transport.WithTags(ctx, map[string]string{"feature": "search"})
	reply, err := client.Chat.Completions.New(ctx, question)
	if refusal, ok := errors.AsType[*scheduler.Refusal](err); ok {
		log.Printf("refused (%v); try again in %v", refusal.Reason, refusal.RetryAfter)
	}
	fmt.Println(reply.Usage.TotalTokens, must(s.Spent(ctx, "acme")), s.Close(ctx))
	// Output: 1100 0.0035 <nil>
}

func Example_workerWithAnSDK() {
	s := must(scheduler.New(scheduler.Config{Prices: prices}))
	ctx, client := context.Background(), sdk(transport.New(s, fakeProvider()))

	call := scheduler.Call{Tenant: "acme", Model: "gpt-4o", Priority: scheduler.Batch, Input: 1000, MaxOutput: 100}
	err := s.Do(ctx, call, func(ctx context.Context, _ *scheduler.Permit) error {
		_, err := client.Chat.Completions.New(ctx, question) // ctx carries the permit
		return err
	})
	fmt.Println(err, must(s.Spent(ctx, "acme")), s.Close(ctx))
	// Output: <nil> 0.0035 <nil>
}

func Example_pool() {
	keys := map[string]string{"east": "first-key", "west": "second-key"}
	base := fakeProvider()

	s, err := scheduler.New(scheduler.Config{Prices: prices, Routes: map[string]scheduler.Route{
		"gpt-4o": {Members: []scheduler.Member{{Route: "east"}, {Route: "west"}}},
	}})
	if err != nil {
		log.Fatal(err)
	}
	via := transport.New(s, base)
	for member, key := range keys {
		err := via.SetRoute(member, transport.Endpoint{
			BaseURL: "https://api.openai.com/v1",
			Header:  http.Header{"Authorization": {"Bearer " + key}},
		})
		if err != nil {
			log.Fatal(err)
		}
	}

	base.Script(schedtest.OutOfCredit) // whichever key is tried first
	client, ctx := sdk(via), transport.WithTenant(context.Background(), "acme")
	_, err = client.Chat.Completions.New(ctx, question)
	fmt.Println(err, len(base.Requests()), s.Close(ctx))
	// Output: <nil> 2 <nil>
}

func Example_budgets() {
	s, err := scheduler.New(scheduler.Config{
		Prices: spendcap.Prices{
			"gpt-4o": {Input: 250 * spendcap.Cent, CacheRead: 125 * spendcap.Cent, Output: 10 * spendcap.Dollar},
		},
		Plan: func(context.Context, string) (scheduler.Plan, error) {
			return scheduler.Plan{Budgets: []spendcap.Budget{
				{Cap: 50 * spendcap.Dollar}, // for each tenant, each day
				{Cap: 9000 * spendcap.Dollar, Period: spendcap.Month, Shared: "everyone", AlertAt: []float64{0.5, 0.9}},
			}}, nil
		},
		Stores: scheduler.Stores{Budgets: spendcap.NewMemoryStore(nil)},
	})
	if err != nil {
		log.Fatal(err)
	}
	ctx := transport.WithTags(transport.WithTenant(context.Background(), "acme"), map[string]string{"feature": "search"})
	client := sdk(transport.New(s, fakeProvider()))
	must(client.Chat.Completions.New(ctx, question))

	err = s.Adjust(ctx, spendcap.Adjustment{Tenant: "acme", Amount: -2 * spendcap.Dollar, ID: "ticket-4711", Note: "refund"})
	if err != nil {
		log.Fatal(err)
	}

	today := spendcap.DateOf(time.Now().UTC())
	totals, err := s.Totals(ctx, spendcap.Query{
		Tenant: "acme", From: today - 6, TagKey: "feature", By: spendcap.Grouping{Tag: true},
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, total := range totals {
		fmt.Println(total.TagValue, total.Calls, total.Cost)
	}

	err = spendcap.WriteJSONLines(os.Stdout, s.Records(ctx, spendcap.Query{AllTenants: true, From: today - 2, To: today - 2}))
	fmt.Println(err, s.Close(ctx))
	// Output:
	// search 1 0.0035
	// <nil> <nil>
}

func Example_agentRun() {
	s := must(scheduler.New(scheduler.Config{Prices: prices}))
	ctx, client := context.Background(), sdk(transport.New(s, fakeProvider()))

	run := spendcap.Budget{
		Cap: 5 * spendcap.Cent, Period: spendcap.Lifetime, Shared: "run/" + rand.Text(), ForgetAfter: 24 * time.Hour,
	}
	ctx = transport.WithUser(transport.WithTenant(ctx, "acme"), "ann")
	ctx = transport.WithBudgets(ctx, run)
	for {
		_, err := client.Chat.Completions.New(ctx, question) // one step of the agent
		if errors.Is(err, scheduler.ErrBudgetExceeded) {
			break
		} else if err != nil {
			log.Fatal(err)
		}
	}
	balances, err := s.Balances(ctx, "acme", run)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(balances[0].Spent > 4*spendcap.Cent, balances[0].Spent <= run.Cap, s.Close(ctx))
	// Output: true true <nil>
}

func Example_tracing() {
	exporter := tracetest.NewInMemoryExporter()
	ctx, config := context.Background(), scheduler.Config{Prices: prices}

	traces := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter))
	otel.SetTracerProvider(traces)
	s, err := otelsched.New(config) // in place of scheduler.New
	if err != nil {
		log.Fatal(err)
	}

	client := sdk(transport.New(s, fakeProvider()))
	must(client.Chat.Completions.New(transport.WithTenant(ctx, "acme"), question))
	fmt.Println(s.Close(ctx), traces.ForceFlush(ctx))
	otel.SetTracerProvider(noop.NewTracerProvider())
	spans := exporter.GetSpans()
	fmt.Println(spans[len(spans)-1].Name, traces.Shutdown(ctx))
	// Output:
	// <nil> <nil>
	// llmsched.call <nil>
}
