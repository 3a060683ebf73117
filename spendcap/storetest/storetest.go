package storetest

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/spendcap"
)

// Subject is an empty store and what the suite needs to know about it.
type Subject struct {
	Store spendcap.Store
	// Advance moves the clock that leases run on. If it is nil, as for a store on
	// its server's clock, the suite takes short leases and waits for them.
	Advance func(time.Duration)
	// Reopen, if set, returns a second handle on the same data, as another process
	// would have. Store stays in use beside it.
	Reopen func() spendcap.Store
	// NoRecords says that the store keeps budgets and no usage table.
	NoRecords bool
}

type testCase struct {
	name string
	run  func(*fixture)
}

// Run runs every case as a subtest, each on a new Subject. Dates lie within a
// month before the real today, so a store may expire data by its own clock.
func Run(t *testing.T, newSubject func(*testing.T) Subject) {
	t.Helper()
	for _, c := range slices.Concat(budgetCases, stepCases, alertCases, tableCases, fleetCases, featureCases) {
		t.Run(c.name, func(t *testing.T) {
			now := time.Now().UTC().Truncate(time.Microsecond)
			c.run(&fixture{Assertions: require.New(t), Subject: newSubject(t), t: t, now: now, today: spendcap.DateOf(now)})
		})
	}
}

const (
	dollar     = spendcap.Dollar
	cent       = spendcap.Cent
	longLease  = time.Hour
	shortLease = 200 * time.Millisecond
	patience   = 20 * time.Second
)

type fixture struct {
	*require.Assertions
	Subject

	t      *testing.T
	now    time.Time
	today  spendcap.Date
	serial int
}

// other returns a second handle if the store has one.
func (f *fixture) other() spendcap.Store {
	if f.Reopen == nil {
		return f.Store
	}
	return f.Reopen()
}

func (f *fixture) daily(shared string, limit spendcap.Money, alerts ...spendcap.Money) spendcap.Limit {
	return spendcap.Limit{Span: spendcap.Span{Shared: shared, From: f.today, To: f.today}, Cap: limit, Enforced: true, AlertAbove: alerts}
}

// call returns a new call's entry, as a Ledger gives it to Reserve.
func (f *fixture) call(tenant string, cost spendcap.Money, limits ...spendcap.Limit) spendcap.Entry {
	f.serial++
	r := spendcap.Record{
		ID: fmt.Sprintf("call-%06d", f.serial), Time: f.now, Date: f.today, Tenant: tenant, Model: "model",
		Usage: spendcap.Usage{Input: 100, Output: 50}, Cost: cost,
		Estimated: true, Provisional: true, Outcome: spendcap.TimedOut,
	}
	for _, l := range limits {
		if l.Shared != "" && !slices.Contains(r.Shared, l.Shared) {
			r.Shared = append(r.Shared, l.Shared)
		}
	}
	return spendcap.Entry{Record: r, Limits: limits, Lease: longLease, Claimant: r.ID}
}

func daysAgo(days spendcap.Date, e spendcap.Entry) spendcap.Entry {
	e.Record.Date -= days
	e.Record.Time = e.Record.Time.AddDate(0, 0, -int(days))
	return e
}

// final returns the entry that settles e at cost.
func final(e spendcap.Entry, cost spendcap.Money) spendcap.Entry {
	r := &e.Record
	r.Cost, r.Usage = cost, spendcap.Usage{Input: 70, CacheRead: 5, CacheWrite: 3, Output: 20}
	r.Estimated, r.Provisional, r.Outcome = false, false, spendcap.Succeeded
	e.Lease = 0
	return e
}

func (f *fixture) reserve(e spendcap.Entry) spendcap.Reply {
	f.t.Helper()
	reply, err := f.Store.Reserve(f.t.Context(), e)
	f.NoError(err)
	f.Len(reply.Standings, len(e.Limits))
	return reply
}

func (f *fixture) admit(e spendcap.Entry) spendcap.Entry {
	f.t.Helper()
	f.False(f.reserve(e).Refused, "%s was refused", e.Record.ID)
	return e
}

func (f *fixture) refuse(e spendcap.Entry) spendcap.Reply {
	f.t.Helper()
	reply := f.reserve(e)
	f.True(reply.Refused, "%s was admitted", e.Record.ID)
	return reply
}

func (f *fixture) settle(e spendcap.Entry) spendcap.Reply { return f.end(f.Store.Settle, e) }

func (f *fixture) cancel(e spendcap.Entry) spendcap.Reply { return f.end(f.Store.Cancel, e) }

func (f *fixture) end(step func(context.Context, spendcap.Entry) (spendcap.Reply, error), e spendcap.Entry) spendcap.Reply {
	e.Lease = 0
	reply, err := step(f.t.Context(), e)
	f.NoError(err)
	f.False(reply.Refused)
	f.Len(reply.Standings, len(e.Limits))
	return reply
}

// spend runs a whole call at its estimate.
func (f *fixture) spend(e spendcap.Entry) spendcap.Reply {
	f.t.Helper()
	return f.settle(final(f.admit(e), e.Record.Cost))
}

func (f *fixture) standing(tenant string, span spendcap.Span) spendcap.Standing {
	f.t.Helper()
	standings, err := f.Store.Standings(f.t.Context(), spendcap.StandingQuery{Tenant: tenant, Spans: []spendcap.Span{span}})
	f.NoError(err)
	f.Len(standings, 1)
	return standings[0]
}

// stands checks today's amounts of a tenant's own account, or of a shared one.
func (f *fixture) stands(tenant, shared string, spent, held spendcap.Money) {
	f.t.Helper()
	f.Equal(spendcap.Standing{Spent: spent, Held: held}, f.standing(tenant, f.daily(shared, 0).Span), "tenant %q, shared %q", tenant, shared)
}

// outlast lets short leases end, which done must then show.
func (f *fixture) outlast(done func() bool) {
	f.t.Helper()
	if f.Advance != nil {
		f.Advance(shortLease)
		f.True(done(), "the lease did not end")
		return
	}
	poll := time.NewTicker(shortLease / 10)
	defer poll.Stop()
	for deadline := time.Now().Add(patience); !done(); <-poll.C {
		f.True(time.Now().Before(deadline), "the lease did not end")
	}
}

// abandon reserves e and lets its lease end.
func (f *fixture) abandon(e spendcap.Entry) spendcap.Entry {
	f.t.Helper()
	span := spendcap.Span{From: e.Record.Date, To: e.Record.Date}
	before := f.standing(e.Record.Tenant, span)
	e.Lease = shortLease
	f.admit(e)
	f.outlast(func() bool { return f.standing(e.Record.Tenant, span).Spent == before.Spent+e.Record.Cost })
	return e
}

func (f *fixture) needTable() {
	if f.NoRecords {
		f.t.Skip("the store keeps no usage table")
	}
}

func (f *fixture) records(q spendcap.Query) []spendcap.Record {
	f.t.Helper()
	var records []spendcap.Record
	for r, err := range f.Store.Records(f.t.Context(), q) {
		f.NoError(err)
		r.Time = r.Time.UTC()
		if len(r.Shared) == 0 {
			r.Shared = nil
		}
		if len(r.Tags) == 0 {
			r.Tags = nil
		}
		records = append(records, r)
	}
	return records
}

// shows checks a tenant's records, and that its totals are their sum.
func (f *fixture) shows(tenant string, entries ...spendcap.Entry) {
	f.t.Helper()
	if f.NoRecords {
		return
	}
	var want []spendcap.Record
	for _, e := range entries {
		want = append(want, e.Record)
	}
	q := spendcap.Query{Tenant: tenant}
	f.Equal(want, f.records(q))
	f.ElementsMatch(sum(want, q), f.totals(q))
}

func (f *fixture) totals(q spendcap.Query) []spendcap.Total {
	f.t.Helper()
	totals, err := f.Store.Totals(f.t.Context(), q)
	f.NoError(err)
	return totals
}
