package batchapi

import (
	"context"
	"math"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"

	"github.com/llmsched/llmsched/scheduler"
)

// planner decides what runs next. One replica is elected to be it, but each of its writes
// checks the request's state, so a second does no harm. Its work and memory follow the
// number of tenants and the size of a batch, not the number of requests.
type planner struct {
	*Client

	jobs     *river.Client[pgx.Tx]
	packedAt time.Time
	// ahead is how far each backlogged tenant is beyond its share, in tokens over weight.
	ahead map[lane]map[string]float64
}

const (
	planTimeout = 5 * time.Minute
	// deliverWindow is the most outcomes of one tenant that another's can wait behind.
	deliverWindow = 1000
	dueAtOnce     = 5000
)

func (p *planner) step(ctx context.Context) {
	step, cancel := context.WithTimeout(ctx, planTimeout)
	defer cancel()
	p.report(ctx, "rescuing jobs", p.rescue(step))
	p.report(ctx, "applying deadlines", p.applyDeadlines(step))
	p.report(ctx, "starting live calls", p.release(step, "live", "calling", 4*p.cfg.Workers,
		func(id int64) river.JobArgs { return liveArgs{id} }))
	p.report(ctx, "starting deliveries", p.release(step, "ended", "delivering", deliverWindow,
		func(id int64) river.JobArgs { return deliverArgs{id} }))
	if time.Since(p.packedAt) >= p.cfg.Poll {
		p.packedAt = time.Now()
		p.report(ctx, "packing batches", p.pack(step))
	}
}

// rescue frees the jobs of replicas whose session has ended. River would wait for hours.
func (p *planner) rescue(ctx context.Context) error {
	_, err := p.exec(ctx, `
		UPDATE {schema}.river_job SET state = 'available', scheduled_at = now()
		WHERE state = 'running' AND pg_try_advisory_xact_lock(hashtextextended($1 || attempted_by[cardinality(attempted_by)], 0))`,
		p.lockName(""))
	return err
}

// applyDeadlines makes live what can wait for a batch no longer, and ends what is too late for that too.
func (p *planner) applyDeadlines(ctx context.Context) error {
	_, err := p.exec(ctx, `
		UPDATE {schema}.requests r SET due = deadline,
			state = CASE WHEN over THEN 'ended' ELSE 'live' END,
			outcome = CASE WHEN over THEN 'expired' ELSE '' END,
			body = CASE WHEN NOT over THEN body END,
			reason = coalesce(nullif(reason, 0), (SELECT reason FROM {schema}.parked WHERE tenant = r.tenant), $3)
		FROM (
			SELECT id, batch_only OR deadline <= $1 AS over FROM {schema}.requests
			WHERE state IN ('waiting', 'live') AND outcome = '' AND due <= $1 ORDER BY due LIMIT $2 FOR UPDATE SKIP LOCKED
		) late WHERE r.id = late.id`, p.now(), dueAtOnce, int16(scheduler.ReasonProviderQuota))
	return err
}

// release gives River jobs to each tenant's next requests in one state, and moves them to
// another. River's queues are first come, first served, so a tenant may have only a window
// of jobs in one, in proportion to its weight.
func (p *planner) release(ctx context.Context, from, to string, window int, args func(id int64) river.JobArgs) error {
	// The states are in the text, so that PostgreSQL can see that the partial index serves.
	from, to = "'"+from+"'", "'"+to+"'"
	tenants, err := query[struct {
		Name string
		Open int
	}](ctx, p.Client, `
		WITH RECURSIVE t(name) AS (
			(SELECT tenant FROM {schema}.requests WHERE state = `+from+` ORDER BY tenant LIMIT 1)
			UNION ALL
			SELECT (SELECT tenant FROM {schema}.requests WHERE state = `+from+` AND tenant > t.name ORDER BY tenant LIMIT 1)
			FROM t WHERE t.name IS NOT NULL
		)
		SELECT name, (SELECT count(*) FROM {schema}.requests WHERE state = `+to+` AND tenant = t.name) FROM t WHERE name IS NOT NULL`)
	if len(tenants) == 0 {
		return err
	}
	names, room, weights, heaviest := make([]string, len(tenants)), make([]int, len(tenants)), make([]float64, len(tenants)), 0.0
	for i, t := range tenants {
		plan, _ := p.cfg.Scheduler.Plan(ctx, t.Name) // without one, the weight is 1
		names[i], weights[i] = t.Name, weightOf(plan)
		heaviest = max(heaviest, weights[i])
	}
	for i, t := range tenants {
		room[i] = max(int(math.Ceil(weights[i]/heaviest*float64(window)))-t.Open, 0)
	}
	return p.transact(ctx, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, p.sql(`
			WITH next AS MATERIALIZED (
				SELECT id, (row_number() OVER (PARTITION BY t.name ORDER BY due))::float / t.room AS place
				FROM unnest($1::text[], $2::int[]) t(name, room), LATERAL (
					SELECT id, due FROM {schema}.requests WHERE state = `+from+` AND tenant = t.name
					ORDER BY due LIMIT t.room FOR UPDATE SKIP LOCKED) r
			), moved AS (UPDATE {schema}.requests SET state = `+to+` WHERE id = ANY (ARRAY(SELECT id FROM next)))
			SELECT id FROM next ORDER BY place`), names, room)
		ids, err := pgx.CollectRows(rows, pgx.RowTo[int64])
		if len(ids) == 0 {
			return err
		}
		jobs := make([]river.InsertManyParams, len(ids))
		for i, id := range ids {
			jobs[i] = river.InsertManyParams{Args: args(id), InsertOpts: &river.InsertOpts{Queue: args(id).Kind()}}
		}
		_, err = p.jobs.InsertManyFastTx(ctx, tx, jobs)
		return err
	})
}

func weightOf(plan scheduler.Plan) float64 {
	if w := plan.Weight; w > 0 && !math.IsInf(w, 0) {
		return min(max(w, 1e-9), 1e9)
	}
	return 1
}
