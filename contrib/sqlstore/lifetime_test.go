package sqlstore_test

import (
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/contrib/sqlstore"
	"github.com/llmsched/llmsched/spendcap"
)

func TestFinishedRunsAreDeleted(t *testing.T) {
	forBoth(t, func(t *testing.T, p place) {
		now := clock.NewMock()
		store := p.open(t, sqlstore.WithClock(now))
		e := entry("call", "a", 3)
		e.Lease, e.Record.Lifetimes = 0, []spendcap.LifetimeAccount{{Name: "run", ForgetAfter: time.Hour}, {Name: "credit"}}
		_, err := store.Settle(t.Context(), e)
		require.NoError(t, err)
		q := spendcap.StandingQuery{Tenant: "a", Spans: []spendcap.Span{{Shared: "run", Lifetime: true}, {Shared: "credit", Lifetime: true}}}
		for _, run := range []spendcap.Money{3, 0} {
			now.Add(40 * time.Minute)
			standing(t, store, "a", "") // any transaction deletes them
			standings, err := store.Standings(t.Context(), q)
			require.NoError(t, err)
			require.Equal(t, []spendcap.Standing{{Spent: run}, {Spent: 3}}, standings)
		}
	})
}
