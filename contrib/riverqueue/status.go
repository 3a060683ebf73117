package riverqueue

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/llmsched/llmsched/scheduler"
)

// Backlog is one tenant's waiting jobs, over all River queues.
type Backlog struct {
	// Queued is how many jobs no worker has yet. It counts towards the bound.
	Queued int
	// WaitingFor is why a worker last returned a job to the queue, or else
	// scheduler.ReasonWorkers. It is zero when nothing is queued.
	WaitingFor scheduler.Reason
}

// Backlog returns what the tenant has waiting. It reads counts, not jobs.
func (q *Queue) Backlog(ctx context.Context, tenant string) (Backlog, error) {
	backlog, err := q.backlog(ctx, tenant)
	if backlog.Queued == 0 {
		backlog.WaitingFor = 0
	}
	return backlog, err
}

func (q *Queue) backlog(ctx context.Context, tenant string) (Backlog, error) {
	const query = `SELECT {schema}.llmsched_river_queued($1), coalesce({schema}.llmsched_river_reason($1), $2)`
	var backlog Backlog
	var reason string
	row := q.config.Pool.QueryRow(ctx, q.db.sql(query), tenant, scheduler.ReasonWorkers.String())
	if err := row.Scan(&backlog.Queued, &reason); err != nil {
		return Backlog{}, fmt.Errorf("riverqueue: reading the backlog: %w", err)
	}
	backlog.WaitingFor = reasonNamed(reason)
	return backlog, nil
}

// ExpiredJob is a job whose deadline passed. To River it is cancelled: JobGet
// has its arguments, and JobRetry queues it again with a new deadline.
type ExpiredJob struct {
	ID         int64
	Kind       string
	At         time.Time
	WaitingFor scheduler.Reason
}

// Expired returns up to limit of the tenant's expired jobs with IDs above
// afterID, in order of ID. They are kept for River's CancelledJobRetentionPeriod.
func (q *Queue) Expired(ctx context.Context, tenant string, afterID int64, limit int) ([]ExpiredJob, error) {
	const query = `
		SELECT id, kind, finalized_at, metadata ->> 'llmsched_expired' FROM {schema}.river_job
		WHERE metadata -> 'llmsched_expired' IS NOT NULL AND metadata -> 'llmsched' ->> 'tenant' = $1
		  AND id > $2 AND finalized_at IS NOT NULL
		ORDER BY id LIMIT $3`
	if limit <= 0 {
		return nil, fmt.Errorf("riverqueue: limit is %d; it must be positive", limit)
	}
	rows, _ := q.config.Pool.Query(ctx, q.db.sql(query), tenant, afterID, limit) // CollectRows returns its error
	jobs, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (job ExpiredJob, err error) {
		var reason string
		err = row.Scan(&job.ID, &job.Kind, &job.At, &reason)
		job.WaitingFor = reasonNamed(reason)
		return job, err
	})
	if err != nil {
		return nil, fmt.Errorf("riverqueue: listing expired jobs: %w", err)
	}
	return jobs, nil
}
