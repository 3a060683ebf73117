package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/llmsched/llmsched/spendcap"
)

const (
	// A writer's turn is a lock on one table, which readers ignore. With a
	// single lock, replicas cannot deadlock over the budgets that they share.
	takeTurn = `LOCK TABLE llmsched_schema IN EXCLUSIVE MODE`

	// The first three settings take the turn away from a replica that has frozen
	// or vanished. The rest keep each statement an index lookup that is planned
	// once, though it was planned while the tables were empty. All are local to
	// the transaction, so they stay out of a pooler's other sessions.
	transactionSettings = `SELECT
		set_config('idle_in_transaction_session_timeout', '5s', true),
		set_config('tcp_keepalives_idle', '2', true),
		set_config('tcp_user_timeout', '5s', true),
		set_config('plan_cache_mode', 'force_generic_plan', true),
		set_config('enable_seqscan', 'off', true),
		set_config('enable_bitmapscan', 'off', true),
		set_config('jit', 'off', true)`

	beginReadCommitted = `BEGIN ISOLATION LEVEL READ COMMITTED`
)

// OpenPostgres opens the database that url names, as a URL or as the key=value
// pairs of libpq. The tables go in the first schema of its search_path, and its
// encoding must be UTF8. A Store keeps one connection for writes, and takes
// others for reports. It works through PgBouncer, in any mode but statement.
// ctx bounds only the opening.
func OpenPostgres(ctx context.Context, url string, options ...Option) (*Store, error) {
	if url == "" {
		return nil, errors.New("sqlstore: the PostgreSQL URL is empty")
	}
	config, err := pgx.ParseConfig(url)
	if err != nil {
		return nil, fmt.Errorf("sqlstore: %w", err)
	}
	config.RuntimeParams["client_encoding"] = "UTF8"
	config.AfterConnect = checkEncoding
	db := postgresDatabase{config: config}
	probeCtx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	if db.prelude, err = adaptToPooler(probeCtx, config); err != nil {
		return nil, (&Store{database: db}).failure("open", err)
	}
	return open(ctx, db, stdlib.OpenDB(*config), options)
}

// checkEncoding refuses a database that cannot hold every name.
func checkEncoding(_ context.Context, conn *pgconn.PgConn) error {
	if encoding := conn.ParameterStatus("server_encoding"); encoding != "UTF8" {
		return fmt.Errorf("the database's encoding is %s; it must be UTF8", encoding)
	}
	return nil
}

type postgresDatabase struct {
	config  *pgx.ConnConfig
	prelude string // see adaptToPooler
}

func (d postgresDatabase) String() string {
	return fmt.Sprintf("%s:%d/%s", d.config.Host, d.config.Port, d.config.Database)
}

func (postgresDatabase) dialect() dialect { return postgresDialect }

func (postgresDatabase) classify(err error) error {
	const diskFull, outOfRange = "53100", "22003"
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		switch e.Code {
		case diskFull:
			return ErrFull
		case outOfRange:
			return spendcap.ErrOverflow
		}
	}
	return nil
}

// beginMigration takes an advisory lock, since there may be no table to lock
// yet. Its key is "llmsched" in ASCII.
func (d postgresDatabase) beginMigration(ctx context.Context, conn *sql.Conn) error {
	_, err := conn.ExecContext(ctx, beginReadCommitted+`; SELECT pg_advisory_xact_lock(x'6c6c6d7363686564'::bigint);`+d.prelude)
	return err
}

func (d postgresDatabase) connect(ctx context.Context) (writer, error) {
	conn, err := pgx.ConnectConfig(ctx, d.config)
	if err != nil {
		return nil, err
	}
	return postgresWriter{conn, d.prelude}, nil
}

// postgresWriter takes one round trip for each call of a method.
type postgresWriter struct {
	conn    *pgx.Conn
	prelude string
}

func (w postgresWriter) begin(ctx context.Context, commands []command) error {
	var batch pgx.Batch
	batch.Queue(beginReadCommitted)
	batch.Queue(transactionSettings)
	if w.prelude != "" {
		batch.Queue(w.prelude)
	}
	batch.Queue(takeTurn)
	queue(&batch, commands)
	return w.conn.SendBatch(ctx, &batch).Close()
}

func (w postgresWriter) run(ctx context.Context, commands []command) error {
	var batch pgx.Batch
	queue(&batch, commands)
	return w.conn.SendBatch(ctx, &batch).Close()
}

func (w postgresWriter) commit(ctx context.Context, commands []command) error {
	var batch pgx.Batch
	queue(&batch, commands)
	batch.Queue("COMMIT")
	return w.conn.SendBatch(ctx, &batch).Close()
}

func (w postgresWriter) close() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = w.conn.Close(ctx) // a server that is gone needs no goodbye
	return nil
}

func queue(batch *pgx.Batch, commands []command) {
	for _, c := range commands {
		if len(c.rows) == 0 {
			continue
		}
		query := batch.Queue(c.statement[postgresDialect], arrays(c.rows)...)
		if c.scan == nil {
			continue
		}
		query.Query(func(rows pgx.Rows) error {
			for rows.Next() {
				if err := c.scan(rows); err != nil {
					return err
				}
			}
			return rows.Err()
		})
	}
}

// arrays turns rows into one typed slice for each column.
func arrays(rows [][]any) []any {
	columns := make([]any, len(rows[0]))
	for i, sample := range rows[0] {
		switch sample.(type) {
		case int64:
			columns[i] = array[int64](rows, i)
		case bool:
			columns[i] = array[bool](rows, i)
		default:
			columns[i] = array[string](rows, i)
		}
	}
	return columns
}

func array[T int64 | bool | string](rows [][]any, column int) []T {
	values := make([]T, len(rows))
	for i, row := range rows {
		values[i] = row[column].(T)
	}
	return values
}
