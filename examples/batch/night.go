package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/benbjohnson/clock"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/openai/openai-go/v3"
	openaioption "github.com/openai/openai-go/v3/option"

	"github.com/llmsched/llmsched/contrib/batchapi"
	"github.com/llmsched/llmsched/contrib/sqlstore"
	"github.com/llmsched/llmsched/internal/lab/fakebatch"
	"github.com/llmsched/llmsched/internal/lab/testserver"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

const (
	poll = 25 * time.Millisecond
	step = 10 * time.Minute
)

var evening = time.Date(2026, 3, 2, 18, 0, 0, 0, time.UTC)

// night is the servers, a client and what has been delivered.
type night struct {
	clock         *clock.Mock
	fake          *fakebatch.Service
	pool          *pgxpool.Pool
	scheduler     *scheduler.Scheduler
	batches       *batchapi.Client
	closers       []func() error
	creates, lost atomic.Int32

	mu        sync.Mutex
	lines     []*line
	delivered map[string]bool
}

func (n *night) close() (err error) {
	for _, closer := range slices.Backward(n.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

func (n *night) start(ctx context.Context) error {
	n.clock, n.delivered = clock.NewMock(), map[string]bool{}
	n.clock.Set(evening)
	server, err := testserver.StartPostgres(testserver.PostgresConfig{})
	if err != nil {
		return err
	}
	n.closers = append(n.closers, server.Close)
	url, err := server.CreateDatabase()
	if err != nil {
		return err
	}
	store, err := sqlstore.OpenPostgres(ctx, url)
	if err != nil {
		return err
	}
	n.closers = append(n.closers, store.Close)
	if n.pool, err = pgxpool.New(ctx, url); err != nil {
		return err
	}
	n.fake = fakebatch.Start(fakebatch.Config{Now: n.clock.Now, Takes: 3 * time.Hour, QueueTokens: 80_000, Fault: n.fault})
	n.closers = append(n.closers, func() error { n.pool.Close(); n.fake.Close(); return nil })

	price := spendcap.Price{Input: fakebatch.InputPrice * 1e6, Output: fakebatch.OutputPrice * 1e6}
	n.scheduler, err = scheduler.New(scheduler.Config{
		Clock: n.clock, FallbackPrice: &price, Plan: plan, Stores: scheduler.Stores{Budgets: store, Timeout: time.Minute},
	})
	if err != nil {
		return err
	}
	n.closers = append(n.closers, func() error { return n.scheduler.Close(ctx) })
	n.batches, err = batchapi.New(ctx, batchapi.Config{
		Pool: n.pool, Scheduler: n.scheduler, Handler: n.handle, Poll: poll, MaxLines: 500,
		OpenAI:    new(openai.NewClient(openaioption.WithBaseURL(n.fake.URL+"/v1"), openaioption.WithAPIKey("none"))),
		Anthropic: new(anthropic.NewClient(anthropicoption.WithBaseURL(n.fake.URL), anthropicoption.WithAPIKey("none"))),
		OnError:   func(context.Context, error) {}, // the lost replies are on purpose
	})
	return err
}

func plan(_ context.Context, tenant string) (p scheduler.Plan, _ error) {
	p.Timeout = day // the clock is fast
	if o := orders[slices.IndexFunc(orders, func(o order) bool { return o.tenant == tenant })]; o.cap > 0 {
		p.Budgets = []spendcap.Budget{{Cap: o.cap, Period: spendcap.Month}}
	}
	return p, nil
}

// fault loses the reply to every fourth create.
func (n *night) fault(r *http.Request) fakebatch.Fault {
	if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/batches") && n.creates.Add(1)%4 == 0 {
		n.lost.Add(1)
		return fakebatch.LoseReply
	}
	return fakebatch.None
}

func (o *order) request(i int) batchapi.Request {
	id := fmt.Sprint(i)
	if i%50 == 49 && o.within == day {
		id += "-expire"
	}
	format := map[batchapi.Endpoint]string{
		batchapi.OpenAIChat:        `{"model":"chat","user":%q,"max_completion_tokens":200,"messages":[{"role":"user","content":%q}]}`,
		batchapi.OpenAIResponses:   `{"model":"reasoner","user":%q,"max_output_tokens":200,"input":%q}`,
		batchapi.OpenAIEmbeddings:  `{"model":"embedder","user":%q,"input":%q}`,
		batchapi.AnthropicMessages: `{"model":"claude","metadata":{"user_id":%q},"max_tokens":200,"messages":[{"role":"user","content":%q}]}`,
	}[o.endpoint]
	body := fmt.Appendf(nil, format, o.tenant+"/"+id, strings.Repeat("Summarize this ticket. ", 20))
	return batchapi.Request{Tenant: o.tenant, ID: id, Endpoint: o.endpoint, Body: body, Deadline: evening.Add(o.within)}
}

func (n *night) handle(_ context.Context, r batchapi.Result) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.delivered[r.Tenant+"/"+r.ID] {
		return nil
	}
	n.delivered[r.Tenant+"/"+r.ID] = true
	l := n.lines[slices.IndexFunc(n.lines, func(l *line) bool { return l.tenant == r.Tenant })]
	if l.last = n.clock.Since(evening); r.Err == nil && l.last <= l.within {
		l.met++
	}
	if r.Live {
		l.live++
	}
	return nil
}

// work submits the orders, and moves the clock until all are delivered.
func (n *night) work(ctx context.Context) error {
	err := pgx.BeginFunc(ctx, n.pool, func(tx pgx.Tx) error {
		for _, o := range orders {
			n.lines = append(n.lines, &line{order: o})
			for i := range o.requests {
				if err := n.batches.SubmitTx(ctx, tx, o.request(i)); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	running, stop := context.WithCancel(ctx)
	stopped := make(chan error, 1)
	go func() { stopped <- n.batches.Run(running) }()
	for open := true; open && err == nil; n.clock.Add(step) {
		if open, err = n.catchUp(ctx); n.clock.Since(evening) > 3*time.Hour {
			n.clock.Add(2 * step) // only far deadlines are left
		}
	}
	stop()
	return errors.Join(err, <-stopped)
}

// catchUp waits until the client has had the time that a real clock would give it: every
// batch has been polled, and no live call or delivery is left. It reports whether work is open.
func (n *night) catchUp(ctx context.Context) (open bool, _ error) {
	var turns string
	if err := n.pool.QueryRow(ctx, `SELECT coalesce(jsonb_object_agg(id, turn), '{}')::text FROM llmsched_batch.batches`).Scan(&turns); err != nil {
		return false, err
	}
	for busy := true; busy; {
		time.Sleep(2 * poll)
		err := n.pool.QueryRow(ctx, `
			SELECT EXISTS (SELECT FROM llmsched_batch.requests), EXISTS (
				SELECT FROM llmsched_batch.batches WHERE turn < ($1::jsonb ->> id::text)::bigint + 2
				UNION ALL
				SELECT FROM llmsched_batch.requests WHERE state NOT IN ('waiting', 'batched') AND reason = 0 OR state = 'waiting' AND due <= $2
			)`, turns, n.clock.Now()).Scan(&open, &busy)
		if err != nil {
			return false, err
		}
	}
	return open, nil
}

// audit compares the scheduler's books with the provider's.
func (n *night) audit(ctx context.Context) ([]*line, error) {
	books := n.fake.Books()
	for request, times := range books.Billed {
		if times != 1 {
			return nil, fmt.Errorf("%s was billed %d times", request, times)
		}
	}
	for _, l := range n.lines {
		totals, err := n.scheduler.Totals(ctx, spendcap.Query{Tenant: l.tenant})
		if err != nil {
			return nil, err
		}
		for _, total := range totals {
			l.paid += total.Cost
		}
		if l.atLivePrice = spendcap.Money(books.AtLivePrice[l.tenant]); int64(l.paid) != books.Paid[l.tenant] {
			return nil, fmt.Errorf("%s has spent %v, but was billed %v", l.tenant, l.paid, spendcap.Money(books.Paid[l.tenant]))
		}
	}
	return n.lines, nil
}
