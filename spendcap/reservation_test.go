package spendcap_test

import (
	"errors"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/spendcap"
)

func TestReservationOutlivesItsLedger(t *testing.T) {
	ctx, now := t.Context(), clock.NewMock()
	now.Set(time.Date(2026, 3, 10, 23, 0, 0, 0, time.UTC))
	store := spendcap.NewMemoryStore(now)
	restarted := func() *spendcap.Ledger {
		l, err := spendcap.New(spendcap.Config{Clock: now, Store: store, Prices: spendcap.Prices{"m": {Input: 2 * spendcap.Dollar}}})
		require.NoError(t, err)
		return l
	}
	millions := func(n int64) *spendcap.Bill {
		return &spendcap.Bill{Parts: []spendcap.Part{{ServiceTier: spendcap.ServiceTierBatch, Usage: spendcap.Usage{Input: n * 1e6}}}}
	}
	budgets := []spendcap.Budget{{Cap: 10 * spendcap.Dollar, Period: spendcap.Month}}
	reservation := func(id string) spendcap.Reservation {
		return spendcap.Reservation{ID: id, Time: now.Now(), Call: spendcap.Call{Tenant: "a", Model: "m", Budgets: budgets, Bill: millions(4)}}
	}
	stands := func(spent, held spendcap.Money) {
		t.Helper()
		got, err := restarted().Balances(ctx, "a", budgets)
		require.NoError(t, err)
		assert.Equal(t, [2]spendcap.Money{spent * spendcap.Dollar, held * spendcap.Dollar}, [2]spendcap.Money{got[0].Spent, got[0].Held})
	}

	first, second := reservation("1"), reservation("2")
	for _, r := range []spendcap.Reservation{first, second, first} {
		require.NoError(t, restarted().Reserve(ctx, r))
	}
	stands(0, 8) // half of the standard rate, and each ID once
	assert.ErrorIs(t, restarted().Reserve(ctx, reservation("3")), spendcap.ErrBudgetExceeded)

	now.Add(2 * time.Hour)
	for range 2 {
		require.NoError(t, restarted().Settle(ctx, first, &spendcap.Result{Bill: millions(3)}))
		require.NoError(t, restarted().Settle(ctx, second, nil))
	}
	stands(3, 0)
	today, err := restarted().Spent(ctx, "a")
	require.NoError(t, err)
	assert.Zero(t, today, "it counts on the day that it was reserved")

	assert.ErrorContains(t, restarted().Reserve(ctx, reservation("")), "needs an ID")
	assert.ErrorContains(t, restarted().Reserve(ctx, reservation("\x00")), "Reservation.ID")
	storeless, err := spendcap.New(spendcap.Config{})
	require.NoError(t, err)
	assert.ErrorIs(t, storeless.Reserve(ctx, first), errors.ErrUnsupported)
}
