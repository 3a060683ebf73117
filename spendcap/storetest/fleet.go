package storetest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"

	"github.com/llmsched/llmsched/spendcap"
)

var fleetCases = []testCase{
	{"ThousandRacingCallsNeverPassTheCap", func(f *fixture) {
		ran, alerts := f.race(1000, func(int) (string, []spendcap.Budget) {
			return "a", []spendcap.Budget{{Cap: 10 * dollar}}
		})
		f.EqualValues(100, ran)
		f.EqualValues(1, alerts)
		f.stands("a", "", 10*dollar, 0)
		if !f.NoRecords {
			f.Len(f.records(spendcap.Query{Tenant: "a"}), 100)
		}
	}},
	{"RacingTenantsShareBudgetsNamedInAnyOrder", func(f *fixture) {
		org, team := spendcap.Budget{Cap: 5 * dollar, Shared: "org"}, spendcap.Budget{Cap: 50 * dollar, Shared: "team", Period: spendcap.Month}
		ran, alerts := f.race(200, func(i int) (string, []spendcap.Budget) {
			return fmt.Sprint("t", i%5), [][]spendcap.Budget{{org, team}, {team, org}, {{Cap: 50 * dollar}, team, org}}[i%3]
		})
		f.EqualValues(50, ran)
		f.EqualValues(1, alerts)
		f.stands("t0", "org", 5*dollar, 0)
		f.stands("t0", "team", 5*dollar, 0)
	}},
	{"RacingStepsOfOneCallCountOnce", func(f *fixture) {
		stores := []spendcap.Store{f.Store, f.other()}
		var wg sync.WaitGroup
		for range 10 {
			e := f.call("a", 4*dollar, f.daily("org", 100*dollar))
			for _, s := range stores {
				wg.Go(func() { f.succeeds(s.Reserve(f.t.Context(), e)) })
				wg.Go(func() { f.succeeds(s.Settle(f.t.Context(), e)) })
				wg.Go(func() { f.succeeds(s.Settle(f.t.Context(), final(e, dollar))) })
			}
		}
		wg.Wait()
		f.stands("a", "", 10*dollar, 0)
		f.stands("a", "org", 10*dollar, 0)
	}},
}

func (f *fixture) succeeds(reply spendcap.Reply, err error) {
	assert.NoError(f.t, err)
	assert.False(f.t, reply.Refused)
}

// race starts calls of ten cents together, through two Ledgers.
func (f *fixture) race(calls int, describe func(i int) (string, []spendcap.Budget)) (ran, alerts int64) {
	var admitted, alerted atomic.Int64
	stopped := clock.NewMock()
	stopped.Set(f.now)
	var ledgers []*spendcap.Ledger
	for _, store := range []spendcap.Store{f.Store, f.other()} {
		ledger, err := spendcap.New(spendcap.Config{
			Clock: stopped, Store: store, StoreTimeout: 3 * patience,
			Prices:  spendcap.Prices{"model": {Input: dollar}},
			OnAlert: func(context.Context, spendcap.Alert) { alerted.Add(1) },
		})
		f.NoError(err)
		ledgers = append(ledgers, ledger)
	}
	usage := spendcap.Usage{Input: 100_000}
	start := make(chan struct{})
	var wg sync.WaitGroup
	for i := range calls {
		tenant, budgets := describe(i)
		wg.Go(func() {
			<-start
			hold, err := ledgers[i%2].Admit(f.t.Context(), spendcap.Call{Tenant: tenant, Model: "model", Budgets: budgets, Estimate: usage})
			if errors.Is(err, spendcap.ErrBudgetExceeded) || !assert.NoError(f.t, err) {
				return
			}
			admitted.Add(1)
			_, err = hold.Settle(f.t.Context(), spendcap.Result{Usage: usage})
			assert.NoError(f.t, err)
		})
	}
	close(start)
	wg.Wait()
	return admitted.Load(), alerted.Load()
}
