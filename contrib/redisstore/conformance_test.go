package redisstore_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/admission"
	ceilingtest "github.com/llmsched/llmsched/admission/storetest"
	"github.com/llmsched/llmsched/contrib/redisstore"
	"github.com/llmsched/llmsched/internal/lab/testserver"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
	budgettest "github.com/llmsched/llmsched/spendcap/storetest"
)

func TestConformance(t *testing.T) {
	eachLayout(t, func(t *testing.T, client redis.UniversalClient) {
		t.Run("ceilings", func(t *testing.T) {
			ceilingtest.Run(t, func(t *testing.T, c clock.Clock) admission.Store {
				store := open(t, redisstore.Config{Client: client, Prefix: uniquePrefix()})
				store.SetClock(c)
				return store.Stores().Ceilings
			})
		})
		t.Run("budgets", func(t *testing.T) {
			budgettest.Run(t, func(t *testing.T) budgettest.Subject {
				return subject(t, redisstore.Config{Client: client})
			})
		})
		t.Run("budgets with a table", func(t *testing.T) {
			budgettest.Run(t, func(t *testing.T) budgettest.Subject {
				return subject(t, redisstore.Config{Client: client, Table: spendcap.NewMemoryStore(nil)})
			})
		})
		t.Run("pauses", func(t *testing.T) { testPauses(t, client) })
		t.Run("every key expires", func(t *testing.T) { testKeysExpire(t, client) })
	})
}

// subject runs on the server's own clock.
func subject(t *testing.T, cfg redisstore.Config) budgettest.Subject {
	cfg.Prefix = uniquePrefix()
	reopen := func() spendcap.Store { return open(t, cfg).Stores().Budgets }
	return budgettest.Subject{Store: reopen(), Reopen: reopen, NoRecords: cfg.Table == nil}
}

func testPauses(t *testing.T, client redis.UniversalClient) {
	type pause struct {
		route  string
		length time.Duration
	}
	cfg := redisstore.Config{Client: client, Prefix: uniquePrefix()}
	sender, watcher := open(t, cfg).Stores().Pauses, open(t, cfg).Stores().Pauses
	require.NoError(t, sender.Pause(t.Context(), "in force {1}", time.Hour))

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	heard, ended := make(chan pause, 8), make(chan error, 1)
	go func() {
		ended <- watcher.Watch(ctx, func(route string, d time.Duration) { heard <- pause{route, d} })
		close(heard)
	}()
	first := <-heard
	require.Equal(t, "in force {1}", first.route)
	require.InDelta(t, time.Hour, first.length, float64(patience))

	require.NoError(t, sender.Pause(ctx, "in force {1}", time.Minute), "shorter, so nobody hears of it")
	require.NoError(t, sender.Pause(ctx, "new", 72*time.Hour))
	require.Equal(t, pause{"new", 72 * time.Hour}, <-heard)
	cancel()
	require.ErrorIs(t, <-ended, context.Canceled)
}

func TestFleetsInOtherDatabasesHearNoPause(t *testing.T) {
	addr := testserver.NewRedis(t).Addr()
	pausesIn := func(db int) scheduler.PauseStore {
		return open(t, redisstore.Config{Client: connectWith(t, &redis.UniversalOptions{Addrs: []string{addr}, DB: db})}).Stores().Pauses
	}
	ours, theirs := pausesIn(1), pausesIn(2)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	require.NoError(t, ours.Pause(ctx, "first", time.Hour))
	var heard []string
	_ = ours.Watch(ctx, func(route string, _ time.Duration) {
		if heard = append(heard, route); route != "first" {
			cancel()
			return
		}
		require.NoError(t, theirs.Pause(ctx, "theirs", time.Hour))
		require.NoError(t, ours.Pause(ctx, "ours", time.Hour))
	})
	require.Equal(t, []string{"first", "ours"}, heard)
}

func testKeysExpire(t *testing.T, client redis.UniversalClient) {
	var keys atomic.Int64
	check := func(ctx context.Context, node *redis.Client) error {
		count, err := node.Eval(ctx, `
			local keys = redis.call('KEYS', '*')
			for _, key in ipairs(keys) do
				if redis.call('PTTL', key) == -1 or not key:match('^test%-%w+:v1:{%d+}:') then return redis.error_reply('ERR ' .. key) end
			end
			return #keys`, nil).Int64()
		keys.Add(count)
		return err
	}
	if cluster, ok := client.(*redis.ClusterClient); ok {
		require.NoError(t, cluster.ForEachMaster(t.Context(), check))
	} else {
		require.NoError(t, check(t.Context(), client.(*redis.Client)))
	}
	require.Positive(t, keys.Load())
}
