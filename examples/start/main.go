// Start is a service that shares one model quota between its tenants.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/eventlog"
	"github.com/llmsched/llmsched/scheduler/schedtest"
	"github.com/llmsched/llmsched/scheduler/statuspage"
	"github.com/llmsched/llmsched/scheduler/transport"
	"github.com/llmsched/llmsched/spendcap"
)

// Prices are for a million tokens.
var prices = spendcap.Prices{"gpt-4o": {Input: 250 * spendcap.Cent, Output: 10 * spendcap.Dollar}}

// plan says what a tenant may use. A real service would ask its database.
func plan(_ context.Context, tenant string) (scheduler.Plan, error) {
	if tenant == "trial" {
		return scheduler.Plan{Budgets: []spendcap.Budget{{Cap: spendcap.Cent / 4}}}, nil
	}
	return scheduler.Plan{Weight: 3, Budgets: []spendcap.Budget{{Cap: 5 * spendcap.Dollar}}}, nil
}

func newService(provider http.RoundTripper) (http.Handler, *scheduler.Scheduler, error) {
	page, err := statuspage.New(statuspage.Config{})
	if err != nil {
		return nil, nil, err
	}
	hook := scheduler.JoinHooks(page.OnEvent, eventlog.New(nil))
	s, err := scheduler.New(scheduler.Config{Prices: prices, Plan: plan, OnEvent: hook})
	if err != nil {
		return nil, nil, err
	}
	page.Attach(s)

	// Every call that this client makes goes through the scheduler.
	client := openai.NewClient(option.WithHTTPClient(transport.New(s, provider).Client()))
	complete := func(ctx context.Context, prompt string) (*openai.ChatCompletion, error) {
		return client.Chat.Completions.New(ctx, openai.ChatCompletionNewParams{
			Model:               "gpt-4o",
			Messages:            []openai.ChatCompletionMessageParamUnion{openai.UserMessage(prompt)},
			MaxCompletionTokens: openai.Int(150),
		})
	}

	mux := http.NewServeMux()
	mux.Handle("GET /status", page)
	mux.HandleFunc("POST /{tenant}/ask", func(w http.ResponseWriter, r *http.Request) {
		reply, err := complete(transport.WithTenant(r.Context(), r.PathValue("tenant")), r.FormValue("q"))
		if err == nil {
			fmt.Fprintln(w, reply.Choices[0].Message.Content)
		} else if !scheduler.WriteRefusal(w, err) {
			http.Error(w, "the model did not answer", http.StatusBadGateway)
		}
	})
	mux.HandleFunc("POST /{tenant}/import", func(w http.ResponseWriter, r *http.Request) {
		ctx := transport.WithTenant(context.Background(), r.PathValue("tenant"))
		ctx = transport.WithPriority(ctx, scheduler.Batch)
		for i := range 300 {
			go func() {
				_, err := complete(ctx, fmt.Sprint("Summarize page ", i))
				if err != nil && !errors.Is(err, scheduler.ErrClosed) {
					log.Print(err)
				}
			}()
		}
		fmt.Fprintln(w, "importing 300 pages")
	})
	return mux, s, nil
}

func main() {
	fake, err := schedtest.New(schedtest.Config{
		RequestsPerMinute: 60,
		Reply:             func(string) string { return "The Loire is the longest river in France." },
	})
	if err != nil {
		log.Fatal(err)
	}
	handler, s, err := newService(fake)
	if err != nil {
		log.Fatal(err)
	}
	server := &http.Server{Addr: "localhost:8080", Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	go func() {
		if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
			log.Fatal(err)
		}
	}()
	log.Print("listening on ", server.Addr)

	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	<-interrupted.Done()
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if err := errors.Join(server.Shutdown(ctx), s.Close(ctx)); err != nil {
		log.Print(err)
	}
}
