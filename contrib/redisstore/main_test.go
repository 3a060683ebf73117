package redisstore_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"os"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/llmsched/llmsched/contrib/redisstore"
	"github.com/llmsched/llmsched/internal/lab/testserver"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

const (
	patience = 30 * time.Second
	poll     = 10 * time.Millisecond
	dime     = 10 * spendcap.Cent
)

func TestMain(m *testing.M) {
	logging.Disable()
	if addrs := os.Getenv(replicaVariable); addrs != "" {
		replicaMain(addrs)
		return
	}
	// Toxiproxy can strand a goroutine of its own when a link is cut in mid-write.
	goleak.VerifyTestMain(m,
		goleak.IgnoreAnyFunction("github.com/Shopify/toxiproxy/v2/toxics.(*ToxicStub).Run"),
		goleak.IgnoreAnyFunction("github.com/Shopify/toxiproxy/v2.(*ToxicLink).read"),
	)
}

// connect returns a client with default options: of a Cluster if there are
// several addresses.
func connect(tb testing.TB, addrs ...string) redis.UniversalClient {
	return connectWith(tb, &redis.UniversalOptions{Addrs: addrs})
}

func connectWith(tb testing.TB, options *redis.UniversalOptions) redis.UniversalClient {
	client := redis.NewUniversalClient(options)
	tb.Cleanup(func() { client.Close() })
	return client
}

func open(tb testing.TB, cfg redisstore.Config) *redisstore.Store {
	store, err := redisstore.New(cfg)
	require.NoError(tb, err)
	return store
}

func uniquePrefix() string { return "test-" + rand.Text() }

// dimeCall costs exactly $0.10 at dimePrices.
var (
	dimePrices = spendcap.Prices{"model": {Input: 100 * spendcap.Dollar}}
	dimeUsage  = spendcap.Usage{Input: 1000}
)

func dimeCall(tenant string) scheduler.Call {
	return scheduler.Call{Tenant: tenant, Model: "model", Input: dimeUsage.Input, NoOutput: true}
}

func configFor(stores scheduler.Stores, plan scheduler.Plan) scheduler.Config {
	return scheduler.Config{
		Stores: stores, Prices: dimePrices, Location: noon(),
		Plan: func(context.Context, string) (scheduler.Plan, error) { return plan, nil },
	}
}

func newScheduler(tb testing.TB, cfg scheduler.Config) *scheduler.Scheduler {
	s, err := scheduler.New(cfg)
	require.NoError(tb, err)
	tb.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		require.NoError(tb, s.Close(ctx))
	})
	return s
}

// spendDime makes one call. If it ran, the error is that of its settlement.
func spendDime(ctx context.Context, s *scheduler.Scheduler, tenant string) (ran bool, err error) {
	permit, err := s.Acquire(ctx, dimeCall(tenant))
	if err != nil {
		return false, err
	}
	permit.Report(dimeUsage)
	return true, permit.Done(nil)
}

func newLedger(tb testing.TB, store *redisstore.Store) *spendcap.Ledger {
	l, err := spendcap.New(spendcap.Config{Store: store.Stores().Budgets, Prices: dimePrices, Location: noon(), StoreTimeout: patience})
	require.NoError(tb, err)
	return l
}

// eachLayout runs test against real servers in each way that Redis is deployed.
func eachLayout(t *testing.T, test func(*testing.T, redis.UniversalClient)) {
	t.Run("single", func(t *testing.T) {
		t.Parallel()
		test(t, connect(t, testserver.NewRedis(t).Addr()))
	})
	t.Run("sentinel", func(t *testing.T) {
		t.Parallel()
		addrs := testserver.NewRedisSentinel(t).Addrs()
		test(t, connectWith(t, &redis.UniversalOptions{Addrs: addrs, MasterName: testserver.SentinelMaster}))
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		test(t, connect(t, testserver.NewRedisCluster(t).Addrs()...))
	})
}

// skippingClock is the real time, plus what a test has skipped.
type skippingClock struct {
	clock.Clock
	skipped atomic.Int64
}

func (c *skippingClock) Now() time.Time       { return time.Now().Add(time.Duration(c.skipped.Load())) }
func (c *skippingClock) skip(d time.Duration) { c.skipped.Add(int64(d)) }

// hourVariable gives replicas the hour in which the tests began.
const hourVariable = "REDISSTORE_TEST_HOUR"

var firstHour = cmp.Or(os.Getenv(hourVariable), strconv.Itoa(time.Now().UTC().Hour()))

// noon returns a zone in which no day ends during the tests.
func noon() *time.Location {
	hour, _ := strconv.Atoi(firstHour)
	return time.FixedZone("noon", (12-hour)*3600)
}
