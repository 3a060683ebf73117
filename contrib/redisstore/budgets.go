package redisstore

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/llmsched/llmsched/spendcap"
)

// budgets is the spendcap.Store of a Store.
type budgets struct{ *Store }

// Supports implements spendcap.FeatureStore. The usage table must support the feature too, since it restores Redis.
func (b budgets) Supports(a spendcap.Feature) bool {
	if a != spendcap.FeatureLifetime && a != spendcap.FeatureOnce && a != spendcap.FeatureFilters {
		return false
	}
	table, ok := b.table.(spendcap.FeatureStore)
	return b.table == nil || ok && table.Supports(a) && (a != spendcap.FeatureOnce || table.Supports(spendcap.FeatureFilters))
}

func (b budgets) Reserve(ctx context.Context, e spendcap.Entry) (spendcap.Reply, error) {
	s, err := newStep(reserve, e, b.table != nil)
	if err != nil {
		return spendcap.Reply{}, err
	}
	o, err := b.run(ctx, b.bookOf(e.Record.Tenant), s)
	if err == nil && o.overflowed {
		err = fmt.Errorf("redisstore: holds of tenant %q: %w", e.Record.Tenant, spendcap.ErrOverflow)
	}
	return o.Reply, err
}

func (b budgets) Settle(ctx context.Context, e spendcap.Entry) (spendcap.Reply, error) {
	if e.Record.Provisional {
		return b.conclude(ctx, settleProvisionally, e)
	}
	return b.conclude(ctx, settle, e)
}

func (b budgets) Cancel(ctx context.Context, e spendcap.Entry) (spendcap.Reply, error) {
	return b.conclude(ctx, cancel, e)
}

// conclude tells Redis first and the usage table second. So a total read from the
// table never holds a charge that Redis has yet to add, and none counts twice.
func (b budgets) conclude(ctx context.Context, a action, e spendcap.Entry) (spendcap.Reply, error) {
	s, err := newStep(a, e, b.table != nil)
	if err != nil {
		return spendcap.Reply{}, err
	}
	book := b.bookOf(e.Record.Tenant)
	if a == settleProvisionally {
		book.doubt(e.Record.ID)
	}
	if e.Once && b.table != nil {
		// Redis may have lost the ID and regained the amount, so the table is asked first.
		for earlier, err := range b.table.Records(ctx, spendcap.Query{Tenant: e.Record.Tenant, ID: e.Record.ID}) {
			if err != nil {
				return spendcap.Reply{}, tableError(err)
			}
			if !earlier.Provisional {
				b.confirmRefund(ctx, book, s)
				return b.repeated(ctx, book, e, earlier.Cost)
			}
		}
	}
	o, err := b.run(ctx, book, s)
	if err == nil && b.table != nil {
		err = b.record(ctx, book, s, &o)
	}
	if err != nil {
		return spendcap.Reply{}, err
	}
	if !e.Once {
		book.acknowledge(a, e.Record.ID)
	}
	if o.overflowed {
		err = fmt.Errorf("redisstore: spend of tenant %q: %w", e.Record.Tenant, spendcap.ErrOverflow)
	}
	return o.Reply, err
}

// repeated answers a step that the table has had, and changes nothing.
func (b budgets) repeated(ctx context.Context, book *book, e spendcap.Entry, earlier spendcap.Money) (spendcap.Reply, error) {
	s, err := newStep(read, e, true)
	if err != nil {
		return spendcap.Reply{}, err
	}
	o, err := b.run(ctx, book, s)
	o.Earlier = earlier
	return o.Reply, err
}

func (b budgets) Standings(ctx context.Context, q spendcap.StandingQuery) ([]spendcap.Standing, error) {
	e := spendcap.Entry{Record: spendcap.Record{Tenant: q.Tenant}, Limits: make([]spendcap.Limit, len(q.Spans))}
	for i, span := range q.Spans {
		e.Limits[i].Span = span
	}
	s, err := newStep(read, e, b.table != nil)
	if err != nil {
		return nil, err
	}
	book := b.bookOf(q.Tenant)
	o, err := b.catchUp(ctx, book, s)
	if err == nil && o.compare {
		if compared, ok := b.compare(ctx, book, s); ok {
			o = compared
		}
	}
	return o.Standings, err
}

// catchUp repeats a read until every lease that has ended has been seen to.
func (b budgets) catchUp(ctx context.Context, book *book, s *step) (outcome, error) {
	for {
		if o, err := b.run(ctx, book, s); err != nil || !o.behind {
			return o, err
		}
	}
}

// run takes a step, after reading the usage table if Redis lacks a total.
func (b budgets) run(ctx context.Context, book *book, s *step) (outcome, error) {
	for {
		o, err := b.runOnce(ctx, book, s)
		if err != nil || !o.unread {
			return o, err
		}
		if err := b.readTable(ctx, s, o.epoch); err != nil {
			return outcome{}, err
		}
	}
}

func (b budgets) runOnce(ctx context.Context, book *book, s *step) (outcome, error) {
	seen, acknowledged := book.begin()
	reply, err := book.lane.send(&request{
		ctx: ctx, script: budgetScript, keys: b.pinned(book, s.keys(book, acknowledged)), paired: s.action == settle,
		args: []any{b.time(), s.figures(seen, b.table != nil), s.entry.Claimant, s.record, s.readings, s.lives(), flag(s.entry.Once)},
	})
	if err != nil {
		book.giveBack(acknowledged)
		return outcome{}, err
	}
	o, err := s.parse(reply)
	if err == nil && book.observe(o.version) && b.table == nil {
		return outcome{}, ErrLost
	}
	return o, err
}

// pinned keeps a script from running while a Cluster's slot is split between two nodes,
// since it also uses keys that it cannot declare. Both nodes turn away a script that names
// a key which they lack.
func (b budgets) pinned(book *book, keys []string) []string {
	if _, cluster := b.client.(*redis.ClusterClient); cluster {
		return append(keys, book.key+":absent")
	}
	return keys
}
