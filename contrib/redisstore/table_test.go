package redisstore_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/contrib/redisstore"
	"github.com/llmsched/llmsched/internal/lab/testserver"
	"github.com/llmsched/llmsched/spendcap"
)

// crashingTable is the usage table of a replica that dies between Redis and the table.
type crashingTable struct{ *spendcap.MemoryStore }

var errCrashed = errors.New("crashed")

func (crashingTable) Settle(context.Context, spendcap.Entry) (spendcap.Reply, error) {
	return spendcap.Reply{}, errCrashed
}

func (crashingTable) Cancel(context.Context, spendcap.Entry) (spendcap.Reply, error) {
	return spendcap.Reply{}, errCrashed
}

// crashRig has two replicas on one Redis and one table. The writes of doomed reach only Redis.
type crashRig struct {
	client           redis.UniversalClient
	clock            *clock.Mock
	doomed, survivor spendcap.Store
}

func newCrashRig(t *testing.T) *crashRig {
	r := &crashRig{client: connect(t, testserver.NewRedis(t).Addr()), clock: clock.NewMock()}
	r.clock.Set(sampleTime)
	replica := func(table spendcap.Store) spendcap.Store {
		store := open(t, redisstore.Config{Client: r.client, Table: table})
		store.SetClock(r.clock)
		return store.Stores().Budgets
	}
	table := spendcap.NewMemoryStore(r.clock)
	r.doomed, r.survivor = replica(crashingTable{table}), replica(table)
	return r
}

// charge counts in a tenant's days, a shared budget's and a lifetime.
func charge(id string, dollars spendcap.Money) spendcap.Entry {
	e := sampleEntry(id, dollars)
	e.Limits, e.Record.Lifetimes = nil, []spendcap.LifetimeAccount{{Name: "credit"}}
	return e
}

// requireSpent waits until Redis is due to be compared with the table, and then reads it.
func (r *crashRig) requireSpent(t *testing.T, dollars spendcap.Money) {
	t.Helper()
	r.clock.Add(2 * time.Minute)
	from, to := sampleDay.From, sampleDay.From+1
	standings, err := r.survivor.Standings(t.Context(), spendcap.StandingQuery{
		Tenant: "acme", Spans: []spendcap.Span{{From: from, To: to}, {Shared: "org", From: from, To: to}, {Shared: "credit", Lifetime: true}},
	})
	require.NoError(t, err)
	want := spendcap.Standing{Spent: dollars * spendcap.Dollar}
	require.Equal(t, []spendcap.Standing{want, want, want}, standings)
}

func TestCrashBetweenRedisAndTheTableLosesNoRefund(t *testing.T) {
	refund, payment := charge("other", -3), charge("other", 3)
	refund.Once, payment.Once = true, true
	for name, c := range map[string]struct {
		entry       spendcap.Entry
		provisional bool // $4 has been charged provisionally
		cancel      bool
		daysLater   spendcap.Date // of the repeat
		want        spendcap.Money
	}{
		"a refund":                        {entry: refund, want: 7},
		"a refund that is repeated later": {entry: refund, daysLater: 1, want: 7},
		"a charge that is repeated later": {entry: payment, daysLater: 1, want: 13},
		"a cost below its estimate":       {entry: charge("other", 1), provisional: true, want: 11},
		"a cancellation":                  {entry: charge("other", 4), provisional: true, cancel: true, want: 10},
	} {
		t.Run(name, func(t *testing.T) {
			r, end := newCrashRig(t), spendcap.Store.Settle
			_, err := r.survivor.Settle(t.Context(), charge("first", 10))
			require.NoError(t, err)
			if c.provisional {
				e := charge("other", 4)
				e.Record.Provisional = true
				_, err = r.survivor.Settle(t.Context(), e)
				require.NoError(t, err)
			}
			if c.cancel {
				end = spendcap.Store.Cancel
			}
			_, err = end(r.doomed, t.Context(), c.entry)
			require.ErrorIs(t, err, errCrashed)
			r.requireSpent(t, c.want)

			c.entry.Record.Date += c.daysLater
			_, err = end(r.survivor, t.Context(), c.entry)
			require.NoError(t, err)
			r.requireSpent(t, c.want)
			require.Empty(t, r.client.Keys(t.Context(), "*:refunds:*").Val())
			require.NoError(t, r.client.FlushAll(t.Context()).Err())
			r.requireSpent(t, c.want)
		})
	}
}

// failingTable is a usage table that can be down.
type failingTable struct {
	spendcap.Store
	down bool
}

func (f *failingTable) Settle(ctx context.Context, e spendcap.Entry) (spendcap.Reply, error) {
	if f.down {
		return spendcap.Reply{}, errors.New("down")
	}
	return f.Store.Settle(ctx, e)
}

func TestCapHoldsWhileTheTableIsDownAndTheRecordFollows(t *testing.T) {
	table := &failingTable{Store: spendcap.NewMemoryStore(nil), down: true}
	ledger := newLedger(t, open(t, redisstore.Config{Client: connect(t, testserver.NewRedis(t).Addr()), Table: table}))
	_, err := hold(t, ledger, 29).Settle(t.Context(), spendcap.Result{Estimated: true})
	require.ErrorIs(t, err, spendcap.ErrStore)
	_, err = ledger.Admit(t.Context(), callCosting(2))
	require.ErrorIs(t, err, spendcap.ErrBudgetExceeded)

	table.down = false
	require.NoError(t, ledger.Flush(t.Context()))
	requireSpent(t, ledger, 29*spendcap.Dollar)
	totals, err := ledger.Totals(t.Context(), spendcap.Query{Tenant: "acme"})
	require.NoError(t, err)
	require.Equal(t, 29*spendcap.Dollar, totals[0].Cost)
}

func TestManyHoldsOfADeadReplicaReachTheTable(t *testing.T) {
	const calls = 450
	cfg := redisstore.Config{
		Client: connect(t, testserver.NewRedis(t).Addr()), Table: spendcap.NewMemoryStore(nil),
		BudgetGroup: func(string) string { return "org" },
	}
	dead := newLedger(t, open(t, cfg))
	for range calls {
		_, err := dead.Admit(t.Context(), spendcap.Call{Tenant: "acme", Model: "model", Estimate: dimeUsage, Lease: time.Minute})
		require.NoError(t, err)
	}
	survivor, later := open(t, cfg), new(skippingClock)
	later.skip(time.Minute)
	survivor.SetClock(later)
	totals, err := newLedger(t, survivor).Totals(t.Context(), spendcap.Query{AllTenants: true})
	require.NoError(t, err)
	require.Equal(t, []spendcap.Total{{Calls: calls, Estimated: calls, Usage: spendcap.Usage{Input: calls * 1000}, Cost: calls * dime}}, totals)
}
