package batchapi_test

import (
	"context"
	"fmt"
	"runtime"
	"runtime/metrics"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/contrib/batchapi"
	"github.com/llmsched/llmsched/internal/lab/fakebatch"
)

const rowsRead = `
	SELECT (seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes i WHERE i.relid = t.relid))::bigint
	FROM pg_stat_user_tables t WHERE relname = 'requests'`

// BenchmarkBacklog times a request's whole way, from its submission to its delivery, while
// many others of ten tenants wait. The heap includes the fake's.
func BenchmarkBacklog(b *testing.B) {
	for _, waiting := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint("waiting=", waiting), func(b *testing.B) {
			var delivered atomic.Int64
			w := newWorld(b, setup{fake: fakebatch.Config{Takes: time.Nanosecond}, config: func(c *batchapi.Config) {
				c.QueueRequests, c.MaxLines = 2000, 1000
				c.Handler = func(context.Context, batchapi.Result) error {
					delivered.Add(1)
					return nil
				}
			}})
			w.submit(batchapi.AnthropicMessages, "0", "r", 1, day)
			if b.N == 1 {
				return // the trial run is not worth a backlog
			}
			_, err := w.pool.Exec(b.Context(), fmt.Sprintf(`
				INSERT INTO llmsched_batch.requests (tenant, name, endpoint, model, lane, body, batch_only, deadline, cutoff, due, tokens, units, inputs, bytes, state)
				SELECT n %% 10, n, endpoint, model, lane, body, batch_only, deadline, cutoff, due, tokens, units, inputs, bytes, state
				FROM llmsched_batch.requests, generate_series(2, %d) n;
				ANALYZE llmsched_batch.requests`, waiting))
			require.NoError(b, err)
			_, err = w.pool.Exec(b.Context(), "CHECKPOINT")
			require.NoError(b, err)
			w.pool.Reset()
			readBefore := w.number(rowsRead)
			runtime.GC()
			heap, peak := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}, uint64(0)

			b.ResetTimer()
			for i := range b.N {
				require.NoError(b, w.Submit(b.Context(), w.request(batchapi.AnthropicMessages, fmt.Sprint(i%10), fmt.Sprint("new", i), day)))
			}
			stop := w.start()
			w.until("enough are delivered", func() bool {
				metrics.Read(heap)
				peak = max(peak, heap[0].Value.Uint64())
				return delivered.Load() >= int64(b.N)
			})
			b.StopTimer()
			b.ReportMetric(float64(peak)/1e6, "peak-heap-MB")
			require.Empty(b, w.reported())
			// A session reports the rows that it has read when it ends.
			stop()
			w.pool.Reset()
			w.until("the sessions end", func() bool {
				return w.number(`SELECT n_tup_del FROM pg_stat_user_tables WHERE relname = 'requests'`) >= delivered.Load()
			})
			b.ReportMetric(float64(w.number(rowsRead)-readBefore)/float64(b.N), "rows-read/op")
			require.Empty(b, w.fake.Books().Live)
		})
	}
}
