package statuspage_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/quota"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/statuspage"
	"github.com/llmsched/llmsched/spendcap"
	"github.com/llmsched/llmsched/throttle"
)

type rig struct {
	*scheduler.Scheduler
	tb    testing.TB
	page  *statuspage.Page
	queue *scheduler.Queue[int]
}

// newRig prices 1,000 tokens at a cent. Names that begin with "capped" may spend 10 cents.
func newRig(tb testing.TB, cfg scheduler.Config) *rig {
	page, err := statuspage.New(statuspage.Config{Refresh: time.Second})
	require.NoError(tb, err)
	cfg.OnEvent, cfg.FallbackPrice = page.OnEvent, &spendcap.Price{Input: 10 * spendcap.Dollar}
	s, err := scheduler.New(cfg)
	require.NoError(tb, err)
	page.Attach(s)
	tb.Cleanup(func() { _ = s.Close(tb.Context()) }) // its error lists the jobs left queued
	return &rig{s, tb, page, scheduler.NewQueue[int](s)}
}

func plans(_ context.Context, tenant string) (scheduler.Plan, error) {
	if strings.HasPrefix(tenant, "capped") {
		return scheduler.Plan{Weight: 3, Budgets: []spendcap.Budget{{Cap: 10 * spendcap.Cent}}}, nil
	}
	return scheduler.Plan{}, nil
}

func call(tenant string) scheduler.Call {
	return scheduler.Call{Tenant: tenant, Model: "m", Input: 1000, NoOutput: true}
}

func (r *rig) run(n int, c scheduler.Call) {
	for range n {
		if err := r.Do(r.tb.Context(), c, func(context.Context, *scheduler.Permit) error { return nil }); err != nil {
			r.tb.Fatal(err)
		}
	}
}

func (r *rig) enqueue(n int, c scheduler.Call) {
	for i := range n {
		require.NoError(r.tb, r.queue.Enqueue(r.tb.Context(), c, i))
	}
}

func (r *rig) get(query string) *httptest.ResponseRecorder {
	reply := httptest.NewRecorder()
	r.page.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/any/path?"+query, nil))
	return reply
}

type shadowRow struct {
	Tenant, Reason   string
	Refused, Delayed int
}

type status struct {
	Tenants []struct {
		Name       string
		Queued     int
		SpentToday *string `json:"spent_today"`
	}
	Shadow struct {
		ByReason []shadowRow `json:"by_reason"`
		ByTenant []shadowRow `json:"by_tenant"`
		Partial  bool
	}
}

func (r *rig) status(query string) (s status) {
	require.NoError(r.tb, json.Unmarshal(r.get("format=json&"+query).Body.Bytes(), &s))
	return s
}

func (s status) names() (names []string) {
	for _, t := range s.Tenants {
		names = append(names, t.Name)
	}
	return names
}

func TestJSONKeepsItsForm(t *testing.T) {
	mock := clock.NewMock()
	mock.Set(time.Date(2030, time.January, 1, 12, 0, 0, 0, time.UTC))
	r := newRig(t, scheduler.Config{Clock: mock, Plan: plans, Routes: map[string]scheduler.Route{
		"m": {Limits: []throttle.Limit{{Unit: quota.Tokens, Max: 20_000, Per: time.Hour}}},
	}})
	r.run(10, call("capped"))
	r.run(10, call("chat"))
	r.enqueue(2, call("import"))

	request, reply := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
	request.Header.Set("Accept", "application/json")
	r.page.ServeHTTP(reply, request)
	want, err := os.ReadFile("testdata/v1.json")
	require.NoError(t, err)
	assert.JSONEq(t, string(want), reply.Body.String())
	assert.Equal(t, "application/json", reply.Header().Get("Content-Type"))
}

func TestOrdersAndLookup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, scheduler.Config{})
		r.enqueue(1, call("oldest"))
		time.Sleep(time.Second)
		r.enqueue(5, call("longest"))
		r.run(2, call("busiest"))
		assert.Equal(t, []string{"longest"}, r.status("tenant=longest").names())
		assert.Equal(t, []string{"typo"}, r.status("tenant=typo").names())
		assert.Equal(t, []string{"oldest", "longest", "busiest"}, r.status("").names())
		assert.Equal(t, []string{"longest", "oldest", "busiest"}, r.status("sort=queue").names())
		assert.Equal(t, []string{"busiest", "longest", "oldest"}, r.status("sort=tokens").names())
	})
}

func TestBadInputIsNamed(t *testing.T) {
	_, err := statuspage.New(statuspage.Config{Rows: -1})
	assert.ErrorContains(t, err, "Config.Rows")
	_, err = statuspage.New(statuspage.Config{Refresh: 5})
	assert.ErrorContains(t, err, "Config.Refresh")

	r := newRig(t, scheduler.Config{})
	for query, want := range map[string]string{"sort=x": "sort", "format=x": "format", "tenant=" + strings.Repeat("x", 600): "Tenant"} {
		reply := r.get(query)
		assert.Equal(t, http.StatusBadRequest, reply.Code)
		assert.Contains(t, reply.Body.String(), want)
	}
	reply := httptest.NewRecorder()
	r.page.ServeHTTP(reply, httptest.NewRequest(http.MethodPost, "/", nil))
	assert.Equal(t, http.StatusMethodNotAllowed, reply.Code)
	r.page.Attach(nil)
	assert.Equal(t, http.StatusServiceUnavailable, r.get("").Code)
}

func crowded(tb testing.TB) *rig {
	r := newRig(tb, scheduler.Config{Clock: clock.NewMock()})
	for i := range 100_000 {
		r.run(1, call(fmt.Sprint("t", i)))
	}
	r.enqueue(1, call("t77777"))
	return r
}

func TestPageStaysSmallWith100000Tenants(t *testing.T) {
	r := crowded(t)
	names := r.status("").names()
	assert.Len(t, names, 40)
	assert.Equal(t, []string{"t77777", "t0", "t1", "t10"}, names[:4])
	assert.Less(t, r.get("").Body.Len(), 50_000)
	assert.Equal(t, "0.01", *r.status("tenant=t99999").Tenants[0].SpentToday)
}

func BenchmarkFirstViewOf100000Tenants(b *testing.B) {
	r := crowded(b)
	for b.Loop() {
		r.page, _ = statuspage.New(statuspage.Config{})
		r.page.Attach(r.Scheduler)
		r.get("")
	}
}

type freezingStore struct {
	spendcap.Store
	frozen atomic.Bool
}

func (s *freezingStore) Standings(ctx context.Context, q spendcap.StandingQuery) ([]spendcap.Standing, error) {
	if s.frozen.Load() {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return s.Store.Standings(ctx, q)
}

func TestFrozenStoreHidesOnlySpend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &freezingStore{Store: spendcap.NewMemoryStore(nil)}
		r := newRig(t, scheduler.Config{Plan: plans, Stores: scheduler.Stores{Budgets: store}})
		for i := range 30 {
			r.enqueue(1, call(fmt.Sprint("capped", i)))
		}
		store.frozen.Store(true)
		start := time.Now()
		got := r.status("")
		assert.LessOrEqual(t, time.Since(start), 2*time.Second)
		require.Len(t, got.Tenants, 30)
		assert.Equal(t, 1, got.Tenants[29].Queued)
		assert.Nil(t, got.Tenants[29].SpentToday)
		assert.Contains(t, r.get("").Body.String(), "store unavailable")
	})
}

func TestAWeekOfShadowModeCanBeRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, scheduler.Config{Plan: plans, Shadow: true})
		for range 7 {
			r.run(13, call("capped-a"))
			r.run(11, call("capped-b"))
			r.run(20, call("free"))
			time.Sleep(24 * time.Hour)
		}
		got := r.status("").Shadow
		assert.Equal(t, []shadowRow{{"", "budget", 28, 0}}, got.ByReason)
		assert.Equal(t, []shadowRow{{"capped-a", "budget", 21, 0}, {"capped-b", "budget", 7, 0}}, got.ByTenant)
		assert.Equal(t, got.ByTenant[1:], r.status("tenant=capped-b").Shadow.ByTenant)
		assert.Contains(t, r.get("").Body.String(), `<td>its budget</td><td class="n">28</td>`)
	})
}

func TestShadowReportKeepsTotalsAndTheWorstHitInACrowd(t *testing.T) {
	r := newRig(t, scheduler.Config{Shadow: true})
	e := scheduler.Event{Kind: scheduler.EventDelayed, Reason: scheduler.ReasonSlots, Shadow: true}
	for i := range 50_000 {
		if e.Tenant = fmt.Sprint(i); i%1000 == 0 {
			e.Tenant = "worst"
		}
		r.page.OnEvent(t.Context(), e)
	}
	got := r.status("").Shadow
	assert.Equal(t, []shadowRow{{"", "slots", 0, 50_000}}, got.ByReason)
	assert.Equal(t, shadowRow{"worst", "slots", 0, 50}, got.ByTenant[0])
	assert.True(t, got.Partial)
}

func TestShadowReportKeepsTheMostDelayedInACrowdOfRefusals(t *testing.T) {
	r := newRig(t, scheduler.Config{Shadow: true})
	for range 100 {
		r.page.OnEvent(t.Context(), scheduler.Event{Kind: scheduler.EventDelayed, Tenant: "worst", Reason: scheduler.ReasonSlots, Shadow: true})
	}
	for i := range 25_000 {
		r.page.OnEvent(t.Context(), scheduler.Event{Kind: scheduler.EventRefused, Tenant: fmt.Sprint(i), Reason: scheduler.ReasonBudget, Shadow: true})
	}
	assert.Equal(t, shadowRow{"worst", "slots", 0, 100}, r.status("").Shadow.ByTenant[0])
}

func TestMoneyHeldByRunningCallsIsShown(t *testing.T) {
	r := newRig(t, scheduler.Config{Clock: clock.NewMock(), Plan: plans})
	large := call("capped")
	large.Input = 9000
	p, err := r.Acquire(t.Context(), large)
	require.NoError(t, err)
	assert.Contains(t, r.get("").Body.String(), "0.00 of 0.10 a day<br>0.09 held by running calls")
	require.NoError(t, p.Done(nil))
	assert.Contains(t, r.get("").Body.String(), "0.09 of 0.10 a day</small>")
}

func TestMistypedNameDoesNotPassForAHealthyTenant(t *testing.T) {
	r := newRig(t, scheduler.Config{Clock: clock.NewMock()})
	r.run(1, call("acme"))
	assert.Contains(t, r.get("tenant=Acme").Body.String(), "Check the spelling")
	assert.NotContains(t, r.get("tenant=acme").Body.String(), "Check the spelling")
	assert.NotContains(t, r.get("").Body.String(), "Check the spelling")
}

func TestLearnedConcurrencyShows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, scheduler.Config{})
		server := make(chan struct{}, 4)
		var calls sync.WaitGroup
		for i := range int64(200) {
			c := call("import")
			c.Priority, c.Observed = scheduler.Batch, true
			calls.Go(func() {
				assert.NoError(t, r.Do(t.Context(), c, func(_ context.Context, p *scheduler.Permit) error {
					output := 50 + i*131%350
					time.Sleep(time.Duration(i)) // calls that start together reach the server in order
					server <- struct{}{}
					time.Sleep(time.Duration(output) * 20 * time.Millisecond)
					<-server
					p.Observe(http.StatusOK, nil)
					p.Report(spendcap.Usage{Output: output})
					return nil
				}))
			})
			synctest.Wait() // so that every run has the same order
		}
		calls.Wait()
		learned := r.Snapshot().Routes[0].Quota.Concurrency
		assert.Positive(t, learned) // package throttle tests how close it is
		assert.Contains(t, r.get("").Body.String(), fmt.Sprintf("batch waits at %d (learned)", learned))
		assert.Regexp(t, fmt.Sprintf(`"learned_concurrency": ?%d,`, learned), r.get("format=json").Body.String())
	})
}
