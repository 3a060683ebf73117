package redisstore_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/contrib/redisstore"
	"github.com/llmsched/llmsched/internal/lab/testserver"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// everythingOn has every shared limit, set too high to refuse.
var everythingOn = scheduler.Plan{
	Limits:  admission.Limits{RequestsPerMinute: 1e6, TokensPerMinute: 1e9, InFlight: 1000},
	Budgets: []spendcap.Budget{{Cap: 1e6 * spendcap.Dollar}},
}

// BenchmarkCall sets a whole call, from Acquire to Done, beside one check by
// redis_rate. The server's processor time for each is what sizes a fleet.
func BenchmarkCall(b *testing.B) {
	for _, goroutines := range []int{1, 64} {
		b.Run(fmt.Sprintf("goroutines=%d/impl=redis_rate", goroutines), func(b *testing.B) {
			client := poolOf(b, goroutines)
			limiter := redis_rate.NewLimiter(client)
			measure(b, client, goroutines, func(tenant string) error {
				_, err := limiter.Allow(context.Background(), tenant, redis_rate.PerMinute(1e6))
				return err
			})
		})
		b.Run(fmt.Sprintf("goroutines=%d/impl=llmsched", goroutines), func(b *testing.B) {
			client := poolOf(b, goroutines)
			s := newScheduler(b, configFor(open(b, redisstore.Config{Client: client}).Stores(), everythingOn))
			measure(b, client, goroutines, func(tenant string) error {
				_, err := spendDime(context.Background(), s, tenant)
				return err
			})
		})
	}
}

// poolOf starts a server, and gives every goroutine a connection to it.
func poolOf(b *testing.B, goroutines int) redis.UniversalClient {
	return connectWith(b, &redis.UniversalOptions{Addrs: []string{testserver.NewRedis(b).Addr()}, PoolSize: goroutines})
}

func measure(b *testing.B, client redis.UniversalClient, goroutines int, call func(tenant string) error) {
	tenants := make([]string, 1000)
	for i := range tenants {
		tenants[i] = "tenant-" + strconv.Itoa(i)
		require.NoError(b, call(tenants[i]))
	}
	processor := func() float64 { return info(b, client, "used_cpu_user") + info(b, client, "used_cpu_sys") }
	seconds, bytes := processor(), info(b, client, "used_memory")
	b.ReportAllocs()
	b.ResetTimer()
	var next atomic.Int64
	var callers sync.WaitGroup
	for range goroutines {
		callers.Go(func() {
			for i := next.Add(1); i <= int64(b.N); i = next.Add(1) {
				if err := call(tenants[i%int64(len(tenants))]); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	callers.Wait()
	b.StopTimer()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "calls/s")
	b.ReportMetric((processor()-seconds)*1e9/float64(b.N), "redis-ns/op")
	b.ReportMetric((info(b, client, "used_memory")-bytes)/float64(b.N), "redis-B/op")
}

func info(b *testing.B, client redis.UniversalClient, field string) float64 {
	_, rest, _ := strings.Cut(client.Info(b.Context()).Val(), "\n"+field+":")
	text, _, _ := strings.Cut(rest, "\r")
	value, err := strconv.ParseFloat(text, 64)
	require.NoError(b, err)
	return value
}

// tripCounter counts the commands and pipelines of a client.
type tripCounter struct{ atomic.Int64 }

// count leaves out the handshake of a new connection.
func (c *tripCounter) count(first redis.Cmder) {
	if name := first.Name(); name != "hello" && name != "client" {
		c.Add(1)
	}
}

func (c *tripCounter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (c *tripCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { c.count(cmd); return next(ctx, cmd) }
}

func (c *tripCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error { c.count(cmds[0]); return next(ctx, cmds) }
}

func TestTwoRoundTripsAdmitAndAtMostTwoSettle(t *testing.T) {
	client, trips := connect(t, testserver.NewRedis(t).Addr()), new(tripCounter)
	client.AddHook(trips)
	cfg := configFor(open(t, redisstore.Config{Client: client}).Stores(), everythingOn)
	cfg.Stores.Pauses, cfg.Stores.Timeout = nil, time.Minute
	s := newScheduler(t, cfg)
	_, err := spendDime(t.Context(), s, "loads the scripts")
	require.NoError(t, err)

	trips.Store(0)
	permit, err := s.Acquire(t.Context(), dimeCall("acme"))
	require.NoError(t, err)
	assert.EqualValues(t, 2, trips.Swap(0))
	require.NoError(t, permit.Done(nil))
	assert.Contains(t, []int64{1, 2}, trips.Load(), "the two steps may share a pipeline")
}
