package redisstore

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"iter"

	"github.com/llmsched/llmsched/spendcap"
)

// This file keeps Redis and the usage table in step.

var (
	lapsedScript   = newScript("lapsed")
	refundedScript = newScript("clock", "account", "refunded")
	errNoTable     = fmt.Errorf("redisstore: %w: set Config.Table", spendcap.ErrNoRecords)
)

func tableError(err error) error { return fmt.Errorf("redisstore: usage table: %w", err) }

// record repeats in the table a step that Redis has taken.
func (b budgets) record(ctx context.Context, book *book, s *step, o *outcome) error {
	var err error
	written := false
	switch e := (spendcap.Entry{Record: s.entry.Record, Once: s.entry.Once}); {
	case o.before == final && s.action != settle, o.before == cancelled && s.action != cancel:
		// The call had ended in another way.
	case o.Earlier != 0 && o.Earlier != e.Record.Cost:
		// Its ID is another amount's.
	case s.action != cancel:
		// A repeat after a crash may come on a later day than Redis has counted it on.
		e.Record.Date = cmp.Or(o.earlierDate, e.Record.Date)
		// Of two that race with one ID, the table says which was first.
		var reply spendcap.Reply
		reply, err = b.table.Settle(ctx, e)
		o.Earlier, written = reply.Earlier, s.action == settle
	case o.before != held: // The table hears nothing of holds.
		_, err = b.table.Cancel(ctx, e)
		written = true
	}
	if err != nil {
		return tableError(err)
	}
	// The charge is safe. Upkeep that fails is left to a later step.
	if mayRefund := s.entry.Record.Cost < 0 || o.before != unknown && o.before != held; written && mayRefund {
		b.confirmRefund(ctx, book, s)
	}
	if o.compare || book.epoch() != o.epoch {
		b.compare(ctx, book, s)
	}
	if o.lapsed {
		_ = b.deliverLapsed(ctx, book, false)
	}
	return nil
}

// confirmRefund tells Redis that the table has a step which may have lowered spend. If
// that fails, a later loss of Redis's writes is made up short by the refund's amount.
func (b budgets) confirmRefund(ctx context.Context, book *book, s *step) {
	_, _ = book.lane.run(ctx, refundedScript, b.pinned(book, s.keys(book, nil)), b.time())
}

// readTable gives the step the table's spend for each day that it concerns.
func (b budgets) readTable(ctx context.Context, s *step, epoch int64) error {
	days := s.days()
	standings, err := b.table.Standings(ctx, spendcap.StandingQuery{Tenant: s.entry.Record.Tenant, Spans: days})
	if err == nil && len(standings) != len(days) {
		err = fmt.Errorf("%d standings for %d spans", len(standings), len(days))
	}
	if err != nil {
		return tableError(err)
	}
	s.setReadings(epoch, days, standings)
	return nil
}

// compare raises the totals that a step concerns to the table's, which makes up
// for losses that no replica noticed.
func (b budgets) compare(ctx context.Context, book *book, concerned *step) (o outcome, ok bool) {
	s := *concerned
	s.action = read
	if b.readTable(ctx, &s, book.epoch()) != nil {
		return o, false
	}
	o, err := b.run(ctx, book, &s)
	return o, err == nil
}

// deliverLapsed moves the records of lapsed holds to the table: a few, or all.
func (b budgets) deliverLapsed(ctx context.Context, book *book, all bool) error {
	var delivered []any
	for {
		reply, err := book.lane.run(ctx, lapsedScript, []string{book.key + ":lapsed"}, delivered...)
		if err != nil {
			return err
		}
		records, ok := listOf[string](reply)
		if !ok {
			return unexpected(reply)
		}
		if len(records) == 0 || delivered != nil && !all {
			return nil
		}
		delivered = make([]any, len(records))
		for i, text := range records {
			var e spendcap.Entry
			if err := json.Unmarshal([]byte(text), &e.Record); err != nil {
				return fmt.Errorf("redisstore: record of a lapsed hold: %w", err)
			}
			e.Record.Provisional = true
			if _, err := b.table.Settle(ctx, e); err != nil {
				return tableError(err)
			}
			delivered[i] = text
		}
	}
}

// prepareTable sees to the lapsed holds that a query could show.
func (b budgets) prepareTable(ctx context.Context, q spendcap.Query) error {
	if b.table == nil {
		return errNoTable
	}
	books := []*book{b.bookOf(q.Tenant)}
	if q.AllTenants && b.budgetGroup != nil {
		books = books[:0]
		for i := range b.shards {
			books = append(books, &b.shards[i].book)
		}
	}
	for _, book := range books {
		o, err := b.catchUp(ctx, book, &step{action: read})
		if err == nil && o.lapsed {
			err = b.deliverLapsed(ctx, book, true)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b budgets) CountRefusals(ctx context.Context, batch spendcap.RefusalBatch) error {
	if b.table == nil {
		return ctx.Err()
	}
	return b.table.CountRefusals(ctx, batch)
}

func (b budgets) Totals(ctx context.Context, q spendcap.Query) ([]spendcap.Total, error) {
	if err := b.prepareTable(ctx, q); err != nil {
		return nil, err
	}
	return b.table.Totals(ctx, q)
}

func (b budgets) Records(ctx context.Context, q spendcap.Query) iter.Seq2[spendcap.Record, error] {
	return func(yield func(spendcap.Record, error) bool) {
		if err := b.prepareTable(ctx, q); err != nil {
			yield(spendcap.Record{}, err)
			return
		}
		b.table.Records(ctx, q)(yield)
	}
}
