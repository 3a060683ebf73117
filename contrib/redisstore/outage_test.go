//go:build unix

package redisstore_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/redis/go-redis/v9"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/contrib/redisstore"
	"github.com/llmsched/llmsched/internal/lab/testserver"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

const (
	storeTimeout = 200 * time.Millisecond
	// hang leaves room for a busy machine, and is below go-redis's own timeouts.
	hang    = 3 * time.Second
	workers = 8
	slots   = 4 * workers
)

// outage starts a server, and returns its address and how to break and mend it.
type outage func(t *testing.T) (addr string, begin, end func() error)

func frozen(t *testing.T) (string, func() error, func() error) {
	server := testserver.NewRedis(t)
	return server.Addr(), func() error { return server.Signal(syscall.SIGSTOP) }, func() error { return server.Signal(syscall.SIGCONT) }
}

func restarted(t *testing.T) (string, func() error, func() error) {
	server := testserver.NewRedis(t)
	return server.Addr(), func() error { server.Stop(); return nil }, server.Start
}

func newProxy(t *testing.T) *toxiproxy.Proxy {
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	proxy := toxiproxy.NewProxy(server, "redis", "127.0.0.1:0", testserver.NewRedis(t).Addr())
	require.NoError(t, proxy.Start())
	t.Cleanup(proxy.Stop)
	return proxy
}

func cut(t *testing.T) (string, func() error, func() error) {
	proxy := newProxy(t)
	return proxy.Listen, func() error { proxy.Stop(); return nil }, proxy.Start
}

// repliesLost lets Redis run the scripts and drops what it says.
func repliesLost(t *testing.T) (string, func() error, func() error) {
	proxy := newProxy(t)
	begin := func() error {
		_, err := proxy.Toxics.AddToxicJson(strings.NewReader(`{"name":"drop","type":"timeout","stream":"downstream"}`))
		return err
	}
	return proxy.Listen, begin, func() error { return proxy.Toxics.RemoveToxic(t.Context(), "drop") }
}

// load is a scheduler under a steady stream of calls.
type load struct {
	*scheduler.Scheduler
	table  *spendcap.MemoryStore
	ledger *spendcap.Ledger
	clock  *skippingClock
	stop   func()

	ran, refused, clean, reports atomic.Int64
}

func startLoad(t *testing.T, client redis.UniversalClient, failOpen bool) *load {
	l := &load{table: spendcap.NewMemoryStore(nil), clock: new(skippingClock)}
	store := open(t, redisstore.Config{Client: client, Table: l.table})
	store.SetClock(l.clock)
	l.ledger = newLedger(t, store)
	cfg := configFor(store.Stores(), scheduler.Plan{
		Limits:  admission.Limits{InFlight: slots},
		Budgets: []spendcap.Budget{{Cap: 1e6 * spendcap.Dollar, Period: spendcap.Month}},
	})
	cfg.Stores.Timeout, cfg.Stores.FailOpen = storeTimeout, failOpen
	cfg.OnEvent = func(_ context.Context, e scheduler.Event) {
		if e.Kind == scheduler.EventStoreFailed {
			l.reports.Add(1)
		}
	}
	l.Scheduler = newScheduler(t, cfg)

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for pace := time.Tick(poll); ctx.Err() == nil; <-pace {
				l.call(t)
			}
		})
	}
	l.stop = func() { cancel(); running.Wait() }
	t.Cleanup(l.stop)
	l.awaitService(t)
	return l
}

func (l *load) call(t *testing.T) {
	start := time.Now()
	ran, err := spendDime(context.Background(), l.Scheduler, "acme")
	assert.Less(t, time.Since(start), hang)
	switch {
	case ran:
		l.ran.Add(1)
	case errors.Is(err, scheduler.ErrStore):
		l.refused.Add(1)
	default:
		assert.ErrorIs(t, err, admission.ErrInFlight, "claims whose replies were lost may fill the slots for a moment")
	}
	if err == nil {
		l.clean.Add(1)
	}
}

func await(t *testing.T, counter *atomic.Int64, more int64, what string) {
	t.Helper()
	want := counter.Load() + more
	require.Eventually(t, func() bool { return counter.Load() >= want }, patience, poll, what)
}

func (l *load) awaitService(t *testing.T) { await(t, &l.clean, 5*workers, "calls run with no error") }

// checkBooks ends the load and requires that no charge or slot has gone astray.
func (l *load) checkBooks(t *testing.T) {
	l.awaitService(t)
	l.stop()
	want := spendcap.Money(l.ran.Load()) * dime
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		totals, err := l.table.Totals(t.Context(), spendcap.Query{Tenant: "acme"})
		require.NoError(c, err)
		require.Equal(c, want, totals[0].Cost, "in the table")
	}, patience, poll)

	l.clock.skip(31 * time.Second) // to the next comparison with the table
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		balances, err := l.ledger.Balances(t.Context(), "acme", []spendcap.Budget{{}})
		require.NoError(c, err)
		require.Equal(c, want, balances[0].Spent, "in Redis")
		require.Zero(c, balances[0].Held)
		for range slots {
			permit, err := l.Acquire(t.Context(), dimeCall("acme"))
			require.NoError(c, err)
			defer permit.Cancel()
		}
	}, patience, poll)
}

func TestOutageHangsNoCallAndServiceRecovers(t *testing.T) {
	for name, start := range map[string]outage{"frozen": frozen, "cut": cut, "replies lost": repliesLost, "restarted": restarted} {
		for policy, failOpen := range map[string]bool{"closed": false, "open": true} {
			t.Run(name+"/"+policy, func(t *testing.T) {
				t.Parallel()
				addr, begin, end := start(t)
				testOutage(t, connect(t, addr), failOpen, begin, end)
			})
		}
	}
	t.Run("frozen/client that obeys deadlines", func(t *testing.T) {
		t.Parallel()
		addr, begin, end := frozen(t)
		client := connectWith(t, &redis.UniversalOptions{Addrs: []string{addr}, ContextTimeoutEnabled: true, MaxRetries: -1})
		testOutage(t, client, false, begin, end)
	})
}

func testOutage(t *testing.T, client redis.UniversalClient, failOpen bool, begin, end func() error) {
	l := startLoad(t, client, failOpen)
	require.NoError(t, begin())
	if failOpen {
		await(t, &l.reports, workers, "the outage is reported")
		await(t, &l.ran, 5*workers, "calls run")
		require.Zero(t, l.refused.Load())
	} else {
		await(t, &l.refused, 2*workers, "calls are refused")
		ran := l.ran.Load()
		await(t, &l.refused, 5*workers, "calls are still refused")
		require.LessOrEqual(t, l.ran.Load()-ran, int64(workers), "only calls admitted earlier end")
		require.Positive(t, l.reports.Load())
	}
	require.NoError(t, end())
	l.checkBooks(t)
}

func TestCallWaitsOutAFrozenStoreOnce(t *testing.T) {
	t.Parallel()
	const timeout = 2 * time.Second
	addr, begin, end := frozen(t)
	cfg := configFor(open(t, redisstore.Config{Client: connect(t, addr)}).Stores(), everythingOn)
	cfg.Stores.Timeout, cfg.Stores.FailOpen = timeout, true
	s := newScheduler(t, cfg)
	require.NoError(t, begin())
	start := time.Now()
	ran, err := spendDime(t.Context(), s, "acme")
	require.Less(t, time.Since(start), 2*timeout, "for four steps")
	require.True(t, ran)
	require.ErrorIs(t, err, spendcap.ErrStore)

	require.NoError(t, end())
	require.Eventually(t, func() bool {
		spent, _ := s.Spent(t.Context(), "acme")
		return spent == dime
	}, patience, poll)
}

func TestFlushesUnderLoadLoseNoSpend(t *testing.T) {
	t.Parallel()
	client := connect(t, testserver.NewRedis(t).Addr())
	l := startLoad(t, client, false)
	for range 10 {
		require.NoError(t, errors.Join(client.FlushAll(t.Context()).Err(), client.ScriptFlush(t.Context()).Err()))
		l.awaitService(t)
	}
	l.checkBooks(t)
}

func TestSentinelFailoverUnderLoad(t *testing.T) {
	t.Parallel()
	group := testserver.NewRedisSentinel(t)
	client := connectWith(t, &redis.UniversalOptions{Addrs: group.Addrs(), MasterName: testserver.SentinelMaster})
	l := startLoad(t, client, false)
	group.Nodes[0].Stop()
	await(t, &l.refused, workers, "calls are refused")
	l.awaitService(t)
	l.stop()

	// A write that the replica never got can leave a hold, so only spend is checked.
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		l.clock.skip(time.Second)
		spent, err := l.Spent(t.Context(), "acme")
		require.NoError(c, err)
		require.Equal(c, spendcap.Money(l.ran.Load())*dime, spent)
	}, patience, 10*poll)
}

func TestFrozenClusterNodeStallsOnlyItsOwnTenants(t *testing.T) {
	t.Parallel()
	group := testserver.NewRedisCluster(t)
	ceilings := open(t, redisstore.Config{Client: connect(t, group.Addrs()...)}).Stores().Ceilings
	limiter, err := admission.New(admission.Config{Store: ceilings, StoreTimeout: 2 * time.Second})
	require.NoError(t, err)
	served := func() int64 {
		var count atomic.Int64
		var calls sync.WaitGroup
		for tenant := range 30 {
			calls.Go(func() {
				call := admission.Call{Tenant: strings.Repeat("x", tenant), Limits: admission.Limits{InFlight: 9}}
				if _, err := limiter.Admit(t.Context(), call); err == nil {
					count.Add(1)
				}
			})
		}
		calls.Wait()
		return count.Load()
	}
	require.EqualValues(t, 30, served())
	elsewhere := 30 - connect(t, group.Nodes[0].Addr()).DBSize(t.Context()).Val()
	require.InDelta(t, 20, elsewhere, 7, "tenants are spread")
	require.NoError(t, group.Nodes[0].Signal(syscall.SIGSTOP))
	require.Equal(t, elsewhere, served())
}

func TestPauseReachesOtherReplicasAlsoAfterARestart(t *testing.T) {
	t.Parallel()
	server := testserver.NewRedis(t)
	replica := func() *scheduler.Scheduler {
		return newScheduler(t, configFor(open(t, redisstore.Config{Client: connect(t, server.Addr())}).Stores(), scheduler.Plan{}))
	}
	limited, other := replica(), replica()
	for _, route := range []string{"before", "after"} {
		call := dimeCall("acme")
		call.Route = route
		var permit *scheduler.Permit
		require.Eventually(t, func() bool {
			permit, _ = limited.Acquire(t.Context(), call)
			return permit != nil
		}, patience, poll)
		require.NoError(t, permit.Done(&scheduler.Failure{Status: 429, RetryAfter: time.Minute}))
		require.Eventually(t, func() bool {
			permit, err := other.Acquire(t.Context(), call)
			if err == nil {
				permit.Cancel()
			}
			return errors.Is(err, scheduler.ErrRoutePaused)
		}, patience, poll, route)
		server.Stop()
		require.NoError(t, server.Start())
	}
}
