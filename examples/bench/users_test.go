package bench

import (
	"context"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// BenchmarkMillion weighs a million users with rate limits, and a million runs with
// budgets, that have made one call each in 1,000 tenants. It weighs them again two
// hours later and after retention. Run it with -benchtime=1x.
func BenchmarkMillion(b *testing.B) {
	const million = 1_000_000
	tenants := tenantNames(1000)
	for of, name := range map[string]func(*scheduler.Call, string){
		"users": func(c *scheduler.Call, name string) { c.User = name },
		"runs": func(c *scheduler.Call, name string) {
			c.Budgets = []spendcap.Budget{{Cap: spendcap.Dollar, Period: spendcap.Lifetime, Shared: name, ForgetAfter: time.Hour}}
		},
	} {
		b.Run("of="+of, func(b *testing.B) {
			for b.Loop() {
				now := newLeapClock()
				s := newScheduler(b, scheduler.Config{Clock: now, Plan: func(context.Context, string) (scheduler.Plan, error) {
					return scheduler.Plan{UserLimits: admission.Limits{RequestsPerMinute: 10}}, nil
				}})
				before := liveHeap()
				weigh := func(unit string) { b.ReportMetric(float64(max(liveHeap()-before, 0))/million, unit) }
				idle := func(steps int, each time.Duration) {
					for range steps {
						now.leap(each)
						s.Snapshot()
					}
				}
				for i := range million {
					call := callOf(tenants[i%len(tenants)], scheduler.Interactive)
					name(&call, strconv.Itoa(i))
					if err := s.Do(b.Context(), call, func(context.Context, *scheduler.Permit) error { return nil }); err != nil {
						require.NoError(b, err)
					}
				}
				weigh("B/active")
				idle(2, time.Hour)
				weigh("B/idle")
				idle(65, 24*time.Hour)
				weigh("B/gone")
				runtime.KeepAlive(s)
			}
		})
	}
}
