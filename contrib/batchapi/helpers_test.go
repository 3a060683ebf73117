package batchapi_test

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/benbjohnson/clock"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/openai/openai-go/v3"
	openaioption "github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/contrib/batchapi"
	"github.com/llmsched/llmsched/contrib/sqlstore"
	"github.com/llmsched/llmsched/internal/lab/fakebatch"
	"github.com/llmsched/llmsched/internal/lab/testserver"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

const (
	day      = 24 * time.Hour
	poll     = 20 * time.Millisecond
	patience = 5 * time.Minute
)

var (
	server        *testserver.Postgres
	startPostgres = sync.OnceValue(func() (err error) {
		server, err = testserver.StartPostgres(testserver.PostgresConfig{})
		return err
	})

	prices = spendcap.Prices{"m": {Input: fakebatch.InputPrice * 1e6, Output: fakebatch.OutputPrice * 1e6}}
	both   = []batchapi.Endpoint{batchapi.OpenAIChat, batchapi.AnthropicMessages}
)

func TestMain(m *testing.M) {
	if parent := os.Getenv(replicaVariable); parent != "" {
		runReplica(parent)
	}
	m.Run()
	if server != nil {
		_ = server.Close()
	}
}

// configFor points both SDKs at a server on loopback.
func configFor(url string, pool *pgxpool.Pool, s *scheduler.Scheduler, client *http.Client) batchapi.Config {
	return batchapi.Config{
		Pool: pool, Scheduler: s, Poll: poll,
		OpenAI: new(openai.NewClient(openaioption.WithBaseURL(url+"/v1"), openaioption.WithAPIKey("test"),
			openaioption.WithHTTPClient(client), openaioption.WithMaxRetries(0))),
		Anthropic: new(anthropic.NewClient(anthropicoption.WithBaseURL(url), anthropicoption.WithAPIKey("test"),
			anthropicoption.WithHTTPClient(client), anthropicoption.WithMaxRetries(0))),
	}
}

func schedulerConfig(now clock.Clock, store spendcap.Store, plans map[string]scheduler.Plan) scheduler.Config {
	return scheduler.Config{
		Clock: now, Prices: prices, Stores: scheduler.Stores{Budgets: store, Timeout: time.Minute},
		Plan: func(_ context.Context, tenant string) (scheduler.Plan, error) { return plans[tenant], nil },
	}
}

func capped(limit spendcap.Money) scheduler.Plan {
	return scheduler.Plan{Budgets: []spendcap.Budget{{Cap: limit, Period: spendcap.Month}}}
}

// world is a database, a fake provider and a client, on one mock clock.
type world struct {
	*batchapi.Client

	t         testing.TB
	url       string
	clock     *clock.Mock
	pool      *pgxpool.Pool
	fake      *fakebatch.Service
	scheduler *scheduler.Scheduler
	config    batchapi.Config

	mu        sync.Mutex
	deadlines map[string]time.Time
	results   map[string]delivery
	errors    []string
}

type delivery struct {
	batchapi.Result

	at time.Time
}

type setup struct {
	fake   fakebatch.Config
	plans  map[string]scheduler.Plan
	prices spendcap.Prices
	routes map[string]scheduler.Route
	url    string // in place of the fake's
	config func(*batchapi.Config)
}

func newWorld(t testing.TB, s setup) *world {
	testserver.Require(t, startPostgres())
	ctx := context.Background()
	w := &world{t: t, url: server.Database(t), clock: clock.NewMock(), deadlines: map[string]time.Time{}, results: map[string]delivery{}}
	w.clock.Set(time.Date(2026, 3, 2, 18, 0, 0, 0, time.UTC))
	if s.fake.Now = w.clock.Now; s.fake.Takes == 0 {
		s.fake.Takes = time.Hour
	}
	w.fake = fakebatch.Start(s.fake)
	t.Cleanup(w.fake.Close)
	var err error
	w.pool, err = pgxpool.New(ctx, w.url)
	require.NoError(t, err)
	t.Cleanup(w.pool.Close)
	store, err := sqlstore.OpenPostgres(ctx, w.url, sqlstore.WithClock(w.clock))
	require.NoError(t, err)
	t.Cleanup(func() { _ = store.Close() })
	config := schedulerConfig(w.clock, store, s.plans)
	config.Routes = s.routes
	if s.prices != nil {
		config.Prices = s.prices
	}
	w.scheduler, err = scheduler.New(config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, w.scheduler.Close(ctx)) })

	if s.url == "" {
		s.url = w.fake.URL
	}
	w.config = configFor(s.url, w.pool, w.scheduler, w.fake.Client())
	w.config.Handler = w.handle
	w.config.OnError = func(_ context.Context, err error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.errors = append(w.errors, err.Error())
	}
	if s.config != nil {
		s.config(&w.config)
	}
	w.Client, err = batchapi.New(ctx, w.config)
	require.NoError(t, err)
	return w
}

func (w *world) handle(_ context.Context, r batchapi.Result) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	label := r.Tenant + "/" + r.ID
	if earlier, ok := w.results[label]; ok {
		assert.Equal(w.t, fmt.Sprint(earlier.Result), fmt.Sprint(r), "a request has one outcome")
		return nil
	}
	w.results[label] = delivery{r, w.clock.Now()}
	return nil
}

// start runs the client until stop is called, or the test ends.
func (w *world) start() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(w.t, w.Run(ctx)) })
	stop = func() { cancel(); running.Wait() }
	w.t.Cleanup(stop)
	return stop
}

func (w *world) request(e batchapi.Endpoint, tenant, id string, within time.Duration) batchapi.Request {
	format := map[batchapi.Endpoint]string{
		batchapi.OpenAIChat:        `{"model": "m", "user": %q, "max_completion_tokens": 100,` + "\n" + `"messages": [{"role": "user", "content": %q}]}`,
		batchapi.OpenAIResponses:   `{"model": "m", "user": %q, "max_output_tokens": 100, "input": %q}`,
		batchapi.OpenAIEmbeddings:  `{"model": "m", "user": %q, "input": %q}`,
		batchapi.AnthropicMessages: `{"model": "m", "metadata": {"user_id": %q}, "max_tokens": 100, "messages": [{"role": "user", "content": %q}]}`,
	}[e]
	body := fmt.Appendf(nil, format, tenant+"/"+id, strings.Repeat("a secret prompt ", 20))
	return batchapi.Request{Tenant: tenant, ID: id, Endpoint: e, Body: body, Deadline: w.clock.Now().Add(within)}
}

func (w *world) add(r batchapi.Request) {
	require.NoError(w.t, w.Submit(context.Background(), r))
	w.mu.Lock()
	defer w.mu.Unlock()
	w.deadlines[r.Tenant+"/"+r.ID] = r.Deadline
}

// submit adds n requests, named name-0 and so on.
func (w *world) submit(e batchapi.Endpoint, tenant, name string, n int, within time.Duration) {
	for i := range n {
		w.add(w.request(e, tenant, fmt.Sprintf("%s-%d", name, i), within))
	}
}

func (w *world) number(sql string) (n int64) {
	assert.NoError(w.t, w.pool.QueryRow(context.Background(), strings.ReplaceAll(sql, "$.", "llmsched_batch.")).Scan(&n))
	return n
}

func (w *world) until(what string, done func() bool) {
	w.t.Helper()
	if !assert.Eventually(w.t, done, patience, poll/2, what) {
		reported := w.reported()
		require.FailNow(w.t, "stuck", "at %v, after %q", w.clock.Now(), reported[max(len(reported)-5, 0):])
	}
}

func (w *world) reported() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.errors
}

// catchUp waits until each open batch has been looked at twice and nothing is left to start,
// so that a slow machine does not look like a slow provider.
func (w *world) catchUp() {
	w.t.Helper()
	const turns = `SELECT coalesce(jsonb_object_agg(id, turn), '{}') FROM llmsched_batch.batches`
	var before map[string]int64
	require.NoError(w.t, w.pool.QueryRow(context.Background(), turns).Scan(&before))
	began := time.Now()
	w.until("the client catches up", func() bool {
		var now map[string]int64
		assert.NoError(w.t, w.pool.QueryRow(context.Background(), turns).Scan(&now))
		for id, turn := range before {
			if later, open := now[id]; open && later < turn+2 {
				return false
			}
		}
		return time.Since(began) > 3*poll && w.number(fmt.Sprintf(`
			SELECT count(*) FROM $.requests WHERE state IN ('live', 'ended', 'delivering') OR state = 'calling' AND sent
				OR state = 'waiting' AND due <= to_timestamp(%d)`, w.clock.Now().Unix())) == 0
	})
}

// pass moves the clock in steps until done, for at most four days.
func (w *world) pass(step time.Duration, done func() bool) {
	w.t.Helper()
	for end := w.clock.Now().Add(4 * day); ; w.clock.Add(step) {
		if w.catchUp(); done() {
			return
		}
		require.True(w.t, w.clock.Now().Before(end), "not done in four days: %q", w.reported())
	}
}

func (w *world) empty() bool {
	return w.number(`SELECT (SELECT count(*) FROM $.requests) + (SELECT count(*) FROM $.batches)`) == 0
}

func (w *world) delivered() map[string]delivery {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.results)
}

func (w *world) sent(batches int) {
	w.t.Helper()
	w.until("batches are sent", func() bool {
		return w.number(`SELECT count(*) FROM $.batches WHERE state = 'running'`) >= int64(batches)
	})
}

func (w *world) spent(tenant string) (sum spendcap.Total) {
	totals, err := w.scheduler.Totals(context.Background(), spendcap.Query{Tenant: tenant})
	require.NoError(w.t, err)
	if len(totals) > 0 {
		sum = totals[0]
	}
	return sum
}

func (w *world) balance(tenant string) spendcap.Balance {
	status, err := w.scheduler.Tenant(context.Background(), tenant)
	require.NoError(w.t, err)
	return status.Budgets[0]
}

// finish runs all work to its end, and checks what must always hold.
func (w *world) finish(step time.Duration) (map[string]delivery, fakebatch.Books) {
	w.t.Helper()
	w.pass(step, w.empty)
	results, books := w.delivered(), w.fake.Books()
	require.Len(w.t, results, len(w.deadlines), "every request is delivered")
	tenants := map[string]bool{}
	for label, r := range results {
		if tenants[r.Tenant] = true; r.Err == nil {
			assert.Equal(w.t, 1, books.Billed[label], "%s is billed once", label)
			assert.Equal(w.t, r.Live, books.Live[label] == 1, label)
			if !strings.Contains(string(r.Body), "embedding") {
				assert.Contains(w.t, string(r.Body), `"`+label+`"`, "it has its own reply")
			}
		} else {
			assert.Zero(w.t, books.Billed[label], "%s ended with %v", label, r.Err)
		}
	}
	for tenant := range tenants {
		w.until("the spend of "+tenant+" is the provider's bill", func() bool { return int64(w.spent(tenant).Cost) == books.Paid[tenant] })
		assert.Zero(w.t, w.spent(tenant).Estimated)
		status, err := w.scheduler.Tenant(context.Background(), tenant)
		require.NoError(w.t, err)
		for _, b := range status.Budgets {
			assert.Zero(w.t, b.Held)
			assert.LessOrEqual(w.t, b.Spent, b.Budget.Cap)
		}
	}
	assert.Zero(w.t, books.Kept, "nothing is left at the provider")
	assert.Zero(w.t, w.number(`SELECT count(*) FROM $.river_job j WHERE j::text LIKE '%secret%'`))
	assert.NotRegexp(w.t, "secret prompt|could not serve", w.reported())
	return results, books
}

func (w *world) allInTime(results map[string]delivery) {
	w.t.Helper()
	for label, r := range results {
		assert.False(w.t, r.at.After(w.deadlines[label]), "%s came at %v", label, r.at)
	}
}

func forBoth(t *testing.T, test func(*testing.T, batchapi.Endpoint)) {
	for _, e := range both {
		t.Run(strings.Split(string(e), "/")[0], func(t *testing.T) { test(t, e) })
	}
}
