package spendcap_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/llmsched/llmsched/spendcap"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	dollar = spendcap.Dollar
	cent   = spendcap.Cent
	day    = 24 * time.Hour
)

// With model m, an input token costs a millionth of a dollar.
var prices = spendcap.Prices{"m": {Input: dollar, Output: 2 * dollar}}

func worth(m spendcap.Money) spendcap.Usage { return spendcap.Usage{Input: int64(m / 1000)} }

// wednesday is noon on 11 March 2026.
var wednesday = time.Date(2026, 3, 11, 12, 0, 0, 0, time.UTC)

// manualClock is set by hand, without clock.Mock's pause at every step.
type manualClock struct {
	clock.Clock

	now time.Time
}

func (c *manualClock) Now() time.Time { return c.now }

type rig struct {
	*require.Assertions
	*spendcap.Ledger

	ctx   context.Context
	clock *manualClock

	mu       sync.Mutex
	alerts   []spendcap.Alert
	records  []spendcap.Record
	failures []error
}

func newRig(t require.TestingT, stored bool, options ...func(*spendcap.Config)) *rig {
	r := &rig{Assertions: require.New(t), ctx: context.Background(), clock: &manualClock{now: wednesday}}
	cfg := spendcap.Config{
		Clock: r.clock, Prices: prices,
		OnAlert: collect(&r.mu, &r.alerts), OnRecord: collect(&r.mu, &r.records), OnStoreError: collect(&r.mu, &r.failures),
	}
	if stored {
		cfg.Store = spendcap.NewMemoryStore(r.clock)
	}
	for _, option := range options {
		option(&cfg)
	}
	var err error
	r.Ledger, err = spendcap.New(cfg)
	r.NoError(err)
	return r
}

func collect[T any](mu *sync.Mutex, list *[]T) func(context.Context, T) {
	return func(_ context.Context, v T) {
		mu.Lock()
		defer mu.Unlock()
		*list = append(*list, v)
	}
}

// bothWays runs a test in the Ledger's own memory and through a Store.
func bothWays(t *testing.T, test func(*rig), options ...func(*spendcap.Config)) {
	t.Helper()
	t.Run("memory", func(t *testing.T) { test(newRig(t, false, options...)) })
	t.Run("store", func(t *testing.T) { test(newRig(t, true, options...)) })
}

func callOf(tenant string, cost spendcap.Money, budgets ...spendcap.Budget) spendcap.Call {
	return spendcap.Call{Tenant: tenant, Model: "m", Estimate: worth(cost), Budgets: budgets}
}

func (r *rig) pass(d time.Duration) { r.clock.now = r.clock.now.Add(d) }

func (r *rig) admit(c spendcap.Call) spendcap.Hold {
	hold, err := r.Admit(r.ctx, c)
	r.NoError(err)
	return hold
}

func (r *rig) settle(hold spendcap.Hold, cost spendcap.Money) {
	_, err := hold.Settle(r.ctx, spendcap.Result{Usage: worth(cost)})
	r.NoError(err)
}

func (r *rig) spend(c spendcap.Call) {
	_, err := r.admit(c).Settle(r.ctx, spendcap.Result{Usage: c.Estimate})
	r.NoError(err)
}

func (r *rig) refuse(c spendcap.Call, why error) spendcap.Refusal {
	hold, err := r.Admit(r.ctx, c)
	r.Zero(hold)
	r.ErrorIs(err, why)
	var refusal *spendcap.Refusal
	r.ErrorAs(err, &refusal)
	return *refusal
}

func (r *rig) overCap(c spendcap.Call) spendcap.Refusal {
	return r.refuse(c, spendcap.ErrBudgetExceeded)
}

func (r *rig) balance(tenant string, b spendcap.Budget) spendcap.Balance {
	balances, err := r.Balances(r.ctx, tenant, []spendcap.Budget{b})
	r.NoError(err)
	return balances[0]
}

func (r *rig) stands(tenant string, spent, held spendcap.Money) {
	b := r.balance(tenant, spendcap.Budget{})
	r.Equal([]spendcap.Money{spent, held}, []spendcap.Money{b.Spent, b.Held}, "spent and held")
}

func (r *rig) totals(q spendcap.Query) []spendcap.Total {
	totals, err := r.Totals(r.ctx, q)
	r.NoError(err)
	return totals
}
