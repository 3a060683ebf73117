package bench

import (
	"context"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// Every side gets the same call and the same limits, set too high to refuse.
const (
	model             = "m"
	inputTokens       = 1000
	maxOutputTokens   = 500
	usedOutputTokens  = 200
	requestsPerMinute = 1e6
	tokensPerMinute   = 1e9
	tenantSlots       = 100
	providerSlots     = 1000
	dailyCap          = 1e6 * spendcap.Dollar
)

var (
	price = spendcap.Price{Input: 3 * spendcap.Dollar, Output: 15 * spendcap.Dollar}
	used  = spendcap.Usage{Input: inputTokens, Output: usedOutputTokens}
	plan  = scheduler.Plan{
		Limits:  admission.Limits{RequestsPerMinute: requestsPerMinute, TokensPerMinute: tokensPerMinute, InFlight: tenantSlots},
		Budgets: []spendcap.Budget{{Cap: dailyCap}},
	}
)

// guard takes one call of a tenant through every check, and settles it.
type guard func(ctx context.Context, tenant string) error

func tenantNames(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = "tenant-" + strconv.Itoa(i)
	}
	return names
}

func callOf(tenant string, priority scheduler.Priority) scheduler.Call {
	return scheduler.Call{Tenant: tenant, Model: model, Priority: priority, Input: inputTokens, MaxOutput: maxOutputTokens}
}

// newScheduler adds rate limits, a budget and prices to cfg. Both breakers are always on.
func newScheduler(b *testing.B, cfg scheduler.Config) *scheduler.Scheduler {
	cfg.Prices = spendcap.Prices{model: price}
	if cfg.Plan == nil {
		cfg.Plan = func(context.Context, string) (scheduler.Plan, error) { return plan, nil }
	}
	s, err := scheduler.New(cfg)
	require.NoError(b, err)
	b.Cleanup(func() {
		// The benchmark's context has ended, so Close gives the backlog back at once.
		_ = s.Close(b.Context())
	})
	return s
}

func interactiveGuard(s *scheduler.Scheduler) guard {
	return func(ctx context.Context, tenant string) error {
		permit, err := s.Acquire(ctx, callOf(tenant, scheduler.Interactive))
		if err != nil {
			return err
		}
		permit.Report(used)
		return permit.Done(nil)
	}
}

func callEach(b *testing.B, call guard, tenants []string) {
	for _, tenant := range tenants {
		require.NoError(b, call(context.Background(), tenant))
	}
}
