package riverqueue

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/llmsched/llmsched/scheduler"
)

// batchSize bounds the rows that one statement folds, expires or releases.
const batchSize = 5000

// session is the elected process's connection, and all the SQL that it runs.
type session struct {
	database
	conn *pgx.Conn
}

// collect runs a query and scans each row into the fields of a T, in order.
func collect[T any](ctx context.Context, s session, query string, args ...any) ([]T, error) {
	rows, _ := s.conn.Query(ctx, s.sql(query), args...) // CollectRows returns its error
	return pgx.CollectRows(rows, pgx.RowToStructByPos[T])
}

// prepare holds the planner to the indexes, since a queue's statistics are stale
// just when it matters: after an import. Commits need not wait for the disk,
// because a release that a crash undoes is simply made again.
func (s session) prepare(ctx context.Context) error {
	_, err := s.conn.Exec(ctx, fmt.Sprintf(`
		SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off;
		SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off;
		SET plan_cache_mode = force_generic_plan; SET synchronous_commit = off;
		SET default_transaction_isolation = 'read committed';
		SET statement_timeout = %[1]d; SET idle_in_transaction_session_timeout = %[1]d`, stepTimeout.Milliseconds()))
	return err
}

// event is a row of the feed.
type event struct {
	Tenant, Queue string
	Queued        int64
	JobID         int64  // 0 for an insert
	Tokens        *int64 // set when a turn ends
	BlockedMS     int64
	WaitingFor    string
}

// backlogs returns what earlier terms folded, as if it had just been inserted.
func (s session) backlogs(ctx context.Context) ([]event, error) {
	return collect[event](ctx, s, `SELECT tenant, queue, queued, 0, NULL::bigint, 0, '' FROM {schema}.llmsched_river_backlog`)
}

// fold moves the oldest events into the counts, and returns them.
func (s session) fold(ctx context.Context) ([]event, error) {
	return collect[event](ctx, s, `
		WITH taken AS (
			DELETE FROM {schema}.llmsched_river_event
			WHERE id = ANY (ARRAY(SELECT id FROM {schema}.llmsched_river_event ORDER BY id LIMIT $1))
			RETURNING *
		), counted AS (
			INSERT INTO {schema}.llmsched_river_backlog AS old
			SELECT tenant, queue, sum(queued), max(waiting_for), now() + max(blocked_ms) * interval '1 millisecond'
			FROM taken GROUP BY tenant, queue
			ON CONFLICT (tenant, queue) DO UPDATE SET
				queued = old.queued + excluded.queued,
				waiting_for = coalesce(excluded.waiting_for, old.waiting_for),
				blocked_until = coalesce(excluded.blocked_until, old.blocked_until)
		)
		SELECT tenant, queue, queued, coalesce(job_id, 0), tokens, coalesce(blocked_ms, 0), coalesce(waiting_for, '')
		FROM taken ORDER BY id`, batchSize)
}

// forget deletes the counts of these tenants that have reached zero.
func (s session) forget(ctx context.Context, queue string, tenants []string) error {
	_, err := s.conn.Exec(ctx, s.sql(`
		DELETE FROM {schema}.llmsched_river_backlog WHERE tenant = ANY ($2) AND queue = $1 AND queued <= 0`), queue, tenants)
	return err
}

// expire cancels jobs whose deadline has passed, and says why in two places: for
// Queue.Expired, and among the errors that River's own tools show.
func (s session) expire(ctx context.Context) (int64, error) {
	tag, err := s.conn.Exec(ctx, s.sql(`
		WITH overdue AS (
			SELECT id, coalesce({schema}.llmsched_river_reason(metadata -> 'llmsched' ->> 'tenant'), $2) AS reason
			FROM {schema}.river_job
			WHERE state IN ('pending', 'available') AND metadata -> 'llmsched' ->> 'deadline_ms' IS NOT NULL
			  AND (metadata -> 'llmsched' ->> 'deadline_ms')::bigint <= (extract(epoch FROM now()) * 1000)::bigint
			ORDER BY (metadata -> 'llmsched' ->> 'deadline_ms')::bigint
			LIMIT $1 FOR UPDATE SKIP LOCKED
		)
		UPDATE {schema}.river_job job
		SET state = 'cancelled', finalized_at = now(),
			metadata = metadata || jsonb_build_object('llmsched_expired', reason),
			errors = array_append(errors, jsonb_build_object('at', now(), 'attempt', attempt, 'error', $3 || ': ' || reason, 'trace', ''))
		FROM overdue WHERE job.id = overdue.id`),
		batchSize/5, scheduler.ReasonWorkers.String(), scheduler.ErrExpired.Error())
	return tag.RowsAffected(), err
}

// available counts the released jobs that no worker has taken, up to limit.
func (s session) available(ctx context.Context, queue string, limit int) (n int, err error) {
	err = s.conn.QueryRow(ctx, s.sql(`
		SELECT count(*) FROM (
			SELECT FROM {schema}.river_job
			WHERE queue = $1 AND state = 'available' AND metadata -> 'llmsched' IS NOT NULL
			ORDER BY metadata -> 'llmsched' ->> 'tenant' LIMIT $2
		) released`), queue, limit).Scan(&n)
	return n, err
}

// head is one of the first pending jobs of a tenant.
type head struct {
	Tenant  string
	ID      int64
	Tokens  int64
	Weight  float64
	Retry   bool
	DelayMS int64 // until it is scheduled, if that is positive
}

// heads returns, for each tenants[i], its first counts[i] pending retries and then
// as many of its other pending jobs, so that no retry waits behind an import.
func (s session) heads(ctx context.Context, queue string, tenants []string, counts []int) ([]head, error) {
	return collect[head](ctx, s, `
		SELECT wanted.tenant, id, greatest((claim ->> 'input')::bigint + (claim ->> 'max_output')::bigint, 0),
			coalesce((claim ->> 'weight')::float8, 0), part.retry,
			ceil(extract(epoch FROM scheduled_at - now()) * 1000)::bigint
		FROM unnest(ARRAY[true, false]) part (retry), unnest($2::text[], $3::int[]) wanted (tenant, jobs), LATERAL (
			SELECT id, scheduled_at, metadata -> 'llmsched' AS claim FROM {schema}.river_job
			WHERE queue = $1 AND state = 'pending' AND metadata -> 'llmsched' IS NOT NULL
			  AND metadata -> 'llmsched' ->> 'tenant' = wanted.tenant AND (attempted_at IS NOT NULL) = part.retry
			ORDER BY scheduled_at, id LIMIT wanted.jobs
		) job`, queue, tenants, counts)
}

// claims returns those of the jobs' claims that can be read. A worker reports the others.
func (s session) claims(ctx context.Context, ids []int64) (map[int64]*claim, error) {
	rows, err := collect[struct {
		ID       int64
		Metadata []byte
	}](ctx, s, `SELECT id, jsonb_build_object('llmsched', metadata -> 'llmsched') FROM {schema}.river_job WHERE id = ANY ($1)`, ids)
	claims := make(map[int64]*claim, len(rows))
	for _, row := range rows {
		claims[row.ID], _ = readClaim(row.Metadata)
	}
	return claims, err
}

// release makes jobs available, spaced so that River fetches them in this order,
// and wakes the workers. It returns those that were still pending and not locked.
func (s session) release(ctx context.Context, queue string, ids []int64) (released []int64, err error) {
	err = s.conn.QueryRow(ctx, s.sql(`
		WITH chosen AS (
			SELECT job.id, job.state, turn.place
			FROM unnest($2::bigint[]) WITH ORDINALITY turn (id, place),
				LATERAL (SELECT id, state FROM {schema}.river_job WHERE id = turn.id FOR UPDATE SKIP LOCKED) job
		), released AS (
			UPDATE {schema}.river_job job
			SET state = 'available', scheduled_at = now() - (cardinality($2) - place) * interval '1 microsecond'
			FROM chosen WHERE job.id = chosen.id AND chosen.state = 'pending'
			RETURNING job.id
		)
		SELECT ARRAY(SELECT id FROM released), pg_notify($3, json_build_object('queue', $1::text)::text)`),
		queue, ids, s.schema+".river_insert").Scan(&released, nil)
	return released, err
}
