package spendcap_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/spendcap"
)

// till is a Ledger on which a token costs a cent.
type till struct {
	*spendcap.Ledger
	t   *testing.T
	now *clock.Mock
}

func eachTill(t *testing.T, test func(*testing.T, till)) {
	for _, name := range []string{"memory", "store"} {
		t.Run(name, func(t *testing.T) { test(t, newTill(t, name == "store")) })
	}
}

func newTill(t *testing.T, stored bool) till {
	now := clock.NewMock()
	now.Set(time.Date(2027, time.January, 31, 12, 0, 0, 0, time.UTC))
	cfg := spendcap.Config{Clock: now, Prices: spendcap.Prices{"m": {Input: 1e6 * spendcap.Cent}, "cheap": {Input: 1e5 * spendcap.Cent}}}
	if stored {
		cfg.Store = spendcap.NewMemoryStore(now)
	}
	l, err := spendcap.New(cfg)
	require.NoError(t, err)
	return till{l, t, now}
}

func (l till) spend(c spendcap.Call) error {
	c.Tenant, c.Model, c.Estimate = "a", "m", spendcap.Usage{Input: 1}
	h, err := l.Admit(l.t.Context(), c)
	if err == nil {
		_, err = h.Settle(l.t.Context(), spendcap.Result{Usage: c.Estimate})
	}
	return err
}

func (l till) balance(b spendcap.Budget) spendcap.Balance {
	balances, err := l.Balances(l.t.Context(), "a", []spendcap.Budget{b})
	require.NoError(l.t, err)
	return balances[0]
}

func TestCreditOutlivesAnyIdlenessAndARunDoesNot(t *testing.T) {
	eachTill(t, func(t *testing.T, l till) {
		credit := spendcap.Budget{Cap: spendcap.Cent, Period: spendcap.Lifetime, Shared: "credit/a"}
		run := spendcap.Budget{Cap: spendcap.Dollar, Period: spendcap.Lifetime, Shared: "run", Private: true, ForgetAfter: time.Hour}
		require.NoError(t, l.spend(spendcap.Call{Budgets: []spendcap.Budget{credit, run}}))
		l.now.Add(1000 * 24 * time.Hour)
		require.NoError(t, l.spend(spendcap.Call{}))
		l.Sweep()
		no, _ := errors.AsType[*spendcap.Refusal](l.spend(spendcap.Call{Budgets: []spendcap.Budget{credit}}))
		require.Equal(t, spendcap.Refusal{Tenant: "a", Model: "m", Budget: credit, Spent: spendcap.Cent, Cost: spendcap.Cent}, *no)
		require.Zero(t, l.balance(run).Spent)
	})
}

func TestMonthFollowsTheBillingDay(t *testing.T) {
	eachTill(t, func(t *testing.T, l till) {
		for _, start := range []int{1, 15, 29, 31} {
			b := spendcap.Budget{Cap: spendcap.Dollar, Period: spendcap.Month, StartDay: start, Shared: fmt.Sprint(start)}
			var want spendcap.Money
			for range 430 {
				l.now.Add(24 * time.Hour)
				today := l.now.Now().UTC()
				isLast := today.AddDate(0, 0, 1).Day() == 1
				if today.Day() == start || isLast && today.Day() < start {
					want = 0
				}
				require.NoError(t, l.spend(spendcap.Call{Budgets: []spendcap.Budget{b}}))
				want += spendcap.Cent
				require.Equal(t, want, l.balance(b).Spent, "day %d on %v", start, today)
			}
		}
	})
}

func TestAdjustmentIsRememberedForSixtyDays(t *testing.T) {
	eachTill(t, func(t *testing.T, l till) {
		a := spendcap.Adjustment{Tenant: "a", Amount: -5, ID: "payment"}
		require.NoError(t, l.Adjust(t.Context(), a))
		l.now.Add(60 * 24 * time.Hour)
		l.Sweep()
		require.NoError(t, l.Adjust(t.Context(), a))
		a.Amount--
		require.ErrorIs(t, l.Adjust(t.Context(), a), spendcap.ErrAdjustmentConflict)
		require.Zero(t, l.balance(spendcap.Budget{}).Spent)
	})
}

func TestMarkupAppliesToHoldsLapsesAndCharges(t *testing.T) {
	eachTill(t, func(t *testing.T, l till) {
		c := spendcap.Call{Tenant: "a", Markup: 1.2, Estimate: spendcap.Usage{Input: 100}, Targets: []spendcap.Target{{Model: "m"}, {Model: "cheap"}}}
		h, err := l.Admit(t.Context(), c)
		require.NoError(t, err)
		h.Choose(spendcap.Target{Model: "cheap"})
		require.Equal(t, 120*spendcap.Cent, l.balance(spendcap.Budget{}).Held)
		require.NoError(t, h.Expire(t.Context()))
		require.Equal(t, 12*spendcap.Cent, l.balance(spendcap.Budget{}).Spent)
		_, err = h.Settle(t.Context(), spendcap.Result{Usage: spendcap.Usage{Input: 50}})
		require.NoError(t, err)
		require.Equal(t, 6*spendcap.Cent, l.balance(spendcap.Budget{}).Spent)
		require.ErrorContains(t, l.spend(spendcap.Call{Markup: -1}), "Markup")
	})
}

func TestTotalsByUserAndBudget(t *testing.T) {
	eachTill(t, func(t *testing.T, l till) {
		both := []spendcap.Budget{
			{Cap: spendcap.Dollar, Shared: "x", Private: true}, {Cap: spendcap.Dollar, Shared: "x", Private: true, Period: spendcap.Lifetime},
		}
		for range 3 {
			l.now.Add(24 * time.Hour)
			require.NoError(t, l.spend(spendcap.Call{User: "ann", Budgets: both}))
			require.NoError(t, l.spend(spendcap.Call{User: "ann"}))
			require.NoError(t, l.spend(spendcap.Call{User: "bob"}))
		}
		for q, calls := range map[spendcap.Query]int64{
			{Tenant: "a", User: "ann"}: 6, {AllTenants: true, User: "bob", From: l.Today()}: 1,
			{Tenant: "a", Shared: "x"}: 3, {Tenant: "a", Shared: "x", Model: "m", To: l.Today() - 1}: 2,
		} {
			totals, err := l.Totals(t.Context(), q)
			require.NoError(t, err)
			require.Equal(t, []spendcap.Total{{Calls: calls, Usage: spendcap.Usage{Input: calls}, Cost: spendcap.Money(calls) * spendcap.Cent}}, totals)
		}
	})
}

func TestUserLeftOutOfTotalsInMemoryIsAnError(t *testing.T) {
	l := newTill(t, false)
	for i := range 10_001 {
		require.NoError(t, l.spend(spendcap.Call{User: fmt.Sprint(i)}))
	}
	_, err := l.Totals(t.Context(), spendcap.Query{Tenant: "a", User: "10000"})
	require.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestRunThatCheckRefusesIsNotForgotten(t *testing.T) {
	eachTill(t, func(t *testing.T, l till) {
		run := spendcap.Budget{Cap: spendcap.Cent, Period: spendcap.Lifetime, Shared: "run", ForgetAfter: time.Hour}
		c := spendcap.Call{Tenant: "a", Model: "m", Estimate: spendcap.Usage{Input: 1}, Budgets: []spendcap.Budget{run}}
		require.NoError(t, l.spend(c))
		for range 100 {
			l.now.Add(40 * time.Minute)
			l.Sweep()
			require.NoError(t, l.spend(spendcap.Call{}))
			require.ErrorIs(t, l.Check(t.Context(), c), spendcap.ErrBudgetExceeded)
		}
		require.Equal(t, spendcap.Balance{Budget: run, Spent: spendcap.Cent}, l.balance(run))
	})
}
