package storetest

import (
	"fmt"
	"slices"
	"time"

	"github.com/llmsched/llmsched/spendcap"
)

var tableCases = []testCase{
	{"SettledModelCounts", settledModelCounts},
	{"RecordKeepsEveryField", func(f *fixture) {
		f.needTable()
		e := final(f.call("a", 0, f.daily("team", dollar), f.daily("org", dollar)), 1<<53+1)
		r := &e.Record
		r.Route, r.Batch, r.Estimated, r.Unpriced, r.Outcome, r.Note = "pool", true, true, true, spendcap.Failed, "why"
		r.Usage = spendcap.Usage{Input: 1<<53 + 1, CacheRead: 2, CacheWrite: 3, Output: 4}
		r.Rates = spendcap.Rates{Input: 5, CacheRead: 6, CacheWrite: 7, Output: 1<<53 + 3}
		r.Wait, r.Duration = time.Hour+1, time.Second+2
		r.Tags = map[string]string{"job": `"x",{y}`, "empty": "", "a.b": "=1+1"}
		f.settle(e)
		f.shows("a", e)
	}},
	{"QueriesSelectAndGroup", func(f *fixture) {
		f.needTable()
		all := f.fill()
		for _, q := range []spendcap.Query{
			{AllTenants: true},
			{Tenant: "t1"},
			{Tenant: "t"},
			{Tenant: "t0", From: f.today - 1},
			{AllTenants: true, To: f.today - 1},
			{AllTenants: true, From: f.today - 1, To: f.today - 1, Model: "m2"},
			{AllTenants: true, TagKey: `a."b"`},
			{Tenant: "t1", TagKey: "job", TagValue: "j1"},
			{AllTenants: true, TagKey: "job"},
			{AllTenants: true, TagKey: "absent"},
		} {
			want := slices.DeleteFunc(slices.Clone(all), func(r spendcap.Record) bool { return !selects(q, r) })
			f.Equal(append([]spendcap.Record(nil), want...), f.records(q), "%+v", q)
			for by := range 16 {
				q.By = spendcap.Grouping{Tenant: by&1 != 0, Date: by&2 != 0, Model: by&4 != 0, Tag: by&8 != 0 && q.TagKey != ""}
				f.ElementsMatch(sum(want, q), f.totals(q), "%+v", q)
			}
		}
	}},
	{"ReaderOfRecordsMayCallTheStoreAndStop", func(f *fixture) {
		f.needTable()
		f.spend(f.call("a", dollar))
		f.spend(f.call("a", dollar))
		for _, err := range f.Store.Records(f.t.Context(), spendcap.Query{Tenant: "a"}) {
			f.NoError(err)
			f.spend(f.call("b", cent))
			break
		}
		f.stands("b", "", cent, 0)
	}},
	{"RefusalsAreCountedOnceABatch", func(f *fixture) {
		counts := []spendcap.RefusalCount{
			{Tenant: "a", Date: f.today, Count: 5}, {Tenant: "a", Date: f.today - 1, Count: 1}, {Tenant: "b", Date: f.today, Count: 7},
		}
		for _, id := range []string{"first", "first", "second"} {
			f.NoError(f.Store.CountRefusals(f.t.Context(), spendcap.RefusalBatch{ID: id, Counts: counts}))
		}
		f.stands("a", "", 0, 0)
		f.needTable()
		f.Empty(f.records(spendcap.Query{AllTenants: true}))
		f.spend(f.call("a", dollar))
		used := final(f.call("a", 0), 0).Record.Usage
		f.Equal([]spendcap.Total{{Calls: 1, Refused: 12, Usage: used, Cost: dollar}}, f.totals(spendcap.Query{Tenant: "a"}))
		f.ElementsMatch([]spendcap.Total{{Refused: 24}, {Model: "model", Calls: 1, Usage: used, Cost: dollar}},
			f.totals(spendcap.Query{AllTenants: true, From: f.today, By: spendcap.Grouping{Model: true}}))
		f.Empty(f.totals(spendcap.Query{Tenant: "b", Model: "model"}))
		f.Empty(f.totals(spendcap.Query{Tenant: "b", TagKey: "job"}))
	}},
	{"StoreWithoutATableSaysSo", func(f *fixture) {
		var want, got error
		if f.NoRecords {
			want = spendcap.ErrNoRecords
		}
		_, err := f.Store.Totals(f.t.Context(), spendcap.Query{AllTenants: true})
		f.ErrorIs(err, want)
		for _, got = range f.Store.Records(f.t.Context(), spendcap.Query{AllTenants: true}) {
			f.Error(got, "a record in an empty store")
		}
		f.ErrorIs(got, want)
	}},
}

// fill settles varied calls, last first, and returns their records in order.
func (f *fixture) fill() []spendcap.Record {
	var entries []spendcap.Entry
	for i := range 60 {
		e := daysAgo(2-spendcap.Date(i/20), final(f.call(fmt.Sprint("t", i%2), 0), spendcap.Money(i*i)))
		r := &e.Record
		r.Time = r.Time.Add(time.Duration(i/2) * time.Microsecond)
		r.Model, r.Estimated, r.Unpriced = fmt.Sprint("m", i%3), i%5 == 0, i == 0
		if i%7 != 0 {
			r.Tags = map[string]string{"job": []string{"", "j1", "j2", "j1", "j3"}[i%5], `a."b"`: "x"}
		}
		entries = append(entries, e)
	}
	records := make([]spendcap.Record, len(entries))
	for i, e := range slices.Backward(entries) {
		f.settle(e)
		records[i] = e.Record
	}
	return records
}

func selects(q spendcap.Query, r spendcap.Record) bool {
	value, tagged := r.Tags[q.TagKey]
	return (q.AllTenants || r.Tenant == q.Tenant) && r.Date >= q.From && (q.To == 0 || r.Date <= q.To) &&
		(q.Model == "" || r.Model == q.Model) && (q.TagKey == "" || tagged) && (q.TagValue == "" || value == q.TagValue)
}

// sum is the plain definition of Totals over records already selected.
func sum(records []spendcap.Record, q spendcap.Query) []spendcap.Total {
	var groups, totals []spendcap.Total
	for _, r := range records {
		group := spendcap.Total{
			Tenant: when(q.By.Tenant, r.Tenant), Date: when(q.By.Date, r.Date),
			Model: when(q.By.Model, r.Model), TagValue: when(q.By.Tag, r.Tags[q.TagKey]),
		}
		if !slices.Contains(groups, group) {
			groups, totals = append(groups, group), append(totals, group)
		}
		t := &totals[slices.Index(groups, group)]
		t.Calls += when(r.Outcome != spendcap.Adjusted, int64(1))
		t.Estimated += when(r.Estimated, int64(1))
		t.Unpriced += when(r.Unpriced, int64(1))
		t.Usage.Input += r.Usage.Input
		t.Usage.CacheRead += r.Usage.CacheRead
		t.Usage.CacheWrite += r.Usage.CacheWrite
		t.Usage.Output += r.Usage.Output
		t.Cost += r.Cost
	}
	return totals
}

func when[T any](condition bool, value T) (result T) {
	if condition {
		return value
	}
	return result
}

// settledModelCounts covers a call to a pool, which is held at one member and may run on another.
func settledModelCounts(f *fixture) {
	f.needTable()
	e := f.call("a", dollar, f.daily("", 2*dollar))
	f.reserve(e)
	e.Record.Model, e.Record.Route = "cheaper", "member"
	f.settle(final(e, cent))
	f.Empty(f.totals(spendcap.Query{Tenant: "a", Model: "model"}))
	f.Len(f.totals(spendcap.Query{Tenant: "a", Model: "cheaper"}), 1)
}
