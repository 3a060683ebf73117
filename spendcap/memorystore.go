package spendcap

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"

	"github.com/benbjohnson/clock"

	"github.com/llmsched/llmsched/internal/timeline"
)

// MemoryStore is a Store in memory, for tests and small programs. Several Ledgers can
// share it. Unlike a Ledger with no Store, it keeps every record, for 62 days before the
// latest date that it has seen. Like such a Ledger, it groups totals under [Other] when
// there are too many.
type MemoryStore struct {
	mu      sync.Mutex
	reader  *timeline.Reader
	book    book
	calls   map[string]*storedCall
	batches map[string]Date
}

type storedCall struct {
	posting

	record  Record
	visible bool
}

// NewMemoryStore returns an empty store whose leases run on c, or on the system
// clock if c is nil.
func NewMemoryStore(c clock.Clock) *MemoryStore {
	reader := timeline.NewReader(c)
	return &MemoryStore{
		reader: reader, book: book{shared: &sharedAccounts{clock: reader}},
		calls: map[string]*storedCall{}, batches: map[string]Date{},
	}
}

// lock takes the lock and applies the leases that have ended.
func (s *MemoryStore) lock(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.mu.Lock()
	now := s.reader.Now()
	for p := s.book.lapsed(now); p != nil; p = s.book.lapsed(now) {
		c := s.calls[p.id]
		s.book.withdraw(p)
		s.chargeLocked(c, &c.record)
		s.book.close(p)
	}
	return nil
}

func (s *MemoryStore) retainLocked(latest Date) {
	oldest := latest - wholeDays(defaultRetention) + 1
	if latest < s.book.oldest {
		// A clock was far ahead. Going by its date would forget today's spend.
		s.book.oldest = oldest
	}
	if oldest <= s.book.oldest {
		return
	}
	s.book.oldest = oldest
	maps.DeleteFunc(s.calls, func(_ string, c *storedCall) bool { return c.date < oldest && c.state != held })
	maps.DeleteFunc(s.batches, func(_ string, d Date) bool { return d < oldest })
	s.book.tenants.Sweep(&s.mu, s.book.isIdle)
	s.book.sweepShared(&s.mu)
}

// step runs change on the entry's call. An ended call is left alone; a call that
// change leaves unknown is not kept.
func (s *MemoryStore) step(ctx context.Context, e *Entry, change func(*storedCall) error) (Reply, error) {
	if err := s.lock(ctx); err != nil {
		return Reply{}, err
	}
	defer s.mu.Unlock()
	s.retainLocked(e.Record.Date)
	c := s.calls[e.Record.ID]
	if c == nil {
		c = new(storedCall)
		c.describe(&e.Record)
	}
	for _, lifetime := range e.Record.Lifetimes {
		s.book.shared.keep(s.book.shared.lifetimes.Get(lifetime.Name), lifetime)
	}
	var earlier Money
	if c.state != ended {
		if err := change(c); err != nil {
			return Reply{}, err
		}
	} else if e.Once {
		earlier = c.record.Cost
	}
	if c.state != unknown {
		s.calls[c.id] = c
	}
	reply := s.reviewLocked(e)
	reply.Refused, reply.Earlier = c.state == unknown, earlier
	return reply, nil
}

func (c *storedCall) describe(r *Record) {
	c.record = cloneRecord(r)
	c.id, c.tenant, c.model, c.date = r.ID, r.Tenant, r.Model, r.Date
	c.sharedNames, c.lifetimes, c.tags = c.record.Shared, c.record.Lifetimes, appendTags(nil, r.Tags)
	c.held, c.estimate, c.unpriced = r.Cost, r.Usage, r.Unpriced
}

func cloneRecord(r *Record) Record {
	clone := *r
	clone.Shared, clone.Tags = slices.Clone(r.Shared), maps.Clone(r.Tags)
	clone.Items, clone.Lifetimes = slices.Clone(r.Items), slices.Clone(r.Lifetimes)
	return clone
}

func (s *MemoryStore) chargeLocked(c *storedCall, r *Record) (exact bool) {
	c.describe(r)
	c.state, c.visible = ended, true
	t := tallyOf(r.Usage, r.Cost, r.Outcome, r.Estimated, r.Unpriced)
	if r.Provisional {
		c.state, t = provisional, c.estimated()
	}
	return s.book.charge(&c.posting, &t)
}

func (s *MemoryStore) reviewLocked(e *Entry) Reply {
	reply := Reply{Standings: make([]Standing, len(e.Limits))}
	for i, limit := range e.Limits {
		a := s.book.find(e.Record.Tenant, limit.Span)
		reply.Standings[i] = s.book.standing(e.Record.Tenant, limit.Span)
		for _, above := range limit.AlertAbove {
			if reply.Standings[i].Spent <= above {
				break
			}
			if owner, _ := a.claim(limit.Span, above, e.Claimant); owner == e.Claimant {
				reply.Crossings = append(reply.Crossings, Crossing{i, above})
			}
		}
	}
	return reply
}

// Supports implements FeatureStore.
func (s *MemoryStore) Supports(a Feature) bool {
	return a == FeatureLifetime || a == FeatureOnce || a == FeatureFilters
}

// Reserve implements Store.
func (s *MemoryStore) Reserve(ctx context.Context, e Entry) (Reply, error) {
	return s.step(ctx, &e, func(c *storedCall) error {
		refuses := func(l Limit) bool { return !l.Admits(s.book.standing(c.tenant, l.Span), c.held) }
		if c.state != unknown || slices.ContainsFunc(e.Limits, refuses) {
			return nil
		}
		s.book.open(&c.posting, nil)
		if !s.book.hold(&c.posting, s.reader.Now().Add(e.Lease)) {
			s.book.close(&c.posting)
			return fmt.Errorf("holds of tenant %q: %w", c.tenant, ErrOverflow)
		}
		return nil
	})
}

// Settle implements Store.
func (s *MemoryStore) Settle(ctx context.Context, e Entry) (Reply, error) {
	return s.step(ctx, &e, func(c *storedCall) error {
		if c.state == provisional && e.Record.Provisional {
			return nil
		}
		s.book.withdraw(&c.posting)
		defer s.book.close(&c.posting)
		if !s.chargeLocked(c, &e.Record) {
			s.calls[c.id] = c
			return fmt.Errorf("spend of tenant %q: %w", c.tenant, ErrOverflow)
		}
		return nil
	})
}

// Cancel implements Store.
func (s *MemoryStore) Cancel(ctx context.Context, e Entry) (Reply, error) {
	return s.step(ctx, &e, func(c *storedCall) error {
		s.book.withdraw(&c.posting)
		s.book.close(&c.posting)
		c.state, c.visible = ended, false
		return nil
	})
}

// Standings implements Store.
func (s *MemoryStore) Standings(ctx context.Context, q StandingQuery) ([]Standing, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	return s.book.standings(q), nil
}

// CountRefusals implements Store.
func (s *MemoryStore) CountRefusals(ctx context.Context, batch RefusalBatch) error {
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.mu.Unlock()
	if _, seen := s.batches[batch.ID]; seen {
		return nil
	}
	var latest Date
	for _, count := range batch.Counts {
		s.book.countRefusals(count)
		latest = max(latest, count.Date)
	}
	s.batches[batch.ID] = latest
	s.retainLocked(latest)
	return nil
}

// Totals implements Store.
func (s *MemoryStore) Totals(ctx context.Context, q Query) ([]Total, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	sum := newSummary(q.By)
	defer s.mu.Unlock()
	if !q.usesFilters() {
		s.book.summarize(q, sum, &s.mu)
		return sum.totals()
	}
	for _, c := range s.calls {
		if r := &c.record; c.visible && q.selectsRecord(r) {
			row := rowKey{r.Model, tag{q.TagKey, r.Tags[q.TagKey]}}
			sum.add(r.Tenant, r.Date, row, new(tallyOf(r.Usage, r.Cost, r.Outcome, r.Estimated, r.Unpriced)))
		}
	}
	return sum.totals()
}

// Records implements Store.
func (s *MemoryStore) Records(ctx context.Context, q Query) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		if err := s.lock(ctx); err != nil {
			yield(Record{}, err)
			return
		}
		var records []Record
		for _, c := range s.calls {
			if c.visible && q.selectsRecord(&c.record) {
				records = append(records, cloneRecord(&c.record))
			}
		}
		s.mu.Unlock()
		slices.SortFunc(records, func(a, b Record) int { return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.ID, b.ID)) })
		for _, r := range records {
			if !yield(r, nil) {
				return
			}
		}
	}
}
