package riverqueue_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivertype"

	"github.com/llmsched/llmsched/contrib/riverqueue"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

type SummarizeArgs struct {
	Tenant     string
	DocumentID int64
	Tokens     int64
}

func (SummarizeArgs) Kind() string { return "summarize" }

func (a SummarizeArgs) Call() scheduler.Call {
	return scheduler.Call{Tenant: a.Tenant, Model: "gpt-4o", Input: a.Tokens, MaxOutput: 500}
}

// summarizeOne is the body of the example, so that a test can give it a database.
func summarizeOne(ctx context.Context, pool *pgxpool.Pool, s *scheduler.Scheduler) error {
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, job *river.Job[SummarizeArgs]) error {
		// Call the model here. The scheduler's transport would report for you.
		s.PermitFrom(ctx).Report(spendcap.Usage{Input: job.Args.Tokens, Output: 120})
		return nil
	}))

	queue, err := riverqueue.New(ctx, riverqueue.Config{Pool: pool, Scheduler: s})
	if err != nil {
		return err
	}
	client, err := river.NewClient(riverpgxv5.New(pool), &river.Config{
		Plugins:    []rivertype.Plugin{queue},
		Queues:     map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 100}},
		Workers:    workers,
		JobTimeout: 30 * time.Minute, // above every Plan.Timeout
	})
	if err != nil {
		return err
	}
	go func() {
		if err := queue.Run(ctx); err != nil {
			log.Print(err)
		}
	}()

	completed, unsubscribe := client.Subscribe(river.EventKindJobCompleted)
	defer unsubscribe()
	if err := client.Start(ctx); err != nil {
		return err
	}
	if _, err := client.Insert(ctx, SummarizeArgs{Tenant: "acme", DocumentID: 7, Tokens: 3000}, nil); err != nil {
		return err
	}
	<-completed
	return client.Stop(ctx)
}

// This example needs a database with River's migrations applied.
func Example() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	s, err := scheduler.New(scheduler.Config{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(summarizeOne(ctx, pool, s))
}
