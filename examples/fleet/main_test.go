package main

import (
	"os"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/contrib/redisstore"
	"github.com/llmsched/llmsched/contrib/sqlstore"
	"github.com/llmsched/llmsched/internal/lab/testserver"
	"github.com/llmsched/llmsched/spendcap"
	"github.com/llmsched/llmsched/spendcap/storetest"
)

func TestMain(m *testing.M) {
	if isReplica() {
		replicaMain()
		return
	}
	os.Exit(m.Run())
}

func TestReplicasShareLimitsAndPostgreSQLRestoresTheSpend(t *testing.T) {
	var out strings.Builder
	f := &fleet{out: &out}
	t.Cleanup(func() { require.NoError(t, f.close()) })
	testserver.Require(t, f.start(t.Context()))
	require.NoError(t, f.showLimits(t.Context()), &out)

	table, err := sqlstore.OpenPostgres(t.Context(), f.settings.Postgres)
	require.NoError(t, err)
	defer table.Close()
	totals, err := table.Totals(t.Context(), spendcap.Query{Tenant: "capped"})
	require.NoError(t, err)
	require.EqualValues(t, 100, totals[0].Calls)
	require.Equal(t, 10*spendcap.Dollar, totals[0].Cost)
}

func TestRedisBeforePostgreSQLConforms(t *testing.T) {
	postgres := testserver.NewPostgres(t, testserver.PostgresConfig{})
	client := redis.NewClient(&redis.Options{Addr: testserver.NewRedis(t).Addr()})
	defer client.Close()
	storetest.Run(t, func(t *testing.T) storetest.Subject {
		table, err := sqlstore.OpenPostgres(t.Context(), postgres.Database(t))
		require.NoError(t, err)
		t.Cleanup(func() { table.Close() })
		reopen := func() spendcap.Store {
			store, err := redisstore.New(redisstore.Config{Client: client, Prefix: t.Name(), Table: table})
			require.NoError(t, err)
			return store.Stores().Budgets
		}
		return storetest.Subject{Store: reopen(), Reopen: reopen}
	})
}
