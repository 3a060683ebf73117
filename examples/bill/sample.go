package main

import (
	"context"
	"errors"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/llmsched/llmsched/contrib/sqlstore"
	"github.com/llmsched/llmsched/spendcap"
)

// writeSample records a day of calls, as a service would have.
func writeSample(ctx context.Context, path string, day spendcap.Date) error {
	midnight, err := time.Parse(time.DateOnly, day.String())
	if err != nil {
		return err
	}
	now := clock.NewMock()
	now.Set(midnight.Add(12 * time.Hour))

	store, err := sqlstore.OpenSQLite(ctx, path)
	if err != nil {
		return err
	}
	defer store.Close()
	ledger, err := spendcap.New(spendcap.Config{
		Clock: now, Store: store, StoreTimeout: 30 * time.Second,
		Prices: spendcap.Prices{"large": {Input: 6 * spendcap.Dollar, Output: 60 * spendcap.Dollar}},
	})
	if err != nil {
		return err
	}
	return errors.Join(
		makeCalls(ctx, ledger, "acme", 40, spendcap.Usage{Input: 450, Output: 280}),
		makeCalls(ctx, ledger, "globex", 30, spendcap.Usage{Input: 20_000, Output: 500}),
		makeCalls(ctx, ledger, "initech", 5, spendcap.Usage{Input: 1000, Output: 100}),
		ledger.Adjust(ctx, spendcap.Adjustment{Tenant: "initech", Amount: -spendcap.Cent, Note: "goodwill"}),
		ledger.Flush(ctx),
	)
}

// makeCalls calls under a cap of $3 a day.
func makeCalls(ctx context.Context, ledger *spendcap.Ledger, tenant string, calls int, usage spendcap.Usage) error {
	call := spendcap.Call{Tenant: tenant, Model: "large", Estimate: usage, Budgets: []spendcap.Budget{{Cap: 3 * spendcap.Dollar}}}
	for range calls {
		hold, err := ledger.Admit(ctx, call)
		if errors.Is(err, spendcap.ErrBudgetExceeded) {
			ledger.CountRefusal(tenant)
			continue
		}
		if err != nil {
			return err
		}
		if _, err := hold.Settle(ctx, spendcap.Result{Usage: usage}); err != nil {
			return err
		}
	}
	return nil
}
