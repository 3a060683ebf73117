package sqlstore_test

import (
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/contrib/sqlstore"
	"github.com/llmsched/llmsched/internal/lab/testserver"
	"github.com/llmsched/llmsched/spendcap"
	"github.com/llmsched/llmsched/spendcap/storetest"
)

// pgBouncer returns what turns a place into the same one behind PgBouncer.
func pgBouncer(t *testing.T) func(place) place {
	testserver.Require(t, startServer())
	addr := server.NewPgBouncer(t)
	return func(p place) place { return place(strings.Replace(string(p), server.Addr(), addr, 1)) }
}

func TestConformanceBehindPgBouncer(t *testing.T) {
	t.Parallel()
	pooled := pgBouncer(t)
	storetest.Run(t, func(t *testing.T) storetest.Subject {
		p, now := pooled(newSchema(t)), clock.NewMock()
		open := func() spendcap.Store { return p.open(t, sqlstore.WithClock(now)) }
		return storetest.Subject{Store: open(), Reopen: open, Advance: now.Add}
	})
}

func TestSchemasThatShareAPoolersSessionsStayApart(t *testing.T) {
	t.Parallel()
	pooled, public := pgBouncer(t), newDatabase(t)
	const odd = `"it's \ Odd"`
	execute(t, public.console(t), "CREATE SCHEMA "+odd)
	places := []place{public, public + place("&search_path="+url.PathEscape(odd))}
	pooled(public).open(t) // its tables must not pass for the other schema's

	var replicas sync.WaitGroup
	for i := range 6 {
		store := pooled(places[i%2]).open(t)
		replicas.Go(func() {
			for n := range 20 {
				assert.NoError(t, settle(t.Context(), store, entry(strconv.Itoa(100*i+n), "a", spendcap.Money(1+i%2))))
			}
		})
	}
	replicas.Wait()
	for i, p := range places {
		for _, store := range []spendcap.Store{p.open(t), pooled(p).open(t)} {
			assert.EqualValues(t, 60*(1+i), standing(t, store, "a", "").Spent)
			require.Len(t, records(t, store), 60)
			assert.EqualValues(t, 1+i, records(t, store)[0].Cost)
		}
	}
}
