package sqlstore_test

import (
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/internal/lab/testserver"
	"github.com/llmsched/llmsched/spendcap"
)

// BenchmarkDurableCalls times whole calls through a Ledger: a hold and a charge,
// each flushed to disk, over 100 tenants with a daily cap and a shared monthly
// one. TMPDIR chooses the disk.
func BenchmarkDurableCalls(b *testing.B) {
	b.Run("db=sqlite", func(b *testing.B) { compareCallers(b, newFile) })
	b.Run("db=postgres", func(b *testing.B) {
		durable := testserver.NewPostgres(b, testserver.PostgresConfig{Durable: true})
		compareCallers(b, func(tb testing.TB) place { return place(durable.Database(tb)) })
	})
}

func compareCallers(b *testing.B, newPlace func(testing.TB) place) {
	var alone float64
	for _, callers := range []int{1, 64} {
		b.Run(fmt.Sprint("callers=", callers), func(b *testing.B) {
			rate := callsPerSecond(b, newPlace(b), callers)
			b.ReportMetric(rate, "calls/s")
			if callers == 1 {
				alone = rate
			} else if alone > 0 {
				b.ReportMetric(rate/alone, "x-one-caller")
			}
		})
	}
}

func callsPerSecond(b *testing.B, p place, callers int) float64 {
	ledger, err := spendcap.New(spendcap.Config{Store: p.open(b), Prices: prices, StoreTimeout: patience})
	require.NoError(b, err)
	const ample = 1e9 * spendcap.Dollar
	budgets := []spendcap.Budget{{Cap: ample}, {Cap: ample, Shared: "org", Period: spendcap.Month}}
	call := func(i int64) error {
		hold, err := ledger.Admit(b.Context(), spendcap.Call{
			Tenant: "tenant-" + strconv.FormatInt(i%100, 10), Model: "m", Budgets: budgets, Estimate: spendcap.Usage{Input: 10},
		})
		if err == nil {
			_, err = hold.Settle(b.Context(), spendcap.Result{Usage: spendcap.Usage{Input: 7}})
		}
		return err
	}
	require.NoError(b, call(0))
	var (
		started atomic.Int64
		wg      sync.WaitGroup
	)
	b.ResetTimer()
	for range callers {
		wg.Go(func() {
			for i := started.Add(1); i <= int64(b.N); i = started.Add(1) {
				if err := call(i); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	b.StopTimer()
	return float64(b.N) / b.Elapsed().Seconds()
}
