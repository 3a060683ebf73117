package redisstore_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/contrib/redisstore"
	"github.com/llmsched/llmsched/internal/lab/testserver"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

var thirtyDollars = []spendcap.Budget{{Cap: 30 * spendcap.Dollar, Period: spendcap.Month, Shared: "org"}}

func callCosting(dollars int64) spendcap.Call {
	return spendcap.Call{Tenant: "acme", Model: "model", Budgets: thirtyDollars, Estimate: spendcap.Usage{Input: dollars * 10_000}}
}

func hold(t *testing.T, l *spendcap.Ledger, dollars int64) spendcap.Hold {
	h, err := l.Admit(t.Context(), callCosting(dollars))
	require.NoError(t, err)
	return h
}

func settleAtEstimate(t *testing.T, h spendcap.Hold) {
	_, err := h.Settle(t.Context(), spendcap.Result{Estimated: true})
	require.NoError(t, err)
}

func requireSpent(t *testing.T, l *spendcap.Ledger, want spendcap.Money) {
	t.Helper()
	balances, err := l.Balances(t.Context(), "acme", thirtyDollars)
	require.NoError(t, err)
	require.Equal(t, want, balances[0].Spent)
}

// eachLoss has $29 of $30 spent and then lost by Redis: all of it, or the last
// $19, as when it restarts from a snapshot or fails over to a replica that lags.
func eachLoss(t *testing.T, test func(t *testing.T, cfg redisstore.Config, lose func(*spendcap.Ledger))) {
	for name, snapshot := range map[string]bool{"emptied": false, "rolled back": true} {
		t.Run(name, func(t *testing.T) {
			server := testserver.NewRedis(t)
			client := connect(t, server.Addr())
			test(t, redisstore.Config{Client: client}, func(l *spendcap.Ledger) {
				settleAtEstimate(t, hold(t, l, 10))
				if snapshot {
					require.NoError(t, client.Save(t.Context()).Err())
				}
				settleAtEstimate(t, hold(t, l, 19))
				server.Stop()
				require.NoError(t, server.Start())
			})
		})
	}
}

func TestLostSpendIsRestoredFromTheTable(t *testing.T) {
	eachLoss(t, func(t *testing.T, cfg redisstore.Config, lose func(*spendcap.Ledger)) {
		cfg.Table = spendcap.NewMemoryStore(nil)
		ledger := newLedger(t, open(t, cfg))
		lose(ledger)
		_, err := ledger.Admit(t.Context(), callCosting(2))
		require.ErrorIs(t, err, spendcap.ErrBudgetExceeded)
		requireSpent(t, newLedger(t, open(t, cfg)), 29*spendcap.Dollar)
		hold(t, ledger, 1)
	})
}

func TestLossThatNoLivingReplicaSawIsMadeUpFromTheTable(t *testing.T) {
	eachLoss(t, func(t *testing.T, cfg redisstore.Config, lose func(*spendcap.Ledger)) {
		cfg.Table = spendcap.NewMemoryStore(nil)
		lose(newLedger(t, open(t, cfg)))
		newcomer, later := open(t, cfg), new(skippingClock)
		later.skip(31 * time.Second)
		newcomer.SetClock(later)
		requireSpent(t, newLedger(t, newcomer), 29*spendcap.Dollar)
	})
}

func TestLossIsReportedWhenThereIsNoTable(t *testing.T) {
	eachLoss(t, func(t *testing.T, cfg redisstore.Config, lose func(*spendcap.Ledger)) {
		store := open(t, cfg)
		lose(newLedger(t, store))

		var reports sync.Map
		config := configFor(store.Stores(), scheduler.Plan{Budgets: thirtyDollars})
		config.Stores.Timeout = patience
		config.OnEvent = func(_ context.Context, e scheduler.Event) {
			reports.Store(e.Kind == scheduler.EventStoreFailed && errors.Is(e.Err, redisstore.ErrLost), nil)
		}
		s := newScheduler(t, config)
		_, err := spendDime(t.Context(), s, "acme")
		require.ErrorIs(t, err, redisstore.ErrLost)
		_, reported := reports.Load(true)
		require.True(t, reported)
		_, err = spendDime(t.Context(), s, "acme")
		require.NoError(t, err, "it is reported once")
	})
}

func TestCallUnderWayAtALossIsChargedOnce(t *testing.T) {
	client := connect(t, testserver.NewRedis(t).Addr())
	ledger := newLedger(t, open(t, redisstore.Config{Client: client, Table: spendcap.NewMemoryStore(nil)}))
	settleAtEstimate(t, hold(t, ledger, 5))
	first, second := hold(t, ledger, 7), hold(t, ledger, 11)
	require.NoError(t, client.FlushAll(t.Context()).Err())
	settleAtEstimate(t, first)
	settleAtEstimate(t, second)
	requireSpent(t, ledger, 23*spendcap.Dollar)
}

func TestMoneyIsExactWhereDoublesAreNot(t *testing.T) {
	const big = spendcap.Money(1<<62 + 1)
	client := connect(t, testserver.NewRedis(t).Addr())
	ledger := newLedger(t, open(t, redisstore.Config{Client: client, Table: spendcap.NewMemoryStore(nil)}))
	for _, amount := range []spendcap.Money{big, 1<<32 - 1, -1 << 32, 1} {
		require.NoError(t, ledger.Adjust(t.Context(), spendcap.Adjustment{Tenant: "acme", Amount: amount, Budgets: thirtyDollars}))
	}
	requireSpent(t, ledger, big)
	require.NoError(t, client.FlushAll(t.Context()).Err())

	call := callCosting(1)
	call.Budgets = []spendcap.Budget{{Cap: big + spendcap.Dollar - 1}}
	_, err := ledger.Admit(t.Context(), call)
	require.ErrorIs(t, err, spendcap.ErrBudgetExceeded)
	call.Budgets[0].Cap++
	_, err = ledger.Admit(t.Context(), call)
	require.NoError(t, err)
}

func TestAcknowledgedCallsAreSoonForgottenThoughStepsFail(t *testing.T) {
	client := connect(t, testserver.NewRedis(t).Addr())
	store := open(t, redisstore.Config{Client: client})
	ledger := newLedger(t, store)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for range 200 {
		settleAtEstimate(t, hold(t, ledger, 0))
		_, err := store.Stores().Budgets.Standings(ended, spendcap.StandingQuery{Tenant: "acme"})
		require.ErrorIs(t, err, context.Canceled)
	}
	lasting := 0
	for _, key := range client.Keys(t.Context(), "*:call:*").Val() {
		if client.TTL(t.Context(), key).Val() > 2*time.Minute {
			lasting++
		}
	}
	require.Equal(t, 200%32, lasting)
}

func TestAReservationIsRememberedForALateRepeat(t *testing.T) {
	client := connect(t, testserver.NewRedis(t).Addr())
	ledger := newLedger(t, open(t, redisstore.Config{Client: client}))
	r := spendcap.Reservation{ID: "kept", Time: time.Now(), Call: callCosting(1)}
	require.NoError(t, ledger.Reserve(t.Context(), r))
	require.NoError(t, ledger.Settle(t.Context(), r, &spendcap.Result{Estimated: true}))
	for range 100 {
		settleAtEstimate(t, hold(t, ledger, 0))
	}
	keys := client.Keys(t.Context(), "*:call:kept").Val()
	require.Len(t, keys, 1)
	require.Greater(t, client.TTL(t.Context(), keys[0]).Val(), 60*24*time.Hour)
}

func TestBudgetGroupsSpreadOverACluster(t *testing.T) {
	t.Parallel()
	group := testserver.NewRedisCluster(t)
	ledger := newLedger(t, open(t, redisstore.Config{Client: connect(t, group.Addrs()...), BudgetGroup: func(tenant string) string { return tenant[:1] }}))
	for _, organisation := range "abcdefghijklmnop{}:" {
		call := callCosting(20)
		call.Tenant, call.Budgets = string(organisation)+"}1", []spendcap.Budget{{Cap: 30 * spendcap.Dollar, Shared: string(organisation)}}
		_, err := ledger.Admit(t.Context(), call)
		require.NoError(t, err)
		call.Tenant = string(organisation) + "{2}"
		_, err = ledger.Admit(t.Context(), call)
		require.ErrorIs(t, err, spendcap.ErrBudgetExceeded)
	}
	for _, addr := range group.Addrs() {
		require.Positive(t, connect(t, addr).DBSize(t.Context()).Val())
	}
}

func TestBadConfigNamesTheField(t *testing.T) {
	_, err := redisstore.New(redisstore.Config{})
	require.ErrorContains(t, err, "Config.Client")
	_, err = redisstore.New(redisstore.Config{Client: new(redis.Client), Prefix: "{app}"})
	require.ErrorContains(t, err, "Config.Prefix")
	_, err = redisstore.New(redisstore.Config{Client: (*redis.Client)(nil)})
	require.ErrorContains(t, err, "Config.Client")
	_, err = redisstore.New(redisstore.Config{Client: new(redis.Client), Table: (*spendcap.MemoryStore)(nil)})
	require.ErrorContains(t, err, "Config.Table")
}
