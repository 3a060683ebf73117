package sqlstore_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/contrib/sqlstore"
	"github.com/llmsched/llmsched/spendcap"
)

// The files in testdata are dumps of a database that was given these at noon.
// They stand for users' data, so they are never written again.
var (
	sampleRecords = []spendcap.Record{
		{
			ID: "call-1", Time: noon.Add(-26*time.Hour + 123456*time.Microsecond), Date: today - 1,
			Tenant: "acme", Model: "large", Route: "eu", Batch: true,
			Usage: spendcap.Usage{Input: 3, CacheRead: 1000, CacheWrite: 12304, Output: 550},
			Rates: spendcap.Rates{Input: 3e9, CacheRead: 3e8, CacheWrite: 375e7, Output: 15e9}, Cost: 54_699_000,
			Wait: 20 * time.Millisecond, Duration: 3 * time.Second, Outcome: spendcap.Succeeded,
			Shared: []string{"org"}, Tags: map[string]string{"feature": "search"},
		},
		{
			ID: "call-2", Time: noon.Add(-25 * time.Hour), Date: today - 1, Tenant: "globex", Model: "large",
			Usage: spendcap.Usage{Output: 1000}, Rates: spendcap.Rates{Output: 15e9}, Cost: 15_000_000,
			Estimated: true, Provisional: true, Outcome: spendcap.TimedOut, Shared: []string{"org"},
		},
		{
			ID: "credit-1", Time: noon.Add(-24 * time.Hour), Date: today - 1, Tenant: "acme",
			Cost: -spendcap.Cent, Outcome: spendcap.Adjusted, Note: "goodwill",
		},
		{
			ID: "call-3", Time: noon.Add(-time.Hour), Date: today, Tenant: "acme", Model: "local",
			Usage: spendcap.Usage{Input: 9}, Unpriced: true, Outcome: spendcap.Failed,
		},
	}
	sampleLimit = spendcap.Limit{
		Span: spendcap.Span{Shared: "org", From: today - 28, To: today + 2}, AlertAbove: []spendcap.Money{5 * spendcap.Cent},
	}
	sampleHold = spendcap.Record{
		ID: "call-4", Time: noon, Date: today, Tenant: "acme", Model: "large", Route: "eu", Batch: true,
		Usage: spendcap.Usage{Output: 2000}, Rates: spendcap.Rates{Output: 15e9}, Cost: 3 * spendcap.Cent,
		Estimated: true, Provisional: true, Outcome: spendcap.TimedOut,
		Shared: []string{"org"}, Tags: map[string]string{"feature": "chat"},
	}
	sampleRefusals = spendcap.RefusalBatch{ID: "batch-1", Counts: []spendcap.RefusalCount{{Tenant: "globex", Date: today - 1, Count: 7}}}
)

func openSample(t *testing.T, p place) (*sqlstore.Store, *clock.Mock) {
	t.Helper()
	dump, err := os.ReadFile(filepath.Join("testdata", p.dialect()+"-1.sql"))
	require.NoError(t, err)
	execute(t, p.console(t), strings.ReplaceAll(string(dump), " public.", " "))
	now := clock.NewMock()
	now.Set(noon)
	return p.open(t, sqlstore.WithClock(now)), now
}

func TestVersion1StillOpensAndMeansTheSame(t *testing.T) {
	forBoth(t, func(t *testing.T, p place) {
		store, now := openSample(t, p)
		assert.Equal(t, sampleRecords, records(t, store))
		assert.Equal(t, spendcap.Standing{Held: 3 * spendcap.Cent}, standing(t, store, "acme", ""))

		for claimant, crossings := range map[string]int{"call-1": 1, "another": 0} {
			reply, err := store.Settle(t.Context(), spendcap.Entry{Record: sampleRecords[0], Limits: []spendcap.Limit{sampleLimit}, Claimant: claimant})
			require.NoError(t, err)
			assert.Equal(t, []spendcap.Standing{{Spent: 69_699_000, Held: 3 * spendcap.Cent}}, reply.Standings)
			assert.Len(t, reply.Crossings, crossings)
		}

		require.NoError(t, store.CountRefusals(t.Context(), sampleRefusals))
		totals, err := store.Totals(t.Context(), spendcap.Query{Tenant: "globex"})
		require.NoError(t, err)
		assert.EqualValues(t, 7, totals[0].Refused)

		require.NoError(t, settle(t.Context(), store, entry("cancelled", "acme", 1)))
		now.Add(time.Hour)
		assert.Equal(t, append(slices.Clone(sampleRecords), sampleHold), records(t, store))
	})
}

func TestRecordKeepsItsItems(t *testing.T) {
	forBoth(t, func(t *testing.T, p place) {
		store, _ := openSample(t, p)
		r := sampleRecords[0]
		r.ID, r.Time, r.Date, r.RequestID, r.PricedAs, r.ServiceTier = "new", noon, today, `req "1"`, "azure/large", "flex"
		r.Items = []spendcap.Item{{Unit: spendcap.WebSearches, Count: 1<<53 + 1, Rate: 1<<53 + 3, Per: 1, PricedAs: "other", Estimated: true}}
		require.NoError(t, settle(t.Context(), store, spendcap.Entry{Record: r}))
		assert.Equal(t, append(slices.Clone(sampleRecords), r), records(t, store))
	})
}

// The first release checks the version in every transaction, and names its own columns.
func TestFirstReleaseCanStillWrite(t *testing.T) {
	const columns = `admitted_at, date, tenant, model, route, batch, input_tokens, cache_read_tokens, cache_write_tokens, output_tokens,
		input_rate, cache_read_rate, cache_write_rate, output_rate, cost, estimated, unpriced, provisional, wait_ns, duration_ns, outcome, shared, tags, note`
	forBoth(t, func(t *testing.T, p place) {
		store, _ := openSample(t, p)
		db := p.console(t)
		assert.Equal(t, []string{"1"}, table(t, db, "SELECT * FROM llmsched_schema"))
		execute(t, db, "INSERT INTO llmsched_usage (id, "+columns+") SELECT 'call-0', "+columns+" FROM llmsched_usage WHERE id = 'call-1'")
		want := sampleRecords[0]
		want.ID = "call-0"
		assert.Equal(t, want, records(t, store)[0])

		execute(t, db, "UPDATE llmsched_revision SET revision = 99")
		assert.Equal(t, want, records(t, p.open(t))[0], "a later revision is no obstacle")
	})
}

func TestMigrationWaitsOutAReportWithoutBlockingWriters(t *testing.T) {
	p := newSchema(t)
	dump, err := os.ReadFile("testdata/postgres-1.sql")
	require.NoError(t, err)
	db := p.console(t)
	execute(t, db, strings.ReplaceAll(string(dump), " public.", " "))
	report, err := p.console(t).BeginTx(t.Context(), nil)
	require.NoError(t, err)
	_, err = report.ExecContext(t.Context(), "SELECT count(*) FROM llmsched_usage")
	require.NoError(t, err)

	var opening sync.WaitGroup
	opening.Go(func() {
		if store, err := p.tryOpen(t.Context()); assert.NoError(t, err) {
			assert.NoError(t, store.Close())
		}
	})
	require.Eventually(t, func() bool {
		return len(table(t, db, "SELECT pid FROM pg_locks WHERE NOT granted AND relation = 'llmsched_usage'::regclass")) > 0
	}, patience, 5*time.Millisecond)
	execute(t, db, "UPDATE llmsched_usage SET note = note")
	require.NoError(t, report.Rollback())
	opening.Wait()
	assert.Equal(t, []string{"2"}, table(t, db, "SELECT revision FROM llmsched_revision"))
}

func TestDocumentedSQL(t *testing.T) {
	page, err := os.ReadFile("../../docs/reference/formats.md")
	require.NoError(t, err)
	blocks := regexp.MustCompile("(?s)```sql\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	want := [][]string{
		{"acme 1 44699000 0", "globex 1 15000000 15000000"},
		{"search large 13307 550 54699000"},
		{"globex 7"},
		{"69699000 30000000"},
		nil,
	}
	require.Len(t, blocks, len(want)+1)
	audit, prune := blocks[len(want)-1][1], blocks[len(want)][1]

	forBoth(t, func(t *testing.T, p place) {
		store, _ := openSample(t, p)
		db := p.console(t)
		for i := range want {
			assert.Equal(t, want[i], table(t, db, blocks[i][1]), blocks[i][1])
		}
		execute(t, db, `DELETE FROM llmsched_usage WHERE id = 'call-2'`)
		assert.Equal(t, []string{"globex 15000000"}, table(t, db, audit))

		old := entry("old", "acme", 5)
		old.Record.Date -= 500
		require.NoError(t, settle(t.Context(), store, old))
		execute(t, db, prune)
		assert.Len(t, records(t, store), len(sampleRecords)-1)
		assert.Empty(t, table(t, db, `SELECT name FROM llmsched_days WHERE date < '2026-01-01'`))
	})

	t.Run("every column", func(t *testing.T) {
		p := newFile(t)
		p.open(t)
		for _, column := range table(t, p.console(t), `SELECT c.name FROM sqlite_schema AS s, pragma_table_info(s.name) AS c`) {
			assert.True(t, strings.Contains(string(page), "`"+column+"`"), "%s is not documented", column) //nolint:testifylint // Contains would print the page
		}
	})
}

func TestNewerSchemaIsRefusedAndLeftAlone(t *testing.T) {
	forBoth(t, func(t *testing.T, p place) {
		running, db := p.open(t), p.console(t)
		execute(t, db, "UPDATE llmsched_schema SET version = 99")

		_, err := p.tryOpen(t.Context())
		require.ErrorIs(t, err, sqlstore.ErrNewerSchema)
		require.ErrorContains(t, err, "version 99")
		require.ErrorIs(t, settle(t.Context(), running, entry("1", "a", 1)), sqlstore.ErrNewerSchema)
		_, err = running.Totals(t.Context(), spendcap.Query{AllTenants: true})
		require.ErrorIs(t, err, sqlstore.ErrNewerSchema)
		assert.Equal(t, []string{"99 0"}, table(t, db, "SELECT version, (SELECT count(*) FROM llmsched_usage) FROM llmsched_schema"))
	})
}

func TestFailedMigrationLeavesNoTables(t *testing.T) {
	forBoth(t, func(t *testing.T, p place) {
		db := p.console(t)
		execute(t, db, "CREATE TABLE llmsched_leases (mine integer)")
		_, err := p.tryOpen(t.Context())
		require.ErrorContains(t, err, "migrate to version 1")
		require.ErrorContains(t, err, "llmsched_leases")

		execute(t, db, "DROP TABLE llmsched_leases")
		assert.Empty(t, records(t, p.open(t)))
	})
}

func TestRacingOpensAllSucceed(t *testing.T) {
	forBoth(t, func(t *testing.T, p place) {
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				store, err := p.tryOpen(t.Context())
				if assert.NoError(t, err) {
					assert.NoError(t, settle(t.Context(), store, entry("same", "a", 1)))
					assert.NoError(t, store.Close())
				}
			})
		}
		wg.Wait()
		assert.EqualValues(t, 1, standing(t, p.open(t), "a", "").Spent)
	})
}

func TestSearchPathKeepsTwoStoresApart(t *testing.T) {
	p := newDatabase(t)
	execute(t, p.console(t), "CREATE SCHEMA staging")
	require.NoError(t, settle(t.Context(), p.open(t), entry("1", "a", 1)))
	assert.Empty(t, records(t, (p+"&search_path=staging").open(t)))
}

func TestUnusableFilesAreNamed(t *testing.T) {
	dir := t.TempDir()
	text := filepath.Join(dir, "notes.txt")
	require.NoError(t, os.WriteFile(text, []byte(strings.Repeat("no database here\n", 100)), 0o600))
	for path, cause := range map[string]string{
		"":                                  "does not name a file",
		":memory:":                          "does not name a file",
		dir:                                 "unable to open",
		filepath.Join(dir, "missing", "db"): "unable to open",
		text:                                "not a database",
	} {
		_, err := sqlstore.OpenSQLite(t.Context(), path)
		assert.ErrorContains(t, err, path)
		assert.ErrorContains(t, err, cause)
	}
}

func TestUnusableDatabasesAreNamedWithoutThePassword(t *testing.T) {
	db := newSchema(t).console(t)
	execute(t, db, "CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1'")
	defer execute(t, db, "DROP DATABASE latin WITH (FORCE)")
	base := "postgres://postgres:hunter2@" + server.Addr()
	for url, cause := range map[string]string{
		base + "/latin":                "it must be UTF8",
		base + "/absent":               `"absent" does not exist`,
		base + "/latin?sslmode=always": "sslmode",
	} {
		_, err := sqlstore.OpenPostgres(t.Context(), url)
		require.ErrorContains(t, err, cause)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
