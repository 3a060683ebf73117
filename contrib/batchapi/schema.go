package batchapi

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

// ErrNewerFormat matches the error for tables that a newer release has migrated.
var ErrNewerFormat = errors.New("stored by a newer release")

//go:embed migrations/001.sql
var migration001 string

// migrations[n] leads from version n to n+1. A released one never changes.
var migrations = []string{migration001}

// quiet is River's logger. Failures reach Config.OnError instead.
var quiet = slog.New(slog.DiscardHandler)

func (c *Client) sql(template string) string {
	return strings.ReplaceAll(template, "{schema}", `"`+c.cfg.Schema+`"`)
}

// lockName is hashed into the key of an advisory lock.
func (c *Client) lockName(purpose string) string {
	return "llmsched_batch:" + c.cfg.Schema + ":" + purpose
}

// connect returns a connection that never goes back to the pool, so that its locks end with it.
func (c *Client) connect(ctx context.Context) (_ *pgx.Conn, hangUp func(), _ error) {
	pooled, err := c.cfg.Pool.Acquire(ctx)
	if err != nil {
		return nil, nil, err
	}
	conn := pooled.Hijack()
	return conn, func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = conn.Close(ctx) // the socket is closed whatever the error
	}, nil
}

func (c *Client) transact(ctx context.Context, fn func(pgx.Tx) error) error {
	return pgx.BeginTxFunc(ctx, c.cfg.Pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, fn)
}

func (c *Client) exec(ctx context.Context, template string, args ...any) (rows int64, _ error) {
	tag, err := c.cfg.Pool.Exec(ctx, c.sql(template), args...)
	return tag.RowsAffected(), err
}

// query reads rows into structs, by position.
func query[T any](ctx context.Context, c *Client, template string, args ...any) ([]T, error) {
	rows, _ := c.cfg.Pool.Query(ctx, c.sql(template), args...) // CollectRows returns the error
	return pgx.CollectRows(rows, pgx.RowToStructByPos[T])
}

// migrate changes nothing that is up to date, so it then needs no right to create tables.
func (c *Client) migrate(ctx context.Context) error {
	conn, hangUp, err := c.connect(ctx)
	if err != nil {
		return err
	}
	defer hangUp()
	if _, err := conn.Exec(ctx, `SELECT pg_advisory_lock(hashtextextended($1, 0))`, c.lockName("migrate")); err != nil {
		return err
	}
	version, err := c.version(ctx, conn)
	if err != nil {
		return err
	}
	var exists bool
	if err := conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1)`, c.cfg.Schema).Scan(&exists); err != nil {
		return err
	}
	for ; version < len(migrations); version++ {
		// One call of several statements is one transaction.
		script := migrations[version] + fmt.Sprintf(`
			CREATE TABLE IF NOT EXISTS {schema}.llmsched_batch_version (version integer PRIMARY KEY);
			INSERT INTO {schema}.llmsched_batch_version VALUES (%d);`, version+1)
		if !exists {
			script, exists = `CREATE SCHEMA {schema};`+script, true
		}
		if _, err := conn.Exec(ctx, c.sql(script)); err != nil {
			return fmt.Errorf("migrating to version %d: %w", version+1, err)
		}
	}
	migrator, err := rivermigrate.New(riverpgxv5.New(c.cfg.Pool), &rivermigrate.Config{Schema: c.cfg.Schema, Logger: quiet})
	if err == nil {
		_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
	}
	return err
}

// version returns 0 before the first migration.
func (c *Client) version(ctx context.Context, conn *pgx.Conn) (version int, err error) {
	const has = `
		SELECT coalesce(bool_or(tablename = 'llmsched_batch_version'), false), count(*) > 0 FROM pg_tables WHERE schemaname = $1`
	var ours, used bool
	switch err := conn.QueryRow(ctx, has, c.cfg.Schema).Scan(&ours, &used); {
	case err != nil || !used:
		return 0, err
	case !ours:
		return 0, badField("Config.Schema %q holds other tables; it needs a schema of its own", c.cfg.Schema)
	}
	err = conn.QueryRow(ctx, c.sql(`SELECT max(version) FROM {schema}.llmsched_batch_version`)).Scan(&version)
	if version > len(migrations) {
		err = fmt.Errorf("%w: the tables have version %d and this release knows %d", ErrNewerFormat, version, len(migrations))
	}
	return version, err
}
