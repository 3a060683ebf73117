package sqlstore

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

var (
	//go:embed schema/sqlite-1.sql
	sqliteSchema1 string
	//go:embed schema/postgres-1.sql
	postgresSchema1 string
	//go:embed schema/sqlite-1.1.sql
	sqliteRevision1 string
	//go:embed schema/postgres-1.1.sql
	postgresRevision1 string
	//go:embed schema/sqlite-1.2.sql
	sqliteRevision2 string
	//go:embed schema/postgres-1.2.sql
	postgresRevision2 string
)

// migrations[i] takes a database from version i to i+1. One that has been
// released is never edited.
var migrations = []statement{{sqliteSchema1, postgresSchema1}}

// revisions[i] takes it from revision i to i+1. A revision only adds what older
// programs can ignore, so they go on using the database; they refuse a newer version.
var revisions = []statement{{sqliteRevision1, postgresRevision1}, {sqliteRevision2, postgresRevision2}}

const (
	selectVersion  = `SELECT coalesce(max(version), 0) FROM llmsched_schema`
	selectRevision = `SELECT coalesce(max(revision), 0) FROM llmsched_revision`
)

// migrationPause lets calls through between tries at a table that is in use.
const migrationPause = time.Second

func checkVersion(version int) error {
	switch latest := len(migrations); {
	case version > latest:
		return fmt.Errorf("%w: its schema is version %d, and this program knows up to %d", ErrNewerSchema, version, latest)
	case version < latest:
		return fmt.Errorf("llmsched_schema holds version %d where %d was expected", version, latest)
	}
	return nil
}

// migrate brings the schema up to date, in one transaction. A database that is
// up to date is only read.
func (s *Store) migrate(ctx context.Context) error {
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, maxWait)
		defer cancel()
	}
	conn, err := s.readers.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close() // after an error the pool is closed too, which rolls back
	var version, revision int
	readInto := func(n *int, query string) bool {
		return s.read(ctx, conn, func(db reader) error { return db.QueryRowContext(ctx, query).Scan(n) }) == nil
	}
	if readInto(&version, selectVersion) && version >= len(migrations) {
		if err := checkVersion(version); err != nil {
			return err
		}
		if readInto(&revision, selectRevision) && revision >= len(revisions) {
			return nil
		}
	}
	for {
		if err := s.database.beginMigration(ctx, conn); err != nil {
			return err
		}
		busy := applyMigrations(ctx, conn, s.database.dialect())
		if !isLockTimeout(busy) {
			return busy
		}
		if _, err := conn.ExecContext(ctx, "ROLLBACK"); err != nil {
			return errors.Join(busy, err)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", busy, ctx.Err())
		case <-time.After(migrationPause):
		}
	}
}

func isLockTimeout(err error) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && pgErr.Code == "55P03"
}

func applyMigrations(ctx context.Context, conn *sql.Conn, d dialect) error {
	if _, err := conn.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS llmsched_schema (version integer NOT NULL)`); err != nil {
		return err
	}
	// Another process may have got here first.
	var version int
	if err := conn.QueryRowContext(ctx, selectVersion).Scan(&version); err != nil {
		return err
	}
	for ; version >= 0 && version < len(migrations); version++ {
		record := fmt.Sprintf(`DELETE FROM llmsched_schema; INSERT INTO llmsched_schema VALUES (%d)`, version+1)
		if _, err := conn.ExecContext(ctx, migrations[version][d]+record); err != nil {
			return fmt.Errorf("migrate to version %d: %w", version+1, err)
		}
	}
	if err := checkVersion(version); err != nil {
		return err
	}
	if err := applyRevisions(ctx, conn, d); err != nil {
		return err
	}
	_, err := conn.ExecContext(ctx, "COMMIT")
	return err
}

func applyRevisions(ctx context.Context, conn *sql.Conn, d dialect) error {
	if _, err := conn.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS llmsched_revision (revision integer NOT NULL)`); err != nil {
		return fmt.Errorf("migrate to revision %d: %w", len(revisions), err)
	}
	var revision int
	if err := conn.QueryRowContext(ctx, selectRevision).Scan(&revision); err != nil {
		return err
	}
	for revision = max(revision, 0); revision < len(revisions); revision++ {
		record := fmt.Sprintf(`DELETE FROM llmsched_revision; INSERT INTO llmsched_revision VALUES (%d)`, revision+1)
		if _, err := conn.ExecContext(ctx, revisions[revision][d]+record); err != nil {
			return fmt.Errorf("migrate to revision %d: %w", revision+1, err)
		}
	}
	return nil
}
