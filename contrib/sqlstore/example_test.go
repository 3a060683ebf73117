package sqlstore_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/llmsched/llmsched/contrib/sqlstore"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// A cap outlives the process that spent it.
func Example() {
	dir, err := os.MkdirTemp("", "sqlstore")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()

	for run := 1; run <= 2; run++ {
		err := spendADollar(context.Background(), filepath.Join(dir, "usage.db"))
		fmt.Printf("run %d: ran %t, quota exceeded %t\n", run, err == nil, errors.Is(err, scheduler.ErrBudgetExceeded))
	}
	// Output:
	// run 1: ran true, quota exceeded false
	// run 2: ran false, quota exceeded true
}

func spendADollar(ctx context.Context, path string) error {
	config := scheduler.Config{
		Clock:  clock.NewMock(),
		Prices: spendcap.Prices{"large": {Input: 10 * spendcap.Dollar}},
		Plan: func(context.Context, string) (scheduler.Plan, error) {
			return scheduler.Plan{Budgets: []spendcap.Budget{{Cap: spendcap.Dollar}}}, nil
		},
	}

	store, err := sqlstore.OpenSQLite(ctx, path)
	if err != nil {
		return err
	}
	defer store.Close()

	config.Stores = scheduler.Stores{Budgets: store, Timeout: 5 * time.Second}
	s, err := scheduler.New(config)
	if err != nil {
		return err
	}
	defer s.Close(ctx) // runs first, and writes what is still pending

	call := scheduler.Call{Tenant: "acme", Model: "large", Input: 100_000}
	return s.Do(ctx, call, func(_ context.Context, permit *scheduler.Permit) error {
		permit.Report(spendcap.Usage{Input: 100_000})
		return nil
	})
}
