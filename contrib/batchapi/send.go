package batchapi

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/llmsched/llmsched/scheduler"
)

const (
	callTimeout = 5 * time.Minute
	// createWindow is how long after it was begun a create may show in the provider's list.
	createWindow = 2 * callTimeout
	// staleAfter is how long a batch that cannot be sent keeps its holds.
	staleAfter = time.Hour
)

// send creates the batch at the provider. No create has an idempotency key, so the intent is
// stored first, and only recover or a clear refusal can allow another.
func (b *batch) send(ctx context.Context) error {
	now, err := b.counts(ctx)
	if err != nil {
		return err
	}
	if now.Lines == 0 || now.Cancelled > 0 || now.Late || b.now().Sub(b.PackedAt) > staleAfter {
		return b.moveTo(ctx, closing, nil)
	}
	var payload []byte
	if b.InputFile == "" {
		if payload, err = b.payload(ctx); err != nil {
			return err
		}
	}
	if files, ok := b.api.(uploader); ok && b.InputFile == "" {
		if err := b.upload(ctx, files, payload); err != nil {
			return err
		}
	}

	// The timeout runs from before the intent, so a worker that freezes cannot create late.
	remote, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	b.SentAt = b.now()
	if err := b.moveTo(ctx, creating, nil); err != nil {
		return err
	}
	remote, neverConnected := watchConnection(remote)
	if b.RemoteID, err = b.api.create(remote, &b.batchRow, payload); err == nil && b.RemoteID != "" {
		return b.moveTo(ctx, running, nil)
	}
	no, answered := errors.AsType[*rejection](err)
	switch {
	case answered && no.isCertain() && (no.full || b.blamesRequest(no)):
		return b.rejected(ctx, []*rejection{no})
	case answered && no.isCertain() || neverConnected():
		err = errors.Join(err, b.moveTo(ctx, ready, nil))
	case err == nil:
		err = errors.New("the reply has no ID")
	}
	return fmt.Errorf("creating it: %w", err)
}

func (b *batch) payload(ctx context.Context) ([]byte, error) {
	lines, err := query[line](ctx, b.Client, selectLines+`ORDER BY id`, b.ID)
	return b.api.encode(&b.batchRow, lines), err
}

func (b *batch) upload(ctx context.Context, files uploader, payload []byte) (err error) {
	b.Uploads++
	if err := b.commit(ctx, nil); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if b.InputFile, err = files.upload(ctx, &b.batchRow, payload); err != nil {
		return fmt.Errorf("uploading it: %w", err)
	}
	return nil
}

// recover looks for a batch whose create got no clear answer.
func (b *batch) recover(ctx context.Context) error {
	// This is read before the list, so that a batch missing from it is missing after the window.
	overdue := b.now().Sub(b.SentAt) > createWindow
	others, err := query[struct{ ID string }](ctx, b.Client, `SELECT remote_id FROM {schema}.batches WHERE quota = $1`, b.Quota)
	if err != nil {
		return err
	}
	taken := map[string]bool{}
	for _, other := range others {
		taken[other.ID] = true
	}
	remote, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	id, absent, err := b.api.find(remote, &b.batchRow, taken)
	switch {
	case err != nil:
		return fmt.Errorf("looking for it: %w", err)
	case id != "":
		b.RemoteID = id
		return b.moveTo(ctx, running, nil)
	case absent && overdue:
		return b.moveTo(ctx, ready, nil)
	}
	return nil
}

func (c *Client) blamesRequest(no *rejection) bool {
	class := c.cfg.Scheduler.Classify(no)
	return class == scheduler.ClassCaller || class == scheduler.ClassTooLarge
}

// rejected closes a batch of which the provider ran nothing. Its requests wait again,
// except those that are to blame. If it names none, they are found by halving.
func (b *batch) rejected(ctx context.Context, causes []*rejection) error {
	lines, err := query[struct{ ID int64 }](ctx, b.Client, `SELECT id FROM {schema}.requests WHERE batch_id = $1 ORDER BY id`, b.ID)
	if err != nil {
		return err
	}
	var w pgx.Batch
	for _, no := range causes {
		if len(lines) == 1 && b.blamesRequest(no) {
			no.line = 1
		}
		if no.full {
			b.noteFull(&w, no.limit)
		} else if no.line >= 1 && no.line <= len(lines) {
			w.Queue(b.sql(`UPDATE {schema}.requests SET `+setOutcome+` WHERE id = $1`), new(no.outcome()).args(lines[no.line-1].ID)...)
		}
	}
	if w.Len() == 0 {
		b.report(ctx, fmt.Sprintf("batch %d was rejected whole", b.ID), causes[0])
		if b.blamesRequest(causes[0]) {
			w.Queue(b.sql(`
				UPDATE {schema}.requests r SET peers = least(share, $2)
				FROM (SELECT tenant, count(*) AS share FROM {schema}.requests WHERE batch_id = $1 GROUP BY tenant) t
				WHERE batch_id = $1 AND r.tenant = t.tenant`), b.ID, (len(lines)+1)/2)
		}
	}
	return b.moveTo(ctx, closing, &w)
}
