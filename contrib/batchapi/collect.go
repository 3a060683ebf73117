package batchapi

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

const (
	pageBytes = 4 << 20
	// mostFailures is how often a line is tried when the provider's own trouble fails it.
	mostFailures = 4
)

var errMissing = errors.New("replies that the provider counts are missing from its results")

// watch cancels a batch that is late or mostly unwanted, and collects one that has ended.
func (b *batch) watch(ctx context.Context) error {
	err := b.poll(ctx)
	if (isGone(err) || errors.Is(err, errMissing)) && b.now().Sub(b.SentAt) > holdLease {
		// They may have been billed, so they are not sent again.
		var w pgx.Batch
		w.Queue(b.sql(`UPDATE {schema}.requests SET outcome = 'lost' WHERE batch_id = $1`), b.ID)
		b.report(ctx, fmt.Sprintf("giving up batch %d", b.ID), err)
		return b.moveTo(ctx, closing, &w)
	}
	return err
}

func (b *batch) poll(ctx context.Context) error {
	remote, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	p, err := b.api.poll(remote, b.RemoteID)
	if err != nil {
		return fmt.Errorf("polling it: %w", err)
	}
	b.Outputs = p.outputs
	switch {
	case p.ended && len(p.causes) > 0 && p.succeeded == 0:
		return b.rejected(ctx, p.causes)
	case p.ended:
		return b.collect(ctx, p.succeeded)
	case p.ending:
		return nil
	}
	now, err := b.counts(ctx)
	if err == nil && (now.Late || 2*now.Cancelled > now.Lines) {
		if err = b.api.cancel(remote, b.RemoteID); err != nil {
			err = fmt.Errorf("cancelling it: %w", err)
		}
	}
	return err
}

// collect streams the results, a page at a time. A line without one did not run.
func (b *batch) collect(ctx context.Context, succeeded int64) error {
	page, size := map[int64]*answer{}, 0
	var storeErr error
	flush := func() error {
		storeErr = b.settle(ctx, page)
		clear(page)
		size = 0
		return storeErr
	}
	err := b.api.results(ctx, &b.batchRow, func(a *answer) error {
		id, ours := b.requestOf(a.customID)
		if !ours || page[id] != nil && page[id].reply != nil {
			return nil
		}
		if page[id], size = a, size+len(a.reply); a.reply != nil {
			succeeded--
		}
		if len(page) < pageLines && size < pageBytes {
			return nil
		}
		return flush()
	})
	if storeErr != nil || flush() != nil {
		return storeErr
	}
	if err == nil && succeeded > 0 {
		err = errMissing
	}
	if err != nil {
		return fmt.Errorf("reading its results: %w", err)
	}
	var w pgx.Batch
	b.noteTaken(&w)
	return b.moveTo(ctx, closing, &w)
}

// settle charges the lines that are still in the batch, and then takes them out. A crash
// between the two repeats the charge, which the store counts once.
func (b *batch) settle(ctx context.Context, answers map[int64]*answer) error {
	ids := make([]int64, 0, len(answers))
	for id, a := range answers {
		if a.reply != nil || a.failure != nil {
			ids = append(ids, id)
		}
	}
	lines, err := query[line](ctx, b.Client, selectLines+`AND id = ANY ($2) ORDER BY id`, b.ID, ids)
	if len(lines) == 0 {
		return err
	}
	if err := each(lines, func(l *line) error { return b.charge(ctx, l, answers[l.ID]) }); err != nil {
		return err
	}
	var w pgx.Batch
	for _, l := range lines {
		a := answers[l.ID]
		o := outcome{Kind: replied, Reply: a.reply}
		if a.failure != nil {
			if b.isTemporary(a.failure) && l.Failures+1 < mostFailures {
				w.Queue(b.sql(`UPDATE {schema}.requests SET failures = failures + 1 WHERE id = $1`), l.ID)
				w.Queue(b.sql(leaveBatch), []int64{l.ID})
				continue
			}
			o = a.failure.outcome()
		}
		w.Queue(b.sql(`UPDATE {schema}.requests SET state = 'ended', batch_id = NULL, body = NULL, `+setOutcome+` WHERE id = $1`), o.args(l.ID)...)
	}
	return b.commit(ctx, &w)
}

func (b *batch) charge(ctx context.Context, l *line, a *answer) error {
	r, used, err := b.reservation(l)
	if err != nil {
		return err
	}
	result := spendcap.Result{Outcome: spendcap.Rejected, Bill: &spendcap.Bill{}, Duration: max(b.now().Sub(b.SentAt), 0)}
	if a.reply != nil {
		result.Outcome, result.Bill = spendcap.Succeeded, inBatch(used(a.reply))
	}
	result.Bill.RequestID = a.requestID
	return b.cfg.Scheduler.SettleBudget(ctx, r, &result)
}

// isTemporary reports whether a failure is the provider's own trouble, which a later try may miss.
func (c *Client) isTemporary(err error) bool {
	class := c.cfg.Scheduler.Classify(err)
	return class == scheduler.ClassRateLimit || class == scheduler.ClassOutage || class == scheduler.ClassBilling
}
