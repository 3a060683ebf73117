package sqlstore

import (
	"context"
	"database/sql"
	"strings"

	"github.com/jackc/pgx/v5"
)

// A pooler such as PgBouncer may run each transaction in another session. Nothing can then
// be kept in one: neither a prepared statement nor the search path.

// adaptToPooler changes config if it leads to a pooler. It returns the statement that each
// transaction must then begin with, if there is one.
func adaptToPooler(ctx context.Context, config *pgx.ConnConfig) (prelude string, err error) {
	probe := config.Copy()
	probe.DefaultQueryExecMode = pgx.QueryExecModeExec
	delete(probe.RuntimeParams, "search_path") // a pooler refuses it
	conn, err := pgx.ConnectConfig(ctx, probe)
	if err != nil {
		return "", err
	}
	defer postgresWriter{conn: conn}.close() //nolint:errcheck // it never fails
	// A pooler greets a client with a process ID of its own making.
	var pid uint32
	if err := conn.QueryRow(ctx, `SELECT pg_backend_pid()`).Scan(&pid); err != nil || pid == conn.PgConn().PID() {
		return "", err
	}
	if path, ok := config.RuntimeParams["search_path"]; ok {
		quoted := strings.NewReplacer(`\`, `\\`, `'`, `''`).Replace(path)
		prelude = `SELECT set_config('search_path', E'` + quoted + `', true)`
	}
	*config = *probe
	return prelude, nil
}

// reader is a database, a connection or a transaction.
type reader interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// source is a database or a connection.
type source interface {
	reader
	BeginTx(ctx context.Context, options *sql.TxOptions) (*sql.Tx, error)
}

// read runs queries that are outside a writer's transaction.
func (s *Store) read(ctx context.Context, db source, queries func(reader) error) error {
	postgres, _ := s.database.(postgresDatabase)
	if postgres.prelude == "" {
		return queries(db)
	}
	tx, err := db.BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it has written nothing
	if _, err := tx.ExecContext(ctx, postgres.prelude); err != nil {
		return err
	}
	return queries(tx)
}
