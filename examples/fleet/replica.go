package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivertype"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/contrib/redisstore"
	"github.com/llmsched/llmsched/contrib/riverqueue"
	"github.com/llmsched/llmsched/contrib/sqlstore"
	"github.com/llmsched/llmsched/internal/lab/fakeprovider"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
	"github.com/llmsched/llmsched/spendcap"
)

const (
	settingsVariable = "LLMSCHED_FLEET_REPLICA"
	model            = "model"
	maxQueued        = 1_000_000
	// A burst is so many calls at once, of $0.10 each.
	burstCalls, burstTokens = 100, 1000
	// jobTimeout is short so that a dead replica's jobs soon count as stuck.
	jobTimeout = 5 * time.Second
)

var (
	prices = spendcap.Prices{model: {Input: 100 * spendcap.Dollar}}
	plans  = map[string]scheduler.Plan{
		"capped":   {Budgets: []spendcap.Budget{{Cap: 10 * spendcap.Dollar}}},
		"limited":  {Limits: admission.Limits{RequestsPerMinute: 60, FixedWindow: true}},
		"importer": {Weight: 1, MaxQueued: maxQueued},
		"silver":   {Weight: 2},
		"gold":     {Weight: 3},
	}
)

func planOf(_ context.Context, tenant string) (scheduler.Plan, error) { return plans[tenant], nil }

// settings tell a replica where the servers are.
type settings struct{ Name, Redis, Postgres, Provider string }

// document is a job: one call of the model.
type document struct {
	Tenant string
	Tokens int64
}

func (document) Kind() string { return "document" }

func (d document) Call() scheduler.Call {
	return scheduler.Call{Tenant: d.Tenant, Model: model, Input: d.Tokens, NoOutput: true}
}

// service is what one replica runs.
type service struct {
	settings
	scheduler *scheduler.Scheduler
	client    *http.Client
}

func isReplica() bool { return os.Getenv(settingsVariable) != "" }

func replicaMain() {
	var s service
	err := json.Unmarshal([]byte(os.Getenv(settingsVariable)), &s.settings)
	if err == nil {
		err = s.serve(context.Background())
	}
	if err != nil {
		log.Fatalf("%s: %v", s.Name, err)
	}
}

// serve works on jobs, and makes a burst of calls for each tenant named on its input.
func (s *service) serve(ctx context.Context) (err error) {
	if s.scheduler, err = s.newScheduler(ctx); err != nil {
		return err
	}
	s.client = transport.New(s.scheduler, &http.Transport{MaxIdleConnsPerHost: burstCalls}).Client()
	if err := s.startWorkers(ctx); err != nil {
		return err
	}
	fmt.Println("ready")
	tenants := bufio.NewScanner(os.Stdin)
	for tenants.Scan() {
		if err := s.burst(ctx, tenants.Text()); err != nil {
			return err
		}
		fmt.Println("done")
	}
	return tenants.Err()
}

func (s *service) newScheduler(ctx context.Context) (*scheduler.Scheduler, error) {
	client, postgresURL := redis.NewClient(&redis.Options{Addr: s.Redis}), s.Postgres
	table, err := sqlstore.OpenPostgres(ctx, postgresURL)
	if err != nil {
		return nil, err
	}
	shared, err := redisstore.New(redisstore.Config{Client: client, Table: table})
	if err != nil {
		return nil, err
	}
	stores := shared.Stores()
	stores.Timeout = 10 * time.Second // Here one machine runs everything.
	return scheduler.New(scheduler.Config{Plan: planOf, Prices: prices, Stores: stores})
}

func (s *service) startWorkers(ctx context.Context) error {
	pool, err := pgxpool.New(ctx, s.Postgres+"&application_name="+s.Name)
	if err != nil {
		return err
	}
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, job *river.Job[document]) error {
		return s.ask(ctx, job.Args, job.ID)
	}))
	client, queue, err := newRiver(ctx, pool, s.scheduler, &river.Config{
		ID: s.Name, Workers: workers, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 16}},
		JobTimeout: jobTimeout, RescueStuckJobsAfter: jobTimeout,
	})
	if err != nil {
		return err
	}
	go func() {
		if err := queue.Run(ctx); err != nil {
			log.Fatalf("%s: %v", s.Name, err)
		}
	}()
	return client.Start(ctx)
}

func newRiver(ctx context.Context, pool *pgxpool.Pool, s *scheduler.Scheduler, config *river.Config) (*river.Client[pgx.Tx], *riverqueue.Queue, error) {
	queue, err := riverqueue.New(ctx, riverqueue.Config{Pool: pool, Scheduler: s})
	if err != nil {
		return nil, nil, err
	}
	config.Plugins, config.Logger = []rivertype.Plugin{queue}, slog.New(slog.DiscardHandler)
	client, err := river.NewClient(riverpgxv5.New(pool), config)
	return client, queue, err
}

func (s *service) burst(ctx context.Context, tenant string) error {
	d := document{Tenant: tenant, Tokens: burstTokens}
	failures := make([]error, burstCalls)
	var calls sync.WaitGroup
	for i := range failures {
		calls.Go(func() {
			err := s.scheduler.Do(ctx, d.Call(), func(ctx context.Context, _ *scheduler.Permit) error { return s.ask(ctx, d, 0) })
			if !errors.Is(err, scheduler.ErrBudgetExceeded) && !errors.Is(err, scheduler.ErrTenantLimit) {
				failures[i] = err
			}
		})
	}
	calls.Wait()
	return errors.Join(failures...)
}

// ask calls the model under the permit in ctx. The headers are for the
// provider's log, from which the results are counted.
func (s *service) ask(ctx context.Context, d document, job int64) error {
	prompt := fakeprovider.Prompt(fakeprovider.Usage{Input: d.Tokens, Output: 1})
	body, err := json.Marshal(map[string]any{"model": model, "messages": []map[string]string{{"role": "user", "content": prompt}}})
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.Provider+"/v1/chat/completions", bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = http.Header{
		"Content-Type": {"application/json"}, "Tenant": {d.Tenant}, "Replica": {s.Name}, "Job": {strconv.FormatInt(job, 10)},
	}
	response, err := s.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return &scheduler.Failure{Status: response.StatusCode}
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}
