package spendcap

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// This file keeps totals by user and by named budget, for a Ledger with no Store.

// maxUserRows bounds the users that are totalled for one tenant and date.
const maxUserRows = 10_000

var errNeedsStore = fmt.Errorf("%w: set Config.Store", errors.ErrUnsupported)

// breakdown is the totals of one user or one named budget. Most have a single row.
type breakdown struct {
	key   cell // of first; it is taken once it has a date
	first tally
	more  map[cell]*tally
}

type cell struct {
	date          Date
	tenant, model string
}

func (b *breakdown) add(key cell, t *tally, oldest Date) {
	if key == b.key {
		b.first.add(t)
		return
	}
	if row := b.more[key]; row != nil {
		row.add(t)
		return
	}
	key.tenant, key.model = strings.Clone(key.tenant), strings.Clone(key.model)
	if key.date <= b.key.date {
		b.put(key, *t)
		return
	}
	// The latest date is first, so old rows are looked for once a day.
	if b.key.date != 0 {
		b.put(b.key, b.first)
		maps.DeleteFunc(b.more, func(k cell, _ *tally) bool { return k.date < oldest })
	}
	b.key, b.first = key, *t
}

func (b *breakdown) put(key cell, t tally) {
	if b.more == nil {
		b.more = make(map[cell]*tally)
	}
	b.more[key] = &t
}

func (b *breakdown) summarize(q *Query, s *summary) {
	add := func(key cell, t *tally) {
		if k := (rowKey{model: key.model}); q.covers(key.date) && q.selectsRow(k) && (q.AllTenants || key.tenant == q.Tenant) {
			s.add(key.tenant, key.date, k, t)
		}
	}
	add(b.key, &b.first)
	for key, t := range b.more {
		add(key, t)
	}
}

// cellOf returns p's row. Its model is Other if the tenant's own totals have it so.
func (b *book) cellOf(p *posting) cell {
	key := cell{p.date, p.tenant, p.model}
	if d := b.day(p, 0); d.model != p.model && d.more != nil && d.more.tallies[rowKey{model: p.model}] == nil {
		key.model = Other
	}
	return key
}

// breakDown adds a charge to the totals of its user and of its named budgets.
func (b *book) breakDown(p *posting, t *tally) {
	key := b.cellOf(p)
	if p.user != "" {
		if rows := b.day(p, 0).user(p.user); rows != nil {
			rows.add(key, t, b.oldest)
		}
	}
	for i, a := range p.accounts[1:] {
		// A name that is both a period's and a lifetime's is totalled once.
		if i < len(p.sharedNames) && p.lifetimeIndex(p.sharedNames[i]) >= 0 {
			continue
		}
		a.sharedPart().rows.add(key, t, b.oldest)
	}
}

// user returns a user's totals for the day, or nil if there are too many users.
func (d *day) user(name string) *breakdown {
	r := d.rows()
	if r.users == nil {
		r.users = make(map[string]*breakdown)
	}
	if r.users[name] == nil && len(r.users) < maxUserRows {
		r.users[strings.Clone(name)] = new(breakdown)
	}
	r.usersLeftOut = r.usersLeftOut || r.users[name] == nil
	return r.users[name]
}

func (d *day) summarizeUser(q *Query, s *summary) {
	switch r := d.more; {
	case r == nil:
	case r.users[q.User] != nil:
		r.users[q.User].summarize(q, s)
	case r.usersLeftOut:
		s.err = fmt.Errorf("a tenant had more than %d users on %v: %w", maxUserRows, d.date, errNeedsStore)
	}
}

func (b *book) summarizeShared(q Query, s *summary) {
	q.From = max(q.From, b.oldest)
	for _, name := range q.SharedNames() {
		for _, a := range []*account{b.shared.periodic.Get(name), b.shared.lifetimes.Get(name)} {
			if a != nil && a.shared != nil {
				a.shared.rows.summarize(&q, s)
			}
		}
	}
}

// needsRecords reports whether no totals in memory can answer the query.
func (q *Query) needsRecords() bool {
	filters := slices.DeleteFunc([]string{q.User, q.Shared, q.TagKey}, func(s string) bool { return s == "" })
	return q.ID != "" || len(filters) > 1
}
