package sqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/llmsched/llmsched/contrib/sqlstore"
	"github.com/llmsched/llmsched/internal/lab/testserver"
	"github.com/llmsched/llmsched/spendcap"
)

// patience bounds a wait for something that should happen at once.
const patience = 30 * time.Second

var (
	server  *testserver.Postgres
	schemas atomic.Int64
	// startServer runs only if a test needs the shared server.
	startServer = sync.OnceValue(func() (err error) {
		server, err = testserver.StartPostgres(testserver.PostgresConfig{})
		return err
	})
)

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVariable); role != "" {
		runChild(role)
	}
	goleak.VerifyTestMain(stopsServer{m})
}

type stopsServer struct{ m *testing.M }

func (s stopsServer) Run() int {
	code := s.m.Run()
	if server != nil {
		if err := server.Close(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
	}
	return code
}

// place is the path or URL of a database.
type place string

// newFile has a name that would break a careless URI.
func newFile(tb testing.TB) place {
	return place(filepath.Join(tb.TempDir(), "usage #1 100%.db"))
}

func newDatabase(tb testing.TB) place {
	tb.Helper()
	testserver.Require(tb, startServer())
	return place(server.Database(tb))
}

// newSchema is as empty as a new database, and much quicker to make.
func newSchema(tb testing.TB) place {
	tb.Helper()
	testserver.Require(tb, startServer())
	shared := place("postgres://postgres@" + server.Addr() + "/postgres?sslmode=disable")
	name := fmt.Sprint("schema", schemas.Add(1))
	db := shared.console(tb)
	execute(tb, db, "CREATE SCHEMA "+name)
	require.NoError(tb, db.Close())
	return shared + place("&search_path="+name)
}

func forBoth(t *testing.T, test func(*testing.T, place)) {
	t.Helper()
	t.Run("sqlite", func(t *testing.T) { test(t, newFile(t)) })
	t.Run("postgres", func(t *testing.T) { test(t, newSchema(t)) })
}

func (p place) isPostgres() bool { return strings.HasPrefix(string(p), "postgres://") }

func (p place) dialect() string {
	if p.isPostgres() {
		return "postgres"
	}
	return "sqlite"
}

func (p place) tryOpen(ctx context.Context, options ...sqlstore.Option) (*sqlstore.Store, error) {
	if p.isPostgres() {
		return sqlstore.OpenPostgres(ctx, string(p), options...)
	}
	return sqlstore.OpenSQLite(ctx, string(p), options...)
}

func (p place) open(tb testing.TB, options ...sqlstore.Option) *sqlstore.Store {
	tb.Helper()
	store, err := p.tryOpen(tb.Context(), options...)
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, store.Close()) })
	return store
}

// console is one connection, as an operator would have.
func (p place) console(tb testing.TB) *sql.DB {
	tb.Helper()
	driver := "sqlite"
	if p.isPostgres() {
		driver = "pgx"
	}
	db, err := sql.Open(driver, string(p))
	require.NoError(tb, err)
	db.SetMaxOpenConns(1)
	tb.Cleanup(func() { db.Close() })
	return db
}

func execute(tb testing.TB, db *sql.DB, statement string) {
	tb.Helper()
	_, err := db.ExecContext(tb.Context(), statement)
	require.NoError(tb, err)
}

// table returns a query's rows, each as its values with spaces between.
func table(tb testing.TB, db *sql.DB, query string) (lines []string) {
	tb.Helper()
	rows, err := db.QueryContext(tb.Context(), query)
	require.NoError(tb, err, query)
	defer rows.Close()
	columns, err := rows.Columns()
	require.NoError(tb, err)
	for rows.Next() {
		values, targets := make([]string, len(columns)), make([]any, len(columns))
		for i := range values {
			targets[i] = &values[i]
		}
		require.NoError(tb, rows.Scan(targets...))
		lines = append(lines, strings.Join(values, " "))
	}
	require.NoError(tb, rows.Err())
	return lines
}

var (
	noon  = time.Date(2026, 3, 29, 12, 0, 0, 0, time.UTC)
	today = spendcap.DateOf(noon)
	// prices makes an input token cost a cent.
	prices = spendcap.Prices{"m": {Input: 1_000_000 * spendcap.Cent}}
)

func entry(id, tenant string, cost spendcap.Money, shared ...string) spendcap.Entry {
	return spendcap.Entry{Lease: time.Hour, Claimant: id, Record: spendcap.Record{
		ID: id, Time: noon, Date: today, Tenant: tenant, Model: "m", Cost: cost, Shared: shared, Outcome: spendcap.Succeeded,
	}}
}

func settle(ctx context.Context, store spendcap.Store, e spendcap.Entry) error {
	_, err := store.Settle(ctx, e)
	return err
}

func standing(tb testing.TB, store spendcap.Store, tenant, shared string) spendcap.Standing {
	tb.Helper()
	spans := []spendcap.Span{{Shared: shared, From: today, To: today}}
	standings, err := store.Standings(tb.Context(), spendcap.StandingQuery{Tenant: tenant, Spans: spans})
	require.NoError(tb, err)
	return standings[0]
}

func records(tb testing.TB, store spendcap.Store) (all []spendcap.Record) {
	tb.Helper()
	for record, err := range store.Records(tb.Context(), spendcap.Query{AllTenants: true}) {
		require.NoError(tb, err)
		all = append(all, record)
	}
	return all
}

func within(tb testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(tb.Context(), d)
	tb.Cleanup(cancel)
	return ctx
}
