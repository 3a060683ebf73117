package redisstore_test

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/contrib/redisstore"
	"github.com/llmsched/llmsched/internal/lab/testserver"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// upgradable is a plan whose cap can be raised. It is cached for longer than any test.
type upgradable struct{ cap atomic.Int64 }

func (u *upgradable) replica(t *testing.T, client redis.UniversalClient) *scheduler.Scheduler {
	cfg := configFor(open(t, redisstore.Config{Client: client}).Stores(), scheduler.Plan{})
	cfg.PlanTTL, cfg.Stores.Timeout = time.Hour, patience
	cfg.Plan = func(context.Context, string) (scheduler.Plan, error) {
		return scheduler.Plan{Budgets: []spendcap.Budget{{Cap: spendcap.Money(u.cap.Load())}}}, nil
	}
	return newScheduler(t, cfg)
}

func awaitDime(t *testing.T, s *scheduler.Scheduler, tenant string) {
	require.Eventually(t, func() bool { ran, _ := spendDime(t.Context(), s, tenant); return ran }, patience, poll)
}

func TestReloadOnOneReplicaReachesTheOthers(t *testing.T) {
	t.Parallel()
	eachLayout(t, func(t *testing.T, client redis.UniversalClient) {
		const tenant = "a tenant {with} spaces"
		var plan upgradable
		other := plan.replica(t, client)
		for i, reload := range []func(*scheduler.Scheduler){
			func(s *scheduler.Scheduler) { require.NoError(t, s.Reload(t.Context(), tenant)) },
			func(s *scheduler.Scheduler) { require.NoError(t, s.Reload(t.Context(), tenant)) },
			(*scheduler.Scheduler).ReloadAll,
		} {
			_, err := spendDime(t.Context(), other, tenant)
			require.ErrorIs(t, err, scheduler.ErrBudgetExceeded)
			plan.cap.Store(int64(i+1) * int64(dime))
			admin := plan.replica(t, client) // it has never seen the tenant, and is gone at once
			reload(admin)
			require.NoError(t, admin.Close(t.Context()))
			awaitDime(t, other, tenant)
		}
	})
}

func TestReplicaThatWasCutOffReloadsWhatItMayHaveMissed(t *testing.T) {
	t.Parallel()
	client := connect(t, testserver.NewRedis(t).Addr())
	var plan upgradable
	s := plan.replica(t, client)
	require.Eventually(t, func() bool { return len(client.PubSubChannels(t.Context(), "*reloads").Val()) == 1 }, patience, poll)
	_, err := spendDime(t.Context(), s, "a")
	require.ErrorIs(t, err, scheduler.ErrBudgetExceeded)
	plan.cap.Store(int64(dime))
	require.NoError(t, client.ClientKillByFilter(t.Context(), "TYPE", "pubsub").Err())
	awaitDime(t, s, "a")
}

// moveSlot does what redis-cli's reshard does, and calls midway when half of the keys have gone.
func moveSlot(t *testing.T, cluster *redis.ClusterClient, nodes []*redis.Client, key string, midway func()) {
	ctx := t.Context()
	slot := int(cluster.ClusterKeySlot(ctx, key).Val())
	var from, to *redis.Client
	for i, node := range nodes {
		if !redis.HasErrorPrefix(node.Exists(ctx, key).Err(), "MOVED") {
			from, to = node, nodes[(i+1)%len(nodes)]
		}
	}
	id := func(node *redis.Client) string { return node.ClusterMyID(ctx).Val() }
	host, port, err := net.SplitHostPort(to.Options().Addr)
	require.NoError(t, err)
	migrate := func(count int) (moved bool) {
		args := []any{"MIGRATE", host, port, "", 0, 5000, "KEYS"}
		keys := from.ClusterGetKeysInSlot(ctx, slot, count).Val()
		for _, key := range keys {
			args = append(args, key)
		}
		return len(keys) > 0 && assert.NoError(t, from.Do(ctx, args...).Err())
	}
	require.NoError(t, to.Do(ctx, "CLUSTER", "SETSLOT", slot, "IMPORTING", id(from)).Err())
	require.NoError(t, from.Do(ctx, "CLUSTER", "SETSLOT", slot, "MIGRATING", id(to)).Err())
	migrate(int(from.ClusterCountKeysInSlot(ctx, slot).Val()) / 2)
	midway()
	for more := true; more; {
		more = migrate(10)
	}
	for _, node := range append([]*redis.Client{to, from}, nodes...) {
		require.NoError(t, node.Do(ctx, "CLUSTER", "SETSLOT", slot, "NODE", id(to)).Err())
	}
}

func TestCallsGoOnAndCountOnceWhileTheirSlotsMove(t *testing.T) {
	t.Parallel()
	ctx, addrs := t.Context(), testserver.NewRedisCluster(t).Addrs()
	cluster := connect(t, addrs...).(*redis.ClusterClient)
	var nodes []*redis.Client
	for _, addr := range addrs {
		nodes = append(nodes, connect(t, addr).(*redis.Client))
	}
	cfg := configFor(open(t, redisstore.Config{Client: connect(t, addrs...)}).Stores(), scheduler.Plan{
		Limits: admission.Limits{RequestsPerMinute: 1e6}, Budgets: []spendcap.Budget{{Cap: 1e6 * spendcap.Dollar}},
	})
	cfg.Stores.Timeout = patience
	s := newScheduler(t, cfg)

	var calls atomic.Int64
	var load sync.WaitGroup
	loading, stop := context.WithCancel(ctx)
	defer load.Wait()
	defer stop()
	for range 8 {
		load.Go(func() {
			for loading.Err() == nil {
				call := dimeCall("a")
				call.MaxWait = patience
				if !assert.NoError(t, s.Do(ctx, call, func(context.Context, *scheduler.Permit) error { return nil })) {
					return
				}
				calls.Add(1)
			}
		})
	}
	// turnedAway is how often a node has answered TRYAGAIN. The client gives up after four.
	turnedAway := func() (n int) {
		for _, node := range nodes {
			var count int
			_, _ = fmt.Sscanf(node.InfoMap(ctx, "errorstats").Item("Errorstats", "errorstat_TRYAGAIN"), "count=%d", &count)
			n += count
		}
		return n
	}
	for _, pattern := range []string{"*:budgets", "*:ceilings:a", "*:budgets"} {
		before := calls.Load()
		require.Eventually(t, func() bool { return calls.Load() > before+100 }, patience, poll)
		var keys []string
		for _, node := range nodes {
			keys = append(keys, node.Keys(ctx, pattern).Val()...)
		}
		require.Len(t, keys, 1)
		refused := turnedAway()
		moveSlot(t, cluster, nodes, keys[0], func() {
			require.Eventually(t, func() bool { return turnedAway() > refused+100 }, patience, poll)
		})
	}
	stop()
	load.Wait()
	status, err := s.Tenant(ctx, "a")
	require.NoError(t, err)
	assert.Equal(t, spendcap.Money(calls.Load())*dime, status.Budgets[0].Spent)
	assert.Zero(t, status.Budgets[0].Held)
}

func TestReplicasShareAUsersLimit(t *testing.T) {
	client := connect(t, testserver.NewRedis(t).Addr())
	replica := func() *scheduler.Scheduler {
		plan := scheduler.Plan{UserLimits: admission.Limits{RequestsPerMinute: 1}}
		return newScheduler(t, configFor(open(t, redisstore.Config{Client: client}).Stores(), plan))
	}
	call := dimeCall("acme")
	call.User = "ann"
	p, err := replica().Acquire(t.Context(), call)
	require.NoError(t, err)
	require.NoError(t, p.Done(nil))
	_, err = replica().Acquire(t.Context(), call)
	require.ErrorIs(t, err, scheduler.ErrTenantLimit)
}
