package spendcap

import (
	"cmp"
	"context"
	"fmt"
	"iter"
)

// Today returns the current date in the Ledger's time zone.
func (l *Ledger) Today() Date {
	l.turnDate()
	return l.calendar.Load().today
}

// Spent returns what the tenant has been charged today, without open holds.
func (l *Ledger) Spent(ctx context.Context, tenant string) (Money, error) {
	balances, err := l.Balances(ctx, tenant, []Budget{{Period: Day}})
	if err != nil {
		return 0, err
	}
	return balances[0].Spent, nil
}

// Balances returns how each of the budgets stands for the tenant.
func (l *Ledger) Balances(ctx context.Context, tenant string, budgets []Budget) ([]Balance, error) {
	if err := l.validate(&Call{Tenant: tenant, Budgets: budgets}); err != nil {
		return nil, fmt.Errorf("spendcap: %w", err)
	}
	if len(budgets) == 0 {
		return nil, nil
	}
	if err := l.remote.checkBudgets(budgets); err != nil {
		return nil, fmt.Errorf("spendcap: %w", err)
	}
	cal := l.catchUp(ctx)
	standings, err := l.standings(ctx, cal.standingQuery(tenant, budgets))
	if err != nil {
		return nil, fmt.Errorf("spendcap: %w", err)
	}
	balances := make([]Balance, len(budgets))
	for i, b := range budgets {
		balances[i] = Balance{b, standings[i].Spent, standings[i].Held, cal.period(&b).resets}
	}
	return balances, nil
}

func (c *calendar) standingQuery(tenant string, budgets []Budget) StandingQuery {
	q := StandingQuery{Tenant: tenant, Spans: make([]Span, len(budgets))}
	for i := range budgets {
		q.Spans[i] = c.span(budgets[i].account(tenant), &budgets[i])
	}
	return q
}

func (c *call) standingQuery() StandingQuery { return c.calendar.standingQuery(c.tenant, c.budgets) }

func (l *Ledger) standings(ctx context.Context, q StandingQuery) ([]Standing, error) {
	if l.remote != nil {
		return l.remote.standings(ctx, q)
	}
	s := l.shardOf(q.Tenant)
	l.lock(s)
	defer s.mu.Unlock()
	l.sharedMu.Lock()
	defer l.sharedMu.Unlock()
	return s.book.standings(q), nil
}

func (l *Ledger) validateQuery(q *Query) error {
	if err := q.validate(); err != nil || l.remote == nil {
		return err
	}
	err := cmp.Or(storable("Tenant", q.Tenant), storable("Model", q.Model),
		storable("TagKey", q.TagKey), storable("TagValue", q.TagValue),
		storable("User", q.User), storable("Shared", q.Shared), storable("ID", q.ID))
	if err != nil {
		return fmt.Errorf("spendcap: Query.%w", err)
	}
	if q.usesFilters() {
		if err := l.remote.require(FeatureFilters); err != nil {
			return fmt.Errorf("spendcap: %w", err)
		}
	}
	return nil
}

// Totals sums the usage table, sorted by tenant, date, model and tag value. A
// report can take long, so a Store gets until ctx's deadline, or else a minute.
func (l *Ledger) Totals(ctx context.Context, q Query) (totals []Total, err error) {
	if err = l.validateQuery(&q); err != nil {
		return nil, err
	}
	if l.remote != nil {
		totals, err = l.remote.totals(ctx, q)
	} else {
		totals, err = l.totalsInMemory(ctx, q)
	}
	sortTotals(totals)
	return totals, err
}

func (l *Ledger) totalsInMemory(ctx context.Context, q Query) ([]Total, error) {
	if q.needsRecords() {
		return nil, fmt.Errorf("spendcap: totals by ID, or by two of User, Shared and TagKey: %w", errNeedsStore)
	}
	oldest := l.oldestKept(l.catchUp(ctx))
	sum := newSummary(q.By)
	if q.Shared != "" {
		l.sharedMu.Lock()
		defer l.sharedMu.Unlock()
		(&book{shared: &l.shared, oldest: oldest}).summarizeShared(q, sum)
		return sum.totals()
	}
	for i := range l.shards {
		if s := &l.shards[i]; q.AllTenants || s == l.shardOf(q.Tenant) {
			l.lock(s)
			s.book.summarize(q, sum, &s.mu)
			s.mu.Unlock()
		}
	}
	return sum.totals()
}

// Records yields the Store's matching records by time, and stops at the first
// error. Without a Store that error matches ErrNoRecords. It fails if the Store
// takes more than a minute over any one record.
func (l *Ledger) Records(ctx context.Context, q Query) iter.Seq2[Record, error] {
	err := l.validateQuery(&q)
	if err == nil && l.remote == nil {
		err = fmt.Errorf("spendcap: %w: set Config.Store, or collect them with Config.OnRecord", ErrNoRecords)
	}
	if err != nil {
		return func(yield func(Record, error) bool) { yield(Record{}, err) }
	}
	return l.remote.records(ctx, q)
}

// CountRefusal adds one to today's Total.Refused for the tenant. Admit and Check do not
// count their own refusals, so that the caller can count refusals of every kind in one
// place. It never waits for a Store: Flush writes the counts. An invalid tenant name
// counts as [Other].
func (l *Ledger) CountRefusal(tenant string) {
	if l.validate(&Call{Tenant: tenant}) != nil {
		tenant = Other
	}
	today := l.Today()
	if l.remote != nil {
		l.remote.backlog.countRefusal(tenant, today)
		return
	}
	s := l.shardOf(tenant)
	l.lock(s)
	defer s.mu.Unlock()
	s.book.countRefusals(RefusalCount{Tenant: tenant, Date: today, Count: 1})
}
