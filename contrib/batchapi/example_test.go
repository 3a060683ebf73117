package batchapi_test

import (
	"context"
	"log"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/openai/openai-go/v3"

	"github.com/llmsched/llmsched/contrib/batchapi"
	"github.com/llmsched/llmsched/scheduler"
)

// These stand for parts of your program.
var (
	pool        *pgxpool.Pool
	s           *scheduler.Scheduler
	tx          pgx.Tx
	saveSummary func(ctx context.Context, tenant, id string, reply []byte, err error) error
)

func Example() {
	ctx := context.Background()
	client := openai.NewClient()
	batches, err := batchapi.New(ctx, batchapi.Config{
		Pool: pool, Scheduler: s, OpenAI: &client,
		Handler: func(ctx context.Context, r batchapi.Result) error {
			return saveSummary(ctx, r.Tenant, r.ID, r.Body, r.Err)
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		if err := batches.Run(ctx); err != nil {
			log.Print(err)
		}
	}()

	err = batches.SubmitTx(ctx, tx, batchapi.Request{
		Tenant: "acme", ID: "ticket-4711", Endpoint: batchapi.OpenAIResponses,
		Body:     []byte(`{"model": "gpt-5-nano", "input": "Summarize: ...", "max_output_tokens": 500}`),
		Deadline: time.Now().Add(24 * time.Hour),
	})
	if err != nil {
		log.Fatal(err)
	}
}
