package storetest

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/llmsched/llmsched/spendcap"
)

// year keeps a case from leaving anything for ever on a server whose clock it cannot move.
const year = 365 * 24 * time.Hour

var featureCases = []testCase{
	{"LifetimeCountsEveryDateAndNoOtherAccount", func(f *fixture) {
		f.need(spendcap.FeatureLifetime)
		credit := lifetime("credit", 10*dollar)
		f.spend(daysAgo(20, f.lifelong("a", 4*dollar, credit, year)))
		f.spend(f.call("a", dollar, f.daily("credit", 10*dollar)))
		open := f.admit(f.lifelong("b", 5*dollar, credit, year))
		f.Equal(spendcap.Standing{Spent: 4 * dollar, Held: 5 * dollar}, f.refuse(f.lifelong("a", 2*dollar, credit, year)).Standings[0])
		f.stands("a", "credit", dollar, 0)
		f.cancel(open)
		f.admit(f.lifelong("a", 6*dollar, credit, year))
	}},
	{"LifetimeHoldLapsesAndIsCorrected", func(f *fixture) {
		f.need(spendcap.FeatureLifetime)
		run := lifetime("run", 10*dollar)
		e := f.abandon(f.lifelong("a", 4*dollar, run, time.Hour))
		f.Equal(spendcap.Standing{Spent: 4 * dollar}, f.standing("a", run.Span))
		f.Equal(spendcap.Standing{Spent: dollar}, f.settle(final(e, dollar)).Standings[0])
	}},
	{"LifetimeAlertsOnce", func(f *fixture) {
		f.need(spendcap.FeatureLifetime)
		credit := lifetime("credit", 10*dollar)
		credit.AlertAbove = []spendcap.Money{dollar}
		f.Len(f.spend(daysAgo(3, f.lifelong("a", 2*dollar, credit, year))).Crossings, 1)
		f.Empty(f.spend(f.lifelong("a", 2*dollar, credit, year)).Crossings)
	}},
	{"LifetimeIsKeptForAsLongAsAnyCallAsks", func(f *fixture) {
		if f.need(spendcap.FeatureLifetime); f.Advance == nil {
			f.t.Skip("the store's clock cannot be moved")
		}
		credit, run := lifetime("credit", dollar), lifetime("run", dollar)
		f.spend(f.lifelong("a", cent, credit, 0))
		f.spend(f.lifelong("a", cent, credit, time.Minute))
		f.spend(f.lifelong("a", dollar, run, 3*time.Hour))
		for range 5 {
			f.Advance(2 * time.Hour)
			f.spend(f.call("other", cent))
			f.refuse(f.lifelong("a", cent, run, 3*time.Hour))
		}
		f.Advance(1000 * 24 * time.Hour)
		f.spend(f.call("other", cent))
		f.Equal(2*cent, f.standing("a", credit.Span).Spent)
	}},
	{"LateEndingTakesNothingFromAForgottenLifetime", func(f *fixture) {
		if f.need(spendcap.FeatureLifetime); f.Advance == nil {
			f.t.Skip("the store's clock cannot be moved")
		}
		settled, cancelled := lifetime("settled", 10*dollar), lifetime("cancelled", 10*dollar)
		first := f.abandon(daysAgo(2, f.lifelong("a", 4*dollar, settled, time.Hour)))
		second := f.abandon(daysAgo(2, f.lifelong("a", 4*dollar, cancelled, time.Hour)))
		f.Advance(48 * time.Hour)
		f.spend(f.call("other", cent)) // the store may forget both now
		f.Equal(spendcap.Standing{Spent: dollar}, f.settle(final(first, dollar)).Standings[0])
		f.Zero(f.cancel(second).Standings[0])
	}},
	{"RacingTenantsEachHaveTheirOwnRun", func(f *fixture) {
		f.need(spendcap.FeatureLifetime)
		ran, alerts := f.race(200, func(i int) (string, []spendcap.Budget) {
			return fmt.Sprint("t", i%3), []spendcap.Budget{{Cap: 50 * dollar}, {Cap: dollar, Period: spendcap.Lifetime, Shared: "run-1", Private: true, ForgetAfter: year}}
		})
		f.Equal([2]int64{30, 3}, [2]int64{ran, alerts})
	}},
	{"RacingAdjustmentsWithOneIDCountOnce", func(f *fixture) {
		f.need(spendcap.FeatureOnce)
		var records atomic.Int64
		var wg sync.WaitGroup
		var ledger *spendcap.Ledger
		for _, store := range []spendcap.Store{f.Store, f.other()} {
			own, err := spendcap.New(spendcap.Config{
				Store: store, StoreTimeout: patience, OnRecord: func(context.Context, spendcap.Record) { records.Add(1) },
			})
			f.NoError(err)
			for i := range 40 {
				a := spendcap.Adjustment{Tenant: fmt.Sprint("t", i%2), Amount: -5 * dollar, ID: "payment-1"}
				wg.Go(func() { assert.NoError(f.t, own.Adjust(f.t.Context(), a)) })
			}
			ledger = own
		}
		wg.Wait()
		f.ErrorIs(ledger.Adjust(f.t.Context(), spendcap.Adjustment{Tenant: "t0", Amount: dollar, ID: "payment-1"}), spendcap.ErrAdjustmentConflict)
		f.EqualValues(2, records.Load())
		for _, tenant := range []string{"t0", "t1"} {
			f.Equal(-5*dollar, f.standing(tenant, spendcap.Span{From: f.today, To: f.today + 1}).Spent)
		}
	}},
	{"RepeatOnALaterDayChangesNothing", func(f *fixture) {
		f.need(spendcap.FeatureOnce)
		e := final(f.call("a", 0, f.daily("", dollar)), -dollar)
		e.Once, e.Record.Outcome = true, spendcap.Adjusted
		f.Zero(f.settle(daysAgo(20, e)).Earlier)
		f.Equal(-dollar, f.settle(e).Earlier)
		f.stands("a", "", 0, 0)
	}},
	{"TableFiltersByUserAndBudget", func(f *fixture) {
		f.needTable()
		f.need(spendcap.FeatureFilters)
		f.need(spendcap.FeatureLifetime)
		const odd = `o'r "1"%`
		entries := []spendcap.Entry{
			f.call("a", 1, f.daily(odd, dollar)), f.lifelong("a", 2, lifetime("private:1:a/"+odd, dollar), time.Hour),
			f.call("a", 4), f.call("b", 8, f.daily(odd, dollar)), f.lifelong("b", 16, lifetime("private:1:b/run", dollar), year),
		}
		for i := range entries {
			entries[i].Record.User, entries[i].Record.ProviderCost = []string{odd, "bob"}[i%2], 7
			f.spend(entries[i])
			entries[i] = final(entries[i], entries[i].Record.Cost)
		}
		f.shows("a", entries[:3]...)
		f.NoError(f.Store.CountRefusals(f.t.Context(), spendcap.RefusalBatch{ID: "1", Counts: []spendcap.RefusalCount{{Tenant: "a", Date: f.today, Count: 1}}}))
		for q, want := range map[spendcap.Query]spendcap.Money{
			{Tenant: "a", User: odd}: 5, {AllTenants: true, User: "bob"}: 10, {Tenant: "a", Shared: odd}: 3, {AllTenants: true, Shared: odd}: 9,
			{Tenant: "a", Shared: odd, User: "bob"}: 2, {Tenant: "b", Shared: "run"}: 16, {Tenant: "a", ID: entries[2].Record.ID}: 4,
		} {
			totals := f.totals(q)
			f.Len(totals, 1, "%+v", q)
			f.Equal(want, totals[0].Cost, "%+v", q)
			f.Zero(totals[0].Refused)
			f.Len(f.records(q), int(totals[0].Calls))
		}
		f.Empty(f.totals(spendcap.Query{Tenant: "a", Shared: "run"}))
	}},
}

func (f *fixture) need(a spendcap.Feature) {
	if able, ok := f.Store.(spendcap.FeatureStore); !ok || !able.Supports(a) {
		f.t.Skipf("the store does not support %s", a)
	}
}

func lifetime(name string, limit spendcap.Money) spendcap.Limit {
	return spendcap.Limit{Span: spendcap.Span{Shared: name, Lifetime: true}, Cap: limit, Enforced: true}
}

// lifelong is call with one lifetime budget.
func (f *fixture) lifelong(tenant string, cost spendcap.Money, limit spendcap.Limit, forgetAfter time.Duration) spendcap.Entry {
	e := f.call(tenant, cost)
	e.Limits, e.Record.Lifetimes = []spendcap.Limit{limit}, []spendcap.LifetimeAccount{{Name: limit.Shared, ForgetAfter: forgetAfter}}
	return e
}
