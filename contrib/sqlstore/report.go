package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"iter"

	"github.com/llmsched/llmsched/spendcap"
)

// errStopped ends a scan whose caller has seen enough.
var errStopped = errors.New("stopped")

// Totals implements [spendcap.Store]. It reads one snapshot, beside the writes.
func (s *Store) Totals(ctx context.Context, q spendcap.Query) ([]spendcap.Total, error) {
	const action = "read totals"
	select {
	case s.reports <- struct{}{}:
		defer func() { <-s.reports }()
	case <-ctx.Done():
		return nil, s.failure(action, ctx.Err())
	}
	var totals []spendcap.Total
	text, args := totalsQuery(s.database.dialect(), q)
	err := s.report(ctx, text, args, func(row scanner) error {
		t, err := scanTotal(row)
		// Adjustments that cancel out leave a group with nothing in it.
		if t != (spendcap.Total{Tenant: t.Tenant, Date: t.Date, Model: t.Model, TagValue: t.TagValue}) {
			totals = append(totals, t)
		}
		return err
	})
	if err != nil {
		return nil, s.failure(action, err)
	}
	return totals, nil
}

func scanTotal(row scanner) (t spendcap.Total, err error) {
	var input, read, write, output tokenSum
	err = row.Scan(&t.Tenant, (*dateColumn)(&t.Date), &t.Model, &t.TagValue,
		&t.Calls, &t.Estimated, &t.Unpriced, &t.Refused, (*int64)(&t.Cost),
		&input.high, &input.low, &read.high, &read.low, &write.high, &write.low, &output.high, &output.low)
	t.Usage = spendcap.Usage{Input: input.value(), CacheRead: read.value(), CacheWrite: write.value(), Output: output.value()}
	return t, err
}

// Records implements [spendcap.Store]. It streams one snapshot, and keeps a
// connection until the loop ends.
func (s *Store) Records(ctx context.Context, q spendcap.Query) iter.Seq2[spendcap.Record, error] {
	return func(yield func(spendcap.Record, error) bool) {
		// Cancelling spares a loop that breaks early the rest of the result.
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		text, args := recordsQuery(s.database.dialect(), q)
		err := s.report(ctx, text, args, func(row scanner) error {
			record, err := scanRecord(row)
			if err == nil && !yield(record, nil) {
				cancel()
				return errStopped
			}
			return err
		})
		if err != nil && !errors.Is(err, errStopped) {
			yield(spendcap.Record{}, s.failure("read records", err))
		}
	}
}

// report runs a query once the leases that have ended are in the usage table.
// It writes, and waits for other writers, only if there are any such.
func (s *Store) report(ctx context.Context, query string, args []any, scan func(scanner) error) error {
	if s.committer.isStopped() {
		return ErrClosed
	}
	var h head
	readHead := func(db reader) error {
		return s.scanHead(db.QueryRowContext(ctx, selectHead[s.database.dialect()]), &h)
	}
	err := s.read(ctx, s.readers, readHead)
	// Each idle connection may have died with the server, and is dropped once it has failed.
	for idle := s.readers.Stats().Idle; err != nil && s.database.dialect() == postgresDialect && ctx.Err() == nil && idle >= 0; idle-- {
		err = s.read(ctx, s.readers, readHead)
	}
	if err != nil {
		return err
	}
	if h.leaseHasEnded() {
		nothing := operation{need: func(*sheet) {}, apply: func(*sheet) error { return nil }}
		if err := s.committer.do(ctx, nothing); err != nil {
			return err
		}
	}
	return s.read(ctx, s.readers, func(db reader) error {
		rows, err := db.QueryContext(ctx, query, args...)
		if err != nil {
			return err
		}
		return scanEach(rows, scan)
	})
}

func scanEach(rows *sql.Rows, scan func(scanner) error) error {
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}
