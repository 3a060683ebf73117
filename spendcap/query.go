package spendcap

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// Query selects part of the usage table.
type Query struct {
	// Tenant is required unless AllTenants is set, so that a name that is missing
	// by mistake never shows everybody's spend.
	Tenant     string
	AllTenants bool
	// From and To are the first and last date. Zero leaves that end open.
	From, To Date
	// Model, if set, keeps only that model.
	Model string
	// TagKey, if set, keeps only records with that tag; TagValue, if set, only
	// those in which it has that value.
	TagKey, TagValue string
	// By says how Totals groups. Records ignores it.
	By Grouping

	// User, if set, keeps only that user's records, and ID only the record with that ID.
	User, ID string
	// Shared, if set, keeps only the records that count in the budget of that name,
	// whether it is shared or private to Tenant.
	Shared string
}

// SharedNames is for implementations of [Store]. A record passes the Shared filter if
// one of the returned names is in its Shared or its Lifetimes. It returns nil if Shared
// is empty.
func (q Query) SharedNames() []string {
	switch {
	case q.Shared == "":
		return nil
	case q.AllTenants:
		return []string{q.Shared}
	}
	return []string{q.Shared, privateName(q.Tenant, q.Shared)}
}

func (q *Query) usesFilters() bool { return q.User != "" || q.Shared != "" || q.ID != "" }

// Grouping lists the fields that [Ledger.Totals] groups by. The zero value gives a
// single sum.
type Grouping struct {
	Tenant, Date, Model bool
	// Tag groups by the value of Query.TagKey.
	Tag bool
}

// Total is the sum of a group of records. Tenant, Date, Model and TagValue are
// set only when grouped by. A group with nothing in it has no Total. A sum of
// tokens stops at the largest int64; a Cost beyond that gives ErrOverflow.
type Total struct {
	Tenant   string `json:"tenant,omitempty"`
	Date     Date   `json:"date,omitempty"`
	Model    string `json:"model,omitempty"`
	TagValue string `json:"tag_value,omitempty"`
	// Calls counts records other than adjustments. Estimated and Unpriced count
	// the records so marked.
	Calls     int64 `json:"calls"`
	Estimated int64 `json:"estimated"`
	Unpriced  int64 `json:"unpriced"`
	// Refused counts refusals. They have an empty model, and no tags, user or budgets.
	Refused int64 `json:"refused"`
	Usage   Usage `json:"usage"`
	Cost    Money `json:"cost"`
}

func (q *Query) validate() error {
	switch {
	case (q.Tenant == "") != q.AllTenants:
		return errors.New("spendcap: Query needs either Tenant or AllTenants")
	case q.To != 0 && q.To < q.From:
		return fmt.Errorf("spendcap: Query.To %v is before From %v", q.To, q.From)
	case q.TagKey == "" && (q.TagValue != "" || q.By.Tag):
		return errors.New("spendcap: Query.TagValue and By.Tag need a TagKey")
	}
	return nil
}

func (q *Query) covers(d Date) bool { return d >= q.From && (q.To == 0 || d <= q.To) }

func (q *Query) selectsRow(k rowKey) bool {
	return (q.Model == "" || q.Model == k.model) && q.TagKey == k.tag.key &&
		(q.TagValue == "" || q.TagValue == k.tag.value)
}

func (q *Query) selectsRecord(r *Record) bool {
	countsIn := func(name string) bool {
		return slices.Contains(r.Shared, name) || slices.ContainsFunc(r.Lifetimes, func(a LifetimeAccount) bool { return a.Name == name })
	}
	if cmp.Or(q.User, r.User) != r.User || cmp.Or(q.ID, r.ID) != r.ID || q.Shared != "" && !slices.ContainsFunc(q.SharedNames(), countsIn) {
		return false
	}
	value, tagged := r.Tags[q.TagKey]
	return (q.AllTenants || q.Tenant == r.Tenant) && q.covers(r.Date) && (tagged || q.TagKey == "") &&
		q.selectsRow(rowKey{r.Model, tag{q.TagKey, value}})
}

type group struct {
	tenant, model, tagValue string
	date                    Date
}

// summary adds rows up into the groups of a query.
type summary struct {
	by     Grouping
	groups map[group]*tally
	err    error
}

func newSummary(by Grouping) *summary { return &summary{by: by, groups: make(map[group]*tally)} }

func (s *summary) add(tenant string, date Date, k rowKey, t *tally) {
	if *t == (tally{}) {
		return
	}
	var g group
	if s.by.Tenant {
		g.tenant = tenant
	}
	if s.by.Date {
		g.date = date
	}
	if s.by.Model {
		g.model = k.model
	}
	if s.by.Tag {
		g.tagValue = k.tag.value
	}
	if s.groups[g] == nil {
		s.groups[g] = new(tally)
	}
	if !s.groups[g].add(t) {
		s.err = ErrOverflow
	}
}

func (s *summary) totals() ([]Total, error) {
	if s.err != nil {
		return nil, fmt.Errorf("spendcap: totals: %w", s.err)
	}
	totals := make([]Total, 0, len(s.groups))
	for g, t := range s.groups {
		totals = append(totals, Total{
			Tenant: g.tenant, Date: g.date, Model: g.model, TagValue: g.tagValue,
			Calls: t.calls, Estimated: t.estimated, Unpriced: t.unpriced, Refused: t.refused,
			Usage: t.usage, Cost: t.cost,
		})
	}
	return totals, nil
}

func sortTotals(totals []Total) {
	slices.SortFunc(totals, func(a, b Total) int {
		return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Date, b.Date),
			cmp.Compare(a.Model, b.Model), cmp.Compare(a.TagValue, b.TagValue))
	})
}
