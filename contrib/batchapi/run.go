package batchapi

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
)

// Each kind of job has a River queue of the same name.
const (
	batchQueue   = "batch"
	liveQueue    = "live"
	deliverQueue = "deliver"
)

const (
	batchWorkers = 8
	jobTimeout   = time.Hour
	// sessionTimeout is how long a replica may be silent before PostgreSQL frees its locks.
	sessionTimeout = 30 * time.Second
	// stopTimeout is how long jobs get to finish when a replica stops.
	stopTimeout = 30 * time.Second
)

// Run carries out requests until ctx ends, gives running calls and handlers 30 s to
// finish, and returns nil. Call it in every replica. It outlasts failures of the database
// and the providers, and returns an error only for a nil Handler or ErrNewerFormat.
func (c *Client) Run(ctx context.Context) error {
	if c.cfg.Handler == nil {
		return errors.New("batchapi: Config.Handler is nil")
	}
	for {
		err := c.serve(ctx)
		if errors.Is(err, ErrNewerFormat) {
			return fmt.Errorf("batchapi: %w", err)
		}
		c.report(ctx, "keeping a session", err)
		if !sleep(ctx, c.tick()) {
			return nil
		}
	}
}

// serve works for as long as one database session lasts. That session holds a lock named
// after the River client, by which the others know that its jobs are in hand, and in one
// replica it holds the planner's lock too.
func (c *Client) serve(ctx context.Context) error {
	conn, hangUp, err := c.connect(ctx)
	if err != nil {
		return err
	}
	defer hangUp()
	name := rand.Text()
	if _, err := conn.Exec(ctx, `SELECT set_config('idle_session_timeout', $2, false), pg_advisory_lock(hashtextextended($1, 0))`,
		c.lockName(name), fmt.Sprint(sessionTimeout.Milliseconds())); err != nil {
		return err
	}
	if _, err := c.version(ctx, conn); err != nil {
		return err
	}
	jobs, err := c.newRiver(name)
	if err != nil {
		return err
	}
	// Jobs and the session go on after ctx, until the jobs have stopped.
	lasting, stop := context.WithCancel(context.WithoutCancel(ctx))
	var session sync.WaitGroup
	defer session.Wait()
	defer stop()
	if err := jobs.Start(lasting); err != nil {
		return err
	}
	ctx, end := context.WithCancelCause(ctx)
	var elected atomic.Bool
	session.Go(func() { end(c.keepSession(lasting, conn, &elected)) })

	p := planner{Client: c, jobs: jobs}
	for ok := true; ok; ok = sleep(ctx, c.tick()) {
		if elected.Load() {
			p.step(ctx)
		}
	}
	grace, cancel := context.WithTimeout(lasting, stopTimeout)
	defer cancel()
	if jobs.Stop(grace) != nil {
		grace, cancel := context.WithTimeout(lasting, stopTimeout)
		defer cancel()
		_ = jobs.StopAndCancel(grace) // what is left is rescued
	}
	return context.Cause(ctx)
}

// keepSession shows that this replica is alive and stands for election, until it fails.
func (c *Client) keepSession(ctx context.Context, conn *pgx.Conn, elected *atomic.Bool) error {
	for {
		step, cancel := context.WithTimeout(ctx, sessionTimeout/2)
		won := elected.Load()
		_, err := c.version(step, conn)
		if err == nil && !won {
			err = conn.QueryRow(step, `SELECT pg_try_advisory_lock(hashtextextended($1, 0))`, c.lockName("plan")).Scan(&won)
		}
		cancel()
		elected.Store(won)
		if err != nil || !sleep(ctx, min(4*c.tick(), time.Second)) {
			return err
		}
	}
}

func (c *Client) newRiver(name string) (*river.Client[pgx.Tx], error) {
	workers := river.NewWorkers()
	river.AddWorker(workers, &batchWorker{Client: c})
	river.AddWorker(workers, &liveWorker{Client: c})
	river.AddWorker(workers, &deliverWorker{Client: c})
	return river.NewClient(riverpgxv5.New(c.cfg.Pool), &river.Config{
		ID: name, Schema: c.cfg.Schema, Logger: quiet, Workers: workers,
		Queues: map[string]river.QueueConfig{
			batchQueue: {MaxWorkers: batchWorkers}, liveQueue: {MaxWorkers: c.cfg.Workers}, deliverQueue: {MaxWorkers: c.cfg.Workers},
		},
		FetchCooldown: 10 * time.Millisecond, FetchPollInterval: c.tick(),
		JobTimeout: jobTimeout, RescueStuckJobsAfter: 2 * jobTimeout, MaxAttempts: math.MaxInt16,
		CompletedJobRetentionPeriod: time.Minute,
	})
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
