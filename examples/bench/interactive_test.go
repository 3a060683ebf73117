package bench

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"github.com/llmsched/llmsched/scheduler"
)

// BenchmarkInteractive times one call from admission to settlement, with
// rate limits, a budget and both breakers on. One goroutine a core goes round
// 10,000 known tenants in a shuffled order.
func BenchmarkInteractive(b *testing.B) {
	b.Run("impl=glued", func(b *testing.B) { timeCalls(b, gluedGuard()) })
	b.Run("impl=llmsched", func(b *testing.B) {
		timeCalls(b, interactiveGuard(newScheduler(b, scheduler.Config{MaxInFlight: providerSlots})))
	})
	b.Run("impl=failsafe", func(b *testing.B) { timeCalls(b, failsafeGuard()) })
}

// timeCalls deals the guards out to the goroutines.
func timeCalls(b *testing.B, guards ...guard) {
	tenants := tenantNames(10_000)
	for _, call := range guards {
		callEach(b, call, tenants)
	}
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(tenants), func(i, j int) { tenants[i], tenants[j] = tenants[j], tenants[i] })

	var goroutines atomic.Int64
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		ctx, call := context.Background(), guards[int(goroutines.Add(1))%len(guards)]
		for i := rand.IntN(len(tenants)); pb.Next(); i++ {
			if err := call(ctx, tenants[i%len(tenants)]); err != nil {
				b.Error(err)
				return
			}
		}
	})
}

// BenchmarkSharing times the same call from two goroutines, which have a scheduler
// each or share one scheduler and its one route.
func BenchmarkSharing(b *testing.B) {
	newGuard := func(b *testing.B) guard {
		return interactiveGuard(newScheduler(b, scheduler.Config{MaxInFlight: providerSlots}))
	}
	b.Run("impl=shared", func(b *testing.B) { timeCalls(b, newGuard(b)) })
	b.Run("impl=separate", func(b *testing.B) { timeCalls(b, newGuard(b), newGuard(b)) })
}
