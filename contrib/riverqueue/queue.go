package riverqueue

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"

	"github.com/llmsched/llmsched/scheduler"
)

// Config configures a Queue. Pool and Scheduler are required.
type Config struct {
	// Pool reaches River's database, PostgreSQL 14 or later, with River's
	// migrations applied. The elected process takes one session for itself, so
	// do not connect through a pooler in transaction mode.
	Pool *pgxpool.Pool
	// Scheduler supplies the tenants' plans and admits each job's call.
	Scheduler *scheduler.Scheduler
	// Schema is as in river.Config. Empty means the session's current schema.
	Schema string
	// OnError receives the failures that Run recovers from by itself, the error of a
	// job that succeeded but reported invalid usage, and ErrJobTimeout. It may be called
	// concurrently. Nil logs a warning with slog's default logger.
	OnError func(context.Context, error)
}

// Args are job arguments that describe a model call. Jobs of other types pass
// through the plugin untouched.
type Args interface {
	river.JobArgs
	// Call is asked once, as the job is inserted. Its Priority is ignored, since
	// a job is always batch work. Its MaxWait, or else the plan's, is the time
	// within which each of the job's attempts must start.
	Call() scheduler.Call
}

// Queue is a River plugin. Put it in the Plugins of every client that inserts
// or works such jobs, and call Run in at least one process. Set the client's
// JobTimeout above the longest Plan.Timeout: River's default is one minute.
type Queue struct {
	river.PluginDefaults

	config  Config
	db      database
	waiters waiters
	watcher watcher
}

var (
	_ rivertype.JobInsertMiddleware = (*Queue)(nil)
	_ rivertype.WorkerMiddleware    = (*Queue)(nil)
	_ rivertype.HookWorkEnd         = (*Queue)(nil)
)

// New brings the package's tables up to date and returns a Queue. Processes may
// do so at the same time. Tables from a newer release give ErrNewerFormat.
func New(ctx context.Context, config Config) (*Queue, error) {
	switch {
	case config.Pool == nil:
		return nil, errors.New("riverqueue: Config.Pool is nil")
	case config.Scheduler == nil:
		return nil, errors.New("riverqueue: Config.Scheduler is nil")
	case config.OnError == nil:
		config.OnError = func(ctx context.Context, err error) {
			slog.WarnContext(ctx, "the fair queue met an error", "error", err)
		}
	}
	db, err := openDatabase(ctx, config.Pool, config.Schema)
	if err != nil {
		return nil, fmt.Errorf("riverqueue: preparing the tables: %w", err)
	}
	return &Queue{config: config, db: db}, nil
}
