package batchapi

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"

	"github.com/llmsched/llmsched/spendcap"
)

// A batch only moves down this list, except from creating back to ready once it is certain
// that the provider does not have it. Each state's step can be repeated after a crash.
type batchState string

const (
	reserving batchState = "reserving" // its requests' costs are being held
	ready     batchState = "ready"     // the provider does not have it
	creating  batchState = "creating"  // the provider may have it
	running   batchState = "running"   // the provider has it
	closing   batchState = "closing"   // its leftover requests and its files are being let go
)

// terms are the part of a tenant's plan that its holds are settled by.
type terms struct {
	Budgets []spendcap.Budget `json:"budgets"`
	Markup  float64           `json:"markup"`
}

// batchRow is a row of the table batches.
type batchRow struct {
	ID               int64
	Token            string
	Endpoint         Endpoint
	Quota            string
	Terms            map[string]terms
	PackedAt, SentAt time.Time
	Turn             int64
	State            batchState
	HeldTo           int64
	Lines            int
	Units            int64
	Uploads          int
	RemoteID         string
	InputFile        string
	Outputs          []string
}

// customID names a request's line at the provider, and its record in the usage table. It
// differs in each batch, since a reservation that has ended cannot be used again.
func (b *batchRow) customID(request int64) string {
	return b.Token + "-" + strconv.FormatInt(request, 10)
}

func (b *batchRow) requestOf(customID string) (id int64, ours bool) {
	number, ours := strings.CutPrefix(customID, b.Token+"-")
	id, err := strconv.ParseInt(number, 10, 64)
	return id, ours && err == nil
}

// batch is a batchRow in the hands of a worker.
type batch struct {
	*Client
	batchRow

	api provider
}

type batchArgs struct {
	Batch int64 `json:"batch"`
}

func (batchArgs) Kind() string { return batchQueue }

// batchWorker takes a batch as far as it can go, and comes back after Config.Poll.
type batchWorker struct {
	river.WorkerDefaults[batchArgs]
	*Client
}

func (w *batchWorker) Work(ctx context.Context, job *river.Job[batchArgs]) error {
	done, err := w.advance(ctx, job.Args.Batch)
	if done && err == nil {
		return nil
	}
	w.report(ctx, fmt.Sprintf("batch %d", job.Args.Batch), err)
	return river.JobSnooze(w.cfg.Poll)
}

func (c *Client) advance(ctx context.Context, id int64) (done bool, _ error) {
	rows, err := query[batchRow](ctx, c, `
		UPDATE {schema}.batches SET turn = turn + 1 WHERE id = $1
		RETURNING id, token, endpoint, quota, terms, packed_at, sent_at, turn, state, held_to, lines, units,
			uploads, remote_id, input_file, outputs`, id)
	if len(rows) == 0 {
		return true, err
	}
	b := &batch{Client: c, batchRow: rows[0]}
	if b.api, err = c.provider(b.Endpoint); err != nil {
		return false, err
	}
	steps := map[batchState]func(context.Context) error{reserving: b.reserve, ready: b.send, creating: b.recover, running: b.watch}
	for b.State != closing {
		was := b.State
		if err := steps[was](ctx); err != nil || b.State == was {
			return false, err
		}
	}
	return true, b.close(ctx)
}

var errSuperseded = errors.New("another worker has taken it over")

// commit stores the batch and makes the writes, if any, or does neither. It fails for a
// worker that was taken for dead.
func (b *batch) commit(ctx context.Context, writes *pgx.Batch) error {
	return b.transact(ctx, func(tx pgx.Tx) error {
		tag, err := tx.Exec(ctx, b.sql(`
			UPDATE {schema}.batches SET state = $3, held_to = $4, lines = $5, units = $6, uploads = $7, sent_at = $8,
				remote_id = $9, input_file = $10, outputs = $11
			WHERE id = $1 AND turn = $2`),
			b.ID, b.Turn, string(b.State), b.HeldTo, b.Lines, b.Units, b.Uploads, b.SentAt, b.RemoteID, b.InputFile, b.Outputs)
		switch {
		case err != nil:
			return err
		case tag.RowsAffected() == 0:
			return errSuperseded
		case writes == nil || writes.Len() == 0:
			return nil
		}
		return tx.SendBatch(ctx, writes).Close()
	})
}

func (b *batch) moveTo(ctx context.Context, state batchState, writes *pgx.Batch) error {
	b.State = state
	return b.commit(ctx, writes)
}

// counts sums up the requests that are still in a batch.
type counts struct {
	Lines, Cancelled int
	Units            int64
	Late             bool
}

func (b *batch) counts(ctx context.Context) (counts, error) {
	rows, err := query[counts](ctx, b.Client, `
		SELECT count(*), count(*) FILTER (WHERE cancelled), coalesce(sum(units), 0)::bigint,
			coalesce(bool_or(cutoff <= $2 AND NOT cancelled), false)
		FROM {schema}.requests WHERE batch_id = $1`, b.ID, b.now())
	if err != nil {
		return counts{}, err
	}
	return rows[0], nil
}

// close lets go of the requests that got no reply, and then of all that the provider keeps.
func (b *batch) close(ctx context.Context) error {
	if err := b.evict(ctx, true); err != nil {
		return err
	}
	remote, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := b.api.forget(remote, &b.batchRow); err != nil {
		return fmt.Errorf("deleting it at the provider: %w", err)
	}
	_, err := b.exec(ctx, `DELETE FROM {schema}.batches WHERE id = $1`, b.ID)
	return err
}
