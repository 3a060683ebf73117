package batchapi

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

const (
	// holdLease is twice the life of a provider's batch. A hold that outlasts it is charged
	// at its estimate until it is settled.
	holdLease  = 48 * time.Hour
	pageLines  = 200
	storeSteps = 16 // at once
)

// line is a request in a batch.
type line struct {
	ID                  int64
	Tenant, User, Model string
	Tags                map[string]string
	Body                []byte
	Outcome             outcomeKind
	Failures            int
}

const selectLines = `SELECT id, tenant, user_name, model, tags, body, outcome, failures FROM {schema}.requests WHERE batch_id = $1 `

// reservation returns a line's hold, and the function that reads its reply.
func (b *batch) reservation(l *line) (spendcap.Reservation, func([]byte) *spendcap.Bill, error) {
	call, used, err := b.quote(b.Endpoint, l.Body)
	if err != nil {
		return spendcap.Reservation{}, nil, err
	}
	return spendcap.Reservation{ID: b.customID(l.ID), Time: b.PackedAt, Call: spendcap.Call{
		Tenant: l.Tenant, User: l.User, Model: l.Model, Route: b.Endpoint.provider() + "-batch", Batch: true, Tags: l.Tags,
		Budgets: b.Terms[l.Tenant].Budgets, Markup: b.Terms[l.Tenant].Markup, Bill: inBatch(call.Bill), Lease: holdLease,
	}}, used, nil
}

// each runs a step in the budgets' store for each line, several at once.
func each(lines []line, step func(*line) error) error {
	var g errgroup.Group
	g.SetLimit(storeSteps)
	for i := range lines {
		g.Go(func() error { return step(&lines[i]) })
	}
	return g.Wait()
}

// reserve holds each line's cost. A line that is refused leaves the batch: for good if
// waiting would not help, and otherwise to wait again, with its tenant's later lines.
func (b *batch) reserve(ctx context.Context) error {
	parked := map[string]scheduler.Reason{}
	for {
		lines, err := query[line](ctx, b.Client, selectLines+`AND id > $2 ORDER BY id LIMIT $3`, b.ID, b.HeldTo, pageLines)
		if err != nil {
			return err
		}
		if len(lines) == 0 {
			break
		}
		if err := b.reservePage(ctx, lines, parked); err != nil {
			return err
		}
	}
	if err := b.evict(ctx, false); err != nil {
		return err
	}
	left, err := b.counts(ctx)
	if err != nil {
		return err
	}
	b.Lines, b.Units = left.Lines, left.Units
	var w pgx.Batch
	w.Queue(b.sql(`DELETE FROM {schema}.parked WHERE tenant = ANY ($1) AND until <= now()`), slices.Collect(maps.Keys(b.Terms)))
	for _, tenant := range slices.Sorted(maps.Keys(parked)) {
		w.Queue(b.sql(park), b.parkArgs(tenant, parked[tenant])...)
	}
	return b.moveTo(ctx, ready, &w)
}

func (b *batch) reservePage(ctx context.Context, lines []line, parked map[string]scheduler.Reason) error {
	var mu sync.Mutex // guards parked and w
	var w pgx.Batch
	err := each(lines, func(l *line) error {
		mu.Lock()
		o := outcome{Reason: parked[l.Tenant]}
		mu.Unlock()
		if o.Reason == 0 {
			var err error
			if o, err = b.hold(ctx, l); err != nil || o.Reason == 0 {
				return err
			}
		}
		mu.Lock()
		defer mu.Unlock()
		if o.Kind == "" && parked[l.Tenant] == 0 {
			parked[l.Tenant] = o.Reason
			w.Queue(b.sql(park), b.parkArgs(l.Tenant, o.Reason)...)
		}
		w.Queue(b.sql(`UPDATE {schema}.requests SET leaving = true, `+setOutcome+` WHERE id = $1`), o.args(l.ID)...)
		if b.Turn == 1 {
			// No earlier worker can have held its cost, so there is nothing to free.
			w.Queue(b.sql(leaveBatch), []int64{l.ID})
		}
		return nil
	})
	if err != nil {
		return err
	}
	b.HeldTo = lines[len(lines)-1].ID
	return b.commit(ctx, &w)
}

// hold returns the zero outcome if the cost is held, and one with only a Reason if the line is to wait.
func (b *batch) hold(ctx context.Context, l *line) (outcome, error) {
	r, _, err := b.reservation(l)
	if err == nil && b.isCapped(r.Call.Budgets) {
		// The cap may be newer than the request.
		if noLimit := checkLimit(b.Endpoint, l.Body); noLimit != nil {
			err = &scheduler.Refusal{Tenant: l.Tenant, Reason: scheduler.ReasonUnpriced, Cause: badField("Request.Body %w", noLimit)}
		}
	}
	if err == nil {
		err = b.cfg.Scheduler.ReserveBudget(ctx, r)
	}
	no, ok := errors.AsType[*scheduler.Refusal](err)
	switch {
	case ok && isFinal(no):
		b.cfg.Scheduler.ReportRefusal(ctx, no)
		return refusedBy(no), nil
	case ok:
		return outcome{Reason: no.Reason}, nil
	case errors.Is(err, spendcap.ErrOverflow):
		return refusedBy(&scheduler.Refusal{Reason: scheduler.ReasonTooLarge, Cause: err}), nil
	}
	return outcome{}, err
}

// leaveBatch ends the requests that have an outcome or were cancelled, and lets the others wait again.
const leaveBatch = `
	UPDATE {schema}.requests SET batch_id = NULL, leaving = false,
		state = CASE WHEN outcome <> '' OR cancelled THEN 'ended' ELSE 'waiting' END,
		body = CASE WHEN outcome = '' AND NOT cancelled THEN body END,
		outcome = CASE WHEN outcome = '' AND cancelled THEN 'cancelled' ELSE outcome END
	WHERE id = ANY ($1)`

// evict frees the holds of all lines, or of those marked as leaving, and takes them out of
// the batch. What picks them is stored first, so a line whose hold is gone is never sent.
func (b *batch) evict(ctx context.Context, all bool) error {
	for {
		lines, err := query[line](ctx, b.Client, selectLines+`AND (leaving OR $2) ORDER BY id LIMIT $3`, b.ID, all, pageLines)
		if len(lines) == 0 {
			return err
		}
		if err := each(lines, func(l *line) error { return b.free(ctx, l) }); err != nil {
			return err
		}
		var w pgx.Batch
		w.Queue(b.sql(leaveBatch), idsOf(lines))
		if err := b.commit(ctx, &w); err != nil {
			return err
		}
	}
}

func (b *batch) free(ctx context.Context, l *line) error {
	r, _, err := b.reservation(l)
	if err != nil {
		return err
	}
	if l.Outcome == lost {
		return b.cfg.Scheduler.SettleBudget(ctx, r, &spendcap.Result{Estimated: true, Outcome: spendcap.Failed})
	}
	r.Call.Bill = nil // it may be what could not be priced
	return b.cfg.Scheduler.SettleBudget(ctx, r, nil)
}

func idsOf(lines []line) []int64 {
	ids := make([]int64, len(lines))
	for i := range lines {
		ids[i] = lines[i].ID
	}
	return ids
}
