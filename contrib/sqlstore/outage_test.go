package sqlstore_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"modernc.org/sqlite"

	"github.com/llmsched/llmsched/contrib/sqlstore"
	"github.com/llmsched/llmsched/internal/lab/testserver"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// A limit on a file's pages makes SQLite fail exactly as on a full disk.
func TestFullDiskIsNamedAndLosesNothing(t *testing.T) {
	p := newFile(t)
	var pages atomic.Int64
	pages.Store(20)
	sqlite.RegisterConnectionHook(func(conn sqlite.ExecQuerierContext, dsn string) (err error) {
		if strings.Contains(dsn, t.Name()) {
			_, err = conn.ExecContext(context.Background(), "PRAGMA max_page_count = "+strconv.FormatInt(pages.Load(), 10), nil)
		}
		return err
	})
	defer pages.Store(1 << 30)
	store := p.open(t)
	var written int
	next := func() error { return settle(t.Context(), store, entry(strconv.Itoa(written), "a", 1)) }
	for next() == nil {
		written++
		require.Less(t, written, 5000)
	}
	require.ErrorIs(t, next(), sqlstore.ErrFull)
	require.ErrorContains(t, next(), string(p)+": settle: the disk is full")
	assert.Len(t, records(t, store), written)
	assert.EqualValues(t, written, standing(t, store, "a", "").Spent)

	pages.Store(1 << 30)
	require.NoError(t, next())
	assert.EqualValues(t, written+1, standing(t, store, "a", "").Spent)
}

func TestLockedFileIsNamedAndCanStillBeRead(t *testing.T) {
	p := newFile(t)
	store, db := p.open(t), p.console(t)
	require.NoError(t, settle(t.Context(), store, entry("1", "a", 1)))
	execute(t, db, "BEGIN IMMEDIATE")

	err := settle(within(t, time.Second), store, entry("2", "a", 1))
	require.ErrorIs(t, err, sqlstore.ErrLocked)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorContains(t, err, string(p))
	assert.Len(t, records(t, p.open(t)), 1)

	execute(t, db, "ROLLBACK")
	require.NoError(t, settle(t.Context(), store, entry("2", "a", 1)))
	assert.Len(t, records(t, store), 2)
}

func TestOpeningALockedFileEndsWithItsContext(t *testing.T) {
	p := newFile(t)
	execute(t, p.console(t), "BEGIN EXCLUSIVE")
	_, err := p.tryOpen(within(t, 500*time.Millisecond))
	require.ErrorIs(t, err, sqlstore.ErrLocked)
}

// relay stands between a store and the test's server. While frozen it accepts
// connections and bytes and passes nothing on, as a stopped process does.
type relay struct {
	place place
	gate  sync.RWMutex
}

func newRelay(t *testing.T, p place) *relay {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	r := &relay{place: place(strings.Replace(string(p), server.Addr(), listener.Addr().String(), 1))}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			upstream, err := new(net.Dialer).DialContext(context.Background(), "tcp", server.Addr())
			if err != nil {
				client.Close()
				continue
			}
			go r.pass(client, upstream)
			go r.pass(upstream, client)
		}
	}()
	return r
}

func (r *relay) pass(to io.WriteCloser, from io.Reader) {
	defer to.Close()
	buffer := make([]byte, 1<<15)
	for {
		n, readErr := from.Read(buffer)
		r.gate.RLock()
		_, writeErr := to.Write(buffer[:n])
		r.gate.RUnlock()
		if readErr != nil || writeErr != nil {
			return
		}
	}
}

func (r *relay) freeze() (thaw func()) {
	r.gate.Lock()
	return sync.OnceFunc(r.gate.Unlock)
}

// outage makes a database, and a way to break it that returns the repair.
type outage func(t *testing.T) (p place, begin func() (end func()))

var outages = map[string]outage{
	"frozen server": func(t *testing.T) (place, func() func()) {
		r := newRelay(t, newSchema(t))
		return r.place, r.freeze
	},
	"crashed server": func(t *testing.T) (place, func() func()) {
		own := testserver.NewPostgres(t, testserver.PostgresConfig{})
		return place(own.Database(t)), func() func() {
			own.Stop()
			return sync.OnceFunc(func() { assert.NoError(t, own.Start()) })
		}
	},
	"locked file": func(t *testing.T) (place, func() func()) {
		p := newFile(t)
		return p, func() func() {
			db := p.console(t)
			execute(t, db, "PRAGMA busy_timeout = 30000; BEGIN IMMEDIATE")
			return sync.OnceFunc(func() { execute(t, db, "ROLLBACK") })
		}
	},
}

func TestAnOutageIsDecidedByPolicyAndItsChargesArrive(t *testing.T) {
	t.Parallel()
	for name, newOutage := range outages {
		for policy, failOpen := range map[string]bool{"open": true, "closed": false} {
			t.Run(name+", fail "+policy, func(t *testing.T) {
				t.Parallel()
				testOutage(t, newOutage, failOpen)
			})
		}
	}
}

func testOutage(t *testing.T, newOutage outage, failOpen bool) {
	p, begin := newOutage(t)
	store := p.open(t)
	var reports atomic.Int64
	s, err := scheduler.New(scheduler.Config{
		Prices: prices,
		Plan: func(context.Context, string) (scheduler.Plan, error) {
			return scheduler.Plan{Budgets: []spendcap.Budget{{Cap: 10 * spendcap.Dollar}}}, nil
		},
		Stores: scheduler.Stores{Budgets: store, FailOpen: failOpen},
		OnEvent: func(_ context.Context, e scheduler.Event) {
			if e.Kind == scheduler.EventStoreFailed {
				reports.Add(1)
			}
		},
	})
	require.NoError(t, err)
	defer func() { assert.NoError(t, s.Close(within(t, patience))) }()
	acquire := func() (*scheduler.Permit, error) {
		permit, err := s.Acquire(t.Context(), scheduler.Call{Tenant: "a", Model: "m", Input: 50, MaxWait: patience})
		if err == nil {
			permit.Report(spendcap.Usage{Input: 7})
		}
		return permit, err
	}
	// Under load even a healthy store can miss the timeout.
	var before *scheduler.Permit
	require.Eventually(t, func() bool { before, err = acquire(); return err == nil }, patience, time.Millisecond)

	end := begin()
	defer end()
	sent := 1
	during, err := acquire()
	if failOpen {
		require.NoError(t, err)
		require.ErrorIs(t, during.Done(nil), spendcap.ErrStore)
		sent++
	} else {
		require.ErrorIs(t, err, scheduler.ErrStore)
	}
	require.ErrorIs(t, before.Done(nil), spendcap.ErrStore)
	assert.Positive(t, reports.Load())

	end()
	db, want := p.console(t), fmt.Sprint(sent, sent*int(7*spendcap.Cent), 0)
	const books = "SELECT (SELECT count(*) FROM llmsched_usage), sum(spent), sum(held) FROM llmsched_days"
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.Equal(c, []string{want}, table(t, db, books))
	}, patience, 10*time.Millisecond)
	require.Eventually(t, func() bool {
		permit, err := acquire()
		return err == nil && permit.Done(nil) == nil
	}, patience, time.Millisecond)
}

func TestFirstCallAfterAServerRestartWorks(t *testing.T) {
	t.Parallel()
	own := testserver.NewPostgres(t, testserver.PostgresConfig{})
	store := place(own.Database(t)).open(t)
	require.NoError(t, settle(t.Context(), store, entry("1", "a", 1)))
	own.Stop()
	require.NoError(t, own.Start())
	require.NoError(t, settle(t.Context(), store, entry("2", "a", 1)))
	assert.Len(t, records(t, store), 2)
}

func TestAFrozenReplicaLosesItsTurn(t *testing.T) {
	t.Parallel()
	p := newDatabase(t)
	r, db := newRelay(t, p), p.console(t)
	frozen, healthy := r.place.open(t), p.open(t)
	require.NoError(t, settle(t.Context(), frozen, entry("1", "a", 1)))

	// The replica is stopped while it waits for its turn, and then gets it.
	blocker, err := p.console(t).BeginTx(t.Context(), nil)
	require.NoError(t, err)
	_, err = blocker.ExecContext(t.Context(), "LOCK TABLE llmsched_schema IN EXCLUSIVE MODE")
	require.NoError(t, err)
	result := make(chan error, 1)
	go func() { result <- settle(t.Context(), frozen, entry("2", "a", 10)) }()
	const waiting = "SELECT pid FROM pg_locks WHERE NOT granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
	require.Eventually(t, func() bool { return len(table(t, db, waiting)) > 0 }, patience, time.Millisecond)
	thaw := r.freeze()
	defer thaw()
	require.NoError(t, blocker.Rollback())

	require.NoError(t, settle(within(t, 20*time.Second), healthy, entry("3", "a", 100)))
	thaw()
	require.NoError(t, <-result)
	assert.EqualValues(t, 111, standing(t, healthy, "a", "").Spent)
}
