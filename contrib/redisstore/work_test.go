package redisstore_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/contrib/redisstore"
	"github.com/llmsched/llmsched/internal/lab/testserver"
	"github.com/llmsched/llmsched/spendcap"
)

// commandsOf returns how often Redis ran each command during work.
func commandsOf(t *testing.T, client *redis.Client, work func()) map[string]int {
	require.NoError(t, client.ConfigResetStat(t.Context()).Err())
	work()
	counts := map[string]int{}
	for name, stats := range client.InfoMap(t.Context(), "commandstats").Val()["Commandstats"] {
		calls, _, _ := strings.Cut(strings.TrimPrefix(stats, "calls="), ",")
		counts[strings.TrimPrefix(name, "cmdstat_")], _ = strconv.Atoi(calls)
	}
	delete(counts, "config|resetstat")
	return counts
}

func TestUsualBudgetStepsWriteNeitherOldDaysNorExpiries(t *testing.T) {
	ctx, client := t.Context(), connect(t, testserver.NewRedis(t).Addr()).(*redis.Client)
	budgets := open(t, redisstore.Config{Client: client}).Stores().Budgets
	call := func(id string, daysAgo spendcap.Date) spendcap.Reply {
		e := sampleEntry(id, 0)
		e.Record.Date, e.Record.Cost, e.Record.Shared, e.Lease = sampleDay.From-daysAgo, spendcap.Cent, nil, time.Hour
		e.Limits[0].From -= 30
		_, err := budgets.Reserve(ctx, e)
		require.NoError(t, err)
		reply, err := budgets.Settle(ctx, e)
		require.NoError(t, err)
		return reply
	}
	for day := range 110 {
		call(strconv.Itoa(day), spendcap.Date(109-day))
	}

	require.Equal(t,
		map[string]int{"evalsha": 2, "time": 2, "mget": 2, "setrange": 2, "set": 3, "zadd": 1, "zrem": 1},
		commandsOf(t, client, func() { call("today", 0) }))
	require.Equal(t, []spendcap.Standing{{Spent: 33 * spendcap.Cent}}, call("late", 30).Standings)
	require.Greater(t, client.TTL(ctx, "llmsched:v1:{0}:budgets:tenant:acme").Val(), 69*24*time.Hour)
}

func TestLeasesOutliveEveryHold(t *testing.T) {
	const leases = "llmsched:v1:{0}:budgets:leases"
	ctx, client, now := t.Context(), connect(t, testserver.NewRedis(t).Addr()), new(skippingClock)
	store := open(t, redisstore.Config{Client: client})
	store.SetClock(now)
	reserve := func(id string, lease time.Duration) {
		e := sampleEntry(id, 0)
		e.Lease = lease
		_, err := store.Stores().Budgets.Reserve(ctx, e)
		require.NoError(t, err)
		require.Greater(t, client.TTL(ctx, leases).Val(), 69*24*time.Hour, id)
		require.NoError(t, client.Expire(ctx, leases, time.Hour).Err())
	}
	reserve("first", 2*time.Hour)
	reserve("ends sooner", time.Hour)
	now.skip(time.Hour)
	reserve("after a lapse", 2*time.Hour)
	require.NoError(t, client.Del(ctx, leases).Err())
	reserve("after an eviction", 2*time.Hour)
}
