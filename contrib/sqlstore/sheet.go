package sqlstore

import "github.com/llmsched/llmsched/spendcap"

// sheet is one transaction's copy of the rows that it works on. This file moves
// them to and from the database, and steps.go changes them.
type sheet struct {
	now      int64 // Unix microseconds
	accounts map[accountID]*account
	leases   map[string]*lease
	charges  map[string]*charge
}

// accountID is a tenant, a shared budget or a lifetime.
type accountID struct{ kind, name string }

func accountOf(tenant, shared string) accountID {
	if shared == "" {
		return accountID{"tenant", tenant}
	}
	return accountID{"shared", shared}
}

// lifetimeOf returns a lifetime account. It has one row, on lastDate, which no pruning
// of old days reaches.
func lifetimeOf(name string) accountID { return accountID{"lifetime", name} }

// locate returns the account of a span, and the span with its days there.
func locate(tenant string, span spendcap.Span) (accountID, spendcap.Span) {
	if span.Lifetime {
		return lifetimeOf(span.Shared), spendcap.Span{From: lastDate, To: lastDate}
	}
	return accountOf(tenant, span.Shared), span
}

// account holds every day from from to to that has a row.
type account struct {
	from, to spendcap.Date
	days     []*day
}

// day is a row of llmsched_days.
type day struct {
	spendcap.Standing

	date    spendcap.Date
	refused int64
	alerts  string // the claims of the spans that start on this day, as JSON
	forget  int64  // when a lifetime's row may be deleted; 0 for any other
	changed bool
}

// lease is a row of llmsched_leases: a hold or, with no record, a marker that
// makes a repeat of a cancellation or of a batch of refusals do nothing.
type lease struct {
	exists, isHold bool
	held           spendcap.Money

	changed bool
	ends    int64  // set only when changed
	record  string // likewise
}

// charge is a row of llmsched_usage.
type charge struct {
	exists, provisional bool
	cost                spendcap.Money

	changed bool
	record  *spendcap.Record // set only when changed
}

// Calls and batches of refusals have IDs of their own, and share a table.
func callLease(id string) string    { return "call " + id }
func refusalLease(id string) string { return "refusals " + id }

func newSheet(size int) *sheet {
	return &sheet{
		accounts: make(map[accountID]*account, size),
		leases:   make(map[string]*lease, size),
		charges:  make(map[string]*charge, size),
	}
}

func (s *sheet) needDays(id accountID, from, to spendcap.Date) {
	if a := s.accounts[id]; a != nil {
		a.from, a.to = min(a.from, from), max(a.to, to)
		return
	}
	s.accounts[id] = &account{from: from, to: to}
}

func (s *sheet) needRecord(r *spendcap.Record) {
	s.leases[callLease(r.ID)] = new(lease)
	s.charges[r.ID] = new(charge)
	s.needDays(accountOf(r.Tenant, ""), r.Date, r.Date)
	for _, shared := range r.Shared {
		s.needDays(accountOf(r.Tenant, shared), r.Date, r.Date)
	}
	for _, lifetime := range r.Lifetimes {
		s.needDays(lifetimeOf(lifetime.Name), lastDate, lastDate)
	}
}

func (s *sheet) needSpan(tenant string, span spendcap.Span) {
	id, span := locate(tenant, span)
	s.needDays(id, span.From, span.To)
}

func (s *sheet) needEntry(e *spendcap.Entry) {
	s.needRecord(&e.Record)
	for _, limit := range e.Limits {
		s.needSpan(e.Record.Tenant, limit.Span)
	}
}

func (s *sheet) needRefusals(batch spendcap.RefusalBatch) {
	s.leases[refusalLease(batch.ID)] = new(lease)
	for _, count := range batch.Counts {
		s.needDays(accountOf(count.Tenant, ""), count.Date, count.Date)
	}
}

// day finds or adds a day of the account.
func (a *account) day(date spendcap.Date) *day {
	for _, d := range a.days {
		if d.date == date {
			return d
		}
	}
	d := &day{date: date}
	a.days = append(a.days, d)
	return d
}

// reads returns the commands that fill in what is needed.
func (s *sheet) reads() []command {
	days := command{statement: &selectDays, scan: s.scanDay}
	for id, a := range s.accounts {
		days.rows = append(days.rows, []any{id.kind, id.name, a.from.String(), a.to.String()})
	}
	leases := command{statement: &selectLeases, scan: s.scanLease}
	for id := range s.leases {
		leases.rows = append(leases.rows, []any{id})
	}
	charges := command{statement: &selectCharges, scan: s.scanCharge}
	for id := range s.charges {
		charges.rows = append(charges.rows, []any{id})
	}
	return []command{days, leases, charges}
}

func (s *sheet) scanDay(row scanner) error {
	var (
		id accountID
		d  day
	)
	err := row.Scan(&id.kind, &id.name, (*dateColumn)(&d.date), (*int64)(&d.Spent), (*int64)(&d.Held), &d.refused, &d.alerts, &d.forget)
	if err == nil {
		*s.accounts[id].day(d.date) = d
	}
	return err
}

func (s *sheet) scanLease(row scanner) error {
	var id string
	l := &lease{exists: true}
	err := row.Scan(&id, (*int64)(&l.held), &l.isHold)
	s.leases[id] = l
	return err
}

func (s *sheet) scanCharge(row scanner) error {
	var id string
	c := &charge{exists: true}
	err := row.Scan(&id, (*int64)(&c.cost), &c.provisional)
	s.charges[id] = c
	return err
}

// writes returns the commands that store what has changed.
func (s *sheet) writes() []command {
	days := command{statement: &upsertDays}
	for id, a := range s.accounts {
		for _, d := range a.days {
			if d.changed {
				days.rows = append(days.rows, []any{id.kind, id.name, d.date.String(), int64(d.Spent), int64(d.Held), d.refused, d.alerts, d.forget})
			}
		}
	}
	leases, endedLeases := command{statement: &upsertLeases}, command{statement: &deleteLeases}
	for id, l := range s.leases {
		if l.changed && l.exists {
			leases.rows = append(leases.rows, []any{id, l.ends, int64(l.held), l.record})
		} else if l.changed {
			endedLeases.rows = append(endedLeases.rows, []any{id})
		}
	}
	charges, withdrawn := command{statement: &upsertUsage}, command{statement: &deleteUsage}
	for id, c := range s.charges {
		if c.changed && c.exists {
			charges.rows = append(charges.rows, usageRow(c.record))
		} else if c.changed {
			withdrawn.rows = append(withdrawn.rows, []any{id})
		}
	}
	return []command{days, endedLeases, leases, withdrawn, charges}
}
