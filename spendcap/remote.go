package spendcap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"
)

// reportTimeout bounds a query of the usage table.
const reportTimeout = time.Minute

// remote is a Store with its timeouts, error reports and backlog.
type remote struct {
	store    Store
	features FeatureStore // nil if it has no features
	timeout  time.Duration
	failOpen bool
	onError  func(context.Context, error)
	backlog  backlog
}

func newRemote(cfg *Config) *remote {
	features, _ := cfg.Store.(FeatureStore)
	return &remote{
		store: guardedStore{cfg.Store}, features: features, timeout: cmp.Or(cfg.StoreTimeout, defaultStoreTimeout),
		failOpen: cfg.FailOpen, onError: cfg.OnStoreError,
		backlog: backlog{limit: cmp.Or(cfg.MaxBacklog, defaultMaxBacklog), flushing: make(chan struct{}, 1)},
	}
}

func storeError(action string, err error) error {
	return fmt.Errorf("%w: %s: %w", ErrStore, action, err)
}

func (r *remote) report(ctx context.Context, err error) {
	if r.onError != nil {
		r.onError(ctx, err)
	}
}

// failed reports err as the Store's, unless the caller gave up or the Store only
// said what it cannot hold.
func (r *remote) failed(ctx context.Context, action string, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if errors.Is(err, ErrNoRecords) || errors.Is(err, ErrOverflow) {
		return err
	}
	err = storeError(action, err)
	r.report(ctx, err)
	return err
}

// step runs Reserve, Settle or Cancel, and checks that the reply is safe to read.
func (r *remote) step(ctx context.Context, method func(context.Context, Entry) (Reply, error), e *Entry) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	reply, err := method(ctx, *e)
	if err != nil {
		return Reply{}, err
	}
	stray := func(x Crossing) bool {
		return x.Limit < 0 || x.Limit >= len(e.Limits) || !slices.Contains(e.Limits[x.Limit].AlertAbove, x.Above)
	}
	if len(reply.Standings) != len(e.Limits) || slices.ContainsFunc(reply.Crossings, stray) {
		return Reply{}, fmt.Errorf("reply %+v does not fit the limits", reply)
	}
	return reply, nil
}

func (r *remote) standings(ctx context.Context, q StandingQuery) ([]Standing, error) {
	bounded, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	standings, err := r.store.Standings(bounded, q)
	if err == nil && len(standings) != len(q.Spans) {
		err = fmt.Errorf("%d standings for %d spans", len(standings), len(q.Spans))
	}
	if err != nil {
		return nil, r.failed(ctx, "read budgets", err)
	}
	return standings, nil
}

func (r *remote) totals(ctx context.Context, q Query) ([]Total, error) {
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = time.Now().Add(reportTimeout)
	}
	bounded, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	totals, err := r.store.Totals(bounded, q)
	if err != nil {
		return nil, fmt.Errorf("spendcap: %w", r.failed(ctx, "read totals", err))
	}
	return totals, nil
}

// records times the Store alone: the watchdog rests while the caller has a record.
func (r *remote) records(ctx context.Context, q Query) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		bounded, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		watchdog := time.AfterFunc(reportTimeout, func() { cancel(context.DeadlineExceeded) })
		defer watchdog.Stop()
		for record, err := range r.store.Records(bounded, q) {
			watchdog.Stop()
			if err != nil {
				yield(Record{}, fmt.Errorf("spendcap: %w", r.failed(ctx, "read records", cmp.Or(context.Cause(bounded), err))))
				return
			}
			if !yield(record, nil) {
				return
			}
			watchdog.Reset(reportTimeout)
		}
	}
}
