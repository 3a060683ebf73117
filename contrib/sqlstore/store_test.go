package sqlstore_test

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/contrib/sqlstore"
	"github.com/llmsched/llmsched/spendcap"
	"github.com/llmsched/llmsched/spendcap/storetest"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	for name, newPlace := range map[string]func(testing.TB) place{"sqlite": newFile, "postgres": newSchema} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			storetest.Run(t, func(t *testing.T) storetest.Subject {
				p, now := newPlace(t), clock.NewMock()
				open := func() spendcap.Store { return p.open(t, sqlstore.WithClock(now)) }
				return storetest.Subject{Store: open(), Reopen: open, Advance: now.Add}
			})
		})
	}
}

func TestHoldOfADeadProcessIsChargedByTheDatabasesClock(t *testing.T) {
	forBoth(t, func(t *testing.T, p place) {
		dead := p.open(t)
		short, long := entry("short", "a", 3), entry("long", "a", 40)
		short.Lease = 50 * time.Millisecond
		for _, e := range []spendcap.Entry{short, long} {
			_, err := dead.Reserve(t.Context(), e)
			require.NoError(t, err)
		}
		require.NoError(t, dead.Close())

		store := p.open(t)
		require.Eventually(t, func() bool { return len(records(t, store)) > 0 }, patience, 10*time.Millisecond)
		assert.True(t, records(t, store)[0].Provisional)
		assert.Equal(t, spendcap.Standing{Spent: 3, Held: 40}, standing(t, store, "a", ""))
	})
}

func TestMoreEndedLeasesThanOneTransactionTakes(t *testing.T) {
	forBoth(t, func(t *testing.T, p place) {
		now := clock.NewMock()
		store := p.open(t, sqlstore.WithClock(now))
		var wg sync.WaitGroup
		for i := range 2100 {
			wg.Go(func() {
				_, err := store.Reserve(t.Context(), entry(strconv.Itoa(i), "t"+strconv.Itoa(i%7), 1, "org"))
				assert.NoError(t, err)
			})
		}
		wg.Wait()
		now.Add(time.Hour)
		assert.Equal(t, spendcap.Standing{Spent: 2100}, standing(t, store, "", "org"))
	})
}

func TestMarkersAreForgottenAfterAWeek(t *testing.T) {
	forBoth(t, func(t *testing.T, p place) {
		now := clock.NewMock()
		store, db := p.open(t, sqlstore.WithClock(now)), p.console(t)
		_, err := store.Cancel(t.Context(), entry("same", "a", 1))
		require.NoError(t, err)
		batch := spendcap.RefusalBatch{ID: "same", Counts: []spendcap.RefusalCount{{Tenant: "a", Date: today, Count: 5}}}
		require.NoError(t, store.CountRefusals(t.Context(), batch))

		now.Add(7*24*time.Hour - time.Second)
		assert.Empty(t, records(t, store))
		assert.Len(t, table(t, db, "SELECT id FROM llmsched_leases"), 2)
		now.Add(time.Second)
		assert.Empty(t, records(t, store))
		assert.Empty(t, table(t, db, "SELECT id FROM llmsched_leases"))
		assert.Equal(t, []string{"5"}, table(t, db, "SELECT refused FROM llmsched_days"))
	})
}

func TestReplicasNamingBudgetsInAnyOrderRunExactlyTheCap(t *testing.T) {
	forBoth(t, func(t *testing.T, p place) {
		var (
			ran atomic.Int64
			wg  sync.WaitGroup
		)
		budgets := []spendcap.Budget{
			{Shared: "x", Cap: 10 * spendcap.Dollar}, {Shared: "y", Cap: 20 * spendcap.Dollar, Period: spendcap.Month},
			{Shared: "x", Cap: 10 * spendcap.Dollar}, {Shared: "y", Cap: 20 * spendcap.Dollar, Period: spendcap.Month},
		}
		usage := spendcap.Usage{Input: 10}
		for replica := range 3 {
			ledger, err := spendcap.New(spendcap.Config{Clock: clock.NewMock(), Store: p.open(t), Prices: prices, StoreTimeout: patience})
			require.NoError(t, err)
			for i := range 334 {
				wg.Go(func() {
					call := spendcap.Call{Tenant: "t" + strconv.Itoa(i%9), Model: "m", Estimate: usage, Budgets: budgets[replica : replica+2]}
					hold, err := ledger.Admit(t.Context(), call)
					if err != nil {
						assert.ErrorIs(t, err, spendcap.ErrBudgetExceeded)
						return
					}
					ran.Add(1)
					_, err = hold.Settle(t.Context(), spendcap.Result{Usage: usage})
					assert.NoError(t, err)
				})
			}
		}
		wg.Wait()
		assert.EqualValues(t, 100, ran.Load())
		assert.Equal(t, []string{"x 10000000000 0", "y 10000000000 0"},
			table(t, p.console(t), "SELECT name, spent, held FROM llmsched_days WHERE kind = 'shared' ORDER BY name"))
	})
}

func TestAwkwardNamesStayDistinctText(t *testing.T) {
	names := []string{
		"a", "A", "a ", `'`, `''`, `"`, `\`, `\\`, `\u0000`, `\x00`, "'); DROP TABLE llmsched_usage; --", "$1", "?", "%", "_",
		"NULL", "{a,b}", "$.a", "[0]", "1", "1.0", "01", "\u00e9", "e\u0301", "\ufffd", "\U0001F600", "\n", "<b>&",
	}
	forBoth(t, func(t *testing.T, p place) {
		store := p.open(t)
		for i, name := range names {
			e := entry(name, name, spendcap.Money(i+1), name)
			e.Record.Model, e.Record.Tags = name, map[string]string{name: name}
			require.NoError(t, settle(t.Context(), store, e))
		}
		for i, name := range names {
			want := []spendcap.Total{{Tenant: name, Model: name, TagValue: name, Calls: 1, Cost: spendcap.Money(i + 1)}}
			by := spendcap.Grouping{Tenant: true, Model: true, Tag: true}
			totals, err := store.Totals(t.Context(), spendcap.Query{AllTenants: true, TagKey: name, By: by})
			require.NoError(t, err)
			assert.Equal(t, want, totals)
			assert.Equal(t, want[0].Cost, standing(t, store, name, "").Spent)
			assert.Equal(t, want[0].Cost, standing(t, store, "", name).Spent)
		}
	})
}

func TestABadCallFailsAloneInItsTransaction(t *testing.T) {
	bad := map[string]func(*spendcap.Record){
		`Record.Tenant holds "a\x00"`:  func(r *spendcap.Record) { r.Tenant = "a\x00" },
		`Record.Tags holds "\xff"`:     func(r *spendcap.Record) { r.Tags = map[string]string{"k": "\xff"} },
		"Record.Shared has 3000 bytes": func(r *spendcap.Record) { r.Shared = []string{strings.Repeat("x", 3000)} },
		"Record.Date":                  func(r *spendcap.Record) { r.Date = 0 },
		"Record.Time":                  func(r *spendcap.Record) { r.Time = noon.AddDate(9000, 0, 0) },
		spendcap.ErrOverflow.Error():   func(r *spendcap.Record) { r.Cost = math.MaxInt64 },
	}
	forBoth(t, func(t *testing.T, p place) {
		store := p.open(t)
		require.NoError(t, settle(t.Context(), store, entry("first", "a", 1)))
		var wg sync.WaitGroup
		for message, spoil := range bad {
			e := entry("bad "+message, "a", 1)
			spoil(&e.Record)
			wg.Go(func() { assert.ErrorContains(t, settle(t.Context(), store, e), message) })
			wg.Go(func() { assert.NoError(t, settle(t.Context(), store, entry("good "+message, "a", 1))) })
		}
		wg.Wait()
		assert.Len(t, records(t, store), 1+len(bad))
		assert.EqualValues(t, 1+len(bad), standing(t, store, "a", "").Spent)
	})
}

func TestASumPastTheRangeOfMoneyIsAnError(t *testing.T) {
	forBoth(t, func(t *testing.T, p place) {
		store := p.open(t)
		require.NoError(t, settle(t.Context(), store, entry("1", "a", math.MaxInt64)))
		require.NoError(t, settle(t.Context(), store, entry("2", "b", 1)))
		_, err := store.Totals(t.Context(), spendcap.Query{AllTenants: true})
		require.ErrorIs(t, err, spendcap.ErrOverflow)
	})
}

// PostgreSQL stamps each row with the transaction that wrote it.
func TestAbsurdTokenCountsStopNoBill(t *testing.T) {
	forBoth(t, func(t *testing.T, p place) {
		store := p.open(t)
		for _, tenant := range []string{"a", "b", "c"} {
			e := entry(tenant, tenant, 1)
			e.Record.Usage = spendcap.Usage{Input: math.MaxInt64, CacheRead: 1<<32 - 1, CacheWrite: 1 << 61, Output: 1 << 62}
			require.NoError(t, settle(t.Context(), store, e))
		}
		totals, err := store.Totals(t.Context(), spendcap.Query{AllTenants: true})
		require.NoError(t, err)
		usage := spendcap.Usage{Input: math.MaxInt64, CacheRead: 3<<32 - 3, CacheWrite: 3 << 61, Output: math.MaxInt64}
		assert.Equal(t, []spendcap.Total{{Calls: 3, Usage: usage, Cost: 3}}, totals)
	})
}

func TestCallersThatWaitTogetherShareACommit(t *testing.T) {
	p := newDatabase(t)
	store, db := p.open(t), p.console(t)
	var wg sync.WaitGroup
	for caller := range 64 {
		wg.Go(func() {
			for i := range 10 {
				assert.NoError(t, settle(t.Context(), store, entry(fmt.Sprint(caller, "-", i), "a", 1)))
			}
		})
	}
	wg.Wait()
	assert.Less(t, len(table(t, db, "SELECT DISTINCT xmin::text FROM llmsched_usage")), 640/5)
}

func TestCloseAnswersEveryCaller(t *testing.T) {
	forBoth(t, func(t *testing.T, p place) {
		store := p.open(t)
		var (
			acknowledged atomic.Int64
			wg           sync.WaitGroup
		)
		for caller := range 32 {
			wg.Go(func() {
				for i := 0; ; i++ {
					if err := settle(t.Context(), store, entry(fmt.Sprint(caller, "-", i), "a", 1)); err != nil {
						assert.ErrorIs(t, err, sqlstore.ErrClosed)
						return
					}
					if acknowledged.Add(1) == 100 {
						assert.NoError(t, store.Close())
					}
				}
			})
		}
		wg.Wait()
		assert.Len(t, records(t, p.open(t)), int(acknowledged.Load()))
		_, err := store.Totals(t.Context(), spendcap.Query{AllTenants: true})
		require.ErrorIs(t, err, sqlstore.ErrClosed)
	})
}

func TestACallerWhoHasLeftWritesNothing(t *testing.T) {
	store := newFile(t).open(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for i := range 20 {
		require.ErrorIs(t, settle(ctx, store, entry(strconv.Itoa(i), "a", 1)), context.Canceled)
	}
	assert.Zero(t, standing(t, store, "a", ""))
}
