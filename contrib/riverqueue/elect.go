package riverqueue

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	campaignEvery = 500 * time.Millisecond
	// stepTimeout bounds a step of the elected process, from both ends: the server
	// also drops a session that is silent for this long, which frees the lock.
	stepTimeout = 10 * time.Second
)

// Run stands for election and, while elected, releases and expires the jobs of
// all River queues. Elected or not, it watches the tenants that this process has
// found blocked. Call it in every replica. It outlasts database failures,
// and returns nil when ctx ends. Its only error is ErrNewerFormat.
func (q *Queue) Run(ctx context.Context) error {
	defer q.startWatching(ctx)()
	for {
		err := q.serveTerm(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			err = fmt.Errorf("riverqueue: releasing jobs: %w", err)
			if errors.Is(err, ErrNewerFormat) {
				return err
			}
			q.config.OnError(ctx, err)
		}
		if !sleep(ctx, campaignEvery) {
			return nil
		}
	}
}

// serveTerm returns nil at once if another process is elected. Every write goes
// through the session that holds the lock, so a deposed process can do nothing.
func (q *Queue) serveTerm(ctx context.Context) error {
	conn, err := q.campaign(ctx)
	if conn == nil {
		return err
	}
	defer hangUp(ctx, conn)
	return newReleaser(session{conn: conn, database: q.db}, q.config.Scheduler, &q.watcher).run(ctx)
}

// campaign returns a session that holds the lock, or nil.
func (q *Queue) campaign(ctx context.Context) (*pgx.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	pooled, err := q.config.Pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	// One statement, so that the lock is never held without the timeout.
	const try = `
		SELECT CASE WHEN pg_try_advisory_lock(hashtextextended($1, 0))
		THEN set_config('idle_session_timeout', $2, false) IS NOT NULL ELSE false END`
	var won bool
	err = pooled.QueryRow(ctx, try, q.db.lockName("lead"), stepTimeout.String()).Scan(&won)
	if err == nil && !won {
		pooled.Release()
		return nil, nil
	}
	conn := pooled.Hijack()
	if err != nil {
		hangUp(ctx, conn) // it may hold the lock
		return nil, err
	}
	return conn, nil
}

func hangUp(ctx context.Context, conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = conn.Close(ctx) // the socket is closed whatever the error
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
