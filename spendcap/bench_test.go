package spendcap_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/llmsched/llmsched/spendcap"
)

// BenchmarkCall is Admit and Settle over 10,000 tenants.
func BenchmarkCall(b *testing.B) {
	const plenty = 1e6 * dollar
	tenants := make([]string, 10_000)
	for i := range tenants {
		tenants[i] = fmt.Sprint("tenant-", i)
	}
	for _, variant := range []struct {
		name string
		call spendcap.Call
	}{
		{"daily", spendcap.Call{Budgets: []spendcap.Budget{{Cap: plenty}}}},
		{"leased", spendcap.Call{Budgets: []spendcap.Budget{{Cap: plenty}}, Lease: time.Hour}},
		{"nested", spendcap.Call{Budgets: []spendcap.Budget{{Cap: plenty}, {Cap: plenty, Period: spendcap.Month, Shared: "org"}}}},
	} {
		b.Run(variant.name, func(b *testing.B) {
			ledger, err := spendcap.New(spendcap.Config{Prices: prices})
			if err != nil {
				b.Fatal(err)
			}
			ctx, call := context.Background(), variant.call
			call.Model, call.Estimate = "m", spendcap.Usage{Input: 2, Output: 1}
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				call.Tenant = tenants[i%len(tenants)]
				hold, err := ledger.Admit(ctx, call)
				if err != nil {
					b.Fatal(err)
				}
				if _, err := hold.Settle(ctx, spendcap.Result{Usage: spendcap.Usage{Input: 1}}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
