package scheduler_test

import (
	"context"
	"log/slog"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// At this price a token costs a hundredth of a cent, so a standard call is $0.10.
var prices = spendcap.Prices{
	"m":     {Input: 100 * spendcap.Dollar, Output: 100 * spendcap.Dollar},
	"spare": {Input: 10 * spendcap.Dollar, Output: 10 * spendcap.Dollar},
}

const dime = 10 * spendcap.Cent

var standardUsage = spendcap.Usage{Input: 900, Output: 100}

func call(tenant string) scheduler.Call {
	return scheduler.Call{Tenant: tenant, Model: "m", Input: 900, MaxOutput: 100}
}

func batch(tenant string) scheduler.Call {
	c := call(tenant)
	c.Priority = scheduler.Batch
	return c
}

func capped(amount spendcap.Money) scheduler.Plan {
	return scheduler.Plan{Budgets: []spendcap.Budget{{Cap: amount}}}
}

func retryAfter(seconds int) http.Header { return http.Header{"Retry-After": {strconv.Itoa(seconds)}} }

// rig is a scheduler with plans that a test can change and events that it can read.
type rig struct {
	*scheduler.Scheduler
	t    *testing.T
	mock *clock.Mock // nil in a synctest bubble

	mu      sync.Mutex
	plans   map[string]scheduler.Plan
	events  []scheduler.Event
	records []spendcap.Record
}

func newRig(t *testing.T, cfg scheduler.Config) *rig {
	t.Helper()
	r := &rig{t: t, plans: make(map[string]scheduler.Plan)}
	if cfg.Prices == nil {
		cfg.Prices = prices
	}
	if cfg.Plan == nil {
		cfg.Plan = func(_ context.Context, tenant string) (scheduler.Plan, error) {
			r.mu.Lock()
			defer r.mu.Unlock()
			return r.plans[tenant], nil
		}
	}
	if cfg.OnEvent == nil {
		cfg.OnEvent = func(_ context.Context, e scheduler.Event) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.events = append(r.events, e)
		}
	}
	cfg.OnRecord = func(_ context.Context, record spendcap.Record) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.records = append(r.records, record)
	}
	var err error
	r.Scheduler, err = scheduler.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { _ = r.Close(ended()) })
	return r
}

func ended() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// onMock returns a rig whose clock stands at noon until the test moves it.
func onMock(t *testing.T, cfg scheduler.Config) *rig {
	t.Helper()
	mock := clock.NewMock()
	mock.Set(time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC))
	cfg.Clock = mock
	r := newRig(t, cfg)
	r.mock = mock
	return r
}

// inBubble runs a test on virtual time, which starts at midnight UTC.
func inBubble(t *testing.T, cfg scheduler.Config, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t, cfg)) })
}

// pass lets virtual time go by in a bubble.
func pass(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}

func (r *rig) setPlan(tenant string, plan scheduler.Plan) {
	r.t.Helper()
	r.mu.Lock()
	r.plans[tenant] = plan
	r.mu.Unlock()
	require.NoError(r.t, r.Reload(r.t.Context(), tenant))
}

func (r *rig) acquire(c scheduler.Call) *scheduler.Permit {
	r.t.Helper()
	p, err := r.Acquire(r.t.Context(), c)
	require.NoError(r.t, err)
	return p
}

// complete makes a call that uses just what it reserved.
func (r *rig) complete(c scheduler.Call) {
	r.t.Helper()
	p := r.acquire(c)
	p.Report(spendcap.Usage{Input: c.Input, Output: c.MaxOutput})
	require.NoError(r.t, p.Done(nil))
}

func (r *rig) fail(c scheduler.Call, err error) {
	r.t.Helper()
	require.NoError(r.t, r.acquire(c).Done(err))
}

func (r *rig) refused(c scheduler.Call, sentinel error) scheduler.Refusal {
	r.t.Helper()
	_, err := r.Acquire(r.t.Context(), c)
	return requireRefusal(r.t, err, sentinel)
}

func requireRefusal(t *testing.T, err, sentinel error) scheduler.Refusal {
	t.Helper()
	require.ErrorIs(t, err, sentinel)
	var refusal *scheduler.Refusal
	require.ErrorAs(t, err, &refusal)
	return *refusal
}

// pause pauses the route for everyone, which takes a second tenant if it is for long.
func (r *rig) pause(seconds int) {
	r.t.Helper()
	tenants := []string{"unlucky"}
	if seconds > 60 {
		tenants = append(tenants, "witness")
	}
	for _, tenant := range tenants {
		p := r.acquire(call(tenant))
		p.Observe(http.StatusTooManyRequests, retryAfter(seconds))
		require.NoError(r.t, p.Done(&scheduler.Failure{Status: http.StatusTooManyRequests}))
	}
}

func (r *rig) spent(tenant string) spendcap.Money {
	r.t.Helper()
	spent, err := r.Spent(r.t.Context(), tenant)
	require.NoError(r.t, err)
	return spent
}

func (r *rig) tenant(name string) scheduler.TenantStatus {
	r.t.Helper()
	status, err := r.Tenant(r.t.Context(), name)
	require.NoError(r.t, err)
	return status
}

func (r *rig) heard(kind scheduler.EventKind) (events []scheduler.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.events {
		if e.Kind == kind {
			events = append(events, e)
		}
	}
	return events
}

func (r *rig) lastRecord() spendcap.Record {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	require.NotEmpty(r.t, r.records)
	return r.records[len(r.records)-1]
}

// outcome is the result of an Acquire that runs in the background.
type outcome struct {
	permit *scheduler.Permit
	err    error
	at     time.Time
}

// begin starts an Acquire in a bubble, and returns once it is decided or blocked.
func (r *rig) begin(ctx context.Context, c scheduler.Call) <-chan outcome {
	result := make(chan outcome, 1)
	go func() {
		p, err := r.Acquire(ctx, c)
		result <- outcome{p, err, time.Now()}
	}()
	synctest.Wait()
	return result
}

// jobs is a Queue of tenant names that keeps what it drops.
type jobs struct {
	*scheduler.Queue[string]
	t *testing.T

	mu      sync.Mutex
	dropped []error
}

func (r *rig) newJobs() *jobs {
	q := &jobs{t: r.t}
	q.Queue = scheduler.NewQueue(r.Scheduler, scheduler.OnDrop(func(_ string, err error) {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.dropped = append(q.dropped, err)
	}))
	return q
}

func (q *jobs) add(n int, c scheduler.Call) {
	q.t.Helper()
	for range n {
		require.NoError(q.t, q.Enqueue(q.t.Context(), c, c.Tenant))
	}
}

// run completes up to n jobs, one at a time, and returns whose they were.
func (q *jobs) run(n int) (tenants []string) {
	q.t.Helper()
	for range n {
		tenant, p, err := q.TryNext(q.t.Context())
		if err != nil {
			require.ErrorIs(q.t, err, scheduler.ErrNoJob)
			break
		}
		require.NoError(q.t, p.Done(nil))
		tenants = append(tenants, tenant)
	}
	return tenants
}

func (q *jobs) drops() []error {
	q.mu.Lock()
	defer q.mu.Unlock()
	return append([]error(nil), q.dropped...)
}

func count(tenants []string) map[string]int {
	counts := make(map[string]int)
	for _, tenant := range tenants {
		counts[tenant]++
	}
	return counts
}

// quietLog hides the stack traces of the panics that a test causes.
func quietLog(t *testing.T) {
	previous := slog.Default()
	slog.SetDefault(slog.New(slog.DiscardHandler))
	t.Cleanup(func() { slog.SetDefault(previous) })
}

// eachInBubble lets a loop go on after a case has failed.
func eachInBubble(t *testing.T, cfg scheduler.Config, test func(*testing.T, *rig)) {
	t.Run("", func(t *testing.T) { inBubble(t, cfg, test) })
}
