package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"

	"github.com/benbjohnson/clock"

	"github.com/llmsched/llmsched/spendcap"
)

// Errors that call for an operator, to be matched with errors.Is.
var (
	ErrNewerSchema = errors.New("the database was migrated by a newer version of sqlstore")
	ErrFull        = errors.New("the disk is full")
	ErrLocked      = errors.New("the file is locked by another connection")
	ErrClosed      = errors.New("the store is closed")
)

// concurrentReports bounds the connections that Totals uses.
const concurrentReports = 4

// Option changes how a Store is opened.
type Option func(*Store)

// WithClock runs leases on c, for tests. Without it they run on the system clock
// in SQLite and on the server's clock in PostgreSQL.
func WithClock(c clock.Clock) Option {
	return func(s *Store) { s.clock = c }
}

// Store is a [spendcap.Store] in a SQL database.
type Store struct {
	database  database
	readers   *sql.DB
	clock     clock.Clock // nil: the database's
	reports   chan struct{}
	committer *committer
	writer    writer // nil until needed; only the committer's goroutine uses it
	forgotAt  int64  // when that goroutine last deleted lifetime accounts
	close     func() error
}

var _ spendcap.FeatureStore = (*Store)(nil)

// Supports implements [spendcap.FeatureStore].
func (*Store) Supports(a spendcap.Feature) bool {
	return a == spendcap.FeatureLifetime || a == spendcap.FeatureOnce || a == spendcap.FeatureFilters
}

// open takes over readers, and closes it on failure.
func open(ctx context.Context, db database, readers *sql.DB, options []Option) (*Store, error) {
	s := &Store{database: db, readers: readers, reports: make(chan struct{}, concurrentReports)}
	for _, option := range options {
		option(s)
	}
	if err := s.migrate(ctx); err != nil {
		return nil, errors.Join(s.failure("open", err), readers.Close())
	}
	s.committer = startCommitter(s.commit)
	s.close = sync.OnceValue(func() error {
		s.committer.stop()
		return errors.Join(s.dropWriter(), s.readers.Close())
	})
	return s, nil
}

// Close finishes the writes that have begun and closes the connections. Close
// the Scheduler, or flush the Ledger, first. Later calls do nothing.
func (s *Store) Close() error { return s.failure("close", s.close()) }

// failure adds to err which database it came from, and its kind.
func (s *Store) failure(action string, err error) error {
	if err == nil {
		return nil
	}
	if kind := s.database.classify(err); kind != nil && !errors.Is(err, kind) {
		err = fmt.Errorf("%w: %w", kind, err)
	}
	return fmt.Errorf("sqlstore: %v: %s: %w", s.database, action, err)
}

// Reserve implements [spendcap.Store].
func (s *Store) Reserve(ctx context.Context, e spendcap.Entry) (spendcap.Reply, error) {
	return s.step(ctx, "reserve", e, (*sheet).reserve)
}

// Settle implements [spendcap.Store].
func (s *Store) Settle(ctx context.Context, e spendcap.Entry) (spendcap.Reply, error) {
	return s.step(ctx, "settle", e, (*sheet).settle)
}

// Cancel implements [spendcap.Store].
func (s *Store) Cancel(ctx context.Context, e spendcap.Entry) (spendcap.Reply, error) {
	return s.step(ctx, "cancel", e, (*sheet).cancel)
}

func (s *Store) step(ctx context.Context, action string, e spendcap.Entry, change func(*sheet, *spendcap.Entry) error) (spendcap.Reply, error) {
	if err := validateEntry(&e); err != nil {
		return spendcap.Reply{}, s.failure(action, err)
	}
	var reply spendcap.Reply
	err := s.committer.do(ctx, operation{
		need: func(sh *sheet) { sh.needEntry(&e) },
		apply: func(sh *sheet) error {
			earlier := sh.earlier(e.Record.ID)
			if err := change(sh, &e); err != nil {
				return err
			}
			sh.keep(&e.Record, e.Lease)
			if reply = sh.review(&e); e.Once {
				reply.Earlier = earlier
			}
			return nil
		},
	})
	if err != nil {
		return spendcap.Reply{}, s.failure(action, err)
	}
	return reply, nil
}

// Standings implements [spendcap.Store].
func (s *Store) Standings(ctx context.Context, q spendcap.StandingQuery) ([]spendcap.Standing, error) {
	const action = "read budgets"
	if err := validateStandingQuery(q); err != nil {
		return nil, s.failure(action, err)
	}
	standings := make([]spendcap.Standing, len(q.Spans))
	err := s.committer.do(ctx, operation{
		need: func(sh *sheet) {
			for _, span := range q.Spans {
				sh.needSpan(q.Tenant, span)
			}
		},
		apply: func(sh *sheet) error {
			for i, span := range q.Spans {
				standings[i] = sh.standing(q.Tenant, span)
			}
			return nil
		},
	})
	if err != nil {
		return nil, s.failure(action, err)
	}
	return standings, nil
}

// CountRefusals implements [spendcap.Store].
func (s *Store) CountRefusals(ctx context.Context, batch spendcap.RefusalBatch) error {
	err := validateRefusals(batch)
	if err == nil {
		err = s.committer.do(ctx, operation{
			need:  func(sh *sheet) { sh.needRefusals(batch) },
			apply: func(sh *sheet) error { sh.countRefusals(batch); return nil },
		})
	}
	return s.failure("count refusals", err)
}
