package sqlstore_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/contrib/sqlstore"
	"github.com/llmsched/llmsched/spendcap"
)

func TestFinishedRunsAreDeleted(t *testing.T) {
	forBoth(t, func(t *testing.T, p place) {
		now := clock.NewMock()
		store := p.open(t, sqlstore.WithClock(now))
		e := entry("call", "a", 3)
		e.Lease, e.Record.Lifetimes = 0, []spendcap.LifetimeAccount{{Name: "run", ForgetAfter: time.Hour}, {Name: "credit"}}
		_, err := store.Settle(t.Context(), e)
		require.NoError(t, err)
		q := spendcap.StandingQuery{Tenant: "a", Spans: []spendcap.Span{{Shared: "run", Lifetime: true}, {Shared: "credit", Lifetime: true}}}
		for _, run := range []spendcap.Money{3, 0} {
			now.Add(40 * time.Minute)
			standing(t, store, "a", "") // any transaction deletes them
			standings, err := store.Standings(t.Context(), q)
			require.NoError(t, err)
			require.Equal(t, []spendcap.Standing{{Spent: run}, {Spent: 3}}, standings)
		}
	})
}

// spenderRole is the name of a child process that runs spendCredit.
const spenderRole = "spender"

var prepaid = []spendcap.Budget{{Cap: 30 * spendcap.Dollar, Period: spendcap.Lifetime, Shared: "credit/a"}}

// spendCredit offers 40 calls of a dollar and repeats one refund, all at once. It prints
// the outcome of each record, and then "done".
func spendCredit(ctx context.Context, store *sqlstore.Store) {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ledger, err := spendcap.New(spendcap.Config{
		Store: store, StoreTimeout: time.Minute, Prices: spendcap.Prices{"m": {Input: spendcap.Dollar}},
		OnRecord: func(_ context.Context, r spendcap.Record) { fmt.Println(r.Outcome) },
	})
	check(err)
	var wg sync.WaitGroup
	for range 40 {
		wg.Go(func() {
			check(ledger.Adjust(ctx, spendcap.Adjustment{Tenant: "a", Amount: -spendcap.Cent, Budgets: prepaid, ID: "refund-1"}))
		})
		wg.Go(func() {
			usage := spendcap.Usage{Input: 1e6}
			h, err := ledger.Admit(ctx, spendcap.Call{Tenant: "a", Model: "m", Estimate: usage, Budgets: prepaid})
			if !errors.Is(err, spendcap.ErrBudgetExceeded) {
				check(err)
				_, err = h.Settle(ctx, spendcap.Result{Usage: usage})
				check(err)
			}
		})
	}
	wg.Wait()
	fmt.Println("done")
}

func TestRacingProcessesShareCreditAndCountARefundOnce(t *testing.T) {
	forBoth(t, func(t *testing.T, p place) {
		store := p.open(t)
		children := []*child{startChild(t, p, spenderRole), startChild(t, p, spenderRole), startChild(t, p, spenderRole)}
		for _, c := range children {
			c.release(t)
		}
		lines := map[string]int{}
		for _, c := range children {
			for c.output.Scan() {
				lines[c.output.Text()]++
			}
		}
		require.Equal(t, map[string]int{string(spendcap.Succeeded): 30, string(spendcap.Adjusted): 1, "done": 3}, lines)
		standings, err := store.Standings(t.Context(), spendcap.StandingQuery{Tenant: "a", Spans: []spendcap.Span{{Shared: "credit/a", Lifetime: true}}})
		require.NoError(t, err)
		require.Equal(t, []spendcap.Standing{{Spent: 30*spendcap.Dollar - spendcap.Cent}}, standings)
	})
}
